#include "base/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/files.h"
#include "base/platform.h"
#include "base/shortage.h"
#include "base/words.h"

static int system_open(Disk *self, const char *path)
{
    (void)self;
    return open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
}

static int64_t system_write(Disk *self, int descriptor, int64_t offset, const void *bytes, int64_t count)
{
    (void)self;
    return TEMP_FAILURE_RETRY(pwrite(descriptor, bytes, count, offset));
}

static int system_truncate(Disk *self, int descriptor, int64_t size)
{
    (void)self;
    return TEMP_FAILURE_RETRY(ftruncate(descriptor, size));
}

static int system_sync(Disk *self, int descriptor)
{
    (void)self;
    return platform_sync(descriptor);
}

static int system_make_folder(Disk *self, const char *path)
{
    (void)self;
    return mkdir(path, 0777);
}

static int system_sync_folder(Disk *self, const char *path)
{
    AUTO_CLOSE int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return -1;
    /* EINVAL is how a file system says that it has no such operation. */
    return system_sync(self, folder) == 0 || errno == EINVAL ? 0 : -1;
}

static int system_rename(Disk *self, const char *from, const char *to)
{
    (void)self;
    return rename(from, to);
}

static int system_remove(Disk *self, const char *path)
{
    (void)self;
    return remove(path);
}

static int64_t system_free_bytes(Disk *self, const char *path)
{
    (void)self;
    struct statvfs space;
    /* Mounted object stores report a size of 0. */
    if (statvfs(path, &space) != 0 || space.f_blocks == 0)
        return -1;
    int64_t bytes;
    return __builtin_mul_overflow(space.f_bavail, space.f_frsize, &bytes) ? INT64_MAX : bytes;
}

Disk *disk_system(void)
{
    static const Disk system = {
        .open = system_open,
        .write = system_write,
        .truncate = system_truncate,
        .sync = system_sync,
        .make_folder = system_make_folder,
        .sync_folder = system_sync_folder,
        .rename = system_rename,
        .remove = system_remove,
        .free_bytes = system_free_bytes,
        .block_bytes = 256 * KIB,
    };
    return (Disk *)&system;
}

/* A path that cannot be created at all is bad input; a full or broken disk is a system failure. */
static bool cannot_create(const char *path, Error *err)
{
    bool wrong_path = errno == EACCES || errno == EPERM || errno == EROFS || errno == ENOTDIR || errno == ENOENT ||
                      errno == EEXIST || errno == EISDIR || errno == ENAMETOOLONG || errno == ELOOP;
    error_set_errno(err, wrong_path ? ERROR_INPUT : ERROR_FAILURE, "cannot create %s", path);
    return false;
}

DiskFile *disk_open(Disk *disk, const char *path, Error *err)
{
    int descriptor = disk->open(disk, path);
    if (descriptor < 0) {
        cannot_create(path, err);
        return NULL;
    }
    DiskFile *file = NEW(DiskFile);
    *file = (DiskFile){disk, string_copy(path), descriptor};
    return file;
}

void disk_close(DiskFile *file)
{
    if (!file)
        return;
    close(file->descriptor); /* the sync has already reported any write error */
    free(file->path);
    free(file);
}

bool disk_write(DiskFile *file, int64_t offset, const void *bytes, int64_t count, Error *err)
{
    for (int64_t done = 0, written; done < count; done += written) {
        written =
            file->disk->write(file->disk, file->descriptor, offset + done, (const char *)bytes + done, count - done);
        if (written < 0)
            return failure_errno(err, "cannot write %s", file->path);
    }
    return true;
}

bool disk_truncate(DiskFile *file, int64_t size, Error *err)
{
    return (shortage_check() && file->disk->truncate(file->disk, file->descriptor, size) == 0) ||
           failure_errno(err, "cannot shorten %s", file->path);
}

bool disk_sync(DiskFile *file, Error *err)
{
    return file->disk->sync(file->disk, file->descriptor) == 0 || failure_errno(err, "cannot sync %s", file->path);
}

bool disk_make_folder(Disk *disk, const char *path, Error *err)
{
    return disk->make_folder(disk, path) == 0 || (errno == EEXIST && is_folder(path)) || cannot_create(path, err);
}

bool disk_sync_folder(Disk *disk, const char *path, Error *err)
{
    return disk->sync_folder(disk, path) == 0 || failure_errno(err, "cannot sync %s", path);
}

bool disk_rename(Disk *disk, const char *from, const char *to, Error *err)
{
    return (shortage_check() && disk->rename(disk, from, to) == 0) ||
           failure_errno(err, "cannot rename %s to %s", from, to);
}

bool disk_remove(Disk *disk, const char *path, Error *err)
{
    return disk->remove(disk, path) == 0 || errno == ENOENT || failure_errno(err, "cannot remove %s", path);
}

bool disk_replace(Disk *disk, const char *path, const void *bytes, int64_t count, Error *err)
{
    AUTO_FREE char *folder = path_parent(path), *name = path_name(path);
    AUTO_FREE char *draft_name = string_format(DRAFT_OF("%s"), name), *draft = path_join(folder, draft_name);
    if (path_exists(draft) && !disk_remove(disk, draft, err))
        return false;
    AUTO(DiskFile) *file = disk_open(disk, draft, err);
    if (file && disk_write(file, 0, bytes, count, err) && disk_sync(file, err) && disk_rename(disk, draft, path, err))
        return true;
    disk_remove(disk, draft, &(Error){0});
    return false;
}

static bool is_empty_folder(const char *path)
{
    AUTO_STRINGS names = {0};
    Error ignored;
    return list_folder(path, &names, &ignored) && names.count == 0;
}

bool disk_make_path(Disk *disk, const char *path, Error *err)
{
    AUTO_FREE char *parent = path_parent(path);
    /* An empty folder may be one that a killed process made and had not yet synced. */
    if (is_folder(path))
        return !is_empty_folder(path) || access(parent, R_OK) != 0 || disk_sync_folder(disk, parent, err);
    if (!equal(parent, path) && !disk_make_path(disk, parent, err))
        return false;
    return disk_make_folder(disk, path, err) && disk_sync_folder(disk, parent, err);
}

bool disk_was_full(const Error *err)
{
    return ends_with(err->message, strerror(ENOSPC)) || ends_with(err->message, strerror(EDQUOT));
}

int64_t disk_free_bytes(Disk *disk, const char *path)
{
    AUTO_FREE char *parent = path_parent(path);
    if (!is_folder(path) && !equal(parent, path))
        return disk_free_bytes(disk, parent);
    int64_t bytes = disk->free_bytes(disk, path);
    return bytes < 0 ? INT64_MAX : bytes;
}
