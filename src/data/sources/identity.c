#include "data/sources/identity.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/checksum.h"
#include "base/files.h"
#include "base/machine.h"
#include "base/platform.h"
#include "base/random.h"
#include "data/dataset.h"
#include "data/pipeline/index.h"

enum {
    READ_BYTES = MIB,
    WHOLE_FILE = 0,
    QUICKLY_HASHED = 64 * MIB, /* the hashes of more bytes or more files than these are cached */
    QUICKLY_OPENED = 4096,
    COARSEST_CLOCK = 2, /* seconds; a file that changed more recently may change again and keep its times */
};

/* How much of each end is hashed. The more files, the less of each, so that starting takes about the same time. */
static int64_t end_length(int64_t files)
{
    return max64(4 * KIB, min64(MIB, 8 * MIB / files));
}

static int64_t hashed_ends(const Source *source)
{
    return source->known_by_ends ? end_length(source->files.count) : WHOLE_FILE;
}

typedef struct {
    char *buffer;
    Reporter *reporter;
    Progress progress;
} Hasher;

static bool hash_range(Hasher *hasher, int descriptor, const char *name, int64_t from, int64_t to, Checksum *checksum,
                       Error *err)
{
    for (int64_t count; from < to; from += count) {
        count = min64(to - from, READ_BYTES);
        if (!report_goes_on(hasher->reporter, err) || !read_at(descriptor, name, from, hasher->buffer, count, err))
            return false;
        checksum_add(checksum, hasher->buffer, count);
        hasher->progress.done += count;
        report_progress(hasher->reporter, hasher->progress);
    }
    return true;
}

static bool hash_path(Hasher *hasher, const char *path, const char *name, int64_t ends, Checksum *checksum,
                      int64_t *size, Error *err)
{
    struct stat status;
    AUTO_CLOSE int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0 || fstat(descriptor, &status) != 0)
        return refuse_errno(err, "cannot open %s", name);
    *size += status.st_size;
    int64_t head = ends == WHOLE_FILE ? status.st_size : min64(ends, status.st_size);
    return hash_range(hasher, descriptor, name, 0, head, checksum, err) &&
           hash_range(hasher, descriptor, name, max64(head, status.st_size - ends), status.st_size, checksum, err);
}

/* Sets the file's size and hash. */
static bool hash_file(Hasher *hasher, DataFile *file, int64_t ends, Error *err)
{
    AUTO(Checksum) *checksum = checksum_new();
    file->size = 0;
    if (!hash_path(hasher, data_file_local(file), file->path, ends, checksum, &file->size, err) ||
        (file->target_path &&
         !hash_path(hasher, data_file_target_local(file), file->target_path, ends, checksum, &file->size, err)))
        return false;
    if (data_file_sheet(file))
        checksum_add(checksum, data_file_sheet(file), (int64_t)strlen(data_file_sheet(file)));
    file->hash = checksum_value(checksum);
    return true;
}

/* A hash of what stat() says of the file, or of the archive that it came from. `*newest` is raised to its last change.
 */
static bool take_stamp(const DataFile *file, uint64_t *stamp, double *newest, Error *err)
{
    const char *paths[] = {file->archive ? file->archive : file->path, file->archive ? NULL : file->target_path};
    *stamp = file->archive ? random_fold_name(0, file->path + strlen(file->archive)) : 0;
    for (size_t i = 0; i < COUNT_OF(paths) && paths[i]; i++) {
        struct stat status;
        if (stat(paths[i], &status) != 0)
            return failure_errno(err, "cannot open %s", paths[i]);
        struct timespec modified = platform_modified(&status), changed = platform_changed(&status);
        int64_t facts[] = {(int64_t)status.st_ino, status.st_size, modified.tv_sec,
                           modified.tv_nsec,       changed.tv_sec, changed.tv_nsec};
        *stamp = random_fold(*stamp, checksum_of(facts, sizeof facts));
        *newest = fmax(*newest, (double)changed.tv_sec + 1e-9 * (double)changed.tv_nsec);
    }
    return true;
}

static bool hash_files(Source *source, Reporter *reporter, Error *err)
{
    AUTO_FREE char *buffer = reallocate(NULL, READ_BYTES, 1);
    Hasher hasher = {buffer, reporter, {"hashing", .total = data_files_size(&source->files) + 1}};
    bool hashed = true;
    for (int64_t i = 0; i < source->files.count && hashed; i++)
        hashed =
            source->files.items[i].dataset || hash_file(&hasher, &source->files.items[i], hashed_ends(source), err);
    hasher.progress.done = hasher.progress.total;
    report_progress(reporter, hasher.progress);
    return hashed;
}

bool identity_take(Source *source, const Settings *settings, Reporter *reporter, Error *err)
{
    DataFiles *files = &source->files;
    uint64_t all = hashed_ends(source);
    double newest = 0, started = machine_date();
    for (int64_t f = 0; f < files->count; f++) {
        DataFile *file = &files->items[f];
        if (!file->dataset && !take_stamp(file, &file->stamp, &newest, err))
            return false;
        all = random_fold(all, file->dataset ? file->hash : file->stamp);
    }
    if (files->count <= QUICKLY_OPENED && (source->known_by_ends || data_files_size(files) <= QUICKLY_HASHED))
        return hash_files(source, NULL, err);

    AUTO_FREE char *key = string_format("%016" PRIx64 "-hashes", all);
    AUTO_FREE Buffer hashes = {0};
    if (cache_read(INDEX_CACHE_AREA, key, &hashes) && hashes.count == files->count * (int64_t)sizeof(uint64_t)) {
        for (int64_t i = 0; i < files->count; i++)
            files->items[i].hash = ((const uint64_t *)hashes.items)[i];
        return true;
    }
    if (!hash_files(source, reporter, err))
        return false;
    hashes.count = 0;
    for (int64_t i = 0; i < files->count; i++)
        buffer_append(&hashes, &files->items[i].hash, sizeof(uint64_t));
    if (started - newest > COARSEST_CLOCK)
        cache_write(INDEX_CACHE_AREA, key, hashes.items, hashes.count, cache_limit(settings));
    return true;
}

bool identity_check_file(const Source *source, int64_t file, Error *err)
{
    DataFile *known = &source->files.items[file];
    uint64_t stamp;
    if (known->dataset)
        return true;
    if (!take_stamp(known, &stamp, &(double){0}, err))
        return false;
    if (stamp == __atomic_load_n(&known->stamp, __ATOMIC_RELAXED))
        return true;
    if (known->archive)
        return refuse(err, "%s has been written to since the run unpacked it", known->archive);

    AUTO_FREE char *buffer = reallocate(NULL, READ_BYTES, 1);
    DataFile now = {.path = known->path, .target_path = known->target_path};
    if (!hash_file(&(Hasher){.buffer = buffer}, &now, hashed_ends(source), err))
        return false;
    if (now.size != known->size || now.hash != known->hash)
        return refuse(err, "%s%s%s has changed since the run first read it; put the original back", known->path,
                      known->target_path ? " or " : "", known->target_path ? known->target_path : "");
    __atomic_store_n(&known->stamp, stamp, __ATOMIC_RELAXED);
    return true;
}

static Phrase mark_of(const DataFile *file)
{
    Phrase mark;
    snprintf(mark.text, sizeof mark.text, "%" PRId64 ":%016" PRIx64, file->size, file->hash);
    return mark;
}

Phrase identity_streamed_mark(const DataFile *file, int64_t files)
{
    AUTO_FREE char *buffer = reallocate(NULL, READ_BYTES, 1);
    DataFile copy = *file;
    bool known = copy.dataset || hash_file(&(Hasher){.buffer = buffer}, &copy, end_length(files), &(Error){0});
    return known ? mark_of(&copy) : (Phrase){""};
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

static Phrase mark_of_linked(const Dataset *dataset)
{
    return mark_of(&(DataFile){.size = dataset->linked_count, .hash = dataset->linked_checksum});
}

static Phrase mark_of_generated(const Dataset *dataset)
{
    return mark_of(&(DataFile){.size = dataset->generated, .hash = dataset->generated_checksum});
}

Phrase hold_out_name(HoldOut rule)
{
    switch (rule.kind) {
    case HOLD_OUT_NONE:
        return (Phrase){"none"};
    case HOLD_OUT_AUTO:
        return (Phrase){"auto"};
    case HOLD_OUT_EVERY_50TH:
        return (Phrase){"every 50th"};
    case HOLD_OUT_SHARE:
    case HOLD_OUT_COUNT:
        break;
    }
    return exact_number(rule.amount);
}

void identity_recall(Source *source, const Json *stored)
{
    source->size = json_as_integer(json_get(stored, "size"), 0);
    source->streamed = json_as_bool(json_get(stored, "streamed"), false);
    source->known_by_ends = source->streamed && !json_has(stored, "hashed_whole");
    source->streaming.expansion = json_as_real(json_get(stored, "expansion"), 0);
    source->streaming.can_jump = json_as_bool(json_get(stored, "can_jump"), false);
}

Json *identity_of(const Source *source)
{
    Json *identity = json_new_object();
    json_set(identity, "weight", json_new_real(source->weight));
    json_set(identity, "held_out", json_new_string(hold_out_name(source->hold_out).text));
    json_set(identity, "size", json_new_integer(source->size));
    json_set(identity, "streamed", json_new_bool(source->streamed));
    if (source->streamed) {
        json_set(identity, "expansion", json_new_real(source->streaming.expansion));
        json_set(identity, "can_jump", json_new_bool(source->streaming.can_jump));
    }
    if (source->streamed && !source->known_by_ends)
        json_set(identity, "hashed_whole", json_new_bool(true));
    if (source->entry)
        json_set(identity, "options", options_of(source));
    if (source->dataset.records && source->dataset.type->linked_files)
        json_set(identity, source->dataset.type->linked_files, json_new_string(mark_of_linked(&source->dataset).text));
    if (source->dataset.generated > 0) {
        json_set(identity, "generated", json_new_integer(source->dataset.generated));
        json_set(identity, "generated_records", json_new_string(mark_of_generated(&source->dataset).text));
    }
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

/* Copies each `present` file over the `expected` one with the same size and hash. Returns how many expected files
 * have no match, and gives one unmatched file from each side, if there is one. */
static int64_t pair_up(DataFiles *expected, DataFiles *present, DataFile **lost, DataFile **stranger)
{
    AUTO_FREE DataFile **old = sorted(expected->items, expected->count);
    AUTO_FREE DataFile **now = sorted(present->items, present->count);
    int64_t unmatched = 0;
    for (int64_t i = 0, j = 0; i < expected->count || j < present->count;) {
        int order = i == expected->count ? 1 : j == present->count ? -1 : by_contents(old[i], now[j]);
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
    DataFile *lost = NULL, *stranger = NULL;
    int64_t unmatched = pair_up(&expected, &source->files, &lost, &stranger);
    if (count != source->files.count) {
        refuse(err, "it had %" PRId64 " file%s of %" PRId64 " bytes, and %s has %" PRId64 " of %" PRId64 " bytes",
               count, count == 1 ? "" : "s", data_files_size(&expected), source->name, source->files.count,
               data_files_size(&source->files));
        if (stranger)
            error_append(err, ", among which %s is new", stranger->path);
        return false;
    }
    if (lost && stranger) {
        if (unmatched > 1 || lost - expected.items != repairable)
            return refuse(err,
                          "it had a file of %" PRId64 " bytes with the hash %016" PRIx64 ", and %s%s%s has %" PRId64
                          " bytes with the hash %016" PRIx64,
                          lost->size, lost->hash, stranger->path, stranger->target_path ? " with " : "",
                          stranger->target_path ? stranger->target_path : "", stranger->size, stranger->hash);
        *lost = *stranger;
        lost->repaired = true;
    }
    free(source->files.items);
    source->files = expected;
    expected.items = NULL;
    return true;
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
    const char *held_out = json_as_string(json_get(stored, "held_out"), "");
    return equal(held_out, hold_out_name(source->hold_out).text) ||
           refuse(err, "what is held out of %s was \"%s\", and with this data.valid it is \"%s\"", source->name,
                  held_out, hold_out_name(source->hold_out).text);
}

bool identity_match_generated(const Source *source, const Json *stored, Error *err)
{
    const char *mark = json_as_string(json_get(stored, "generated_records"), "");
    return !json_has(stored, "generated") || equal(mark, mark_of_generated(&source->dataset).text) ||
           refuse(err, "this version of pawl generates other examples from %s than the one that began the run",
                  source->name);
}

bool identity_match_linked(const Source *source, const Json *stored, Error *err)
{
    const DatasetType *type = source->dataset.type;
    const Json *mark = type->linked_files ? json_get(stored, type->linked_files) : NULL;
    if (!type->linked_files || equal(json_as_string(mark, ""), mark_of_linked(&source->dataset).text))
        return true;
    int64_t before = file_from_mark(mark).size, now = source->dataset.linked_count;
    if (before == now)
        return refuse(err, "a %s that %s names has changed", type->linked_file, source->name);
    return refuse(err, "%" PRId64 " of the %s that %s names could be read, and now %" PRId64 " can", before,
                  type->linked_files, source->name, now);
}
