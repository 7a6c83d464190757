/* An index of data: one entry for each pair, or each piece of a document, so that they can be read in any order.
 *
 * Text that stands verbatim in an uncompressed file is read from there. Everything else is copied into the index,
 * already decompressed and parsed. A small index lives in memory, and a large one in a file of the cache. Once sealed
 * it never changes, so threads may share it. */
#pragma once

#include "base/json.h"
#include "data/sources/data_file.h"
#include "remote/cache.h"

#define INDEX_CACHE_AREA "indexes"

enum {
    ENTRY_FIRST = 1 << 0,    /* piece of its document, or pair of its record */
    ENTRY_LAST = 1 << 1,     /* piece of its document; every pair is */
    ENTRY_IDS = 1 << 2,      /* a pair that came as token ids */
    ENTRY_IN_PLACE = 1 << 3, /* `offset` is in the data file, not in the index */
};

typedef struct {
    uint64_t hash; /* of its bytes: it finds duplicates, and is checked at every read */
    int64_t offset;
    uint32_t length;
    uint32_t file : 28, flags : 4;
} IndexEntry;

typedef struct {
    int64_t entries;
    int64_t documents; /* or pairs */
    int64_t bytes;     /* of all entries */
    int64_t id_pairs;
    int64_t bad; /* records that were skipped */
} IndexTotals;

typedef struct Index Index;

/* An empty index of `files`, which must outlive it. It is written into `folder`, or kept in memory if that is NULL.
 * `key` must determine its contents. Both this and index_load() take over `*folder` if they succeed. */
Index *index_create(const DataFiles *files, uint64_t key, CacheEntry **folder, Error *err);
/* The sealed index in that folder, or NULL if there is no sound one. */
Index *index_load(const DataFiles *files, uint64_t key, CacheEntry **folder);
void index_free(Index *index);
DEFINE_AUTO(Index, index_free)

/* `stored_at` is where the bytes stand in that data file, or -1 to have them copied. */
bool index_add(Index *index, const char *bytes, int64_t length, int64_t file, int64_t stored_at, unsigned flags,
               Error *err);
/* Ends the writing. `notes` is copied. */
bool index_seal(Index *index, int64_t bad, const Json *notes, Error *err);

uint64_t index_key(const Index *index);
IndexTotals index_totals(const Index *index);
const Json *index_notes(const Index *index);
/* What it takes in memory or in the cache. */
int64_t index_stored_bytes(const Index *index);

/* One thread's access to an index. Reading neighbouring entries is cheaper than reading scattered ones. */
typedef struct IndexReader IndexReader;

/* Each read from the disk takes `read_ahead` bytes if it needs fewer. */
IndexReader *index_reader_new(const Index *index, int64_t read_ahead);
void index_reader_free(IndexReader *reader);
DEFINE_AUTO(IndexReader, index_reader_free)

/* Makes it read each page of entries only once, as far as 64 MiB hold them. That matters to a reader that leaves the
 * entries' bytes to others, and would otherwise read a page for every shuffled block. */
void index_reader_keep_pages(IndexReader *reader);

bool index_entry(IndexReader *reader, int64_t number, IndexEntry *entry, Error *err);
/* Valid until the next read. It fails, naming the file, if the bytes are no longer those that were indexed. */
const char *index_bytes(IndexReader *reader, const IndexEntry *entry, Error *err);
/* The file in which they stand, or NULL if they are in memory. */
const char *index_bytes_path(const IndexReader *reader, const IndexEntry *entry);
/* The first entry that has at least `position` bytes of entries before it, or the number of entries. */
bool index_find(IndexReader *reader, int64_t position, int64_t *number, Error *err);
