#include "data/identity.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/checksum.h"
#include "base/files.h"
#include "base/words.h"
#include "data/tables/questions.h"

/* The more files, the less of each, so that starting takes about the same time. */
static int64_t end_length(int64_t files)
{
    return max64(4 * KIB, min64(MIB, 8 * MIB / files));
}

static bool hash_ends(DataFile *file, int64_t end, char *bytes, Error *err)
{
    AUTO_CLOSE int descriptor = open(file->path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return refuse_errno(err, "cannot open %s", file->path);
    int64_t head = min64(end, file->size), tail = min64(end, file->size - head);
    if (!read_at(descriptor, file->path, 0, bytes, head, err) ||
        !read_at(descriptor, file->path, file->size - tail, bytes + head, tail, err))
        return false;
    file->hash = checksum_of(bytes, head + tail);
    return true;
}

bool identity_take(Source *source, Error *err)
{
    int64_t end = end_length(source->files.count);
    AUTO_FREE char *bytes = NEW_ARRAY(char, 2 * end);
    for (int64_t i = 0; i < source->files.count; i++)
        if (!source->files.items[i].dataset && !hash_ends(&source->files.items[i], end, bytes, err))
            return false;
    return true;
}

static Phrase mark_of(const DataFile *file)
{
    Phrase mark;
    snprintf(mark.text, sizeof mark.text, "%" PRId64 ":%016" PRIx64, file->size, file->hash);
    return mark;
}

static DataFile file_from_mark(const Json *mark)
{
    char *rest = NULL;
    DataFile file = {.size = strtoll(json_as_string(mark, ""), &rest, 10)};
    file.hash = *rest ? strtoull(rest + 1, NULL, 16) : 0;
    return file;
}

/* What the source's entry says of how it is read, or NULL. */
static Json *options_of(const Source *source)
{
    Json *options = json_clone(source->entry);
    if (options) {
        json_remove(options, "path");
        json_remove(options, "weight");
    }
    return options;
}

static Phrase mark_of_tables(const QuestionSet *set)
{
    return mark_of(&(DataFile){.size = set->tables.count, .hash = set->tables_checksum});
}

Json *identity_of(const Source *source)
{
    Json *identity = json_new_object();
    json_set(identity, "weight", json_new_real(source->weight));
    json_set(identity, "holds_out", json_new_bool(source->portion == PORTION_KEPT));
    json_set(identity, "size", json_new_integer(source->size));
    if (source->entry)
        json_set(identity, "options", options_of(source));
    if (source->questions)
        json_set(identity, "tables", json_new_string(mark_of_tables(source->questions).text));
    Json *files = json_set(identity, "files", json_new_array());
    for (int64_t i = 0; i < source->files.count; i++)
        json_push(files, json_new_string(mark_of(&source->files.items[i]).text));
    return identity;
}

static int by_contents(const DataFile *a, const DataFile *b)
{
    if (a->size != b->size)
        return a->size < b->size ? -1 : 1;
    return (a->hash > b->hash) - (a->hash < b->hash);
}

/* Sorts pointers into one array; files that look alike keep their order. */
static int by_contents_then_place(const void *a, const void *b)
{
    const DataFile *first = *(DataFile *const *)a, *second = *(DataFile *const *)b;
    int order = by_contents(first, second);
    return order ? order : (first > second) - (first < second);
}

static DataFile **sorted(DataFile *files, int64_t count)
{
    DataFile **pointers = NEW_ARRAY(DataFile *, count);
    for (int64_t i = 0; i < count; i++)
        pointers[i] = &files[i];
    qsort(pointers, count, sizeof *pointers, by_contents_then_place);
    return pointers;
}

/* Copies each of the `present` files over its twin among the `expected`. Returns how many have none, and one of those
 * from each side. */
static int64_t pair_up(DataFile *expected, DataFile *present, int64_t count, DataFile **lost, DataFile **stranger)
{
    AUTO_FREE DataFile **old = sorted(expected, count);
    AUTO_FREE DataFile **now = sorted(present, count);
    int64_t unmatched = 0;
    for (int64_t i = 0, j = 0; i < count || j < count;) {
        int order = i == count ? 1 : j == count ? -1 : by_contents(old[i], now[j]);
        if (order == 0) {
            *old[i++] = *now[j++];
        } else if (order < 0) {
            *lost = old[i++];
            unmatched++;
        } else {
            *stranger = now[j++];
        }
    }
    return unmatched;
}

static bool match_files(Source *source, const Json *marks, int64_t repairable, Error *err)
{
    int64_t count = json_length(marks);
    AUTO_FREE DataFiles expected = {0};
    for (int64_t i = 0; i < count; i++)
        ARRAY_PUSH(&expected, file_from_mark(json_at(marks, i)));
    if (count != source->files.count)
        return refuse(err,
                      "it had %" PRId64 " file%s of %" PRId64 " bytes, and %s has %" PRId64 " of %" PRId64 " bytes",
                      count, count == 1 ? "" : "s", data_files_size(&expected), source->name, source->files.count,
                      data_files_size(&source->files));

    DataFile *lost = NULL, *stranger = NULL;
    int64_t unmatched = pair_up(expected.items, source->files.items, count, &lost, &stranger);
    if (lost && stranger) {
        if (unmatched > 1 || lost - expected.items != repairable)
            return refuse(err,
                          "it had a file of %" PRId64 " bytes with the hash %016" PRIx64 ", and %s has %" PRId64
                          " bytes with the hash %016" PRIx64,
                          lost->size, lost->hash, stranger->path, stranger->size, stranger->hash);
        *lost = *stranger;
        lost->repaired = true;
    }
    free(source->files.items);
    source->files = expected;
    expected.items = NULL;
    return true;
}

static const char *holding_out(bool holds_out)
{
    return holds_out ? "holds out every 50th document" : "is trained on whole";
}

static bool match_options(const Source *source, const Json *stored, Error *err)
{
    AUTO(Json) *options = options_of(source);
    AUTO_FREE char *now = options ? json_line(options) : string_copy("{}");
    AUTO_FREE char *before = stored ? json_line(stored) : string_copy("{}");
    return json_same(options, stored) ||
           refuse(err, "%s was read with %.600s and is now read with %.600s", source->name, before, now);
}

bool identity_match(Source *source, const Json *stored, int64_t repairable, Error *err)
{
    if (!match_files(source, json_get(stored, "files"), repairable, err) ||
        !match_options(source, json_get(stored, "options"), err))
        return false;
    double weight = json_as_real(json_get(stored, "weight"), 1);
    if (weight != source->weight)
        return refuse(err, "the weight of %s was %s and is now %s", source->name, exact_number(weight).text,
                      exact_number(source->weight).text);
    bool held_out = json_as_bool(json_get(stored, "holds_out"), false);
    if (held_out != (source->portion == PORTION_KEPT))
        return refuse(err, "in the run %s %s, and with this data.valid it %s", source->name, holding_out(held_out),
                      holding_out(!held_out));
    source->size = json_as_integer(json_get(stored, "size"), 0);
    return true;
}

bool identity_match_tables(const Source *source, const Json *stored, Error *err)
{
    const Json *mark = json_get(stored, "tables");
    if (!source->questions || equal(json_as_string(mark, ""), mark_of_tables(source->questions).text))
        return true;
    int64_t before = file_from_mark(mark).size, now = source->questions->tables.count;
    if (before == now)
        return refuse(err, "a table that %s names has changed", source->name);
    return refuse(err, "%" PRId64 " of the tables that %s names could be read, and now %" PRId64 " can", before,
                  source->name, now);
}
