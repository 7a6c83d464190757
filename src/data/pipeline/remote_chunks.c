#include "data/pipeline/remote_chunks.h"

#include "base/threads.h"
#include "dist/exchange.h"

struct RemoteChunks {
    Workers workers;
    Exchange exchange;
    Chunks chunks;   /* by number: on rank 0 all that are held elsewhere, and on another rank its own */
    int64_t counted; /* the rest were sent in the last exchange */

    /* On rank 0. */
    Prefetcher *prefetcher;
    int64_t next_number;

    /* On the others. */
    PieceFormat format;
    pthread_t thread;
    bool is_working;
};

/* From rank 0. The raw pieces of a new chunk follow it. */
typedef struct {
    int64_t number;
    enum { TAKE_CHUNK, DROP_CHUNK } action;
} Order;

/* ---- Rank 0 ---- */

static void order_drops(RemoteChunks *remote)
{
    int64_t kept = 0;
    for (int64_t i = 0; i < remote->chunks.count; i++) {
        Chunk *chunk = remote->chunks.items[i];
        if (i >= remote->counted || chunk->other_users > 0) {
            remote->chunks.items[kept++] = chunk;
            continue;
        }
        EXCHANGE_PUT(&remote->exchange, chunk->holder, ((Order){chunk->number, DROP_CHUNK}));
        chunk_free(chunk);
    }
    remote->counted -= remote->chunks.count - kept;
    remote->chunks.count = kept;
}

static void send_chunk(RemoteChunks *remote, Chunk *chunk)
{
    Exchange *exchange = &remote->exchange;
    chunk->number = remote->next_number++;
    EXCHANGE_PUT(exchange, chunk->holder, ((Order){chunk->number, TAKE_CHUNK}));
    EXCHANGE_PUT_ARRAY(exchange, chunk->holder, &chunk->raw.pieces);
    EXCHANGE_PUT_ARRAY(exchange, chunk->holder, &chunk->raw.bytes);
    EXCHANGE_PUT_ARRAY(exchange, chunk->holder, &chunk->raw.reads);
    EXCHANGE_PUT_ARRAY(exchange, chunk->holder, &chunk->raw.paths);
    raw_pieces_free(&chunk->raw);
}

static void receive_counts(Exchange *exchange, Chunk *chunk)
{
    EXCHANGE_TAKE(exchange, chunk->holder, chunk->state);
    EXCHANGE_TAKE(exchange, chunk->holder, chunk->counts);
    EXCHANGE_TAKE_ARRAY(exchange, chunk->holder, &chunk->pairs);
}

void remote_chunks_exchange(RemoteChunks *remote)
{
    order_drops(remote);
    int64_t sent_before = remote->chunks.count;
    prefetcher_take_unsent(remote->prefetcher, &remote->chunks);
    if (remote->counted == remote->chunks.count) /* the drops can wait */
        return;
    for (int64_t i = sent_before; i < remote->chunks.count; i++)
        send_chunk(remote, remote->chunks.items[i]);
    mesh_proceed(remote->exchange.mesh);
    exchange_run(&remote->exchange);
    for (; remote->counted < sent_before; remote->counted++)
        receive_counts(&remote->exchange, remote->chunks.items[remote->counted]);
}

static void exchange_now(Workers *self)
{
    remote_chunks_exchange((RemoteChunks *)self);
}

RemoteChunks *remote_chunks_lead(Mesh *mesh, Prefetcher *prefetcher, int64_t tokens)
{
    RemoteChunks *remote = NEW(RemoteChunks);
    *remote = (RemoteChunks){{mesh->ranks, exchange_now}, exchange_new(mesh), .prefetcher = prefetcher};
    prefetcher_share(prefetcher, &remote->workers, tokens);
    return remote;
}

/* ---- The other ranks ---- */

RemoteChunks *remote_chunks_follow(Mesh *mesh, PieceFormat format)
{
    RemoteChunks *remote = NEW(RemoteChunks);
    *remote = (RemoteChunks){.exchange = exchange_new(mesh), .format = format};
    return remote;
}

static void *work(void *context)
{
    RemoteChunks *remote = context;
    for (int64_t i = remote->counted; i < remote->chunks.count; i++) {
        Chunk *chunk = remote->chunks.items[i];
        bool is_done = raw_pieces_read(&chunk->raw) && chunk_tokenise(chunk, &remote->format);
        chunk->state = is_done ? CHUNK_DONE : CHUNK_DECLINED;
    }
    return NULL;
}

static void wait_for_work(RemoteChunks *remote)
{
    if (remote->is_working)
        thread_join(remote->thread);
    remote->is_working = false;
}

static void send_counts(Exchange *exchange, const Chunk *chunk)
{
    EXCHANGE_PUT(exchange, 0, chunk->state);
    EXCHANGE_PUT(exchange, 0, chunk->counts);
    EXCHANGE_PUT_ARRAY(exchange, 0, &chunk->pairs);
}

static Chunk *receive_chunk(Exchange *exchange, int64_t number)
{
    Chunk *chunk = NEW(Chunk);
    chunk->number = number;
    EXCHANGE_TAKE_ARRAY(exchange, 0, &chunk->raw.pieces);
    EXCHANGE_TAKE_ARRAY(exchange, 0, &chunk->raw.bytes);
    EXCHANGE_TAKE_ARRAY(exchange, 0, &chunk->raw.reads);
    EXCHANGE_TAKE_ARRAY(exchange, 0, &chunk->raw.paths);
    return chunk;
}

static int by_number(const void *number, const void *chunk)
{
    int64_t a = *(const int64_t *)number, b = (*(Chunk *const *)chunk)->number;
    return (a > b) - (a < b);
}

static Chunk **find(const RemoteChunks *remote, int64_t number)
{
    Chunk **found = bsearch(&number, remote->chunks.items, remote->chunks.count, sizeof(Chunk *), by_number);
    assert(found);
    return found;
}

const Chunk *remote_chunks_find(const RemoteChunks *remote, int64_t number)
{
    return *find(remote, number);
}

static void drop_chunk(RemoteChunks *remote, int64_t number)
{
    Chunk **chunk = find(remote, number);
    chunk_free(*chunk);
    for (remote->chunks.count--; chunk < remote->chunks.items + remote->chunks.count; chunk++)
        chunk[0] = chunk[1];
    remote->counted--;
}

void remote_chunks_serve(RemoteChunks *remote)
{
    Exchange *exchange = &remote->exchange;
    while (mesh_decide(exchange->mesh, false)) {
        wait_for_work(remote);
        for (; remote->counted < remote->chunks.count; remote->counted++)
            send_counts(exchange, remote->chunks.items[remote->counted]);
        exchange_run(exchange);
        for (Order order; exchange_has_more(exchange, 0);) {
            EXCHANGE_TAKE(exchange, 0, order);
            if (order.action == TAKE_CHUNK)
                ARRAY_PUSH(&remote->chunks, receive_chunk(exchange, order.number));
            else
                drop_chunk(remote, order.number);
        }
        remote->is_working = remote->counted < remote->chunks.count && thread_start(&remote->thread, work, remote);
        if (!remote->is_working)
            work(remote);
    }
}

void remote_chunks_free(RemoteChunks *remote)
{
    wait_for_work(remote);
    if (remote->prefetcher)
        prefetcher_share(remote->prefetcher, NULL, 0);
    for (int64_t i = 0; i < remote->chunks.count; i++)
        chunk_free(remote->chunks.items[i]);
    free(remote->chunks.items);
    exchange_free(&remote->exchange);
    free(remote);
}
