/* The disk cache, for whatever can be fetched or computed again: hub shards, unpacked archives, indexes.
 *
 * Each area is a folder below HF_ASSETS_CACHE/pawl with its own size limit, and any number of threads and processes
 * may share it. Entries that nobody holds are removed, least recently used first, to keep the area within `limit`
 * bytes; held entries may take it beyond. Deleting the cache between runs is harmless. A key is a file name that does
 * not start with a dot, and names either a folder or a small value. */
#pragma once

#include <stdatomic.h>

#include "base/error.h"
#include "base/memory.h"

typedef struct CacheEntry CacheEntry;

/* The folder AREA/KEY, made if need be and held until it is released. It is private to the user, since it holds copies
 * of their data. A new entry counts for `expected_bytes`, and after its release for what its files really take. */
CacheEntry *cache_acquire(const char *area, const char *key, int64_t expected_bytes, int64_t limit, Error *err);

/* The same, but NULL where a new entry would take the area beyond its limit, and on any failure. */
CacheEntry *cache_acquire_if_room(const char *area, const char *key, int64_t expected_bytes, int64_t limit);

/* Names in it that start with a dot are the cache's own. A crash can leave an entry half filled, so write each file
 * under another name and rename it. */
const char *cache_folder(const CacheEntry *entry);

/* Locks the entry against other processes and threads while it is being filled. It waits,
 * and gives up if `*cancelled` is set; `cancelled` may be NULL. */
bool cache_lock(CacheEntry *entry, const atomic_bool *cancelled, Error *err);
void cache_unlock(CacheEntry *entry);

/* Unlocks the entry, marks it as used, and trims the area. */
void cache_release(CacheEntry *entry);
DEFINE_AUTO(CacheEntry, cache_release)

/* Adds how to move the cache to the error of a failed write into an entry. Returns false. */
bool cache_write_failed(Error *err);

/* Small values, written atomically. A read appends to `value`; a missing or damaged one is a miss, and a failed write
 * is ignored. */
bool cache_read(const char *area, const char *key, Buffer *value);
void cache_write(const char *area, const char *key, const void *bytes, int64_t count, int64_t limit);
