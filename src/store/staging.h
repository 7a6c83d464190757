/* A folder that appears whole or not at all: it is written under another name, synced, and then renamed. */
#pragma once

#include "base/disk.h"
#include "base/error.h"

typedef struct Staging Staging;

/* `destination` must not exist, or must be an empty folder. Missing parents are made. */
Staging *staging_begin(Disk *disk, const char *destination, Error *err);

/* Removes what was written, unless it has been published. */
void staging_close(Staging *staging);
DEFINE_AUTO(Staging, staging_close)

/* One file at a time: begin it, write it in pieces, and end it, which syncs it and notes its size and checksum. */
bool staging_begin_file(Staging *staging, const char *name, Error *err);
bool staging_write(Staging *staging, const void *bytes, int64_t count, Error *err);
bool staging_end_file(Staging *staging, Error *err);
/* All three at once. */
bool staging_add_file(Staging *staging, const char *name, const void *bytes, int64_t count, Error *err);

bool staging_publish(Staging *staging, Error *err);
