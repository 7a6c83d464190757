#include "data/pipeline/prefetch.h"

#include "base/threads.h"

enum {
    CHUNK_TOKENS = CHUNK_BYTES / 4,       /* assumed, unless a chunk has been tokenised here */
    LEAST_COST = 1024,                    /* keeps a run of bad records from being read far ahead */
    LEAST_SHARED_BYTES = 4 * CHUNK_BYTES, /* the ranks would meet twice in every epoch of a smaller source */
    MAX_THREADS = 64,
    TICK_NANOSECONDS = 50 * 1000 * 1000,
};

/* A chunk on its way through the queue. */
typedef struct Job {
    Chunk *chunk;
    int64_t cost;
    bool ends_epoch;
    struct Job *next;
} Job;

/* What is left to the holder of a chunk. */
typedef enum { SHARES_NOTHING, SHARES_TOKENISING, SHARES_READING } WorkShared;

typedef struct {
    ReadOptions reading;
    Documents *documents;
    bool for_ever, ended;
    bool being_read;
    int workers;
    Job *first, *last;
    int64_t queued, allowed, further; /* in tokens */
    int64_t epoch_ends;               /* in the queue; a window never reaches past one */
    int64_t cut_sources, cut_targets; /* in this epoch, before the first chunk in the queue */
    WorkShared shared;
} SourceQueue;

struct Prefetcher {
    Interrupt *interrupt;
    SourceQueue *queues;
    int64_t queue_count;
    ARRAY(pthread_t) threads;
    pthread_mutex_t lock; /* guards the queues and `closing` */
    pthread_cond_t work, progress;
    bool closing;
    Workers *workers; /* or NULL */
    int64_t turn;     /* of the ranks */
};

/* The queue that is emptiest for its limit. An empty one always has room. */
static SourceQueue *emptiest_queue(Prefetcher *prefetcher)
{
    SourceQueue *neediest = NULL;
    for (SourceQueue *queue = prefetcher->queues; queue < prefetcher->queues + prefetcher->queue_count; queue++)
        if (queue->documents && !queue->ended && !queue->being_read &&
            queue->queued <= queue->allowed + queue->further && queue->epoch_ends == 0 &&
            (!neediest || queue->queued * neediest->allowed < neediest->queued * queue->allowed))
            neediest = queue;
    return neediest;
}

static Job *enqueue(SourceQueue *queue, Chunk *chunk)
{
    Job *job = NEW(Job);
    *job = (Job){chunk, CHUNK_TOKENS, .ends_epoch = chunk->then == DOCUMENT_END};
    *(queue->last ? &queue->last->next : &queue->first) = job;
    queue->last = job;
    queue->queued += job->cost;
    queue->epoch_ends += job->ends_epoch;
    queue->ended |= chunk->then == DOCUMENT_FAILED || (chunk->then == DOCUMENT_END && !queue->for_ever);
    return job;
}

/* This and the next are called and left with the lock held, which they drop for the slow part. */
static Job *read_next(Prefetcher *prefetcher, SourceQueue *queue)
{
    int holder = queue->shared == SHARES_NOTHING ? 0 : (int)(prefetcher->turn++ % prefetcher->workers->ranks);
    bool defers_reading = holder > 0 && queue->shared == SHARES_READING;
    queue->being_read = true;
    pthread_mutex_unlock(&prefetcher->lock);
    Chunk *chunk = chunk_read(queue->documents, defers_reading);
    thread_lock(&prefetcher->lock);
    queue->being_read = false;
    pthread_cond_signal(&prefetcher->work);
    chunk->holder = chunk->raw.pieces.count > 0 ? holder : 0;
    chunk->state = chunk->holder > 0 ? CHUNK_TO_SEND : CHUNK_IN_HAND;
    return enqueue(queue, chunk);
}

static void tokenise(Prefetcher *prefetcher, SourceQueue *queue, Job *job)
{
    PieceFormat format = piece_format(&queue->reading);
    pthread_mutex_unlock(&prefetcher->lock);
    chunk_tokenise(job->chunk, &format);
    thread_lock(&prefetcher->lock);
    int64_t cost = max64(LEAST_COST, job->chunk->counts.tokens);
    queue->queued += cost - job->cost;
    job->cost = cost;
    job->chunk->state = CHUNK_DONE;
}

static void *work(void *argument)
{
    Prefetcher *prefetcher = argument;
    thread_lock(&prefetcher->lock);
    while (!prefetcher->closing) {
        SourceQueue *queue = emptiest_queue(prefetcher);
        if (!queue) {
            thread_wait(&prefetcher->work, &prefetcher->lock, NULL);
            continue;
        }
        queue->workers++;
        Job *job = read_next(prefetcher, queue);
        if (job->chunk->state == CHUNK_IN_HAND)
            tokenise(prefetcher, queue, job);
        queue->workers--;
        pthread_cond_broadcast(&prefetcher->progress);
    }
    pthread_mutex_unlock(&prefetcher->lock);
    return NULL;
}

/* The threads inherit a mask that blocks signals, so that those reach the caller's thread. */
static bool start_threads(Prefetcher *prefetcher, int count, Error *err)
{
    pthread_t thread;
    while (prefetcher->threads.count < count && thread_start(&thread, work, prefetcher))
        ARRAY_PUSH(&prefetcher->threads, thread);
    return prefetcher->threads.count > 0 || failure_errno(err, "cannot start a thread to read the data");
}

Prefetcher *prefetcher_new(int64_t queues, int threads, Error *err)
{
    AUTO(Prefetcher) *prefetcher = NEW(Prefetcher);
    prefetcher->queues = NEW_ARRAY(SourceQueue, queues);
    prefetcher->queue_count = queues;
    for (int64_t i = 0; i < queues; i++)
        prefetcher->queues[i].allowed = CHUNK_TOKENS;
    pthread_mutex_init(&prefetcher->lock, NULL);
    pthread_cond_init(&prefetcher->work, NULL);
    pthread_cond_init(&prefetcher->progress, NULL);
    return start_threads(prefetcher, max64(1, min64(threads, MAX_THREADS)), err) ? TAKE(prefetcher) : NULL;
}

static Chunk *dequeue(SourceQueue *queue)
{
    AUTO_FREE Job *job = queue->first;
    queue->first = job->next;
    queue->last = job->next ? queue->last : NULL;
    queue->queued -= job->cost;
    queue->epoch_ends -= job->ends_epoch;
    return job->chunk;
}

static void stop_queue(SourceQueue *queue)
{
    queue->ended = true;
    if (queue->documents)
        documents_interrupt(queue->documents);
}

static void empty_queue(SourceQueue *queue)
{
    while (queue->first)
        chunk_free(dequeue(queue));
    if (queue->documents)
        documents_close(TAKE(queue->documents));
}

void prefetcher_free(Prefetcher *prefetcher)
{
    thread_lock(&prefetcher->lock);
    prefetcher->closing = true;
    for (int64_t i = 0; i < prefetcher->queue_count; i++)
        stop_queue(&prefetcher->queues[i]);
    pthread_cond_broadcast(&prefetcher->work);
    pthread_mutex_unlock(&prefetcher->lock);
    for (int64_t i = 0; i < prefetcher->threads.count; i++)
        thread_join(prefetcher->threads.items[i]);
    for (int64_t i = 0; i < prefetcher->queue_count; i++)
        empty_queue(&prefetcher->queues[i]);
    pthread_cond_destroy(&prefetcher->progress);
    pthread_cond_destroy(&prefetcher->work);
    pthread_mutex_destroy(&prefetcher->lock);
    free(prefetcher->threads.items);
    free(prefetcher->queues);
    free(prefetcher);
}

void prefetcher_start(Prefetcher *prefetcher, int64_t number, const ReadOptions *reading, Position start, bool for_ever)
{
    SourceQueue *queue = &prefetcher->queues[number];
    ReadOptions silent = *reading; /* a Reporter belongs to its own thread */
    silent.reporter = NULL;
    thread_lock(&prefetcher->lock);
    stop_queue(queue);
    while (queue->workers > 0)
        thread_wait(&prefetcher->progress, &prefetcher->lock, NULL);
    empty_queue(queue);
    *queue = (SourceQueue){silent,
                           documents_open(&silent, start),
                           for_ever,
                           .allowed = queue->allowed,
                           .further = queue->further,
                           .cut_sources = start.cut_sources,
                           .cut_targets = start.cut_targets,
                           .shared = queue->shared};
    pthread_cond_signal(&prefetcher->work);
    pthread_mutex_unlock(&prefetcher->lock);
}

void prefetcher_look_ahead(Prefetcher *prefetcher, int64_t number, int64_t tokens)
{
    thread_lock(&prefetcher->lock);
    prefetcher->queues[number].allowed = max64(tokens, CHUNK_TOKENS);
    pthread_cond_signal(&prefetcher->work);
    pthread_mutex_unlock(&prefetcher->lock);
}

void prefetcher_watch(Prefetcher *prefetcher, Interrupt *interrupt)
{
    prefetcher->interrupt = interrupt;
}

static bool is_being_worked_on(const SourceQueue *queue)
{
    return !queue->first || queue->first->chunk->state == CHUNK_IN_HAND;
}

/* The first chunk in the queue, once this rank's threads have done with it. It waits for one tick at most. */
static Chunk *peek(Prefetcher *prefetcher, SourceQueue *queue)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_nsec += TICK_NANOSECONDS;
    deadline.tv_sec += deadline.tv_nsec / 1000000000;
    deadline.tv_nsec %= 1000000000;

    thread_lock(&prefetcher->lock);
    assert(queue->documents && (queue->first || !queue->ended));
    if (is_being_worked_on(queue))
        thread_wait(&prefetcher->progress, &prefetcher->lock, &deadline);
    Chunk *chunk = is_being_worked_on(queue) ? NULL : queue->first->chunk;
    pthread_mutex_unlock(&prefetcher->lock);
    return chunk;
}

static Position with_cuts(Position position, const SourceQueue *queue)
{
    position.cut_sources = queue->cut_sources;
    position.cut_targets = queue->cut_targets;
    return position;
}

static Chunk *take_first(Prefetcher *prefetcher, SourceQueue *queue)
{
    thread_lock(&prefetcher->lock);
    Chunk *chunk = dequeue(queue);
    chunk->start = with_cuts(chunk->start, queue);
    queue->cut_sources += chunk->counts.cut_sources;
    queue->cut_targets += chunk->counts.cut_targets;
    chunk->end = with_cuts(chunk->end, queue);
    if (chunk->then == DOCUMENT_END)
        queue->cut_sources = queue->cut_targets = 0;
    pthread_cond_signal(&prefetcher->work);
    pthread_mutex_unlock(&prefetcher->lock);
    return chunk;
}

static void share_less(Prefetcher *prefetcher, int64_t number, Position start)
{
    SourceQueue *queue = &prefetcher->queues[number];
    thread_lock(&prefetcher->lock);
    queue->shared--;
    pthread_mutex_unlock(&prefetcher->lock);
    prefetcher_start(prefetcher, number, &queue->reading, with_cuts(start, queue), queue->for_ever);
}

Chunk *prefetcher_take(Prefetcher *prefetcher, int64_t number)
{
    SourceQueue *queue = &prefetcher->queues[number];
    while (!(prefetcher->interrupt && prefetcher->interrupt->requested(prefetcher->interrupt))) {
        const Chunk *first = peek(prefetcher, queue);
        if (first && first->state == CHUNK_DONE)
            return take_first(prefetcher, queue);
        if (first && first->state == CHUNK_DECLINED)
            share_less(prefetcher, number, first->start);
        else if (first)
            prefetcher->workers->exchange(prefetcher->workers);
    }
    return NULL;
}

static bool is_worth_sharing(const Source *source)
{
    return source->index && (double)index_totals(source->index).bytes * source->scale >= LEAST_SHARED_BYTES;
}

void prefetcher_share(Prefetcher *prefetcher, Workers *workers, int64_t tokens)
{
    thread_lock(&prefetcher->lock);
    prefetcher->workers = workers;
    double shares = 0;
    for (int64_t i = 0; i < prefetcher->queue_count; i++)
        shares += (double)prefetcher->queues[i].reading.source->share;
    for (SourceQueue *queue = prefetcher->queues; queue < prefetcher->queues + prefetcher->queue_count; queue++) {
        queue->shared = workers && is_worth_sharing(queue->reading.source) ? SHARES_READING : SHARES_NOTHING;
        queue->further = (int64_t)((double)tokens * (double)queue->reading.source->share / fmax(shares, 1));
    }
    pthread_cond_signal(&prefetcher->work);
    pthread_mutex_unlock(&prefetcher->lock);
}

void prefetcher_take_unsent(Prefetcher *prefetcher, Chunks *chunks)
{
    thread_lock(&prefetcher->lock);
    for (int64_t i = 0; i < prefetcher->queue_count; i++) {
        for (Job *job = prefetcher->queues[i].first; job; job = job->next) {
            if (job->chunk->state != CHUNK_TO_SEND)
                continue;
            job->chunk->state = CHUNK_SENT;
            ARRAY_PUSH(chunks, chunk_share(job->chunk));
        }
    }
    pthread_mutex_unlock(&prefetcher->lock);
}

const Source *prefetcher_declined_source(const Prefetcher *prefetcher)
{
    for (int64_t i = 0; i < prefetcher->queue_count; i++)
        if (prefetcher->queues[i].shared == SHARES_TOKENISING)
            return prefetcher->queues[i].reading.source;
    return NULL;
}
