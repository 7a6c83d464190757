#include "data/sources/migration.h"

#include "data/pairs/glue.h"
#include "data/sources/file_reader.h"
#include "data/sources/identity.h"
#include "formats/records/characters.h"
#include "formats/records/columns.h"
#include "formats/records/window.h"

static const char *const SPLIT_NAMES[] = {"train", "valid"};

Json *migration_identity(const Json *stored)
{
    if (!is_version_1(stored))
        return json_clone(json_get(stored, "version_1"));
    Json *identity = json_clone(stored);
    for (size_t split = 0; split < COUNT_OF(SPLIT_NAMES); split++) {
        const Json *sources = json_get(identity, SPLIT_NAMES[split]);
        for (int64_t s = 0; s < json_length(sources); s++) {
            Json *source = json_at(sources, s);
            if (json_kind(source) != JSON_OBJECT)
                continue;
            bool holds_out = json_as_bool(json_get(source, "holds_out"), false);
            HoldOut rule = {.kind = holds_out ? HOLD_OUT_EVERY_50TH : HOLD_OUT_NONE};
            json_set(source, "held_out", json_new_string(hold_out_name(rule).text));
            json_set(source, "streamed", json_new_bool(true)); /* it hashed the ends of every file */
            json_remove(source, "holds_out");
        }
    }
    return identity;
}

/* For each source, how many of its files have each mark, and each size. */
static Json *count_marks(const Json *sources)
{
    Json *all = json_new_array();
    for (int64_t s = 0; s < json_length(sources); s++) {
        const Json *marks = json_get(json_at(sources, s), "files");
        Json *counts = json_push(all, json_new_object());
        for (int64_t i = 0; i < json_length(marks); i++) {
            const char *mark = json_as_string(json_at(marks, i), "");
            AUTO_FREE char *size = string_format("%.*s", (int)strcspn(mark, ":"), mark);
            json_set(counts, size, json_new_bool(true));
            json_set(counts, mark, json_new_integer(json_as_integer(json_get(counts, mark), 0) + 1));
        }
    }
    return all;
}

/* Whether any of the sources has the file and has not found it yet. */
static bool claim(const Json *sources, const Json *counts, const DataFile *file)
{
    AUTO_FREE char *size = string_format("%" PRId64, file->size);
    for (int64_t s = 0; s < json_length(sources); s++) {
        Json *left = json_at(counts, s);
        if (!json_has(left, size))
            continue;
        Phrase mark = identity_streamed_mark(file, json_length(json_get(json_at(sources, s), "files")));
        int64_t count = json_as_integer(json_get(left, mark.text), 0);
        if (count > 0) {
            json_set(left, mark.text, json_new_integer(count - 1));
            return true;
        }
    }
    return false;
}

/* The mark of the file whose bad record stopped the run, if all the other files of its source were found and it was
 * not. */
static const char *missing_at_stop(const Json *sources, const Json *counts, const Json *stop)
{
    int64_t source = json_as_integer(json_get(stop, "source"), -1), file = json_as_integer(json_get(stop, "file"), -1);
    const Json *marks = json_get(json_at(sources, source), "files"), *left = json_at(counts, source);
    const char *mark = json_as_string(json_at(marks, file), "");
    int64_t missing = 0;
    for (JsonMember member = json_first(left); member.key; member = json_next(member))
        missing += json_as_integer(member.value, 0);
    return missing == 1 && json_as_integer(json_get(left, mark), 0) == 1 ? mark : NULL;
}

/* A repaired file has lost its mark, and is taken to be the unmatched file that is nearest in size, if any is near. */
static void claim_repaired(const char *mark, const DataFiles *strangers, DataFiles *chosen)
{
    int64_t size = strtoll(mark, NULL, 10), least = size / 10 + 1;
    const DataFile *nearest = NULL;
    for (int64_t i = 0; i < strangers->count; i++) {
        if (llabs(strangers->items[i].size - size) < least) {
            nearest = &strangers->items[i];
            least = llabs(nearest->size - size);
        }
    }
    if (nearest)
        data_files_add(chosen, nearest);
}

void migration_choose_files(const Json *version_1, const Json *stop, Split split, Listing *listing)
{
    const Json *train = json_get(version_1, "train"), *valid = json_get(version_1, "valid");
    AUTO(Json) *train_counts = count_marks(train);
    AUTO(Json) *valid_counts = count_marks(valid);
    AUTO_DATA_FILES found = listing->files[NAMED_PLAINLY];
    AUTO_DATA_FILES strangers = {0};
    listing->files[NAMED_PLAINLY] = (DataFiles){0};
    for (int64_t f = 0; f < found.count; f++) {
        const DataFile *file = &found.items[f];
        if (split == SPLIT_TRAIN && claim(train, train_counts, file))
            data_files_add(&listing->files[NAMED_PLAINLY], file);
        else if (claim(valid, valid_counts, file))
            data_files_add(&listing->files[NAMED_VALIDATION], file);
        else if (stop)
            data_files_add(&strangers, file);
    }
    bool in_training = equal(json_as_string(json_get(stop, "split"), ""), SPLIT_NAMES[SPLIT_TRAIN]);
    const char *mark =
        in_training ? missing_at_stop(train, train_counts, stop) : missing_at_stop(valid, valid_counts, stop);
    if (mark && (split == SPLIT_TRAIN || !in_training))
        claim_repaired(mark, &strangers, &listing->files[in_training ? NAMED_PLAINLY : NAMED_VALIDATION]);
}

void migration_drop_surplus(const Json *version_1, Split split, int64_t number, Source *source)
{
    const Json *all = json_get(version_1, SPLIT_NAMES[split]);
    if (source->files.count <= json_length(json_get(json_at(all, number), "files")))
        return;
    AUTO(Json) *of_source = json_new_array();
    json_push(of_source, json_clone(json_at(all, number)));
    AUTO(Json) *of_source_counts = count_marks(of_source);
    AUTO(Json) *all_counts = count_marks(all);
    AUTO_DATA_FILES found = source->files;
    source->files = (DataFiles){0};
    for (int64_t f = 0; f < found.count; f++) {
        const DataFile *file = &found.items[f];
        if (claim(of_source, of_source_counts, file) || !claim(all, all_counts, file))
            data_files_add(&source->files, file);
    }
}

void migration_keep_held_out(Source *source, const Json *stored)
{
    if (source->hold_out.kind == HOLD_OUT_AUTO)
        source->hold_out.kind =
            equal(json_as_string(json_get(stored, "held_out"), ""), "none") ? HOLD_OUT_NONE : HOLD_OUT_EVERY_50TH;
}

/* Version 1 took paragraphs if an empty line stood between two others in the first MiB after any empty lines. */
static DocumentSplit documents_in(const char *path)
{
    __attribute__((cleanup(window_close))) Window window = {0};
    Error met_again_later;
    if (!window_open(&window, path, &met_again_later))
        return DOCUMENTS_LINES;
    Line line;
    bool after_empty = false;
    for (int64_t seen = 0; seen < MIB && window_line(&window, 0, &line, &met_again_later) && line.end > 0;
         window_take(&window, line.end)) {
        bool empty = is_blank(line.text, line.length);
        if (after_empty && !empty)
            return DOCUMENTS_PARAGRAPHS;
        after_empty = empty && seen > 0;
        seen += empty && seen == 0 ? 0 : line.length + 1;
    }
    return DOCUMENTS_LINES;
}

/* Shards of plain text on the hub are all taken to be like the first, since they cannot all be downloaded to see. */
static bool pin_documents(Source *source, const Settings *settings, Error *err)
{
    AUTO(ShardCache) *shards = shard_cache_for(source, settings);
    DocumentSplit on_hub = DOCUMENTS_AUTO;
    for (int64_t i = 0; i < source->files.count; i++) {
        DataFile *file = &source->files.items[i];
        if (file->dataset && on_hub == DOCUMENTS_AUTO && !strstr(file->path, ".json") &&
            !strstr(file->path, ".parquet")) {
            const char *path = shard_acquire(shards, file->dataset, file->shard, NULL, err);
            if (!path)
                return false;
            on_hub = documents_in(path);
            shard_release(shards, file->dataset, file->shard);
        }
        file->documents = file->dataset ? on_hub : documents_in(file->path);
    }
    return true;
}

/* Version 1 knew no layouts. It took the one column with such a name that the other side did not use. */
static const char *const SOURCE_NAMES[] = {"source",  "source_text", "src",      "input",   "inputs",  "input_text",
                                           "prompt",  "instruction", "question", "context", "passage", "document",
                                           "article", "dialogue",    "sentence", "text",    NULL};
static const char *const TARGET_NAMES[] = {"target",  "targets",     "target_text", "tgt",      "output",
                                           "outputs", "output_text", "completion",  "response", "answer",
                                           "answers", "summary",     "highlights",  "label",    NULL};

static bool is_used_by(Wording wording, const char *column)
{
    AUTO_FREE char *hole = string_format("{%s}", column);
    return (wording.column && is_column(column, wording.column)) ||
           (wording.template && strcasestr(wording.template, hole));
}

static void pin_column(Json *columns, const char *key, const Json *row, const char *const *names, Wording other)
{
    for (JsonMember member = json_first(row); member.key; member = json_next(member))
        for (const char *const *name = names; *name; name++)
            if (is_column(member.key, *name) && !is_used_by(other, member.key) && !json_has(columns, key))
                json_set(columns, key, json_new_string(member.key));
}

/* Each file by its first row. Shards on the hub are all taken to be like the first. */
static bool pin_columns(Source *source, const Settings *settings, Error *err)
{
    PairFormat format = pair_format(settings, source->entry);
    bool has_source = format.source.column || format.source.template;
    bool has_target =
        format.target.column || format.target.template || (format.source.template && glue_task(format.source.template));
    if (has_source && has_target)
        return true;
    source->columns = json_new_array();
    int64_t files = data_files_are_remote(&source->files) ? 1 : source->files.count;
    for (int64_t i = 0; i < files; i++) {
        Source from_here = {.files = {.items = source->files.items + i, .count = source->files.count - i}};
        AUTO(Json) *row = NULL;
        if (!source_first_row(&from_here, settings, NULL, &row, err))
            return false;
        Json *columns = json_push(source->columns, json_new_object());
        if (!has_source && !has_target && json_has(row, "input_ids"))
            continue;
        if (!has_source)
            pin_column(columns, "source_column", row, SOURCE_NAMES, format.target);
        if (!has_target)
            pin_column(columns, "target_column", row, TARGET_NAMES, format.source);
    }
    return true;
}

bool migration_keep_reading(Source *source, const Settings *settings, Error *err)
{
    source->survives_damage = settings->data.on_error == ON_ERROR_SKIP;
    if (task_data(settings)->dataset || source->has_instructions || source->tokenised)
        return true;
    if (reads_pairs(settings))
        return pin_columns(source, settings, err);
    return settings->data.documents != DOCUMENTS_AUTO || pin_documents(source, settings, err);
}

bool migration_cursor(const Json *stored, const ReadOptions *reading, int64_t row_length, Cursor *cursor, Error *err)
{
    AUTO(Json) *upgraded = json_kind(stored) == JSON_OBJECT ? json_clone(stored) : json_new_object();
    static const char *const added[] = {"round", "entered", "block", "entry"};
    for (size_t i = 0; i < COUNT_OF(added); i++)
        json_set(upgraded, added[i], json_new_integer(0));
    if (!cursor_from_json(upgraded, cursor, err))
        return false;
    if (reads_sequences(reading)) { /* its rows were not shuffled, and windows now have another size */
        cursor->skip += cursor->index * row_length;
        cursor->window += cursor->index > 0;
        cursor->index = 0;
    } else if (!task_data(reading->settings)->dataset) {
        *cursor = (Cursor){.start.epoch = cursor->start.epoch, .rows = cursor->rows, .skipped = cursor->skipped};
    }
    return true;
}
