/* A list without weights is one source. Weights, or data.temperature, make each entry a source of its own. So does an
 * entry that is read in its own way, and the sources are then mixed by size. A training source is evaluated on
 * data.valid, else on its own validation files, else on a part of itself. */
#include "data/sources/splits.h"

#include "base/files.h"
#include "base/words.h"
#include "data/pairs/pair_sources.h"
#include "data/pairs/task_lists.h"
#include "data/sources/entries.h"
#include "data/sources/migration.h"

const char *split_key(Split split)
{
    return split == SPLIT_VALID ? "data.valid" : "data.train";
}

/* The folder of task lists that stands in for data.train, or NULL. nanoT5's file names one, whatever else is typed. */
static const char *task_lists_of(const Settings *settings)
{
    Origin lists = settings_origin(settings, "data.data_dir");
    if (!reads_pairs(settings) || (settings->data.train && lists <= settings_origin(settings, "data.train")))
        return NULL;
    if (settings->data.data_dir)
        return settings->data.data_dir;
    AUTO_FREE char *usual = data_path(settings_folder(settings, "data.data_dir"), DEFAULT_LIST_FOLDER);
    return !settings->data.train && has_task_lists(usual) ? DEFAULT_LIST_FOLDER : NULL;
}

bool names_training_data(const Settings *settings)
{
    return settings->data.train || task_lists_of(settings);
}

bool names_validation_files(const Settings *settings)
{
    return settings->data.valid && !data_valid_is_amount(settings, &(HoldOut){0});
}

bool names_synthetic_data(const Settings *settings)
{
    return !reads_pairs(settings) && equal(json_as_string(settings->data.train, ""), "synthetic");
}

static bool list_training_entries(const Settings *settings, DataEntries *entries, Error *err)
{
    const char *lists = task_lists_of(settings);
    if (lists) {
        const char *folder = settings_folder(settings, "data.data_dir");
        ARRAY_PUSH(entries, (DataEntry){string_copy(lists), data_path(folder, lists), .has_instructions = true});
        return true;
    }
    if (settings_given(settings, "data.data_dir") &&
        settings_origin(settings, "data.data_dir") == settings_origin(settings, "data.train"))
        return refuse(err, "data.data_dir also names the training data; give only one of them");
    return data_entries_parse(settings->data.train, settings_folder(settings, "data.train"), entries, err);
}

static bool list_validation_entries(const Settings *settings, DataEntries *entries, Error *err)
{
    return data_entries_parse(settings->data.valid, settings_folder(settings, "data.valid"), entries, err);
}

HubSets listing_context(const Settings *settings, Reporter *reporter)
{
    return (HubSets){.pairs = reads_pairs(settings),
                     .unlike_tables = task_data(settings)->dataset != NULL,
                     .text_column = settings->data.text_column,
                     .encoding = settings->data.encoding,
                     .cache_limit = cache_limit(settings),
                     .reporter = reporter};
}

static bool is_found(const char *path, const Settings *settings)
{
    AUTO_HUB_SETS context = listing_context(settings, NULL);
    AUTO_LISTING listing = {0};
    return path_exists(path) || listing_find(path, &context, &listing, &(Error){0});
}

bool corpus_is_in_folder(const Settings *settings, const char *key, const char *folder)
{
    AUTO_DATA_ENTRIES entries = {0};
    const char *from = folder ? folder : ".", *one = NULL;
    const Json *list = NULL;
    if (equal(key, "data.train") && !names_synthetic_data(settings))
        list = settings->data.train;
    else if (equal(key, "data.valid") && names_validation_files(settings))
        list = settings->data.valid;
    else if (equal(key, "data.task_dir"))
        one = settings->data.task_dir;
    else if (equal(key, "data.data_dir") && reads_pairs(settings))
        one = settings->data.data_dir || settings->data.train ? settings->data.data_dir : DEFAULT_LIST_FOLDER;
    if (list)
        data_entries_parse(list, from, &entries, &(Error){0});
    if (one)
        ARRAY_PUSH(&entries, (DataEntry){path_with_home(one), data_path(from, one), .weight = 0});
    for (int64_t e = 0; e < entries.count; e++) {
        const DataEntry *entry = &entries.items[e];
        if (!equal(entry->name, entry->path) && (!folder || !is_found(entry->path, settings)))
            return false;
    }
    return true;
}

/* A source of other files, which is read as `original` is. */
static Source *add_twin(Sources *sources, const Source *original)
{
    ARRAY_PUSH(sources, (Source){.name = string_copy(original->name),
                                 .weight = original->weight,
                                 .entry = original->entry,
                                 .has_instructions = original->has_instructions});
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

/* Inspecting a hub data set downloads one shard. */
static void keep_first_shard(Listing *listing)
{
    bool has_one = false;
    for (NameKind kind = NAMED_PLAINLY; kind < NAME_KINDS; kind++) {
        DataFiles all = listing->files[kind];
        if (!data_files_are_remote(&all))
            continue;
        listing->files[kind] = (DataFiles){0};
        if (!has_one)
            data_files_add(&listing->files[NAMED_PLAINLY], &all.items[0]);
        has_one = true;
        data_files_free(&all);
    }
}

static bool list_entry(Splits *splits, const DataEntry *entry, Split split, Listing *listing, Error *err)
{
    if (!data_entry_find_files(entry, splits->settings, splits->context, listing, err))
        return false;
    if (splits->version_1 && !entry->has_instructions && listing->root_length > 0)
        migration_choose_files(splits->version_1, splits->stop, split, listing);
    FileCounts *found = &splits->found;
    for (NameKind kind = NAMED_PLAINLY; kind < NAME_KINDS; kind++) {
        found->files += listing->files[kind].count;
        found->held_out_files += kind == NAMED_PLAINLY && split == SPLIT_TRAIN ? 0 : listing->files[kind].count;
        found->stored_bytes += data_files_size(&listing->files[kind]);
    }
    found->left_out_files += listing->left_out.count;
    if (splits->inspecting)
        keep_first_shard(listing);
    return true;
}

/* Of a folder that holds all the splits, data.valid means the one for validation. */
static bool find_valid(Splits *splits, Error *err)
{
    AUTO_DATA_ENTRIES entries = {0};
    if (!list_validation_entries(splits->settings, &entries, err) ||
        !data_entries_check(&entries, splits->settings, err))
        return false;
    bool mixture = any_weight(&entries) || any_apart(&entries);
    for (int64_t i = 0; i < entries.count; i++) {
        AUTO_LISTING listing = {0};
        if (!list_entry(splits, &entries.items[i], SPLIT_VALID, &listing, err))
            return false;
        NameKind kind = listing.files[NAMED_VALIDATION].count ? NAMED_VALIDATION
                        : listing.files[NAMED_TEST].count     ? NAMED_TEST
                                                              : NAMED_PLAINLY;
        Source *source = source_for(&splits->sources[SPLIT_VALID], &entries.items[i], mixture);
        data_files_add_all(&source->files, &listing.files[kind]);
    }
    return true;
}

/* What a search found, less whatever is held out. A glob that matches only held-out names has asked for them. */
static bool choose_training_files(const Splits *splits, const DataEntry *entry, Listing *listing, DataFiles *chosen,
                                  Error *err)
{
    DataFiles *plain = &listing->files[NAMED_PLAINLY];
    bool takes_any = !listing->is_folder || splits->inspecting;
    for (int kind = NAMED_VALIDATION; kind < NAME_KINDS && takes_any && plain->count == 0; kind++) {
        data_files_add_all(plain, &listing->files[kind]);
        data_files_free(&listing->files[kind]);
    }
    bool searched = listing->root_length > 0;
    AUTO_HASH_SET validation = files_of(&splits->sources[SPLIT_VALID]);
    for (int64_t i = 0; i < plain->count; i++)
        if (!searched || !has_file(&validation, &plain->items[i]))
            data_files_add(chosen, &plain->items[i]);
    if (chosen->count == 0 && splits->version_1)
        return refuse(err, "%s holds none of the files that the run was trained on", entry->path);
    if (chosen->count == 0)
        return refuse(err, "every file of %s is held out, by data.valid or by being named validation or test",
                      entry->path);
    return true;
}

/* The source for a file, when each item of one folder is a language. With `adds`, it makes one if need be. */
static Source *source_for_item(Sources *sources, const DataFile *file, int64_t root_length, const DataEntry *entry,
                               bool adds)
{
    int64_t folder = (int64_t)(strlen(entry->path) - strlen(entry->name)); /* that the run's own paths start from */
    int64_t end = root_length + (int64_t)strcspn(file->path + root_length, "/");
    AUTO_FREE char *item = string_format("%.*s", (int)(end - folder), file->path + folder);
    for (int64_t i = sources->count - 1; i >= 0; i--)
        if (equal(sources->items[i].name, item))
            return &sources->items[i];
    return adds ? data_entry_add_source(&(DataEntry){.name = item, .options = entry->options}, sources) : NULL;
}

/* `validation` gains, for each training source, the validation files that lie beside it. */
static void add_by_item(Sources *train, Sources *validation, const DataEntry *entry, const DataFiles *chosen,
                        const Listing *listing)
{
    for (int64_t i = 0; i < chosen->count && train->count <= MAX_SOURCES; i++)
        data_files_add(&source_for_item(train, &chosen->items[i], listing->root_length, entry, true)->files,
                       &chosen->items[i]);
    for (int64_t i = 0; i < train->count; i++)
        add_twin(validation, &train->items[i]);
    const DataFiles *beside = &listing->files[NAMED_VALIDATION];
    for (int64_t i = 0; i < beside->count; i++) {
        Source *source = source_for_item(validation, &beside->items[i], listing->root_length, entry, false);
        if (source)
            data_files_add(&source->files, &beside->items[i]);
    }
}

static void add_unused(Splits *splits, const DataEntry *entry, const DataFiles *files)
{
    if (!splits->inspecting || files->count == 0)
        return;
    Source *source = data_entry_add_source(entry, &splits->sources[SPLIT_UNUSED]);
    source->cap = 0;
    data_files_add_all(&source->files, files);
}

/* Names the files that their names keep out of training. One that the settings also name outright needs no note. */
static void note_named_files(const Splits *splits, const DataFiles *files, NameKind kind)
{
    AUTO_HASH_SET trained = files_of(&splits->sources[SPLIT_TRAIN]);
    AUTO_HASH_SET scored = files_of(&splits->sources[SPLIT_VALID]);
    const char *first = NULL;
    int64_t count = 0;
    for (int64_t f = 0; f < files->count; f++) {
        const DataFile *file = &files->items[f];
        if (!has_file(&trained, file) && !has_file(&scored, file) && count++ == 0)
            first = file->path;
    }
    if (count == 0)
        return;
    bool is_held_out = kind == NAMED_VALIDATION && !splits->settings->data.valid;
    AUTO_FREE char *subject =
        count == 1 ? string_format("%s is", first) : string_format("%s and %" PRId64 " more are", first, count - 1);
    report_note(splits->reporter, "%s %s, as %s %s%s", subject, is_held_out ? "held out" : "not used",
                count == 1 ? "its name says" : "their names say", kind == NAMED_TEST ? "test" : "validation",
                is_held_out ? "" : "; to train on such a file, add its path to data.train after a comma");
}

static bool find_train(Splits *splits, Sources *validation, Error *err)
{
    const Settings *settings = splits->settings;
    AUTO_DATA_ENTRIES entries = {0};
    if (!list_training_entries(settings, &entries, err) || !data_entries_check(&entries, settings, err))
        return false;
    Sources *train = &splits->sources[SPLIT_TRAIN];
    splits->temperature = settings->data.temperature;
    if (splits->temperature == 0 && any_apart(&entries) && !any_weight(&entries))
        splits->temperature = 1;
    bool tempered = splits->temperature > 0, mixture = tempered || any_weight(&entries);
    AUTO_LISTING named = {0};
    for (int64_t e = 0; e < entries.count; e++) {
        const DataEntry *entry = &entries.items[e];
        AUTO_LISTING listing = {0};
        AUTO_DATA_FILES chosen = {0};
        if (!list_entry(splits, entry, SPLIT_TRAIN, &listing, err) ||
            !choose_training_files(splits, entry, &listing, &chosen, err))
            return false;
        if (tempered && entries.count == 1 && listing.root_length > 0) {
            add_by_item(train, validation, entry, &chosen, &listing);
        } else {
            data_files_add_all(&source_for(train, entry, mixture)->files, &chosen);
            data_files_add_all(&source_for(validation, entry, mixture)->files, &listing.files[NAMED_VALIDATION]);
        }
        for (NameKind kind = NAMED_VALIDATION; kind < NAME_KINDS && !entry->has_instructions; kind++)
            data_files_add_all(&named.files[kind], &listing.files[kind]);
        add_unused(splits, entry, &listing.files[NAMED_TEST]);
        if (settings->data.valid)
            add_unused(splits, entry, &listing.files[NAMED_VALIDATION]);
    }
    for (NameKind kind = NAMED_VALIDATION; kind < NAME_KINDS; kind++)
        note_named_files(splits, &named.files[kind], kind);
    if (tempered && train->count == 1)
        report_warning(splits->reporter, "data.temperature has no effect, as data.train is a single source");
    return true;
}

static bool check_amount(const Settings *settings, HoldOut rule, Error *err)
{
    bool is_sound =
        rule.amount >= 0 && (rule.kind == HOLD_OUT_SHARE ? rule.amount < 1 : rule.amount == floor(rule.amount));
    return (is_sound && isfinite(rule.amount)) ||
           refuse(err, "data.valid=%s is neither a file, a share below 1 such as 0.1, nor a count such as 500",
                  json_as_string(settings->data.valid, ""));
}

/* The sources of a mixture divide a count between them. */
static bool set_hold_out(Source *source, HoldOut rule, int64_t number, int64_t sources, const Settings *settings,
                         Error *err)
{
    source->tokenised = reads_text(settings) && records_are_ids(data_file_local(&source->files.items[0]));
    if (source->tokenised || source->has_instructions)
        return rule.kind == HOLD_OUT_AUTO || rule.kind == HOLD_OUT_NONE ||
               refuse(err, "nothing can be held out of %s, as it is %s; name files with data.valid", source->name,
                      source->has_instructions ? "Natural Instructions, which has its test tasks" : "TFRecords");
    if (rule.kind == HOLD_OUT_COUNT)
        rule.amount = floor((rule.amount + (double)(sources - 1 - number)) / (double)sources);
    source->hold_out = rule.kind == HOLD_OUT_COUNT && rule.amount == 0 ? (HoldOut){0} : rule;
    return true;
}

bool splits_find(Splits *splits, Error *err)
{
    const Settings *settings = splits->settings;
    Sources *train = &splits->sources[SPLIT_TRAIN], *valid = &splits->sources[SPLIT_VALID];
    AUTO_SOURCES validation = {0};
    HoldOut rule = {.kind = settings->data.valid ? HOLD_OUT_NONE : HOLD_OUT_AUTO};
    if (data_valid_is_amount(settings, &rule) && !check_amount(settings, rule, err))
        return false;
    if (names_validation_files(settings) && !find_valid(splits, err))
        return error_in(err, "data.valid");
    if (names_training_data(settings) && !names_synthetic_data(settings) && !find_train(splits, &validation, err))
        return splits->inspecting ? false : error_in(err, task_lists_of(settings) ? "data.data_dir" : "data.train");
    if (train->count > MAX_SOURCES || valid->count > MAX_SOURCES)
        return refuse(err, "%s has more than %d sources, the limit for a mixture; group its files in folders",
                      split_key(train->count > MAX_SOURCES ? SPLIT_TRAIN : SPLIT_VALID), MAX_SOURCES);
    for (int64_t i = 0; i < min64(train->count, validation.count); i++) {
        const Source *beside = &validation.items[i];
        bool has_own_files = !settings->data.valid && beside->files.count > 0;
        if (has_own_files)
            data_files_add_all(&add_twin(valid, beside)->files, &beside->files);
        if (!set_hold_out(&train->items[i], has_own_files ? (HoldOut){0} : rule, i, train->count, settings, err))
            return false;
    }
    for (Split split = SPLIT_VALID; split < SPLITS; split++)
        for (int64_t i = 0; i < splits->sources[split].count; i++)
            if (splits->sources[split].items[i].files.count > 0)
                set_hold_out(&splits->sources[split].items[i], (HoldOut){0}, 0, 1, settings, err);
    return check_keys_are_read(settings, splits->sources, SPLITS, err);
}
