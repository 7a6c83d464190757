#include "support/faulty_disk.h"

#include <errno.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/files.h"
#include "base/words.h"

void history_free(History *history)
{
    for (int64_t i = 0; i < history->count; i++) {
        if (history->items[i].is_borrowed)
            continue;
        free(history->items[i].path);
        free(history->items[i].new_path);
        free(history->items[i].bytes.items);
    }
    free(history->items);
    *history = (History){0};
}

void history_add(History *history, EventKind kind, const char *path, int64_t number)
{
    ARRAY_PUSH(history, {.kind = kind, .path = string_copy(path), .number = number});
}

void history_append(History *history, const History *source, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        ARRAY_PUSH(history, source->items[i]);
        history->items[history->count - 1].is_borrowed = true;
    }
}

char *event_text(const DiskEvent *event)
{
    static const char *const verbs[] = {"open",        "write",  "truncate", "sync",      "fail to sync", "make folder",
                                        "sync folder", "rename", "remove",   "power cut", "note"};
    return string_format("%s %s%s%s", verbs[event->kind], event->path, event->new_path ? " to " : "",
                         event->new_path ? event->new_path : "");
}

static const char *from_root(const FaultyDisk *disk, const char *path)
{
    assert(starts_with(path, disk->root));
    path += strlen(disk->root);
    return path + (*path == '/');
}

/* Takes the mutex, and says whether this operation may go ahead. */
static bool begin(FaultyDisk *disk, bool needs_space)
{
    pthread_mutex_lock(&disk->mutex);
    int64_t number = disk->operations++;
    bool fails = number == disk->fail_at || (disk->stays_full && needs_space && number > disk->fail_at);
    if (fails)
        errno = disk->fail_with;
    return !fails;
}

static int64_t end(FaultyDisk *disk, int64_t result)
{
    int cause = errno;
    pthread_mutex_unlock(&disk->mutex);
    errno = cause;
    return result;
}

static DiskEvent *record(FaultyDisk *disk, EventKind kind, const char *path, int64_t number)
{
    int cause = errno;
    history_add(disk->history, kind, from_root(disk, path), number);
    errno = cause;
    return &disk->history->items[disk->history->count - 1];
}

static int faulty_open(Disk *self, const char *path)
{
    FaultyDisk *disk = (FaultyDisk *)self;
    int descriptor = begin(disk, !is_file(path)) ? disk_system()->open(disk_system(), path) : -1;
    if (descriptor >= 0) {
        assert(descriptor < FAULTY_DISK_DESCRIPTORS);
        free(disk->open_paths[descriptor]);
        disk->open_paths[descriptor] = string_copy(path);
        record(disk, EVENT_OPEN, path, 0);
    }
    return (int)end(disk, descriptor);
}

/* One that fails still writes its first half. */
static int64_t faulty_write(Disk *self, int descriptor, int64_t offset, const void *bytes, int64_t count)
{
    FaultyDisk *disk = (FaultyDisk *)self;
    bool allowed = begin(disk, true);
    int64_t written = disk_system()->write(disk_system(), descriptor, offset, bytes, allowed ? count : count / 2);
    if (written > 0) {
        DiskEvent *event = record(disk, EVENT_WRITE, disk->open_paths[descriptor], offset);
        buffer_append(&event->bytes, bytes, written);
        event->checksum = checksum_of(bytes, written);
    }
    if (!allowed)
        errno = disk->fail_with;
    return end(disk, allowed ? written : -1);
}

static int faulty_truncate(Disk *self, int descriptor, int64_t size)
{
    FaultyDisk *disk = (FaultyDisk *)self;
    int result = begin(disk, false) ? disk_system()->truncate(disk_system(), descriptor, size) : -1;
    if (result == 0)
        record(disk, EVENT_TRUNCATE, disk->open_paths[descriptor], size);
    return (int)end(disk, result);
}

static int faulty_sync(Disk *self, int descriptor)
{
    FaultyDisk *disk = (FaultyDisk *)self;
    bool allowed = begin(disk, true);
    record(disk, allowed ? EVENT_SYNC : EVENT_FAILED_SYNC, disk->open_paths[descriptor], 0);
    return (int)end(disk, allowed ? 0 : -1);
}

static int faulty_make_folder(Disk *self, const char *path)
{
    FaultyDisk *disk = (FaultyDisk *)self;
    int result = begin(disk, true) ? disk_system()->make_folder(disk_system(), path) : -1;
    if (result == 0)
        record(disk, EVENT_MAKE_FOLDER, path, 0);
    return (int)end(disk, result);
}

static int faulty_sync_folder(Disk *self, const char *path)
{
    FaultyDisk *disk = (FaultyDisk *)self;
    if (!starts_with(path, disk->root)) /* the root's own name is taken to be durable */
        return 0;
    bool allowed = begin(disk, false);
    if (allowed)
        record(disk, EVENT_SYNC_FOLDER, path, 0);
    return (int)end(disk, allowed ? 0 : -1);
}

static int faulty_rename(Disk *self, const char *from, const char *to)
{
    FaultyDisk *disk = (FaultyDisk *)self;
    int result = begin(disk, true) ? disk_system()->rename(disk_system(), from, to) : -1;
    if (result == 0)
        record(disk, EVENT_RENAME, from, 0)->new_path = string_copy(from_root(disk, to));
    return (int)end(disk, result);
}

static int faulty_remove(Disk *self, const char *path)
{
    FaultyDisk *disk = (FaultyDisk *)self;
    int result = begin(disk, false) ? disk_system()->remove(disk_system(), path) : -1;
    if (result == 0)
        record(disk, EVENT_REMOVE, path, 0);
    return (int)end(disk, result);
}

static int64_t faulty_free_bytes(Disk *self, const char *path)
{
    (void)path;
    return ((FaultyDisk *)self)->free_bytes;
}

FaultyDisk *faulty_disk_new(const char *root, History *history)
{
    FaultyDisk *disk = NEW(FaultyDisk);
    disk->disk = (Disk){
        .open = faulty_open,
        .write = faulty_write,
        .truncate = faulty_truncate,
        .sync = faulty_sync,
        .make_folder = faulty_make_folder,
        .sync_folder = faulty_sync_folder,
        .rename = faulty_rename,
        .remove = faulty_remove,
        .free_bytes = faulty_free_bytes,
        .block_bytes = disk_system()->block_bytes,
    };
    disk->root = root;
    disk->history = history;
    disk->fail_at = -1;
    disk->free_bytes = 1024 * GIB;
    pthread_mutex_init(&disk->mutex, NULL);
    return disk;
}

void faulty_disk_free(FaultyDisk *disk)
{
    for (int i = 0; i < FAULTY_DISK_DESCRIPTORS; i++)
        free(disk->open_paths[i]);
    pthread_mutex_destroy(&disk->mutex);
    free(disk);
}

void faulty_disk_note(FaultyDisk *disk, const char *text, int64_t number)
{
    pthread_mutex_lock(&disk->mutex);
    history_add(disk->history, EVENT_NOTE, text, number);
    pthread_mutex_unlock(&disk->mutex);
}

void keep_scratch_in_memory(void)
{
    if (access("/dev/shm", W_OK) == 0)
        setenv("TMPDIR", "/dev/shm", false);
}
