#include "data/sources/corpus.h"

#include "base/words.h"
#include "data/dataset.h"
#include "data/pairs/task_lists.h"
#include "data/pipeline/held_out.h"
#include "data/pipeline/indexer.h"
#include "data/pipeline/prepare.h"
#include "data/sources/file_reader.h"
#include "data/sources/identity.h"
#include "data/sources/listing/split_names.h"
#include "data/sources/migration.h"
#include "data/sources/mixture.h"

enum { FILES_CHECKED_AT_ONCE = 32 };

struct Corpus {
    const Settings *settings;
    HubSets context;
    Splits splits; /* the held-out parts of training sources come last in SPLIT_VALID, and have no identity */
    Json *version_1;
    HashSet held_out;
    bool continued, follows_other_data, prepared[SPLITS];
    bool reported[SPLITS]; /* how the split is read */
    int64_t next_checked;
    Json *stop;
};

static const char *split_name(Split split)
{
    return split == SPLIT_TRAIN ? "train" : "valid";
}

bool corpus_is_named(const Settings *settings)
{
    return names_training_data(settings) || settings->data.valid;
}

bool corpus_is_synthetic(const Corpus *corpus)
{
    return names_synthetic_data(corpus->settings);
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
    Sources *sources = &corpus->splits.sources[split];
    if (json_length(stored) != sources->count)
        return refuse(err, "it had %" PRId64 " source%s and now has %" PRId64, json_length(stored),
                      json_length(stored) == 1 ? "" : "s", sources->count);
    if (corpus->version_1)
        migration_drop_surplus(corpus->version_1, split, sources);
    for (int64_t s = 0; s < sources->count; s++) {
        Source *source = &sources->items[s];
        int64_t file = repairable_file(stop, split, s);
        if (corpus->version_1)
            migration_adopt(source, json_at(stored, s));
        identity_recall(source, json_at(stored, s));
        if (!identity_take(source, corpus->settings, reporter, err))
            return false;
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

static bool take_identities(Corpus *corpus, Split split, Reporter *reporter, Error *err)
{
    Sources *sources = &corpus->splits.sources[split];
    sources_choose_streaming(sources, corpus->settings, split != SPLIT_TRAIN);
    for (int64_t s = 0; s < sources->count; s++)
        if (!identity_take(&sources->items[s], corpus->settings, reporter, err))
            return error_in(err, "%s", split_key(split));
    return true;
}

static Json *identities_of(const Sources *sources)
{
    Json *list = json_new_array();
    for (int64_t s = 0; s < sources->count && !sources->items[s].whole; s++)
        json_push(list, identity_of(&sources->items[s]));
    return list;
}

/* A dataset is loaded in the run's order of files, so only once those have been identified. */
static bool load_datasets(Corpus *corpus, Split split, const Json *stored, Error *err)
{
    const Sources *sources = &corpus->splits.sources[split];
    for (int64_t s = 0; s < sources->count && task_data(corpus->settings)->dataset; s++) {
        Source *source = &sources->items[s];
        if (!source_prepare(source, &(Preparation){.settings = corpus->settings}, err))
            return corpus->splits.inspecting ? false : error_in(err, "%s", split_key(split));
        if (stored && !identity_match_linked(source, json_at(stored, s), err))
            return error_in(err, "%s differs from the run's", split_key(split));
    }
    return true;
}

static bool identify(Corpus *corpus, Split split, const Json *stored, const Json *cursor, Reporter *reporter,
                     Error *err)
{
    Sources *sources = &corpus->splits.sources[split];
    bool migrates = is_version_1(stored);
    const Json *expected = json_get(migrates ? corpus->version_1 : stored, split_name(split));
    if (stored && !match_split(corpus, split, expected, json_get(cursor, "stopped_at"), reporter, err))
        return error_in(err, "%s differs from the run's", split_key(split));
    if (stored && !load_datasets(corpus, split, expected, err))
        return false;
    if (migrates) /* with the hash of a file that was repaired */
        json_set(corpus->version_1, split_name(split), identities_of(sources));
    if ((!stored || migrates) && !take_identities(corpus, split, reporter, err))
        return false;
    if (!stored && !load_datasets(corpus, split, NULL, err))
        return false;
    for (int64_t s = 0; s < sources->count; s++) {
        sources->items[s].survives_damage = corpus->splits.inspecting;
        if (corpus->version_1 && !migration_keep_reading(&sources->items[s], corpus->settings, err))
            return false;
    }
    return true;
}

static bool match_generated(const Corpus *corpus, const Json *stored, Error *err)
{
    for (Split split = SPLIT_TRAIN; split < SPLIT_UNUSED; split++) {
        const Sources *sources = &corpus->splits.sources[split];
        for (int64_t s = 0; s < sources->count; s++)
            if (!identity_match_generated(&sources->items[s], json_at(json_get(stored, split_name(split)), s), err))
                return error_in(err, "%s differs from the run's", split_key(split));
    }
    return true;
}

static void add_held_out_parts(Corpus *corpus)
{
    const Sources *train = &corpus->splits.sources[SPLIT_TRAIN];
    for (int64_t s = 0; s < train->count; s++) {
        const Source *source = &train->items[s];
        if (source->hold_out.kind != HOLD_OUT_NONE)
            ARRAY_PUSH(&corpus->splits.sources[SPLIT_VALID], (Source){.name = string_copy(source->name),
                                                                      .weight = source->weight,
                                                                      .whole = source,
                                                                      .version_1 = source->version_1,
                                                                      .scale = 1,
                                                                      .prepared = true});
    }
}

bool corpus_has_training_data(const Corpus *corpus, Error *err)
{
    if (names_training_data(corpus->settings))
        return true;
    const DatasetType *dataset = task_data(corpus->settings)->dataset;
    if (dataset)
        return refuse(err, "no data is named: give data.train=FILE, %s", dataset->file_hint);
    if (reads_pairs(corpus->settings))
        return refuse(
            err, "no data is named: give data.train=FILE, a table of sources and targets, or data.data_dir= the folder "
                 "with the train_tasks.txt of Natural Instructions (there is no " DEFAULT_LIST_FOLDER ")");
    return refuse(err, "no data is named: give data.train=FILE, a folder or a glob, or stream C4 with "
                       "data.train=hf://datasets/allenai/c4/en/c4-train.*");
}

static Corpus *open_corpus(const Settings *settings, const Json *stored, const Json *cursor, bool inspecting,
                           Reporter *reporter, Error *err)
{
    AUTO(Corpus) *corpus = NEW(Corpus);
    corpus->settings = settings;
    corpus->continued = stored != NULL;
    corpus->follows_other_data = json_has(stored, "follows_other_data");
    corpus->version_1 = migration_identity(stored);
    corpus->context = listing_context(settings, reporter);
    corpus->context.commits = json_clone(json_get(stored, "hub"));
    corpus->context.unfiltered = corpus->version_1 != NULL;
    corpus->splits = (Splits){settings, &corpus->context, corpus->version_1, inspecting, .reporter = reporter};
    corpus->splits.stop = is_version_1(stored) ? json_get(cursor, "stopped_at") : NULL;
    if ((!names_validation_files(settings) && !corpus_has_training_data(corpus, err)) ||
        !splits_find(&corpus->splits, err))
        return NULL;
    for (Split split = SPLIT_TRAIN; split < (inspecting ? SPLITS : SPLIT_UNUSED); split++)
        if (!identify(corpus, split, stored, cursor, reporter, err))
            return NULL;
    const DatasetType *dataset = task_data(settings)->dataset;
    Sources *sources = corpus->splits.sources;
    if (dataset && dataset->complete && !dataset->complete(&sources[SPLIT_TRAIN], &sources[SPLIT_VALID], settings, err))
        return NULL;
    if (stored && settings->command == COMMAND_TRAIN && !match_generated(corpus, stored, err))
        return NULL;
    add_held_out_parts(corpus);
    return TAKE(corpus);
}

Corpus *corpus_open(const Settings *settings, const Json *stored, const Json *cursor, Reporter *reporter, Error *err)
{
    return open_corpus(settings, stored, cursor, false, reporter, err);
}

Corpus *corpus_open_to_inspect(const Settings *settings, Reporter *reporter, Error *err)
{
    return open_corpus(settings, NULL, NULL, true, reporter, err);
}

Corpus *corpus_reopen(const Corpus *corpus, Error *err)
{
    Corpus *again = corpus_open(corpus->settings, NULL, NULL, NULL, err);
    if (again) {
        again->follows_other_data = corpus->follows_other_data;
        memcpy(again->reported, corpus->reported, sizeof again->reported);
    }
    return again;
}

void corpus_close(Corpus *corpus)
{
    for (Split split = SPLIT_TRAIN; split < SPLITS; split++)
        sources_free(&corpus->splits.sources[split]);
    hub_sets_free(&corpus->context);
    hash_set_free(&corpus->held_out);
    json_free(corpus->version_1);
    json_free(corpus->stop);
    free(corpus);
}

Json *corpus_identity(const Corpus *corpus)
{
    Json *identity = json_new_object();
    json_set(identity, "version", json_new_integer(DATA_FORMAT_VERSION));
    for (Split split = SPLIT_TRAIN; split <= SPLIT_VALID; split++)
        json_set(identity, split_name(split), identities_of(&corpus->splits.sources[split]));
    if (corpus->context.commits)
        json_set(identity, "hub", json_clone(corpus->context.commits));
    if (corpus->version_1)
        json_set(identity, "version_1", json_clone(corpus->version_1));
    if (corpus->follows_other_data)
        json_set(identity, "follows_other_data", json_new_bool(true));
    return identity;
}

void corpus_follow_other_data(Corpus *corpus)
{
    corpus->follows_other_data = true;
}

bool corpus_follows_other_data(const Corpus *corpus)
{
    return corpus->follows_other_data;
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
    return &corpus->splits.sources[split];
}

FileCounts corpus_files(const Corpus *corpus)
{
    return corpus->splits.found;
}

bool corpus_has_text(const Corpus *corpus, Split split)
{
    const Sources *sources = corpus_sources(corpus, split);
    bool has_text = false;
    for (int64_t s = 0; s < sources->count; s++)
        has_text |= !sources->items[s].tokenised;
    return has_text;
}

bool corpus_has_conversations(const Corpus *corpus, Reporter *reporter)
{
    /* What a run only evaluates on has no say in how it trains. */
    const Sources *sources = corpus_sources(corpus, SPLIT_TRAIN);
    if (sources->count == 0 || corpus->settings->command == COMMAND_EVAL)
        sources = corpus_sources(corpus, SPLIT_VALID);
    for (int64_t s = 0; s < sources->count; s++) {
        const Source *source = &sources->items[s];
        if (source_holds_conversations(source->whole ? source->whole : source, corpus->settings, reporter))
            return true;
    }
    return false;
}

bool corpus_has_instructions(const Corpus *corpus, Split split)
{
    const Sources *sources = corpus_sources(corpus, split);
    for (int64_t s = 0; s < sources->count; s++)
        if (sources->items[s].has_instructions)
            return true;
    return false;
}

bool corpus_validates_on_test_split(const Corpus *corpus)
{
    const Sources *sources = corpus_sources(corpus, SPLIT_VALID);
    for (int64_t s = 0; s < sources->count; s++)
        for (int64_t f = 0; f < sources->items[s].files.count; f++)
            if (is_named_for_testing(sources->items[s].files.items[f].path))
                return true;
    return corpus_has_instructions(corpus, SPLIT_VALID);
}

static void report_bad_records(const Source *source, Reporter *reporter)
{
    int64_t bad = index_totals(source->index).bad;
    for (int64_t i = 0; i < min64(bad, BAD_RECORDS_NAMED); i++) {
        Error problem;
        index_problem(source->index, source, i, &problem);
        report_warning(reporter, "skipped a bad record (%" PRId64 " of %" PRId64 "): %s", i + 1, bad, problem.message);
    }
    if (bad > BAD_RECORDS_NAMED)
        report_warning(reporter, "skipped %" PRId64 " bad records of %s in all", bad, source->name);
}

/* A record that one source holds out is excluded from every source, unless version 1 trained on it there. */
static bool hold_out(Corpus *corpus, Error *err)
{
    Sources *train = &corpus->splits.sources[SPLIT_TRAIN];
    for (int64_t s = 0; s < train->count; s++)
        if (train->items[s].index && !hold_out_entries(&train->items[s], corpus->settings, &corpus->held_out, err))
            return false;
    for (int64_t s = 0; s < train->count; s++) {
        Source *source = &train->items[s];
        source->excluded = &corpus->held_out;
        if (source->index &&
            !count_matches(source->index, &corpus->held_out, corpus->settings, &source->excluded_amount, NULL, err))
            return false;
        if (excludes_by_position(source) && !exclude_by_position(source, err))
            return false;
    }
    return true;
}

static bool check_held_out_kinds(Sources *valid, Error *err)
{
    const Source *first = NULL;
    for (int64_t s = 0; s < valid->count; s++) {
        Source *source = &valid->items[s];
        source->tokenised = source->whole ? source->whole->tokenised : source->tokenised;
        if (source->whole && source->whole->index && source->whole->held_out.count == 0)
            continue;
        first = first ? first : source;
        if (source->tokenised != first->tokenised)
            return refuse(err,
                          "of the held-out data %s and %s, one is text and the other pre-tokenised, so they cannot be "
                          "scored together; name one kind with data.valid",
                          first->name, source->name);
    }
    return true;
}

bool corpus_prepare(Corpus *corpus, Split split, InputSpec input_spec, Reporter *reporter, Error *err)
{
    Sources *sources = &corpus->splits.sources[split];
    bool has_parts = sources->count > 0 && sources->items[sources->count - 1].whole;
    if (corpus->prepared[split])
        return true;
    if (has_parts && !corpus_prepare(corpus, SPLIT_TRAIN, input_spec, reporter, err))
        return false;
    bool inspecting = corpus->splits.inspecting, is_first_start = !corpus->continued || corpus->version_1;
    /* A record that a run has skipped once stays skipped. */
    Preparation how = {corpus->settings, input_spec, sources->count, split != SPLIT_TRAIN, corpus->continued, reporter};
    Reporter *notes = corpus->reported[split] ? NULL : reporter;
    for (int64_t s = 0; s < sources->count; s++) {
        Source *source = &sources->items[s];
        if (!source_prepare(source, &how, err))
            return false;
        if (source->index && (!source->streamed || source->head_suffices) && is_first_start && !inspecting)
            report_bad_records(source, notes);
        if (source->index && split == SPLIT_TRAIN && !corpus->continued)
            index_report_reading(source->index, source, notes);
    }
    if (split == SPLIT_TRAIN ? !hold_out(corpus, err) : !inspecting && !check_held_out_kinds(sources, err))
        return false;
    double temperature = split == SPLIT_TRAIN && !inspecting ? corpus->splits.temperature : 0;
    if (!mixture_share_out(sources, temperature, corpus->settings, input_spec, err))
        return false;
    if (split == SPLIT_TRAIN && !inspecting)
        mixture_report(sources, notes);
    return corpus->prepared[split] = corpus->reported[split] = true;
}

bool corpus_check_files(Corpus *corpus, Error *err)
{
    int64_t passed = 0, first = corpus->next_checked, end = first + FILES_CHECKED_AT_ONCE;
    for (Split split = SPLIT_TRAIN; split <= SPLIT_VALID; split++) {
        const Sources *sources = corpus_sources(corpus, split);
        for (int64_t s = 0; s < sources->count; s++) {
            const Source *source = &sources->items[s];
            for (int64_t file = max64(first - passed, 0); file < min64(end - passed, source->files.count); file++)
                if (!identity_check_file(source, file, err))
                    return false;
            passed += source->files.count;
        }
    }
    corpus->next_checked = end < passed ? end : 0;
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
