/* From the keys to sources: which files are trained on, which are held out, and in what proportions.
 *
 * A list without weights is one source, read from end to end. Weights, or data.temperature, make each entry a source
 * of its own. So does an entry that is read in its own way, and the sources are then mixed by size. A training source
 * is held out from by data.valid, else by its own validation files, else by every 50th document. */
#include "data/corpus.h"

#include <math.h>
#include <sys/stat.h>

#include "base/words.h"
#include "data/entries.h"
#include "data/identity.h"
#include "data/listing.h"
#include "data/pair_sources.h"
#include "data/survey.h"
#include "data/task_lists.h"

enum { ALL_SHARES = 1 << 20 };

struct Corpus {
    const Settings *settings;
    Sources
        sources[2]; /* by split; held-out portions of training sources come last, and are not part of the identity */
    HubSets hub;
    double temperature;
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

/* A source of other files, or of another portion, that is read as `original` is. */
static Source *add_twin(Sources *sources, const Source *original)
{
    Source twin = {.name = string_copy(original->name),
                   .weight = original->weight,
                   .entry = original->entry,
                   .has_tasks = original->has_tasks};
    ARRAY_PUSH(sources, twin);
    return &sources->items[sources->count - 1];
}

/* Scores go by name, and one file may be several tasks, each with its template. */
static Source *name_last_apart(Sources *sources)
{
    Source *last = &sources->items[sources->count - 1];
    for (const Source *earlier = sources->items; earlier < last; earlier++) {
        if (equal(earlier->name, last->name)) {
            AUTO_FREE char *path = last->name;
            last->name = string_format("%s (source %" PRId64 ")", path, sources->count);
        }
    }
    return last;
}

static Source *source_for(Sources *sources, const DataEntry *entry, bool mixture)
{
    if (mixture || sources->count == 0) {
        data_entry_add_source(entry, sources);
        return name_last_apart(sources);
    }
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

static bool any_apart(const DataEntries *entries)
{
    for (int64_t i = 0; i < entries->count; i++)
        if (data_entry_stands_alone(&entries->items[i]))
            return entries->count > 1;
    return false;
}

/* Of a folder that holds all the splits, data.valid means the one for validation. */
static bool find_valid(Corpus *corpus, Error *err)
{
    AUTO_DATA_ENTRIES entries = {0};
    if (!data_entries_parse(corpus->settings->data.valid, &entries, err) ||
        !data_entries_settle(&entries, corpus->settings, err))
        return false;
    bool mixture = any_weight(&entries) || any_apart(&entries);
    for (int64_t i = 0; i < entries.count; i++) {
        AUTO_LISTING listing = {0};
        if (!data_entry_find_files(&entries.items[i], corpus->settings, &corpus->hub, &listing, err))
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

/* The source for a file, when each item of one folder is a language. Given their `entry`, it adds one if need be. */
static Source *source_for_item(Sources *sources, const DataFile *file, int64_t root_length, const DataEntry *entry)
{
    int length = root_length + strcspn(file->path + root_length, "/");
    AUTO_FREE char *item = string_format("%.*s", length, file->path);
    for (int64_t i = sources->count - 1; i >= 0; i--)
        if (equal(sources->items[i].name, item))
            return &sources->items[i];
    return entry ? data_entry_add_source(&(DataEntry){.path = item, .own = entry->own}, sources) : NULL;
}

/* `validation` gains, for each training source, the validation files that lie beside it. */
static void add_by_item(Sources *train, Sources *validation, const DataEntry *entry, const DataFiles *chosen,
                        const Listing *listing)
{
    for (int64_t i = 0; i < chosen->count && train->count <= MAX_SOURCES; i++)
        data_files_add(&source_for_item(train, &chosen->items[i], listing->root_length, entry)->files,
                       &chosen->items[i]);
    for (int64_t i = 0; i < train->count; i++)
        add_twin(validation, &train->items[i]);
    const DataFiles *beside = &listing->files[NAMED_VALIDATION];
    for (int64_t i = 0; i < beside->count; i++) {
        Source *source = source_for_item(validation, &beside->items[i], listing->root_length, NULL);
        if (source)
            data_files_add(&source->files, &beside->items[i]);
    }
}

/* The folder of task lists that stands in for data.train, or NULL. nanoT5's file names one, whatever else is typed. */
static const char *task_lists_of(const Settings *settings)
{
    Origin lists = settings_origin(settings, "data.data_dir");
    if (settings->task != TASK_FT || (settings->data.train && lists <= settings_origin(settings, "data.train")))
        return NULL;
    if (settings->data.data_dir)
        return settings->data.data_dir;
    return !settings->data.train && has_task_lists(DEFAULT_TASK_LISTS) ? DEFAULT_TASK_LISTS : NULL;
}

static bool list_training_entries(const Settings *settings, DataEntries *entries, Error *err)
{
    const char *lists = task_lists_of(settings);
    if (lists)
        ARRAY_PUSH(entries, (DataEntry){.path = string_copy(lists), .has_tasks = true});
    else if (settings_given(settings, "data.data_dir") &&
             settings_origin(settings, "data.data_dir") == settings_origin(settings, "data.train"))
        return refuse(err, "data.data_dir also names the training data; give only one of them");
    return (lists || data_entries_parse(settings->data.train, entries, err)) &&
           data_entries_settle(entries, settings, err);
}

static bool find_train(Corpus *corpus, Sources *validation, Reporter *reporter, Error *err)
{
    AUTO_DATA_ENTRIES entries = {0};
    if (!list_training_entries(corpus->settings, &entries, err))
        return false;
    Sources *train = &corpus->sources[SPLIT_TRAIN];
    corpus->temperature = corpus->settings->data.temperature;
    if (corpus->temperature == 0 && any_apart(&entries) && !any_weight(&entries))
        corpus->temperature = 1;
    bool tempered = corpus->temperature > 0, mixture = tempered || any_weight(&entries);
    for (int64_t i = 0; i < entries.count; i++) {
        const DataEntry *entry = &entries.items[i];
        AUTO_LISTING listing = {0};
        AUTO_DATA_FILES chosen = {0};
        if (!data_entry_find_files(entry, corpus->settings, &corpus->hub, &listing, err) ||
            !choose_training_files(corpus, entry->path, &listing, &chosen, entry->has_tasks ? NULL : reporter, err))
            return false;
        if (tempered && entries.count == 1 && listing.root_length > 0) {
            add_by_item(train, validation, entry, &chosen, &listing);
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

static bool has_training_data(const Settings *settings)
{
    return settings->data.train || task_lists_of(settings);
}

bool corpus_is_named(const Settings *settings)
{
    return has_training_data(settings) || settings->data.valid;
}

static bool hold_out(const Corpus *corpus, Source *source, Reporter *reporter, Error *err)
{
    if (source->has_tasks)
        return true;
    if (corpus->settings->task != TASK_TABLES && !source_examine(source, corpus->settings, false, reporter, err))
        return false;
    source->portion = source->tokenised ? PORTION_ALL : PORTION_KEPT;
    return true;
}

bool corpus_is_synthetic(const Corpus *corpus)
{
    return corpus->settings->task != TASK_FT && equal(json_as_string(corpus->settings->data.train, ""), "synthetic");
}

static bool find_sources(Corpus *corpus, Reporter *reporter, Error *err)
{
    const Settings *settings = corpus->settings;
    Sources *train = &corpus->sources[SPLIT_TRAIN], *valid = &corpus->sources[SPLIT_VALID];
    AUTO_SOURCES validation = {0};
    if (settings->data.valid && !is_none(settings->data.valid) && !find_valid(corpus, err))
        return error_in(err, "data.valid");
    if (has_training_data(settings) && !corpus_is_synthetic(corpus) && !find_train(corpus, &validation, reporter, err))
        return error_in(err, task_lists_of(settings) ? "data.data_dir" : "data.train");
    if (train->count > MAX_SOURCES || valid->count > MAX_SOURCES)
        return refuse(err, "%s has more than %d sources, the limit for a mixture; group its files in folders",
                      split_key(train->count > MAX_SOURCES ? SPLIT_TRAIN : SPLIT_VALID), MAX_SOURCES);
    for (int64_t i = 0; i < min64(train->count, validation.count) && !settings->data.valid; i++) {
        const Source *beside = &validation.items[i];
        if (beside->files.count > 0)
            data_files_add_all(&add_twin(valid, beside)->files, &beside->files);
        else if (!hold_out(corpus, &train->items[i], reporter, err))
            return false;
    }
    return check_keys_are_read(settings, corpus->sources, COUNT_OF(corpus->sources), err);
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

/* Questions are read in the run's order of files, so only once those have been identified. */
static bool identify_tables(Corpus *corpus, const Json *stored, Reporter *reporter, Error *err)
{
    for (Split split = SPLIT_TRAIN; split <= SPLIT_VALID && corpus->settings->task == TASK_TABLES; split++) {
        if (!corpus_examine(corpus, split, reporter, err))
            return error_in(err, "%s", split_key(split));
        for (int64_t s = 0; s < corpus->sources[split].count; s++) {
            Source *source = &corpus->sources[split].items[s];
            source->size = max64(source->questions->questions.count, 1);
            if (stored && !identity_match_tables(source, json_at(json_get(stored, split_name(split)), s), err))
                return error_in(err, "%s differs from the run's", split_key(split));
        }
    }
    return true;
}

/* The size is exact for a small source. For a large one it is an estimate, which the identity then pins. */
static bool measure(const Corpus *corpus, Source *source, Reporter *reporter, Error *err)
{
    Reading reading = {.settings = corpus->settings,
                       .source = source,
                       .intake = intake_for_counting(corpus->settings),
                       .reporter = reporter};
    Survey survey;
    if (!source_examine(source, corpus->settings, false, reporter, err) ||
        !survey_source(&reading, (Position){0}, max64(64 * MIB / corpus->sources[SPLIT_TRAIN].count, 2 * MIB), &survey,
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
    double temperature = train->count > 1 ? corpus->temperature : 0;
    for (int64_t s = 0; s < train->count; s++) {
        Source *source = &train->items[s];
        if (temperature > 0 && source->size <= 0 && !measure(corpus, source, reporter, err))
            return false;
        if (source->portion == PORTION_KEPT) {
            Source *held_out = add_twin(valid, source);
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
    if (has_training_data(corpus->settings))
        return true;
    if (corpus->settings->task == TASK_TABLES)
        return refuse(err,
                      "no data is named: give data.train=FILE, with the columns table_file, question and answer_text");
    if (corpus->settings->task == TASK_FT)
        return refuse(
            err, "no data is named: give data.train=FILE, a table of sources and targets, or data.data_dir= the folder "
                 "with the train_tasks.txt of Natural Instructions (there is no " DEFAULT_TASK_LISTS ")");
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
        !identify(corpus, stored, cursor, reporter, err) || !identify_tables(corpus, stored, reporter, err) ||
        !mix(corpus, reporter, err))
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

bool corpus_has_text(const Corpus *corpus, Split split)
{
    const Sources *sources = &corpus->sources[split];
    bool has_text = false;
    for (int64_t s = 0; s < sources->count; s++)
        has_text |= !source_examine(&sources->items[s], corpus->settings, false, NULL, &(Error){0}) ||
                    !sources->items[s].tokenised;
    return has_text;
}

bool corpus_examine(Corpus *corpus, Split split, Reporter *reporter, Error *err)
{
    const Sources *sources = &corpus->sources[split];
    for (int64_t s = 0; s < sources->count; s++) {
        Source *source = &sources->items[s];
        if (!source_examine(source, corpus->settings, split == SPLIT_VALID, reporter, err))
            return false;
        if (split == SPLIT_VALID && source->tokenised != sources->items[0].tokenised)
            return refuse(err,
                          "of the held-out data %s and %s, one is text and the other pre-tokenised, so they cannot be "
                          "scored together; name one kind with data.valid",
                          sources->items[0].name, source->name);
    }
    return true;
}

bool corpus_table_goal(Corpus *corpus, TableGoal *goal, int64_t *classes, Error *err)
{
    Split split = corpus->sources[SPLIT_TRAIN].count > 0 ? SPLIT_TRAIN : SPLIT_VALID;
    if (!corpus_examine(corpus, split, NULL, err))
        return false;
    *goal = goal_of_questions(&corpus->sources[split], classes);
    return true;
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
