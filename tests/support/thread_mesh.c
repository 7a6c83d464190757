/* Each ordered pair of ranks has a queue of bytes. Sending never waits, so every collective is its sends and then its
 * receives. */
#include "support/thread_mesh.h"

#include <pthread.h>
#include <string.h>

enum { MOST_RANKS = 8 };

typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t arrived;
    Buffer queues[MOST_RANKS][MOST_RANKS]; /* from, to */
    void (*program)(Mesh *mesh, void *context);
    void *context;
} Network;

typedef struct {
    Mesh mesh;
    Network *network;
    pthread_t thread;
} Rank;

static void send_to(Mesh *self, int peer, const void *bytes, int64_t count)
{
    Network *network = ((Rank *)self)->network;
    pthread_mutex_lock(&network->mutex);
    buffer_append(&network->queues[self->rank][peer], count > 0 ? bytes : "", count);
    pthread_cond_broadcast(&network->arrived);
    pthread_mutex_unlock(&network->mutex);
}

static void receive(Mesh *self, int peer, void *bytes, int64_t count)
{
    Network *network = ((Rank *)self)->network;
    Buffer *queue = &network->queues[peer][self->rank];
    if (count == 0)
        return;
    pthread_mutex_lock(&network->mutex);
    while (queue->count < count)
        pthread_cond_wait(&network->arrived, &network->mutex);
    memcpy(bytes, queue->items, count);
    queue->count -= count;
    memmove(queue->items, queue->items + count, queue->count);
    pthread_mutex_unlock(&network->mutex);
}

static void send_to_rank0(Mesh *self, const void *bytes, int64_t count)
{
    send_to(self, 0, bytes, count);
}

static void broadcast(Mesh *self, void *bytes, int64_t count)
{
    for (int peer = 1; self->rank == 0 && peer < self->ranks; peer++)
        send_to(self, peer, bytes, count);
    if (self->rank > 0)
        receive(self, 0, bytes, count);
}

static void send_to_all(Mesh *self, const void *bytes, int64_t count)
{
    for (int peer = 0; peer < self->ranks; peer++)
        send_to(self, peer, bytes, count);
}

static int64_t all_reduce_min(Mesh *self, int64_t value)
{
    send_to_all(self, &value, sizeof value);
    for (int64_t peer = 0, theirs = 0; peer < self->ranks; peer++) {
        receive(self, (int)peer, &theirs, sizeof theirs);
        value = min64(value, theirs);
    }
    return value;
}

static int all_reduce_max(Mesh *self, int value)
{
    return (int)-all_reduce_min(self, -value);
}

static void all_reduce_sum(Mesh *self, uint64_t *values, int count)
{
    send_to_all(self, values, count * (int64_t)sizeof *values);
    memset(values, 0, count * sizeof *values);
    for (int i = 0; i < self->ranks * count; i++) {
        uint64_t theirs = 0;
        receive(self, i / count, &theirs, sizeof theirs);
        values[i % count] += theirs;
    }
}

static void all_to_all(Mesh *self, const Buffer *sent, Buffer *received)
{
    for (int distance = 1; distance < self->ranks; distance++) {
        int to = (self->rank + distance) % self->ranks, from = (self->rank + self->ranks - distance) % self->ranks;
        send_to(self, to, &sent[to].count, sizeof sent[to].count);
        send_to(self, to, sent[to].items, sent[to].count);
        int64_t count = received[from].count = 0;
        receive(self, from, &count, sizeof count);
        ARRAY_RESERVE(&received[from], count);
        receive(self, from, received[from].items, received[from].count = count);
    }
}

typedef struct {
    Link link;
    Mesh *mesh;
    int peers[MOST_RANKS], count;
} ThreadLink;

static char *row_of(Tensor tensor, int64_t row)
{
    return (char *)tensor.data + row * tensor.stride * dtype_size(tensor.type);
}

static Transfer *start(Link *self, const SendRecv *peers, bool with_gaps)
{
    (void)with_gaps;
    const ThreadLink *link = (ThreadLink *)self;
    for (int p = 0; p < link->count; p++)
        for (int64_t row = 0, cols = peers[p].sent.cols; cols > 0 && row < peers[p].sent.rows; row++)
            send_to(link->mesh, link->peers[p], row_of(peers[p].sent, row), cols * dtype_size(peers[p].sent.type));
    for (int p = 0; p < link->count; p++)
        for (int64_t row = 0, cols = peers[p].received.cols; cols > 0 && row < peers[p].received.rows; row++)
            receive(link->mesh, link->peers[p], row_of(peers[p].received, row),
                    cols * dtype_size(peers[p].received.type));
    return NULL;
}

static void all_reduce(Link *self, Tensor x, Tensor out)
{
    const ThreadLink *link = (ThreadLink *)self;
    int64_t count = x.rows * x.cols;
    AUTO_FREE float *theirs = NEW_ARRAY(float, count + 1);
    for (int p = 0; p < link->count; p++)
        send_to(link->mesh, link->peers[p], x.data, count * (int64_t)sizeof *theirs);
    for (int p = 0; p < link->count; p++) {
        receive(link->mesh, link->peers[p], theirs, count * (int64_t)sizeof *theirs);
        for (int64_t i = 0; i < count; i++)
            ((float *)out.data)[i] = theirs[i] + (p > 0 ? ((float *)out.data)[i] : 0);
    }
}

static void close_link(Link *self)
{
    free(self);
}

static Link *link_axis(Mesh *self, Grid grid, Axis axis, Backend *backend)
{
    (void)backend;
    ThreadLink *link = NEW(ThreadLink);
    *link = (ThreadLink){{start, .all_reduce = all_reduce, .close = close_link}, self, .count = grid.size[axis]};
    for (grid.index[axis] = 0; grid.index[axis] < link->count; grid.index[axis]++)
        link->peers[grid.index[axis]] = grid_rank(grid);
    return &link->link;
}

static void *run_rank(void *rank)
{
    const Network *network = ((Rank *)rank)->network;
    network->program(rank, network->context);
    return NULL;
}

void run_on_thread_mesh(int ranks, void (*program)(Mesh *mesh, void *context), void *context)
{
    Network network = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, .program = program, .context = context};
    Rank all[MOST_RANKS];
    for (int rank = ranks - 1; rank >= 0; rank--) {
        all[rank] = (Rank){.mesh = {.rank = rank,
                                    .ranks = ranks,
                                    .host_rank = rank,
                                    .host_ranks = ranks,
                                    .core_sharers = ranks,
                                    .broadcast = broadcast,
                                    .send = send_to_rank0,
                                    .receive = receive,
                                    .all_reduce_min = all_reduce_min,
                                    .all_reduce_sum = all_reduce_sum,
                                    .all_to_all = all_to_all,
                                    .all_reduce_max_delayed = all_reduce_max,
                                    .link = link_axis},
                           .network = &network};
        if (rank > 0)
            pthread_create(&all[rank].thread, NULL, run_rank, &all[rank]);
        else
            run_rank(&all[0]);
    }
    for (int rank = 1; rank < ranks; rank++)
        pthread_join(all[rank].thread, NULL);
    for (int pair = 0; pair < MOST_RANKS * MOST_RANKS; pair++)
        free(network.queues[pair / MOST_RANKS][pair % MOST_RANKS].items);
}
