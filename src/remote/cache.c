/*     AREA/.total       the area's estimated size, and how many more changes may pass before it is counted again
 *     AREA/KEY          a small value, followed by its checksum
 *     AREA/KEY/         an entry; whoever holds it has a shared flock() on the folder, and removal an exclusive one
 *     AREA/KEY/.size    its size, so that counting the area need not visit every file
 *     AREA/KEY/.lock    locked while the entry is filled
 *
 * The modification time of KEY is that of its last use. Everything is made and removed under a lock on AREA itself. */
#include "remote/cache.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/resource.h>

#include "base/checksum.h"
#include "base/disk.h"
#include "base/files.h"
#include "base/platform.h"
#include "base/shortage.h"
#include "base/threads.h"
#include "base/words.h"
#include "remote/repo.h"

enum {
    SMALLEST_FILE = 4 * KIB, /* a file takes at least one disk block */
    LARGEST_VALUE = GIB,
    BATCH = 8, /* an area of N entries is counted once in N / BATCH changes, which keeps a change's cost constant */
};

struct CacheEntry {
    char *area, *folder;
    int64_t limit;
    int held, filling; /* locked descriptors, or -1 */
};

/* The contents of .size and .total. For .size, `fresh` is 0 while files may still be added. */
typedef struct {
    int64_t bytes, fresh;
} Usage;

static Usage usage_read(const char *folder, const char *name)
{
    AUTO_FREE char *path = path_join(folder, name);
    AUTO_CLOSE int file = open_optional(path, O_RDONLY, 0);
    Usage usage;
    bool sound = file >= 0 && read(file, &usage, sizeof usage) == sizeof usage && usage.bytes >= 0 &&
                 usage.bytes < GIB * MIB && usage.fresh >= 0;
    return sound ? usage : (Usage){0};
}

static void usage_write(const char *folder, const char *name, Usage usage)
{
    AUTO_FREE char *path = path_join(folder, name);
    AUTO_CLOSE int file = open_optional(path, O_WRONLY | O_CREAT, 0666);
    if (file < 0 || write(file, &usage, sizeof usage) != sizeof usage)
        unlink(path); /* without it, the files are measured again */
}

/* A descriptor of the folder, or -1 if it is missing or, with LOCK_NB, taken. */
static int lock_folder(const char *path, int how)
{
    int descriptor = open_optional(path, O_RDONLY | O_DIRECTORY, 0);
    if (descriptor >= 0 && TEMP_FAILURE_RETRY(thread_group_flock(descriptor, how)) != 0 && errno == EWOULDBLOCK) {
        auto_close(&descriptor);
        return -1;
    }
    return descriptor;
}

static int64_t stored_size(int64_t bytes)
{
    return bytes > 0 ? max64(bytes, SMALLEST_FILE) : 0;
}

static int64_t measure(const char *path)
{
    struct stat status;
    if (lstat(path, &status) != 0)
        return 0;
    if (!S_ISDIR(status.st_mode))
        return stored_size(status.st_size);
    AUTO_STRINGS names = {0};
    Error ignored;
    list_folder(path, &names, &ignored);
    int64_t bytes = 0;
    for (int64_t i = 0; i < names.count; i++) {
        AUTO_FREE char *inner = path_join(path, names.items[i]);
        bytes += equal(names.items[i], ".size") ? 0 : measure(inner);
    }
    return bytes;
}

/* The rename comes first, so that a crash cannot leave half of an entry under its key. */
static bool evict(const char *area, const char *key)
{
    AUTO_FREE char *path = path_join(area, key), *trash = path_join(area, ".trash");
    if (!is_folder(path))
        return unlink(path) == 0;
    AUTO_CLOSE int lock = lock_folder(path, LOCK_EX | LOCK_NB);
    return lock >= 0 && rename(path, trash) == 0 && remove_all(trash);
}

typedef struct {
    const char *key;
    int64_t bytes;
    struct timespec used;
} Resident;

static int by_last_use(const void *first, const void *second)
{
    const struct timespec *a = &((const Resident *)first)->used, *b = &((const Resident *)second)->used;
    return a->tv_sec != b->tv_sec ? (a->tv_sec > b->tv_sec) - (a->tv_sec < b->tv_sec) : (int)(a->tv_nsec - b->tv_nsec);
}

/* Counts the area, and evicts entries until at most `limit` bytes are left or all the rest are held. */
static Usage trim(const char *area, int64_t limit)
{
    AUTO_FREE char *trash = path_join(area, ".trash");
    remove_all(trash);
    AUTO_STRINGS keys = {0};
    Error ignored;
    list_folder(area, &keys, &ignored);
    AUTO_FREE Resident *residents = NEW_ARRAY(Resident, keys.count);
    int64_t count = 0, total = 0;
    for (int64_t i = 0; i < keys.count; i++) {
        AUTO_FREE char *path = path_join(area, keys.items[i]);
        struct stat status;
        if (keys.items[i][0] == '.' || lstat(path, &status) != 0)
            continue;
        Usage noted = S_ISDIR(status.st_mode) ? usage_read(path, ".size") : (Usage){stored_size(status.st_size), 1};
        int64_t bytes = noted.fresh ? noted.bytes : max64(noted.bytes, measure(path));
        residents[count++] = (Resident){keys.items[i], bytes, platform_modified(&status)};
        total += bytes;
    }
    qsort(residents, count, sizeof *residents, by_last_use);
    /* A full area of many entries frees a little extra, or the very next change would have to count it again. */
    int64_t extra_until = total > limit ? count / BATCH : 0;
    for (int64_t i = 0; i < count && total > (i < extra_until ? limit - limit / BATCH : limit); i++)
        if (evict(area, residents[i].key))
            total -= residents[i].bytes;
    return (Usage){total, count / BATCH};
}

/* Notes that the area has grown by `added` bytes, and says whether `wanted` more fit, after trimming if need be. The
 * caller has locked the area. */
static bool make_room(const char *area, int64_t added, int64_t wanted, int64_t limit)
{
    Usage total = usage_read(area, ".total");
    total = (Usage){total.bytes + added, total.fresh - 1};
    if (total.fresh < 0 || total.bytes > limit - wanted)
        total = trim(area, limit - wanted);
    usage_write(area, ".total", (Usage){total.bytes + wanted, total.fresh});
    return total.bytes <= limit - wanted;
}

bool cache_write_failed(Error *err)
{
    error_append(err, "; set HF_ASSETS_CACHE to keep pawl's cache in another folder");
    return false;
}

static int lock_area(const char *area, Error *err)
{
    if (!is_folder(area) && !disk_make_path(disk_system(), area, err))
        return -1;
    int lock = lock_folder(area, LOCK_EX);
    if (lock < 0)
        failure_errno(err, "cannot open %s", area);
    return lock;
}

static bool create(const CacheEntry *entry, int64_t bytes, bool needed, Error *err)
{
    if (!make_room(entry->area, 0, bytes, entry->limit) && !needed)
        return failure(err, "the cache %s is at its limit", entry->area);
    int64_t missing = bytes - disk_free_bytes(disk_system(), entry->area);
    if (missing > 0)
        trim(entry->area, usage_read(entry->area, ".total").bytes - bytes - missing);
    int64_t available = disk_free_bytes(disk_system(), entry->area);
    if (bytes > available)
        return failure(err, "the cache %s needs %s more, but its disk has only %s free", entry->area,
                       human_bytes(bytes).text, human_bytes(available).text);
    if (mkdir(entry->folder, 0700) != 0)
        return failure_errno(err, "cannot create %s", entry->folder);
    usage_write(entry->folder, ".size", (Usage){bytes, 0});
    return true;
}

/* Each held entry takes a descriptor, and a folder may have more archives than the usual soft limit of 1,024. */
static void allow_more_than(int descriptor)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || descriptor < 0 || (rlim_t)descriptor < limit.rlim_cur / 2)
        return;
    limit.rlim_cur = limit.rlim_cur < limit.rlim_max / 2 ? 2 * limit.rlim_cur : limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

static bool hold(CacheEntry *entry, int64_t bytes, bool needed, Error *err)
{
    AUTO_CLOSE int lock = lock_area(entry->area, err);
    if (lock < 0 || (!is_folder(entry->folder) && !create(entry, bytes, needed, err)))
        return false;
    entry->held = lock_folder(entry->folder, LOCK_SH);
    allow_more_than(entry->held);
    return entry->held >= 0 || failure_errno(err, "cannot open %s", entry->folder);
}

static CacheEntry *acquire(const char *area, const char *key, int64_t bytes, int64_t limit, bool needed, Error *err)
{
    assert(*key && *key != '.' && !strchr(key, '/'));
    AUTO(CacheEntry) *entry = NEW(CacheEntry);
    *entry = (CacheEntry){.area = hub_assets_path(area), .limit = limit, .held = -1, .filling = -1};
    entry->folder = path_join(entry->area, key);
    return hold(entry, stored_size(bytes), needed, err) || cache_write_failed(err) ? TAKE(entry) : NULL;
}

CacheEntry *cache_acquire(const char *area, const char *key, int64_t expected_bytes, int64_t limit, Error *err)
{
    return acquire(area, key, expected_bytes, limit, true, err);
}

CacheEntry *cache_acquire_if_room(const char *area, const char *key, int64_t expected_bytes, int64_t limit)
{
    Error ignored;
    return acquire(area, key, expected_bytes, limit, false, &ignored);
}

const char *cache_folder(const CacheEntry *entry)
{
    return entry->folder;
}

bool cache_lock(CacheEntry *entry, const atomic_bool *cancelled, Error *err)
{
    assert(entry->filling < 0);
    AUTO_FREE char *path = path_join(entry->folder, ".lock");
    AUTO_CLOSE int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (lock < 0)
        return failure_errno(err, "cannot create %s", path) || cache_write_failed(err);
    for (; thread_group_flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; usleep(10000))
        if (cancelled && *cancelled)
            return failure(err, "the wait for %s was cancelled", entry->folder);
    usage_write(entry->folder, ".size", (Usage){usage_read(entry->folder, ".size").bytes, 0});
    entry->filling = lock;
    lock = -1;
    return true;
}

void cache_unlock(CacheEntry *entry)
{
    auto_close(&entry->filling);
    entry->filling = -1;
}

void cache_release(CacheEntry *entry)
{
    if (!entry)
        return;
    cache_unlock(entry);
    if (entry->held >= 0) {
        int lock = lock_folder(entry->area, LOCK_EX);
        Usage noted = usage_read(entry->folder, ".size");
        int64_t bytes = noted.bytes;
        if (thread_group_flock(entry->held, LOCK_EX | LOCK_NB) == 0 ||
            errno != EWOULDBLOCK) { /* the last holder measures it */
            bytes = max64(measure(entry->folder), SMALLEST_FILE);
            usage_write(entry->folder, ".size", (Usage){bytes, 1});
        }
        futimens(entry->held, NULL);
        auto_close(&entry->held);
        make_room(entry->area, bytes - noted.bytes, 0, entry->limit);
        auto_close(&lock);
    }
    free(entry->area);
    free(entry->folder);
    free(entry);
}

bool cache_read(const char *area, const char *key, Buffer *value)
{
    AUTO_FREE char *folder = hub_assets_path(area), *path = path_join(folder, key);
    AUTO_FREE Buffer stored = {0};
    Error absent;
    uint64_t checksum;
    if (!read_file(path, LARGEST_VALUE, &stored, &absent) || stored.count < (int64_t)sizeof checksum)
        return false;
    int64_t count = stored.count - (int64_t)sizeof checksum;
    memcpy(&checksum, stored.items + count, sizeof checksum);
    if (checksum != checksum_of(stored.items, count))
        return false;
    utimensat(AT_FDCWD, path, NULL, 0);
    buffer_append(value, stored.items, count);
    return true;
}

/* The checksum catches what a power cut leaves, so there is no need for a slow sync. */
void cache_write(const char *area, const char *key, const void *bytes, int64_t count, int64_t limit)
{
    assert(*key && *key != '.' && !strchr(key, '/'));
    AUTO_FREE char *folder = hub_assets_path(area), *path = path_join(folder, key);
    AUTO_FREE char *draft = string_format("%s/.draft", folder);
    uint64_t checksum = checksum_of(bytes, count);
    int64_t size = stored_size(count + (int64_t)sizeof checksum);
    Error ignored;
    AUTO_CLOSE int lock = size <= limit ? lock_area(folder, &ignored) : -1;
    if (lock < 0)
        return;
    make_room(folder, 0, size, limit);
    AUTO_CLOSE int file = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (file < 0 || write(file, bytes, count) != count || write(file, &checksum, sizeof checksum) != sizeof checksum ||
        rename(draft, path) != 0)
        unlink(draft);
}
