/*     archives/SIZE-HASH/N-NAME     member number N. Its folders are not made, so no name can lead out of the entry
 *     archives/SIZE-HASH/members    written last: "SIZE", "N-NAME" and the member's path, each ended by a NUL
 *     archive-hashes/STAMP          the hash of the archive that had this inode, size and times */
#include "data/sources/archive.h"

#include <ctype.h>
#include <fcntl.h>
#include <strings.h>
#include <time.h>

#include "base/checksum.h"
#include "base/disk.h"
#include "base/files.h"
#include "base/machine.h"
#include "base/platform.h"
#include "base/words.h"
#include "formats/compression.h"
#include "formats/zip.h"
#include "remote/draft.h"

enum {
    MAX_EXPANSION = 200,
    MAX_NAME = 4096,
    KEPT_NAME = 64,       /* bytes from the end of a member's name that its copy keeps, for the suffixes */
    SHOWN_FROM = 4 * MIB, /* smaller archives get no progress bar */
    HASHES_LIMIT = 64 * MIB,
};

static void clear_members(UnpackedArchive *archive)
{
    for (int64_t i = 0; i < archive->members.count; i++) {
        free(archive->members.items[i].name);
        free(archive->members.items[i].local);
    }
    archive->members.count = 0;
}

void unpacked_archive_free(UnpackedArchive *archive)
{
    clear_members(archive);
    free(archive->members.items);
    cache_release(archive->entry);
}

bool is_archive_name(const char *name)
{
    static const char *const suffixes[] = {".zip", ".tar", ".tgz", ".tbz", ".tbz2", ".txz", ".tzst"};
    for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
        int64_t length = (int64_t)strlen(suffixes[i]);
        int64_t end = equal(suffixes[i], ".tar") ? unpacked_name_length(name) : (int64_t)strlen(name);
        if (length <= end && strncasecmp(name + end - length, suffixes[i], length) == 0)
            return true;
    }
    return false;
}

int64_t archive_size_limit(int64_t stored_bytes)
{
    return max64(GIB, MAX_EXPANSION * stored_bytes);
}

typedef struct {
    const ArchiveRequest *request;
    int64_t stored_bytes;
    uint64_t stamp;
    double shown;
    char *block; /* of one MiB */

    const char *folder;
    MemberReader *reader;
    int64_t unpacked_bytes;
} Job;

static void show_progress(Job *job, const char *verb, double share)
{
    if (job->stored_bytes < SHOWN_FROM || (share < 1 && machine_seconds() - job->shown < 0.2))
        return;
    job->shown = machine_seconds();
    AUTO_FREE char *label = string_format("%s %s", verb, job->request->name);
    int64_t done = share < 1 ? (int64_t)(share * (double)job->stored_bytes) : job->stored_bytes;
    report_progress(job->request->reporter, (Progress){label, done, job->stored_bytes, NULL});
}

static uint64_t stamp_of(const struct stat *status)
{
    struct timespec modified = platform_modified(status), changed = platform_changed(status);
    const int64_t fields[] = {(int64_t)status->st_dev, (int64_t)status->st_ino, status->st_size, modified.tv_sec,
                              modified.tv_nsec,        changed.tv_sec,          changed.tv_nsec};
    return checksum_of(fields, sizeof fields);
}

static bool hash_contents(Job *job, uint64_t *hash, Error *err)
{
    AUTO_CLOSE int descriptor = open(job->request->path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (descriptor < 0 || fstat(descriptor, &status) != 0)
        return refuse_errno(err, "cannot open %s", job->request->name);
    job->stored_bytes = status.st_size;
    job->stamp = stamp_of(&status);
    AUTO_FREE char *key = string_format("%016" PRIx64, job->stamp);
    AUTO_FREE Buffer known = {0};
    if (cache_read("archive-hashes", key, &known) && known.count == sizeof *hash) {
        memcpy(hash, known.items, sizeof *hash);
        return true;
    }
    /* Where the file system's clock is coarse, a file that has only just changed can change again unnoticed. */
    bool settled = time(NULL) - platform_changed(&status).tv_sec > 2;
    AUTO(Checksum) *checksum = checksum_new();
    for (int64_t at = 0; at < status.st_size; at += MIB) {
        int64_t count = min64(MIB, status.st_size - at);
        if (!read_at(descriptor, job->request->name, at, job->block, count, err))
            return false;
        checksum_add(checksum, job->block, count);
        show_progress(job, "checking", (double)(at + count) / (double)status.st_size);
    }
    *hash = checksum_value(checksum);
    if (settled)
        cache_write("archive-hashes", key, hash, sizeof *hash, HASHES_LIMIT);
    return true;
}

static char *clean_name(const char *spelt)
{
    Buffer name = {0};
    for (size_t length; *spelt; spelt += length + (spelt[length] != '\0')) {
        length = strcspn(spelt, "/\\");
        if (length > 2 || strspn(spelt, ".") < length)
            buffer_printf(&name, "%s%.*s", name.count ? "/" : "", (int)length, spelt);
    }
    return name.count ? name.items : string_copy("unnamed");
}

static char *name_of_copy(const char *name, int64_t number)
{
    char *copy = string_format("%" PRId64 "-%s", number, name + max64((int64_t)strlen(name) - KEPT_NAME, 0));
    for (char *at = copy; *at; at++)
        if ((uint8_t)*at >= 0x80 || (!isalnum((uint8_t)*at) && *at != '.'))
            *at = '-';
    return copy;
}

static bool check_size(const Job *job, int64_t more, Error *err)
{
    return more <= job->request->size_limit - job->unpacked_bytes ||
           refuse(err, "%s expands to more than %s, the limit for an archive of its size; unpack it yourself first",
                  job->request->name, human_bytes((double)job->request->size_limit).text);
}

/* The rename spares any other process that is reading an earlier copy. */
static bool copy_member(Job *job, const char *copy, const char *draft, int64_t *size, Error *err)
{
    AUTO_FREE char *path = path_join(job->folder, copy);
    AUTO(DiskFile) *file = disk_open(disk_system(), draft, err);
    if (!file)
        return cache_write_failed(err);
    *size = 0;
    for (int64_t count; (count = members_read(job->reader, job->block, MIB, err)) != 0; *size += count) {
        if (count < 0 || !check_size(job, *size + count, err))
            return false;
        if (!disk_write(file, *size, job->block, count, err))
            return cache_write_failed(err);
        show_progress(job, "unpacking", members_share_read(job->reader));
    }
    return disk_rename(disk_system(), draft, path, err) || cache_write_failed(err);
}

static bool copy_members(Job *job, Buffer *list, Error *err)
{
    const ArchiveRequest *request = job->request;
    AUTO(MemberReader) *reader = job->reader = members_open(request->path, request->name, err);
    AUTO_FREE char *stem = path_join(job->folder, "draft"), *draft = draft_claim(stem, false);
    MemberHeader header;
    for (int64_t number = 0; reader && members_next(reader, &header, err); number++) {
        if (!header.name)
            return true;
        if (number == MAX_ARCHIVE_MEMBERS || list->count > GIB / 2)
            return refuse(err, "%s has more members than pawl unpacks (%d at most); unpack it yourself first",
                          request->name, MAX_ARCHIVE_MEMBERS);
        if (strlen(header.name) > MAX_NAME)
            return refuse(err, "%s has a member whose name is longer than %d bytes", request->name, MAX_NAME);
        AUTO_FREE char *name = clean_name(header.name);
        bool skipped = header.is_link || (request->skip && request->skip(name));
        AUTO_FREE char *copy = skipped ? string_copy("") : name_of_copy(name, number);
        if (!check_size(job, header.size, err) || (!skipped && !copy_member(job, copy, draft, &header.size, err)))
            return false;
        job->unpacked_bytes += header.size;
        AUTO_FREE char *size = string_format("%" PRId64, header.size);
        const char *const fields[] = {size, copy, name};
        for (size_t i = 0; i < COUNT_OF(fields); i++)
            buffer_append(list, fields[i], (int64_t)strlen(fields[i]) + 1);
    }
    return false;
}

/* The copies are not synced, which for many small members would take minutes; their sizes are checked at every use. */
static bool fill(Job *job, Error *err)
{
    AUTO_FREE Buffer list = {0};
    bool copied = copy_members(job, &list, err);
    show_progress(job, "unpacking", 1);
    struct stat status;
    if (copied && (stat(job->request->path, &status) != 0 || stamp_of(&status) != job->stamp))
        return refuse(err, "%s changed while it was being unpacked", job->request->name);
    uint64_t checksum = checksum_of(list.items, list.count);
    buffer_append(&list, &checksum, sizeof checksum);
    AUTO_FREE char *path = path_join(job->folder, "members");
    return copied && (disk_replace(disk_system(), path, list.items, list.count, err) || cache_write_failed(err));
}

/* What a failed attempt left would only crowd other entries out. */
static void discard_copies(const char *folder)
{
    AUTO_STRINGS names = {0};
    Error ignored;
    list_folder(folder, &names, &ignored);
    for (int64_t i = 0; i < names.count; i++) {
        AUTO_FREE char *path = path_join(folder, names.items[i]);
        if (names.items[i][0] != '.')
            unlink(path);
    }
}

typedef struct {
    const char *size, *copy, *name;
} ListedMember;

static int by_name_then_place(const void *first, const void *second)
{
    const char *a = ((const ListedMember *)first)->name, *b = ((const ListedMember *)second)->name;
    int order = strcmp(a, b);
    return order ? order : (a > b) - (a < b);
}

/* Reads the list of members, and says whether all their copies are there. */
static bool load(const char *folder, UnpackedArchive *archive)
{
    AUTO_FREE char *path = path_join(folder, "members");
    AUTO_FREE Buffer list = {0};
    Error absent;
    uint64_t checksum;
    if (!read_file(path, GIB, &list, &absent) || list.count < (int64_t)sizeof checksum)
        return false;
    const char *end = list.items + list.count - sizeof checksum;
    memcpy(&checksum, end, sizeof checksum);
    if (checksum != checksum_of(list.items, end - list.items))
        return false;
    AUTO_FREE ARRAY(ListedMember) listed = {0};
    ARRAY_RESERVE(&listed, 1);
    for (const char *at = list.items; at < end;) {
        const char *copy = strchr(at, '\0') + 1, *name = strchr(copy, '\0') + 1;
        ARRAY_PUSH(&listed, (ListedMember){at, copy, name});
        at = strchr(name, '\0') + 1;
    }
    qsort(listed.items, listed.count, sizeof *listed.items, by_name_then_place);
    clear_members(archive);
    for (int64_t i = 0; i < listed.count; i++) {
        const ListedMember *next = &listed.items[i];
        if (i + 1 < listed.count && equal(next->name, next[1].name))
            continue;
        ArchiveMember member = {string_copy(next->name), *next->copy ? path_join(folder, next->copy) : NULL,
                                strtoll(next->size, NULL, 10)};
        ARRAY_PUSH(&archive->members, member);
        if (member.local && path_size(member.local) != member.size)
            return false;
    }
    return true;
}

static bool fill_and_load(Job *job, UnpackedArchive *archive, Error *err)
{
    if (!fill(job, err)) {
        discard_copies(job->folder);
        return false;
    }
    return load(job->folder, archive) ||
           failure(err, "files were removed from %s while %s was being unpacked", job->folder, job->request->name);
}

bool unpack_archive(const ArchiveRequest *request, UnpackedArchive *archive, Error *err)
{
    AUTO_FREE char *block = NEW_ARRAY(char, MIB);
    Job job = {.request = request, .block = block};
    uint64_t hash;
    if (!hash_contents(&job, &hash, err))
        return false;
    AUTO_FREE char *key = string_format("%" PRId64 "-%016" PRIx64, job.stored_bytes, hash);
    archive->entry = cache_acquire("archives", key, job.stored_bytes, request->cache_limit, err);
    if (!archive->entry)
        return false;
    job.folder = cache_folder(archive->entry);
    if (load(job.folder, archive))
        return true;
    if (!cache_lock(archive->entry, NULL, err))
        return false;
    bool ready = load(job.folder, archive) || fill_and_load(&job, archive, err);
    cache_unlock(archive->entry);
    return ready;
}
