/* The one layer through which pawl changes files that must survive a crash. Tests put a faulty disk in its place.
 *
 * Callers assume no more than POSIX promises. Until a file is synced, a power cut may drop or tear any write to it;
 * until a folder is synced, it may undo any of the names made, changed or removed in it, in any order. Only a rename
 * within one folder is atomic. Reading needs no such care, and goes through base/files.h. */
#pragma once

#include "base/error.h"

/* Each operation is its system call: -1 and errno on failure. Any thread may call them. */
typedef struct Disk Disk;
struct Disk {
    int (*open)(Disk *self, const char *path); /* for writing; creates, and never truncates */
    int64_t (*write)(Disk *self, int descriptor, int64_t offset, const void *bytes, int64_t count);
    int (*truncate)(Disk *self, int descriptor, int64_t size);
    int (*sync)(Disk *self, int descriptor);
    int (*make_folder)(Disk *self, const char *path);
    int (*sync_folder)(Disk *self, const char *path);
    int (*rename)(Disk *self, const char *from, const char *to);
    int (*remove)(Disk *self, const char *path); /* a file, or an empty folder */
    int64_t (*free_bytes)(Disk *self, const char *path);
    int64_t block_bytes; /* the unit in which ranks share the writing of a file: a multiple of any page size */
};

/* The real one. */
Disk *disk_system(void);

typedef struct {
    Disk *disk;
    char *path;
    int descriptor;
} DiskFile;

DiskFile *disk_open(Disk *disk, const char *path, Error *err);
void disk_close(DiskFile *file);
DEFINE_AUTO(DiskFile, disk_close)

/* A failed write may have written a part. */
bool disk_write(DiskFile *file, int64_t offset, const void *bytes, int64_t count, Error *err);
bool disk_truncate(DiskFile *file, int64_t size, Error *err);
/* After a failure, Linux forgets which pages were unwritten: write them again before syncing again. */
bool disk_sync(DiskFile *file, Error *err);

bool disk_make_folder(Disk *disk, const char *path, Error *err);
bool disk_sync_folder(Disk *disk, const char *path, Error *err);
bool disk_rename(Disk *disk, const char *from, const char *to, Error *err);
bool disk_remove(Disk *disk, const char *path, Error *err);

/* Gives `path` these contents, or leaves it as it was. A crash may leave a temporary file beside it, which the next
 * call replaces. It is durable once its folder is synced. */
#define DRAFT_OF(name) "." name ".pawl-draft"
bool disk_replace(Disk *disk, const char *path, const void *bytes, int64_t count, Error *err);

/* Makes `path` and its missing parents, so that they survive a power cut. */
bool disk_make_path(Disk *disk, const char *path, Error *err);

/* Whether one of these failed for lack of space or quota. */
bool disk_was_full(const Error *err);

/* What is free where `path` is, or would be made; INT64_MAX if the file system does not say. */
int64_t disk_free_bytes(Disk *disk, const char *path);
