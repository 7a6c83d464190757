/* The shards of hub data sets, kept apart from huggingface_hub's cache so that pawl removes only what it fetched:
 *
 *     shards/SIZE-HASH-NAMEHASH/NAME
 *
 * A prefetched shard is held like an acquired one, so that the next prefetch cannot evict it. */
#include "remote/dataset.h"

#include "base/checksum.h"
#include "base/files.h"
#include "base/threads.h"
#include "base/words.h"
#include "remote/cache.h"
#include "remote/repo.h"

#define AREA "shards"
enum { PATIENT_ATTEMPTS = 12 }; /* about two and a half minutes: a long run should outlast a short outage */

typedef struct {
    Repo *repo;
    HubFile file;
    char *key, *path;
    CacheEntry *entry; /* NULL until it is fetched, and where huggingface_hub has the file */
    int users;
} Shard;

typedef ARRAY(Shard *) Shards;

struct ShardCache {
    int64_t limit;
    atomic_bool cancelled;

    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t wake;
    pthread_t thread;
    bool started;
    Shards held;
    Shards ahead; /* prefetched or queued, and not yet acquired */
    Shards queue;
};

static char *key_of(const HubFile *file)
{
    return string_format("%" PRId64 "-%s-%016" PRIx64, file->size, file->hash,
                         checksum_of(file->path, strlen(file->path)));
}

static Shard *shard_new(const HubDataset *dataset, int64_t number, Reporter *reporter)
{
    assert(number >= 0 && number < dataset->files.count);
    Shard *shard = NEW(Shard);
    shard->repo = repo_new(REPO_DATASET, dataset->id, dataset->commit, reporter);
    shard->file = dataset->files.items[number];
    shard->file.path = string_copy(shard->file.path);
    shard->key = key_of(&shard->file);
    return shard;
}

static void shard_free(Shard *shard)
{
    if (!shard)
        return;
    cache_release(shard->entry);
    repo_free(shard->repo);
    free(shard->file.path);
    free(shard->key);
    free(shard->path);
    free(shard);
}
DEFINE_AUTO(Shard, shard_free)

/* The first with that key, or -1. */
static int64_t shards_find(const Shards *shards, const char *key)
{
    for (int64_t i = 0; i < shards->count; i++)
        if (equal(shards->items[i]->key, key))
            return i;
    return -1;
}

/* NULL for -1. */
static Shard *shards_take(Shards *shards, int64_t index)
{
    if (index < 0)
        return NULL;
    Shard *shard = shards->items[index];
    memmove(shards->items + index, shards->items + index + 1, (--shards->count - index) * sizeof *shards->items);
    return shard;
}

static void shards_free(Shards *shards)
{
    for (int64_t i = 0; i < shards->count; i++)
        shard_free(shards->items[i]);
    free(shards->items);
}

/* A shard that is `needed` is fetched even where the cache has no room for it. */
static bool fetch(ShardCache *cache, Shard *shard, bool needed, Error *err)
{
    /* What huggingface_hub has downloaded is read in place. */
    shard->path = repo_snapshot_path(shard->repo, shard->file.path);
    if (has_size(shard->path, shard->file.size))
        return true;
    shard->entry = needed ? cache_acquire(AREA, shard->key, shard->file.size, cache->limit, err)
                          : cache_acquire_if_room(AREA, shard->key, shard->file.size, cache->limit);
    if (!shard->entry)
        return false;
    AUTO_FREE char *name = path_name(shard->file.path);
    free(shard->path);
    shard->path = path_join(cache_folder(shard->entry), name);
    AUTO_FREE char *lock = string_format("%s.lock", shard->path);
    return repo_download(shard->repo, &shard->file, shard->path, lock, &cache->cancelled, err);
}

static void *fetch_ahead(void *context)
{
    ShardCache *cache = context;
    thread_lock(&cache->mutex);
    while (!cache->cancelled) {
        if (cache->queue.count == 0) {
            thread_wait(&cache->wake, &cache->mutex, NULL);
            continue;
        }
        AUTO(Shard) *shard = shards_take(&cache->queue, 0);
        pthread_mutex_unlock(&cache->mutex);
        Error met_again_later;
        bool fetched = fetch(cache, shard, false, &met_again_later);
        thread_lock(&cache->mutex);
        int64_t index = shards_find(&cache->ahead, shard->key);
        if (!fetched) /* so that it can be asked for again */
            shard_free(shards_take(&cache->ahead, index));
        else if (index >= 0 && !cache->ahead.items[index]->entry)
            cache->ahead.items[index]->entry = TAKE(shard->entry);
    }
    pthread_mutex_unlock(&cache->mutex);
    return NULL;
}

ShardCache *shard_cache_new(int64_t limit)
{
    ShardCache *cache = NEW(ShardCache);
    cache->limit = limit;
    pthread_mutex_init(&cache->mutex, NULL);
    pthread_cond_init(&cache->wake, NULL);
    return cache;
}

void shard_cache_cancel(ShardCache *cache)
{
    thread_lock(&cache->mutex);
    cache->cancelled = true;
    pthread_cond_signal(&cache->wake);
    pthread_mutex_unlock(&cache->mutex);
}

void shard_cache_free(ShardCache *cache)
{
    if (!cache)
        return;
    shard_cache_cancel(cache);
    if (cache->started)
        thread_join(cache->thread);
    shards_free(&cache->held);
    shards_free(&cache->ahead);
    shards_free(&cache->queue);
    pthread_cond_destroy(&cache->wake);
    pthread_mutex_destroy(&cache->mutex);
    free(cache);
}

const char *shard_acquire(ShardCache *cache, const HubDataset *dataset, int64_t file, Reporter *reporter, Error *err)
{
    AUTO(Shard) *shard = shard_new(dataset, file, reporter);
    shard->repo->attempts = PATIENT_ATTEMPTS;
    if (!fetch(cache, shard, true, err))
        return NULL;
    thread_lock(&cache->mutex);
    shard_free(shards_take(&cache->ahead, shards_find(&cache->ahead, shard->key)));
    shard_free(shards_take(&cache->queue, shards_find(&cache->queue, shard->key)));
    int64_t index = shards_find(&cache->held, shard->key);
    Shard *held = index >= 0 ? cache->held.items[index] : shard;
    held->users++;
    if (index < 0)
        ARRAY_PUSH(&cache->held, TAKE(shard));
    pthread_mutex_unlock(&cache->mutex);
    return held->path;
}

void shard_release(ShardCache *cache, const HubDataset *dataset, int64_t file)
{
    AUTO_FREE char *key = key_of(&dataset->files.items[file]);
    thread_lock(&cache->mutex);
    int64_t index = shards_find(&cache->held, key);
    assert(index >= 0);
    Shard *shard = --cache->held.items[index]->users == 0 ? shards_take(&cache->held, index) : NULL;
    pthread_mutex_unlock(&cache->mutex);
    shard_free(shard);
}

void shard_prefetch(ShardCache *cache, const HubDataset *dataset, int64_t file)
{
    AUTO(Shard) *shard = shard_new(dataset, file, NULL);
    thread_lock(&cache->mutex);
    if (shards_find(&cache->ahead, shard->key) < 0 && shards_find(&cache->held, shard->key) < 0) {
        ARRAY_PUSH(&cache->ahead, shard_new(dataset, file, NULL));
        ARRAY_PUSH(&cache->queue, TAKE(shard));
        cache->started = cache->started || thread_start(&cache->thread, fetch_ahead, cache);
        pthread_cond_signal(&cache->wake);
    }
    pthread_mutex_unlock(&cache->mutex);
}
