/* Data sets on the Hugging Face hub: which files a pattern names at one commit, and a bounded cache that fetches them
 * ahead of the reader. */
#pragma once

#include "base/error.h"
#include "base/memory.h"
#include "base/report.h"

typedef struct {
    char *path;    /* within the repository: "en/c4-train.00000-of-01024.json.gz" */
    int64_t size;  /* as stored */
    char hash[65]; /* of the contents, in hex: SHA-256, or git's SHA-1 for a small file */
} HubFile;
typedef ARRAY(HubFile) HubFiles;

typedef struct {
    char *id;        /* "allenai/c4" */
    char commit[41]; /* store this, and give it back on resuming */
    char *folder;    /* the part of the paths before any wildcard: "en", or "" */
    bool by_folder;  /* the pattern named a folder, and not files */
    HubFiles files;  /* sorted by path, by bytes; never empty */
} HubDataset;

/* Whether `path` starts with "hf://". */
bool hub_is_url(const char *path);

/* Lists hf://datasets/OWNER/NAME[@REVISION][/PATTERN]. The pattern is a file, a glob (in which ** crosses folders), or
 * a folder, which gives every file below it. `commit`, unless NULL, replaces the revision. A listing is kept in the
 * cache, so with a commit that has been listed before this needs no network. */
HubDataset *hub_dataset_open(const char *url, const char *commit, Reporter *reporter, Error *err);
void hub_dataset_close(HubDataset *dataset);
DEFINE_AUTO(HubDataset, hub_dataset_close)

/* One cache serves any number of data sets and threads. Files are removed, least recently used first, to stay within
 * `limit` bytes; only those that are acquired, by this process or another, can take it beyond. */
typedef struct ShardCache ShardCache;
ShardCache *shard_cache_new(int64_t limit);
void shard_cache_free(ShardCache *cache); /* abandons a fetch at once; the next one resumes it */
DEFINE_AUTO(ShardCache, shard_cache_free)

/* Waits until file number `file` is here and verified, and returns its local path, which ends in the file's own name
 * and is valid until the release. Progress goes to `reporter` on the calling thread. Acquisitions may nest. */
const char *shard_acquire(ShardCache *cache, const HubDataset *dataset, int64_t file, Reporter *reporter, Error *err);
void shard_release(ShardCache *cache, const HubDataset *dataset, int64_t file);

/* Queues a file for the background thread, which fetches it if there is room. It never waits and never fails:
 * shard_acquire() retries, and reports any error. */
void shard_prefetch(ShardCache *cache, const HubDataset *dataset, int64_t file);

/* Makes every shard_acquire() that is downloading, now or later, fail soon. For stopping a reading thread. */
void shard_cache_cancel(ShardCache *cache);
