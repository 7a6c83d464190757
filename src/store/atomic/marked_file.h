/* An append-only file, kept in step with the checkpoints.
 *
 * Bytes are written at once, for live readers, but synced only before a checkpoint, which records the file's length.
 * Resuming truncates the file to that length, without reading it through. */
#pragma once

#include "base/disk.h"

/* A place in the file, and a checksum of the bytes just before it, to tell whether it is still the same file. */
typedef struct {
    int64_t bytes;
    uint64_t tail;
} FileMark;

bool file_mark_is_valid(const char *path, FileMark mark);

typedef struct MarkedFile MarkedFile;

/* Opens or creates the file, and truncates it to `length`. */
MarkedFile *marked_file_open(Disk *disk, const char *path, int64_t length, Error *err);
void marked_file_close(MarkedFile *file);
DEFINE_AUTO(MarkedFile, marked_file_close)

/* What cannot be written now is kept, and tried again with the next bytes. */
void marked_file_append(MarkedFile *file, const void *bytes, int64_t count);

/* Writes what is still kept, and gives the place of the end. */
bool marked_file_mark(MarkedFile *file, FileMark *mark, Error *err);

/* The only call that another thread may make. */
bool marked_file_sync(MarkedFile *file, Error *err);

/* Says whether the sync that followed `mark` succeeded. If not, the bytes since the last one are written again. */
void marked_file_after_sync(MarkedFile *file, FileMark mark, bool synced);
