/* ZIP and tar archives of data, unpacked once into the cache and found there again by their contents. */
#pragma once

#include "base/report.h"
#include "remote/cache.h"

enum { MAX_ARCHIVE_MEMBERS = 2000000 };

typedef struct {
    char *name;  /* its path in the archive, without empty, "." and ".." parts */
    char *local; /* its copy, whose name ends as the member's does; NULL for a link and for a skipped member */
    int64_t size;
} ArchiveMember;

typedef struct {
    CacheEntry *entry;            /* the copies last while this is held */
    ARRAY(ArchiveMember) members; /* sorted by name, by bytes. Of several with one name, the last counts, as in tar */
} UnpackedArchive;

void unpacked_archive_free(UnpackedArchive *archive);
#define AUTO_UNPACKED_ARCHIVE __attribute__((cleanup(unpacked_archive_free))) UnpackedArchive

typedef struct {
    const char *path, *name; /* where it can be opened, and what messages call it */
    int64_t size_limit;      /* of all its members together */
    int64_t cache_limit;
    bool (*skip)(const char *member); /* optional. It must answer alike in every run, since the result is kept */
    Reporter *reporter;
} ArchiveRequest;

/* Whether `name` ends in .zip, .tar, .tgz, .tar.xz and so on, in any case. */
bool is_archive_name(const char *name);

/* The most that an archive of this size may expand to: 200 times as much, or 1 GiB if that is more. */
int64_t archive_size_limit(int64_t stored_bytes);

bool unpack_archive(const ArchiveRequest *request, UnpackedArchive *archive, Error *err);
