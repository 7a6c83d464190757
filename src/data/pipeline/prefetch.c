#include "data/pipeline/prefetch.h"

#include <errno.h>
#include <string.h>

#include "base/threads.h"

enum {
    CHUNK_BYTES = 32 * KIB,
    CHUNK_TOKENS = CHUNK_BYTES / 4, /* assumed until a chunk has been tokenised */
    LEAST_COST = 1024,              /* keeps a run of bad records from being read far ahead */
    MAX_THREADS = 64,
    TICK_NANOSECONDS = 50 * 1000 * 1000,
};

typedef struct {
    int64_t length;
    bool first, last;
} TextPiece;

/* A chunk on its way through the queue. */
typedef struct Job {
    Chunk *chunk;
    Buffer text;
    ARRAY(TextPiece) pieces;
    int64_t cost;
    bool ends_epoch;
    int64_t number; /* among the prefetcher's chunks */
    enum { JOB_IN_HAND, JOB_TO_LEND, JOB_LENT, JOB_DONE } state;
    struct Job *next;
} Job;

typedef struct {
    Documents *documents;
    bool for_ever, ended;
    bool being_read;
    int workers;
    Job *first, *last;
    int64_t queued, allowed; /* in tokens */
    int64_t epoch_ends;      /* in the queue; a window never reaches past one */
} SourceQueue;

struct Prefetcher {
    const Tokenizer *tokenizer;
    EncodeMode mode;
    Interrupt *interrupt;
    SourceQueue *queues;
    int64_t queue_count;
    ARRAY(pthread_t) threads;
    pthread_mutex_t lock; /* guards the queues and `closing` */
    pthread_cond_t work, progress;
    bool closing;
    SourceQueue *awaited; /* by prefetcher_take(), or NULL */
    int64_t jobs, ranks;
    int64_t further; /* tokens by which each queue may run ahead, beyond what it is allowed */
};

void chunk_free(Chunk *chunk)
{
    batch_free(&chunk->pairs);
    free(chunk->tokens.items);
    free(chunk->error);
    free(chunk);
}

static void end_with_error(Chunk *chunk, DocumentStatus then, const Error *error)
{
    chunk->then = then;
    chunk->error = reallocate(chunk->error, 1, sizeof(Error));
    *chunk->error = *error;
}

static void add_piece(Job *job, const Piece *piece)
{
    const Pair *pair = piece->pair;
    job->chunk->documents += piece->last;
    job->chunk->bytes += piece->bytes;
    if (pair) {
        batch_add(&job->chunk->pairs, pair->source.items, pair->source.count, pair->target.items, pair->target.count);
        job->chunk->unknown += pair->unknown;
        job->chunk->targets_with_unknown += pair->target_has_unknown;
        ExampleLimits *longest = &job->chunk->longest;
        longest->source = max64(longest->source, pair->varies ? INT32_MAX : pair->source.count);
        longest->target = max64(longest->target, pair->varies ? INT32_MAX : pair->target.count);
        if (piece->answer)
            ARRAY_PUSH(&job->chunk->pairs.answers, answer_copy(piece->answer));
    } else if (piece->ids) {
        ids_append(&job->chunk->tokens, piece->ids, piece->length);
    } else {
        buffer_append(&job->text, piece->text, piece->length);
        ARRAY_PUSH(&job->pieces, (TextPiece){piece->length, piece->first, piece->last});
    }
}

static Job *read_chunk(Documents *documents)
{
    Job *job = NEW(Job);
    Chunk *chunk = job->chunk = NEW(Chunk);
    chunk->start = chunk->end = documents_position(documents);
    for (int64_t read = 0; read < CHUNK_BYTES && chunk->then == DOCUMENT_OK;) {
        Piece piece = {0};
        Error error;
        DocumentStatus found = documents_next(documents, &piece, &error);
        read += piece.bytes;
        if (found == DOCUMENT_OK)
            add_piece(job, &piece);
        if (found == DOCUMENT_BAD || found == DOCUMENT_FAILED)
            end_with_error(chunk, found, &error);
        if (found == DOCUMENT_END)
            chunk->then = DOCUMENT_END;
        else
            chunk->end = documents_position(documents);
    }
    chunk->file = documents_damaged_file(documents);
    chunk->share_read = chunk->then == DOCUMENT_END ? 1 : documents_share_read(documents);
    job->cost = CHUNK_TOKENS;
    job->ends_epoch = chunk->then == DOCUMENT_END;
    return job;
}

static bool tokenise(Job *job, const Tokenizer *tokenizer, EncodeMode mode)
{
    Chunk *chunk = job->chunk;
    for (int64_t i = 0, offset = 0; i < job->pieces.count; offset += job->pieces.items[i++].length) {
        TextPiece piece = job->pieces.items[i];
        Error error;
        if (!tokenizer_encode_part(tokenizer, job->text.items + offset, piece.length, mode, piece.first, piece.last,
                                   &chunk->tokens, &error)) {
            end_with_error(chunk, DOCUMENT_FAILED, &error);
            return false;
        }
    }
    return true;
}

static void drop_text(Job *job)
{
    free(TAKE(job->text.items));
    free(TAKE(job->pieces.items));
}

/* The queue that is emptiest for its limit. An empty one always has room. */
static SourceQueue *emptiest_queue(Prefetcher *prefetcher)
{
    SourceQueue *neediest = NULL;
    for (SourceQueue *queue = prefetcher->queues; queue < prefetcher->queues + prefetcher->queue_count; queue++)
        if (queue->documents && !queue->ended && !queue->being_read &&
            queue->queued <= queue->allowed + prefetcher->further && queue->epoch_ends == 0 &&
            (!neediest || queue->queued * neediest->allowed < neediest->queued * queue->allowed))
            neediest = queue;
    return neediest;
}

static void enqueue(SourceQueue *queue, Job *job)
{
    *(queue->last ? &queue->last->next : &queue->first) = job;
    queue->last = job;
    queue->queued += job->cost;
    queue->epoch_ends += job->ends_epoch;
    queue->ended |= job->chunk->then == DOCUMENT_FAILED || (job->chunk->then == DOCUMENT_END && !queue->for_ever);
}

/* With the lock held. */
static void finish_job(Prefetcher *prefetcher, SourceQueue *queue, Job *job)
{
    Chunk *chunk = job->chunk;
    if (prefetcher->tokenizer)
        chunk->unknown += count_unknown(&chunk->tokens, tokenizer_vocabulary(prefetcher->tokenizer));
    drop_text(job);
    int64_t cost = max64(LEAST_COST, chunk->tokens.count + chunk->pairs.source.count + chunk->pairs.target.count);
    queue->queued += cost - job->cost;
    job->cost = cost;
    job->state = JOB_DONE;
}

/* The first chunk that was left to another rank, if it is too late for that. */
static Job *overdue_job(const SourceQueue *queue)
{
    for (Job *job = queue ? queue->first : NULL; job; job = job->next)
        if (job->state == JOB_TO_LEND || job->state == JOB_LENT)
            return job;
    return NULL;
}

/* Tokenises `job`, or if that is NULL reads another. Called and left with the lock held, which it drops for the slow
 * parts. */
static void work_on(Prefetcher *prefetcher, SourceQueue *queue, Job *job)
{
    queue->workers++;
    bool lends = false;
    if (!job) {
        queue->being_read = true;
        pthread_mutex_unlock(&prefetcher->lock);
        job = read_chunk(queue->documents);
        pthread_mutex_lock(&prefetcher->lock);
        enqueue(queue, job);
        queue->being_read = false;
        job->number = prefetcher->jobs++;
        lends = job->pieces.count > 0 && job->number % prefetcher->ranks != 0;
    }
    job->state = lends ? JOB_TO_LEND : JOB_IN_HAND;
    pthread_cond_signal(&prefetcher->work);
    if (!lends) {
        pthread_mutex_unlock(&prefetcher->lock);
        if (prefetcher->tokenizer)
            tokenise(job, prefetcher->tokenizer, prefetcher->mode);
        pthread_mutex_lock(&prefetcher->lock);
        finish_job(prefetcher, queue, job);
    }
    queue->workers--;
    pthread_cond_broadcast(&prefetcher->progress);
}

static void *work(void *argument)
{
    Prefetcher *prefetcher = argument;
    pthread_mutex_lock(&prefetcher->lock);
    while (!prefetcher->closing) {
        Job *overdue = overdue_job(prefetcher->awaited);
        SourceQueue *queue = overdue ? prefetcher->awaited : emptiest_queue(prefetcher);
        if (queue)
            work_on(prefetcher, queue, overdue);
        else
            pthread_cond_wait(&prefetcher->work, &prefetcher->lock);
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

Prefetcher *prefetcher_new(int64_t queues, const Tokenizer *tokenizer, EncodeMode mode, int threads, Error *err)
{
    AUTO(Prefetcher) *prefetcher = NEW(Prefetcher);
    prefetcher->tokenizer = tokenizer;
    prefetcher->mode = mode;
    prefetcher->ranks = 1;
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
    drop_text(job);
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
    pthread_mutex_lock(&prefetcher->lock);
    prefetcher->closing = true;
    for (int64_t i = 0; i < prefetcher->queue_count; i++)
        stop_queue(&prefetcher->queues[i]);
    pthread_cond_broadcast(&prefetcher->work);
    pthread_mutex_unlock(&prefetcher->lock);
    for (int64_t i = 0; i < prefetcher->threads.count; i++)
        pthread_join(prefetcher->threads.items[i], NULL);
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
    pthread_mutex_lock(&prefetcher->lock);
    stop_queue(queue);
    prefetcher->awaited = NULL;
    while (queue->workers > 0)
        pthread_cond_wait(&prefetcher->progress, &prefetcher->lock);
    empty_queue(queue);
    *queue =
        (SourceQueue){.documents = documents_open(&silent, start), .for_ever = for_ever, .allowed = queue->allowed};
    pthread_cond_signal(&prefetcher->work);
    pthread_mutex_unlock(&prefetcher->lock);
}

void prefetcher_look_ahead(Prefetcher *prefetcher, int64_t number, int64_t tokens)
{
    pthread_mutex_lock(&prefetcher->lock);
    prefetcher->queues[number].allowed = max64(tokens, CHUNK_TOKENS);
    pthread_cond_signal(&prefetcher->work);
    pthread_mutex_unlock(&prefetcher->lock);
}

void prefetcher_watch(Prefetcher *prefetcher, Interrupt *interrupt)
{
    prefetcher->interrupt = interrupt;
}

/* Waits for one tick at most. */
static Chunk *try_take(Prefetcher *prefetcher, SourceQueue *queue)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_nsec += TICK_NANOSECONDS;
    deadline.tv_sec += deadline.tv_nsec / 1000000000;
    deadline.tv_nsec %= 1000000000;

    pthread_mutex_lock(&prefetcher->lock);
    assert(queue->documents && (queue->first || !queue->ended));
    if (!queue->first || queue->first->state != JOB_DONE) {
        prefetcher->awaited = queue;
        pthread_cond_signal(&prefetcher->work);
        pthread_cond_timedwait(&prefetcher->progress, &prefetcher->lock, &deadline);
    }
    Chunk *chunk = queue->first && queue->first->state == JOB_DONE ? dequeue(queue) : NULL;
    prefetcher->awaited = chunk ? NULL : queue;
    pthread_cond_signal(&prefetcher->work);
    pthread_mutex_unlock(&prefetcher->lock);
    return chunk;
}

Chunk *prefetcher_take(Prefetcher *prefetcher, int64_t number)
{
    Chunk *chunk = NULL;
    while (!chunk && !(prefetcher->interrupt && prefetcher->interrupt->requested(prefetcher->interrupt)))
        chunk = try_take(prefetcher, &prefetcher->queues[number]);
    return chunk;
}

/* ---- Chunks that other ranks tokenise ---- */

/* A lent chunk travels as this, its pieces and its text, and comes back as this and its tokens. */
typedef struct {
    int64_t number;
    int64_t count; /* of pieces, or of tokens */
    int64_t bytes; /* of text */
} Header;

const Tokenizer *prefetcher_tokenizer(const Prefetcher *prefetcher, EncodeMode *mode)
{
    *mode = prefetcher->mode;
    return prefetcher->tokenizer;
}

void prefetcher_share(Prefetcher *prefetcher, int ranks, int64_t tokens)
{
    pthread_mutex_lock(&prefetcher->lock);
    prefetcher->ranks = ranks;
    prefetcher->further = tokens / prefetcher->queue_count;
    pthread_cond_signal(&prefetcher->work);
    pthread_mutex_unlock(&prefetcher->lock);
}

bool prefetcher_lend(Prefetcher *prefetcher, Buffer *texts)
{
    bool any = false;
    pthread_mutex_lock(&prefetcher->lock);
    for (SourceQueue *queue = prefetcher->queues; queue < prefetcher->queues + prefetcher->queue_count; queue++) {
        for (Job *job = queue->first; job; job = job->next) {
            if (job->state != JOB_TO_LEND)
                continue;
            Buffer *to = &texts[job->number % prefetcher->ranks];
            buffer_append(to, &(Header){job->number, job->pieces.count, job->text.count}, sizeof(Header));
            buffer_append(to, job->pieces.items, job->pieces.count * (int64_t)sizeof(TextPiece));
            buffer_append(to, job->text.items, job->text.count);
            job->state = JOB_LENT;
            any = true;
        }
    }
    pthread_mutex_unlock(&prefetcher->lock);
    return any;
}

static void unpack(const Buffer *from, int64_t *at, void *to, int64_t bytes)
{
    if (bytes > 0)
        memcpy(to, from->items + *at, bytes);
    *at += bytes;
}

void tokenise_lent(const Tokenizer *tokenizer, EncodeMode mode, const Buffer *texts, Buffer *tokens)
{
    for (int64_t at = 0; at < texts->count;) {
        Header header;
        unpack(texts, &at, &header, sizeof header);
        AUTO(Chunk) *chunk = NEW(Chunk);
        AUTO_FREE TextPiece *pieces = NEW_ARRAY(TextPiece, header.count);
        unpack(texts, &at, pieces, header.count * (int64_t)sizeof *pieces);
        Job job = {chunk, .text.items = texts->items + at, .pieces = {.items = pieces, .count = header.count}};
        at += header.bytes;
        if (!tokenise(&job, tokenizer, mode))
            continue;
        buffer_append(tokens, &(Header){header.number, .count = chunk->tokens.count}, sizeof(Header));
        buffer_append(tokens, chunk->tokens.items, chunk->tokens.count * (int64_t)sizeof(int32_t));
    }
}

static Job *find_lent(const Prefetcher *prefetcher, int64_t number, SourceQueue **queue)
{
    for (*queue = prefetcher->queues; *queue < prefetcher->queues + prefetcher->queue_count; ++*queue)
        for (Job *job = (*queue)->first; job && job->number <= number; job = job->next)
            if (job->number == number && job->state == JOB_LENT)
                return job;
    return NULL;
}

int64_t prefetcher_take_back(Prefetcher *prefetcher, const Buffer *tokens)
{
    int64_t needed = 0;
    pthread_mutex_lock(&prefetcher->lock);
    for (int64_t at = 0; at < tokens->count;) {
        Header header;
        unpack(tokens, &at, &header, sizeof header);
        SourceQueue *queue;
        Job *job = find_lent(prefetcher, header.number, &queue);
        if (job) {
            Ids *ids = &job->chunk->tokens;
            ARRAY_RESERVE(ids, header.count);
            ids->count = header.count;
            unpack(tokens, &(int64_t){at}, ids->items, header.count * (int64_t)sizeof(int32_t));
            finish_job(prefetcher, queue, job);
            needed++;
        }
        at += header.count * (int64_t)sizeof(int32_t);
    }
    pthread_cond_signal(&prefetcher->work);
    pthread_mutex_unlock(&prefetcher->lock);
    return needed;
}
