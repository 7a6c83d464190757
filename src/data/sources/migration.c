#include "data/sources/migration.h"

#include "data/sources/file_reader.h"
#include "data/sources/identity.h"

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

static Phrase mark_in(const Json *sources, int64_t number, const DataFile *file)
{
    return identity_streamed_mark(file, json_length(json_get(json_at(sources, number), "files")));
}

/* Whether source `number` has the file and has not found it yet. */
static bool claim_for(const Json *sources, const Json *counts, int64_t number, const DataFile *file)
{
    Json *left = json_at(counts, number);
    AUTO_FREE char *size = string_format("%" PRId64, file->size);
    if (!json_has(left, size))
        return false;
    Phrase mark = mark_in(sources, number, file);
    int64_t count = json_as_integer(json_get(left, mark.text), 0);
    if (count > 0)
        json_set(left, mark.text, json_new_integer(count - 1));
    return count > 0;
}

static bool claim(const Json *sources, const Json *counts, const DataFile *file)
{
    for (int64_t s = 0; s < json_length(sources); s++)
        if (claim_for(sources, counts, s, file))
            return true;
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

/* Whether the run had the file in any of the sources. */
static bool is_known(const Json *sources, const Json *counts, const DataFile *file)
{
    AUTO_FREE char *size = string_format("%" PRId64, file->size);
    for (int64_t s = 0; s < json_length(sources); s++)
        if (json_has(json_at(counts, s), size) && json_has(json_at(counts, s), mark_in(sources, s, file).text))
            return true;
    return false;
}

void migration_drop_surplus(const Json *version_1, Split split, Sources *sources)
{
    const Json *stored = json_get(version_1, SPLIT_NAMES[split]);
    AUTO(Json) *counts = count_marks(stored);
    for (int64_t s = 0; s < sources->count; s++) {
        Source *source = &sources->items[s];
        if (source->files.count <= json_length(json_get(json_at(stored, s), "files")))
            continue;
        AUTO_DATA_FILES found = source->files;
        source->files = (DataFiles){0};
        for (int64_t f = 0; f < found.count; f++) {
            const DataFile *file = &found.items[f];
            /* An unknown file stays, to be refused by name or taken as repaired. */
            if (claim_for(stored, counts, s, file) || !is_known(stored, counts, file))
                data_files_add(&source->files, file);
        }
    }
}

void migration_adopt(Source *source, const Json *stored)
{
    source->version_1 = true;
    if (source->hold_out.kind == HOLD_OUT_AUTO)
        source->hold_out.kind =
            equal(json_as_string(json_get(stored, "held_out"), ""), "none") ? HOLD_OUT_NONE : HOLD_OUT_EVERY_50TH;
}

bool migration_keep_reading(Source *source, const Settings *settings, Error *err)
{
    source->survives_damage = settings->data.on_error == ON_ERROR_SKIP;
    if (!reads_pairs(settings) || source->has_instructions)
        return true;
    AUTO(Json) *row = NULL;
    if (!source_first_row(source, settings, NULL, &row, err))
        return false;
    PairFormat format = pair_format(settings, source->entry);
    source->version_1_ids = is_pre_tokenised(&format, row);
    return true;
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
