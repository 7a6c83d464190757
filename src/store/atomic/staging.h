/* A folder that appears whole or not at all: it is written under a hidden name, synced, and then renamed. Discarding
 * one is the same in reverse, so that no crash leaves half a folder under a name that counts. */
#pragma once

#include "base/disk.h"
#include "base/files.h"
#include "base/memory.h"

typedef struct Staging Staging;

/* `destination` must not exist, or must be an empty folder. Missing parents are made. */
Staging *staging_begin(Disk *disk, const char *destination, Error *err);

/* The same for a destination that may exist, in a folder that does. Publish it with staging_replace(). */
Staging *staging_begin_over(Disk *disk, const char *destination, Error *err);

/* One that only lists its files, in memory. Of a file of tensors it keeps the header and their names, so that other
 * writers can supply the values. */
Staging *staging_draft(void);
bool staging_is_draft(const Staging *staging);
void staging_draft_tensor(Staging *draft, const char *name);

/* Where the files are until they are published. */
const char *staging_folder(const Staging *staging);

/* Removes what was written, unless it has been published. */
void staging_close(Staging *staging);
DEFINE_AUTO(Staging, staging_close)

/* One file at a time: begin it, write it in pieces, and end it, which syncs it and notes its size and checksum. Its
 * name may start with one folder. */
bool staging_begin_file(Staging *staging, const char *name, Error *err);
bool staging_begin_file_in_blocks(Staging *staging, const char *name, int64_t block_bytes, Error *err);
bool staging_write(Staging *staging, const void *bytes, int64_t count, Error *err);
ByteSink staging_sink(Staging *staging); /* of staging_write() */
bool staging_end_file(Staging *staging, Error *err);
/* All three at once. */
bool staging_add_file(Staging *staging, const char *name, const void *bytes, int64_t count, Error *err);
/* Notes a file that others have written there, in the disk's blocks, and synced. */
void staging_adopt_file(Staging *staging, const char *name, int64_t size, uint64_t checksum);

typedef struct {
    char *name;
    int64_t size, block_bytes;
    uint64_t checksum;
    /* In a draft: */
    Buffer contents;
    Strings tensors;
} StagedFile;

/* The files ended so far, in order. */
const StagedFile *staging_files(const Staging *staging, int64_t *count);

/* Once this returns true, the folder survives a power cut. */
bool staging_publish(Staging *staging, Error *err);

/* The same, after renaming the destination, if it exists, to `aside`. A crash may come between the two renames. */
bool staging_replace(Staging *staging, const char *aside, Error *err);

/* Tries every kind of operation that staging a folder in `parent` takes, and leaves nothing. */
bool staging_probe(Disk *disk, const char *parent, Error *err);

/* Gives `folder`, which holds only files that pawl wrote, a hidden name that marks it as a leftover. */
bool staging_discard(Disk *disk, const char *folder, Error *err);

/* Whether `name` is that of a discarded folder, or of one that is or was being written. */
bool staging_is_leftover(const char *name);
bool staging_has_leftovers(const char *parent);

/* Deletes the leftovers in `parent` that no live writer holds. Sync `parent` between a discard and this: otherwise a
 * power cut could bring back the folder's name without its files. */
bool staging_clear_leftovers(Disk *disk, const char *parent, Error *err);
