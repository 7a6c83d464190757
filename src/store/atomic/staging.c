#include "store/atomic/staging.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/files.h"
#include "base/shortage.h"
#include "base/threads.h"
#include "base/words.h"

#define PARTIAL ".pawl-partial"
#define DISCARDED ".pawl-discarded"

enum { GATHER_BYTES = 64 * KIB }; /* smaller writes are gathered into one */

struct Staging {
    Disk *disk; /* NULL in a draft */
    char *destination, *folder;
    int lock;   /* on `folder`, which tells a live writer's from a dead one's */
    bool owned; /* `folder` exists and is ours to remove */
    ARRAY(StagedFile) files;

    DiskFile *file; /* the one being written */
    bool nested;    /* in a folder of its own, which publishing does not sync */
    Checksum *checksum;
    int64_t written, block_bytes;
    Buffer gathered;
};

static char *hidden_beside(const char *path, const char *suffix)
{
    AUTO_FREE char *parent = path_parent(path), *name = path_name(path);
    AUTO_FREE char *hidden = string_format(".%s%s", name, suffix);
    return path_join(parent, hidden);
}

typedef bool Remover(Disk *disk, const char *path, Error *err);

static bool remove_each_in(Disk *disk, const char *folder, Remover *remover, Error *err)
{
    AUTO_STRINGS names = {0};
    if (!list_folder(folder, &names, err))
        return false;
    for (int64_t i = 0; i < names.count; i++) {
        AUTO_FREE char *path = path_join(folder, names.items[i]);
        if (!remover(disk, path, err))
            return false;
    }
    return true;
}

static bool remove_folder(Disk *disk, const char *folder, Error *err)
{
    return remove_each_in(disk, folder, disk_remove, err) && disk_remove(disk, folder, err);
}

static bool remove_file_or_folder(Disk *disk, const char *path, Error *err)
{
    return (is_folder(path) && !is_link(path) ? remove_folder : disk_remove)(disk, path, err);
}

/* Of a folder that is being staged, which alone may hold others. */
static bool remove_staged(Disk *disk, const char *folder, Error *err)
{
    return remove_each_in(disk, folder, remove_file_or_folder, err);
}

/* Makes the hidden folder, or takes over the one that a dead writer left. */
static bool claim_folder(Staging *staging, Error *err)
{
    if (!disk_make_folder(staging->disk, staging->folder, err))
        return false;
    staging->lock = open(staging->folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (staging->lock < 0)
        return failure_errno(err, "cannot open %s", staging->folder);
    if (thread_group_flock(staging->lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return refuse(err, "another pawl is writing %s", staging->destination);
    staging->owned = true;
    return remove_staged(staging->disk, staging->folder, err);
}

Staging *staging_begin_over(Disk *disk, const char *destination, Error *err)
{
    AUTO(Staging) *staging = NEW(Staging);
    staging->disk = disk;
    staging->destination = string_copy(destination);
    staging->folder = hidden_beside(destination, PARTIAL);
    staging->lock = -1;
    return claim_folder(staging, err) ? TAKE(staging) : NULL;
}

static bool check_vacant(const char *destination, Error *err)
{
    if (!*destination)
        return refuse(err, "the name of the folder to write is empty");
    if (access(destination, F_OK) != 0)
        return true;
    if (!is_folder(destination))
        return refuse(err, "%s already exists and is not a folder", destination);
    AUTO_STRINGS names = {0};
    return list_folder(destination, &names, err) &&
           (names.count == 0 ||
            refuse(err, "%s already exists and holds %s; give a new or empty folder", destination, names.items[0]));
}

Staging *staging_begin(Disk *disk, const char *destination, Error *err)
{
    if (!check_local_destination(destination, err) || !check_vacant(destination, err))
        return NULL;
    /* A rename cannot replace "." or go through a link. */
    AUTO_FREE char *resolved = realpath(destination, NULL);
    const char *target = resolved ? resolved : destination;
    AUTO_FREE char *parent = path_parent(target);
    return disk_make_path(disk, parent, err) ? staging_begin_over(disk, target, err) : NULL;
}

Staging *staging_draft(void)
{
    Staging *draft = NEW(Staging);
    draft->lock = -1;
    return draft;
}

bool staging_is_draft(const Staging *staging)
{
    return !staging->disk;
}

void staging_draft_tensor(Staging *draft, const char *name)
{
    ARRAY_PUSH(&draft->files.items[draft->files.count - 1].tensors, string_copy(name));
}

const char *staging_folder(const Staging *staging)
{
    return staging->folder;
}

static void close_file(Staging *staging)
{
    disk_close(TAKE(staging->file));
    if (staging->checksum)
        checksum_free(TAKE(staging->checksum));
    staging->written = staging->gathered.count = 0;
}

void staging_close(Staging *staging)
{
    close_file(staging);
    Error ignored; /* the next writer clears what is left */
    if (staging->owned && remove_staged(staging->disk, staging->folder, &ignored))
        disk_remove(staging->disk, staging->folder, &ignored);
    auto_close(&staging->lock);
    for (int64_t i = 0; i < staging->files.count; i++) {
        free(staging->files.items[i].name);
        free(staging->files.items[i].contents.items);
        strings_free(&staging->files.items[i].tensors);
    }
    free(staging->files.items);
    free(staging->gathered.items);
    free(staging->destination);
    free(staging->folder);
    free(staging);
}

bool staging_begin_file(Staging *staging, const char *name, Error *err)
{
    if (!staging_is_draft(staging))
        return staging_begin_file_in_blocks(staging, name, staging->disk->block_bytes, err);
    ARRAY_PUSH(&staging->files, {.name = string_copy(name)});
    return true;
}

bool staging_begin_file_in_blocks(Staging *staging, const char *name, int64_t block_bytes, Error *err)
{
    assert(!staging->file && !folder_has(staging->folder, name));
    AUTO_FREE char *path = path_join(staging->folder, name), *parent = path_parent(path);
    staging->nested = strchr(name, '/');
    if (staging->nested && !disk_make_folder(staging->disk, parent, err))
        return false;
    staging->file = disk_open(staging->disk, path, err);
    if (!staging->file)
        return false;
    staging->block_bytes = block_bytes;
    staging->checksum = checksum_new_in_blocks(block_bytes);
    return true;
}

static bool write_through(Staging *staging, const void *bytes, int64_t count, Error *err)
{
    if (!disk_write(staging->file, staging->written, bytes, count, err))
        return false;
    staging->written += count;
    return true;
}

static bool write_gathered(Staging *staging, Error *err)
{
    int64_t count = staging->gathered.count;
    staging->gathered.count = 0;
    return write_through(staging, staging->gathered.items, count, err);
}

bool staging_write(Staging *staging, const void *bytes, int64_t count, Error *err)
{
    if (staging_is_draft(staging)) {
        buffer_append(&staging->files.items[staging->files.count - 1].contents, bytes, count);
        return true;
    }
    checksum_add(staging->checksum, bytes, count);
    if (staging->gathered.count + count > GATHER_BYTES && !write_gathered(staging, err))
        return false;
    if (count > GATHER_BYTES)
        return write_through(staging, bytes, count, err);
    buffer_append(&staging->gathered, bytes, count);
    return true;
}

static bool write_to_staging(void *staging, const void *bytes, int64_t count, Error *err)
{
    return staging_write(staging, bytes, count, err);
}

ByteSink staging_sink(Staging *staging)
{
    return (ByteSink){write_to_staging, staging};
}

bool staging_end_file(Staging *staging, Error *err)
{
    if (staging_is_draft(staging))
        return true;
    AUTO_FREE char *parent = path_parent(staging->file->path);
    if (!write_gathered(staging, err) || !disk_sync(staging->file, err) ||
        (staging->nested && !disk_sync_folder(staging->disk, parent, err)))
        return false;
    ARRAY_PUSH(&staging->files, {path_name(staging->file->path), staging->written, staging->block_bytes,
                                 .checksum = checksum_value(staging->checksum)});
    close_file(staging);
    return true;
}

bool staging_add_file(Staging *staging, const char *name, const void *bytes, int64_t count, Error *err)
{
    return staging_begin_file(staging, name, err) && staging_write(staging, bytes, count, err) &&
           staging_end_file(staging, err);
}

void staging_adopt_file(Staging *staging, const char *name, int64_t size, uint64_t checksum)
{
    ARRAY_PUSH(&staging->files, {string_copy(name), size, staging->disk->block_bytes, .checksum = checksum});
}

const StagedFile *staging_files(const Staging *staging, int64_t *count)
{
    *count = staging->files.count;
    return staging->files.items;
}

bool staging_replace(Staging *staging, const char *aside, Error *err)
{
    assert(!staging->file && staging->owned);
    Disk *disk = staging->disk;
    if (!disk_sync_folder(disk, staging->folder, err))
        return false;
    if (aside && access(staging->destination, F_OK) == 0 && !disk_rename(disk, staging->destination, aside, err))
        return false;
    if (!disk_rename(disk, staging->folder, staging->destination, err))
        return false;
    staging->owned = false;
    AUTO_FREE char *parent = path_parent(staging->destination);
    return disk_sync_folder(disk, parent, err);
}

bool staging_publish(Staging *staging, Error *err)
{
    return staging_replace(staging, NULL, err);
}

bool staging_probe(Disk *disk, const char *parent, Error *err)
{
    AUTO_FREE char *name = path_join(parent, "probe"), *renamed = hidden_beside(name, DISCARDED);
    AUTO(Staging) *staging = staging_begin_over(disk, name, err);
    if (!staging || !staging_add_file(staging, "probe", "\n", 1, err) ||
        !disk_sync_folder(disk, staging->folder, err) || (path_exists(renamed) && !remove_folder(disk, renamed, err)) ||
        !disk_rename(disk, staging->folder, renamed, err))
        return false;
    staging->owned = false;
    remove_folder(disk, renamed, &(Error){0}); /* a disk that deletes nothing still saves */
    return true;
}

bool staging_discard(Disk *disk, const char *folder, Error *err)
{
    AUTO_FREE char *hidden = hidden_beside(folder, DISCARDED);
    return disk_rename(disk, folder, hidden, err);
}

bool staging_is_leftover(const char *name)
{
    return name[0] == '.' && (ends_with(name, PARTIAL) || ends_with(name, DISCARDED));
}

bool staging_has_leftovers(const char *parent)
{
    AUTO_STRINGS names = {0};
    Error ignored;
    list_folder(parent, &names, &ignored);
    for (int64_t i = 0; i < names.count; i++)
        if (staging_is_leftover(names.items[i]))
            return true;
    return false;
}

/* Whether a live Staging holds `folder`: `pawl convert` may be writing into a run folder. */
static bool is_being_written(const char *folder)
{
    AUTO_CLOSE int lock = open_optional(folder, O_RDONLY | O_DIRECTORY, 0);
    return !shortage_check() || (lock >= 0 && thread_group_flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK);
}

bool staging_clear_leftovers(Disk *disk, const char *parent, Error *err)
{
    AUTO_STRINGS names = {0};
    if (!is_folder(parent))
        return true;
    bool cleared = list_folder(parent, &names, err);
    for (int64_t i = 0; i < names.count; i++) {
        AUTO_FREE char *path = path_join(parent, names.items[i]);
        if (staging_is_leftover(names.items[i]) && !is_being_written(path))
            cleared &= remove_folder(disk, path, err);
    }
    return cleared;
}
