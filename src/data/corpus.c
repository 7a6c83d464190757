/* From the keys to sources: which files are trained on, which are held out, and in what proportions.
 *
 * A list without weights is one source, read from end to end. Weights, or data.temperature, make each entry a source
 * of its own. A training source is held out from by data.valid, else by its own validation files, else by every 50th
 * document. */
#include "data/corpus.h"

#include <math.h>
#include <sys/stat.h>

#include "base/words.h"
#include "data/entries.h"
#include "data/identity.h"
#include "data/listing.h"
#include "data/survey.h"

enum { ALL_SHARES = 1 << 20 };

struct Corpus {
    const Settings *settings;
    Sources
        sources[2]; /* by split; held-out portions of training sources come last, and are not part of the identity */
    HubSets hub;
    bool continued;
    Json *stop;
};

const char *split_key(Split split)
{
    return split == SPLIT_TRAIN ? "data.train" : "data.valid";
}

static const char *split_name(Split split)
{
    return split == SPLIT_TRAIN ? "train" : "valid";
}

static Source *add_source(Sources *sources, const char *name, double weight)
{
    ARRAY_PUSH(sources, (Source){.name = string_copy(name), .weight = weight > 0 ? weight : 1});
    return &sources->items[sources->count - 1];
}

static Source *source_for(Sources *sources, const DataEntry *entry, bool mixture)
{
    if (mixture || sources->count == 0)
        return add_source(sources, entry->path, entry->weight);
    Source *source = sources->items;
    if (!ends_with(source->name, ",...")) {
        AUTO_FREE char *first = source->name;
        source->name = string_format("%s,...", first);
    }
    return source;
}

static bool any_weight(const DataEntries *entries)
{
    for (int64_t i = 0; i < entries->count; i++)
        if (entries->items[i].weight > 0)
            return true;
    return false;
}

/* Of a folder that holds all the splits, data.valid means the one for validation. */
static bool find_valid(Corpus *corpus, Error *err)
{
    AUTO_DATA_ENTRIES entries = {0};
    if (!data_entries_parse(corpus->settings->data.valid, &entries, err))
        return false;
    bool mixture = any_weight(&entries);
    for (int64_t i = 0; i < entries.count; i++) {
        AUTO_LISTING listing = {0};
        if (!listing_find(entries.items[i].path, &corpus->hub, &listing, err))
            return false;
        NameKind kind = listing.files[NAMED_VALIDATION].count ? NAMED_VALIDATION
                        : listing.files[NAMED_TEST].count     ? NAMED_TEST
                                                              : NAMED_PLAINLY;
        Source *source = source_for(&corpus->sources[SPLIT_VALID], &entries.items[i], mixture);
        data_files_add_all(&source->files, &listing.files[kind]);
    }
    return true;
}

static bool is_among(const DataFile *file, const Sources *sources)
{
    for (int64_t s = 0; s < sources->count; s++)
        for (int64_t i = 0; i < sources->items[s].files.count; i++) {
            const DataFile *other = &sources->items[s].files.items[i];
            struct stat a, b;
            if (other->size == file->size &&
                (equal(other->path, file->path) || (stat(file->path, &a) == 0 && stat(other->path, &b) == 0 &&
                                                    a.st_dev == b.st_dev && a.st_ino == b.st_ino)))
                return true;
        }
    return false;
}

static void note_left_out(const DataFiles *files, const char *why, Reporter *reporter)
{
    if (files->count == 1)
        report_note(reporter, "%s is held out, as its name says %s", files->items[0].path, why);
    else if (files->count > 1)
        report_note(reporter, "%s and %" PRId64 " more are held out, as their names say %s", files->items[0].path,
                    files->count - 1, why);
}

/* What a search found, less whatever is held out. A glob that matches only held-out names has asked for them. */
static bool choose_training_files(const Corpus *corpus, const char *path, Listing *listing, DataFiles *chosen,
                                  Reporter *reporter, Error *err)
{
    DataFiles *plain = &listing->files[NAMED_PLAINLY];
    for (int kind = NAMED_VALIDATION; kind < NAME_KINDS && !listing->is_folder && plain->count == 0; kind++) {
        data_files_add_all(plain, &listing->files[kind]);
        data_files_free(&listing->files[kind]);
    }
    bool searched = listing->root_length > 0;
    for (int64_t i = 0; i < plain->count; i++)
        if (!searched || !is_among(&plain->items[i], &corpus->sources[SPLIT_VALID]))
            data_files_add(chosen, &plain->items[i]);
    if (chosen->count == 0)
        return refuse(err, "every file of %s is held out, by data.valid or by being named validation or test", path);
    note_left_out(&listing->files[NAMED_VALIDATION], "validation", reporter);
    note_left_out(&listing->files[NAMED_TEST], "test", reporter);
    return true;
}

/* The source for a file, when each item of one folder is a language. */
static Source *source_for_item(Sources *sources, const DataFile *file, int64_t root_length, bool may_add)
{
    int length = root_length + strcspn(file->path + root_length, "/");
    AUTO_FREE char *item = string_format("%.*s", length, file->path);
    for (int64_t i = sources->count - 1; i >= 0; i--)
        if (equal(sources->items[i].name, item))
            return &sources->items[i];
    return may_add ? add_source(sources, item, 1) : NULL;
}

/* `validation` gains, for each training source, the validation files that lie beside it. */
static void add_by_item(Sources *train, Sources *validation, const DataFiles *chosen, const Listing *listing)
{
    for (int64_t i = 0; i < chosen->count && train->count <= MAX_SOURCES; i++)
        data_files_add(&source_for_item(train, &chosen->items[i], listing->root_length, true)->files,
                       &chosen->items[i]);
    for (int64_t i = 0; i < train->count; i++)
        add_source(validation, train->items[i].name, 1);
    const DataFiles *beside = &listing->files[NAMED_VALIDATION];
    for (int64_t i = 0; i < beside->count; i++) {
        Source *source = source_for_item(validation, &beside->items[i], listing->root_length, false);
        if (source)
            data_files_add(&source->files, &beside->items[i]);
    }
}

static bool find_train(Corpus *corpus, Sources *validation, Reporter *reporter, Error *err)
{
    AUTO_DATA_ENTRIES entries = {0};
    if (!data_entries_parse(corpus->settings->data.train, &entries, err))
        return false;
    Sources *train = &corpus->sources[SPLIT_TRAIN];
    bool tempered = corpus->settings->data.temperature > 0, mixture = tempered || any_weight(&entries);
    for (int64_t i = 0; i < entries.count; i++) {
        const DataEntry *entry = &entries.items[i];
        AUTO_LISTING listing = {0};
        AUTO_DATA_FILES chosen = {0};
        if (!listing_find(entry->path, &corpus->hub, &listing, err) ||
            !choose_training_files(corpus, entry->path, &listing, &chosen, reporter, err))
            return false;
        if (tempered && entries.count == 1 && listing.root_length > 0) {
            add_by_item(train, validation, &chosen, &listing);
        } else {
            data_files_add_all(&source_for(train, entry, mixture)->files, &chosen);
            data_files_add_all(&source_for(validation, entry, mixture)->files, &listing.files[NAMED_VALIDATION]);
        }
    }
    if (tempered && train->count == 1)
        report_warning(reporter, "data.temperature has no effect, as data.train is a single source");
    if (!mixture && entries.count > 1 && data_files_size(&train->items[0].files) > 4 * MIB)
        report_note(reporter, "the entries of data.train are read one after another; to mix them, give them weights "
                              "or add data.temperature=1");
    return true;
}

static bool is_none(const Json *value)
{
    return equal(json_as_string(value, ""), "none");
}

static bool find_sources(Corpus *corpus, Reporter *reporter, Error *err)
{
    const Settings *settings = corpus->settings;
    Sources *train = &corpus->sources[SPLIT_TRAIN], *valid = &corpus->sources[SPLIT_VALID];
    AUTO_SOURCES validation = {0};
    if (settings->data.valid && !is_none(settings->data.valid) && !find_valid(corpus, err))
        return error_in(err, "data.valid");
    if (settings->data.train && !find_train(corpus, &validation, reporter, err))
        return error_in(err, "data.train");
    if (train->count > MAX_SOURCES || valid->count > MAX_SOURCES)
        return refuse(err, "%s has more than %d sources, the limit for a mixture; group its files in folders",
                      split_key(train->count > MAX_SOURCES ? SPLIT_TRAIN : SPLIT_VALID), MAX_SOURCES);
    for (int64_t i = 0; i < min64(train->count, validation.count) && !settings->data.valid; i++) {
        const Source *beside = &validation.items[i];
        if (beside->files.count > 0)
            data_files_add_all(&add_source(valid, beside->name, beside->weight)->files, &beside->files);
        else if (settings->task != TASK_FT)
            train->items[i].portion = PORTION_KEPT;
    }
    return true;
}

static int64_t repairable_file(const Json *stop, Split split, int64_t source)
{
    bool here = equal(json_as_string(json_get(stop, "split"), ""), split_name(split)) &&
                json_as_integer(json_get(stop, "source"), -1) == source;
    return here ? json_as_integer(json_get(stop, "file"), -1) : -1;
}

static bool match_split(Corpus *corpus, Split split, const Json *stored, const Json *stop, Reporter *reporter,
                        Error *err)
{
    const Sources *sources = &corpus->sources[split];
    if (json_length(stored) != sources->count)
        return refuse(err, "it had %" PRId64 " source%s and now has %" PRId64, json_length(stored),
                      json_length(stored) == 1 ? "" : "s", sources->count);
    for (int64_t s = 0; s < sources->count; s++) {
        Source *source = &sources->items[s];
        int64_t file = repairable_file(stop, split, s);
        if (!identity_match(source, json_at(stored, s), file, err)) {
            if (stop)
                error_append(err, " (only the file that the run stopped at may be repaired now)");
            return false;
        }
        if (file < 0 || file >= source->files.count)
            continue;
        if (source->files.items[file].repaired)
            report_note(reporter, "%s has changed since its bad record stopped the run, and is taken as repaired",
                        source->files.items[file].path);
        else if (corpus->settings->data.on_error == ON_ERROR_STOP)
            corpus_stop_at(corpus, split, s, file);
    }
    return true;
}

static bool identify(Corpus *corpus, const Json *stored, const Json *cursor, Reporter *reporter, Error *err)
{
    for (Split split = SPLIT_TRAIN; split <= SPLIT_VALID; split++) {
        for (int64_t s = 0; s < corpus->sources[split].count; s++)
            if (!identity_take(&corpus->sources[split].items[s], err))
                return error_in(err, "%s", split_key(split));
        if (stored && !match_split(corpus, split, json_get(stored, split_name(split)), json_get(cursor, "stopped_at"),
                                   reporter, err))
            return error_in(err, "%s differs from the run's", split_key(split));
    }
    return true;
}

/* The size is exact for a small source. For a large one it is an estimate, which the identity then pins. */
static bool measure(const Corpus *corpus, Source *source, Reporter *reporter, Error *err)
{
    Reading reading = {.settings = corpus->settings, .source = source, .vocabulary = INT32_MAX, .reporter = reporter};
    Survey survey;
    if (!survey_source(&reading, (Position){0}, max64(64 * MIB / corpus->sources[SPLIT_TRAIN].count, 2 * MIB), &survey,
                       err))
        return false;
    source->size = max64(1, survey.scale * (corpus->settings->task == TASK_FT ? survey.documents : survey.bytes));
    return true;
}

/* In proportion to weight * size^(1 / temperature). Logarithms keep a low temperature from overflowing. */
static void share_out(Sources *sources, double temperature)
{
    double logs[MAX_SOURCES], largest = -INFINITY, sum = 0;
    for (int64_t s = 0; s < sources->count; s++) {
        const Source *source = &sources->items[s];
        logs[s] = log(source->weight) + (temperature > 0 ? log(source->size) / temperature : 0);
        largest = fmax(largest, logs[s]);
    }
    for (int64_t s = 0; s < sources->count; s++)
        sum += exp(logs[s] - largest);
    for (int64_t s = 0; s < sources->count; s++)
        sources->items[s].share = max64(1, llround(ALL_SHARES * exp(logs[s] - largest) / sum));
}

static void note_mixture(const Sources *sources, Reporter *reporter)
{
    enum { SHOWN = 8 };
    AUTO_FREE Buffer text = {0};
    for (int64_t s = 0; s < min64(sources->count, SHOWN); s++)
        buffer_printf(&text, "%s%.3g%% %s", s ? ", " : "", 100.0 * sources->items[s].share / ALL_SHARES,
                      sources->items[s].name);
    if (sources->count > SHOWN)
        buffer_printf(&text, " and %" PRId64 " more", sources->count - SHOWN);
    report_note(reporter, "the mixture is %s", text.items);
}

static bool mix(Corpus *corpus, Reporter *reporter, Error *err)
{
    Sources *train = &corpus->sources[SPLIT_TRAIN], *valid = &corpus->sources[SPLIT_VALID];
    double temperature = train->count > 1 ? corpus->settings->data.temperature : 0;
    for (int64_t s = 0; s < train->count; s++) {
        Source *source = &train->items[s];
        if (temperature > 0 && source->size <= 0 && !measure(corpus, source, reporter, err))
            return false;
        if (source->portion == PORTION_KEPT) {
            Source *held_out = add_source(valid, source->name, source->weight);
            held_out->portion = PORTION_HELD_OUT;
            data_files_add_all(&held_out->files, &source->files);
        }
    }
    share_out(train, temperature);
    share_out(valid, 0);
    if (train->count > 1)
        note_mixture(train, reporter);
    return true;
}

bool corpus_has_training_data(const Corpus *corpus, Error *err)
{
    if (corpus->settings->data.train)
        return true;
    if (corpus->settings->task == TASK_FT)
        return refuse(err, "no data is named: give data.train=FILE, with JSON Lines of "
                           "{\"input_ids\": [...], \"labels\": [...]}");
    return refuse(err, "no data is named: give data.train=FILE, a folder or a glob, or stream C4 with "
                       "data.train=hf://datasets/allenai/c4/en/c4-train.*");
}

Corpus *corpus_open(const Settings *settings, const Json *stored, const Json *cursor, Reporter *reporter, Error *err)
{
    AUTO(Corpus) *corpus = NEW(Corpus);
    corpus->settings = settings;
    corpus->continued = stored != NULL;
    corpus->hub = (HubSets){.commits = json_clone(json_get(stored, "hub")), .reporter = reporter};
    bool only_valid = settings->data.valid && !is_none(settings->data.valid);
    if ((!only_valid && !corpus_has_training_data(corpus, err)) || !find_sources(corpus, reporter, err) ||
        !identify(corpus, stored, cursor, reporter, err) || !mix(corpus, reporter, err))
        return NULL;
    return TAKE(corpus);
}

void corpus_close(Corpus *corpus)
{
    sources_free(&corpus->sources[SPLIT_TRAIN]);
    sources_free(&corpus->sources[SPLIT_VALID]);
    hub_sets_free(&corpus->hub);
    json_free(corpus->stop);
    free(corpus);
}

Json *corpus_identity(const Corpus *corpus)
{
    Json *identity = json_new_object();
    for (Split split = SPLIT_TRAIN; split <= SPLIT_VALID; split++) {
        const Sources *sources = &corpus->sources[split];
        Json *list = json_set(identity, split_name(split), json_new_array());
        for (int64_t s = 0; s < sources->count; s++)
            if (sources->items[s].portion != PORTION_HELD_OUT)
                json_push(list, identity_of(&sources->items[s]));
    }
    if (corpus->hub.commits)
        json_set(identity, "hub", json_clone(corpus->hub.commits));
    return identity;
}

const Settings *corpus_settings(const Corpus *corpus)
{
    return corpus->settings;
}

bool corpus_is_continued(const Corpus *corpus)
{
    return corpus->continued;
}

const Sources *corpus_sources(const Corpus *corpus, Split split)
{
    return &corpus->sources[split];
}

void corpus_stop_at(Corpus *corpus, Split split, int64_t source, int64_t file)
{
    json_free(corpus->stop);
    corpus->stop = json_new_object();
    json_set(corpus->stop, "split", json_new_string(split_name(split)));
    json_set(corpus->stop, "source", json_new_integer(source));
    json_set(corpus->stop, "file", json_new_integer(file));
}

void corpus_forget_stop(Corpus *corpus)
{
    json_free(TAKE(corpus->stop));
}

const Json *corpus_stop(const Corpus *corpus)
{
    return corpus->stop;
}
