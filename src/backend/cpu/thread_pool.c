/* A loop's pieces are claimed one at a time by whichever thread is free, the caller included. The loop is over when its
 * pieces are, not when every thread has reported, so one that the system has put aside delays nobody unless it holds a
 * piece. (OpenMP's barrier waits for them all, which is ruinous on a busy machine.) An idle thread watches for work
 * just long enough to bridge the gap between two ops, and then sleeps. */
#include "backend/cpu/thread_pool.h"

#include <sched.h>
#include <stdatomic.h>

#include "backend/cpu/host.h"
#include "base/machine.h"
#include "base/memory.h"
#include "base/threads.h"

enum { LEAST_SHARED_COST = 20000 };
/* In decoding, ops follow each other within microseconds, and even a call of the scheduler would be felt. */
static const double SPIN_SECONDS = 10e-6, WATCH_SECONDS = 200e-6;

typedef struct {
    ThreadPool *pool;
    int index;
    pthread_t thread;
} Worker;

struct ThreadPool {
    int size, started;
    Worker *workers;
    char *workspaces;

    /* The current loop. Only a thread that holds a piece reads these, and until it is done they cannot change. */
    PieceFunction *function;
    const void *context;
    int64_t count;

    _Atomic int64_t unclaimed; /* below 0 after claims that came too late */
    _Atomic int64_t unfinished;
    atomic_bool stopping;
    atomic_int sleepers;
    pthread_mutex_t lock;
    pthread_cond_t posted, finished;
};

static bool has_news(const ThreadPool *pool)
{
    return pool->unclaimed > 0 || pool->stopping;
}

static bool has_finished(const ThreadPool *pool)
{
    return pool->unfinished == 0;
}

static void pause_briefly(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void await(ThreadPool *pool, bool (*condition)(const ThreadPool *), pthread_cond_t *event)
{
    double start = machine_seconds(), waited = 0;
    while (waited < WATCH_SECONDS) {
        if (condition(pool))
            return;
        if (waited < SPIN_SECONDS)
            pause_briefly();
        else
            sched_yield();
        waited = machine_seconds() - start;
    }
    pthread_mutex_lock(&pool->lock);
    for (pool->sleepers++; !condition(pool);)
        pthread_cond_wait(event, &pool->lock);
    pool->sleepers--;
    pthread_mutex_unlock(&pool->lock);
}

static void announce(ThreadPool *pool, pthread_cond_t *event)
{
    /* Whoever is not counted yet has still to look at its condition. */
    if (pool->sleepers == 0)
        return;
    /* Whoever found its condition false is asleep by the time the lock is free. */
    pthread_mutex_lock(&pool->lock);
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_broadcast(event);
}

static void take_pieces(ThreadPool *pool, int worker)
{
    for (int64_t left; (left = pool->unclaimed--) > 0;) {
        pool->function(pool->context, pool->count - left, worker);
        if (--pool->unfinished == 0)
            announce(pool, &pool->finished);
    }
}

static void *serve(void *argument)
{
    const Worker *worker = argument;
    ThreadPool *pool = worker->pool;
    thread_group_leave();
    float_mode_enter();
    while (!pool->stopping) {
        take_pieces(pool, worker->index);
        await(pool, has_news, &pool->posted);
    }
    return NULL;
}

bool pool_would_share(const ThreadPool *pool, int64_t count, int64_t cost)
{
    return pool->size > 1 && count > 1 && cost >= LEAST_SHARED_COST;
}

void pool_run(ThreadPool *pool, int64_t count, int64_t cost, PieceFunction *function, const void *context)
{
    if (!pool_would_share(pool, count, cost)) {
        for (int64_t piece = 0; piece < count; piece++)
            function(context, piece, 0);
        return;
    }
    pool->function = function;
    pool->context = context;
    pool->count = count;
    pool->unfinished = count;
    pool->unclaimed = count;
    announce(pool, &pool->posted);
    take_pieces(pool, 0);
    await(pool, has_finished, &pool->finished);
}

static bool start_members(ThreadPool *pool)
{
    for (; pool->started < pool->size; pool->started++) {
        Worker *worker = &pool->workers[pool->started];
        *worker = (Worker){.pool = pool, .index = pool->started};
        if (!thread_start(&worker->thread, serve, worker))
            return false;
    }
    return true;
}

/* In huge pages, a packed block needs one entry of the TLB, and spreads evenly over the cache's sets. */
static int64_t workspaces_bytes(int size)
{
    return round_up((int64_t)size * WORKSPACE_BYTES, HUGE_PAGE);
}

static void release_pool(void *pool)
{
    pool_stop(pool);
}

ThreadPool *pool_start(int size, Error *err)
{
    ThreadPool *pool = NEW(ThreadPool);
    pool->size = size;
    pool->started = 1;
    pool->workers = NEW_ARRAY(Worker, size);
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->posted, NULL);
    pthread_cond_init(&pool->finished, NULL);
    thread_group_hold(release_pool, pool);
    pool->workspaces = pages_map(workspaces_bytes(size));
    if (pool->workspaces && start_members(pool))
        return pool;
    failure_errno(err, "cannot start %d threads", size);
    pool_stop(pool);
    return NULL;
}

void pool_stop(ThreadPool *pool)
{
    thread_group_forget(pool);
    pool->stopping = true;
    announce(pool, &pool->posted);
    for (int i = 1; i < pool->started; i++)
        pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->finished);
    pthread_cond_destroy(&pool->posted);
    pthread_mutex_destroy(&pool->lock);
    pages_unmap(pool->workspaces, workspaces_bytes(pool->size));
    free(pool->workers);
    free(pool);
}

int pool_size(const ThreadPool *pool)
{
    return pool->size;
}

void *pool_workspace(const ThreadPool *pool, int worker)
{
    return pool->workspaces + (int64_t)worker * WORKSPACE_BYTES;
}
