#include <string.h>

#include "base/memory.h"
#include "dist/mesh.h"

typedef struct {
    Link link;
    Backend *backend;
    int ranks;
} SilentLink;

static Transfer *start(Link *self, const Swap *swaps, bool with_gaps)
{
    (void)with_gaps;
    const SilentLink *link = (SilentLink *)self;
    for (int peer = 0; peer < link->ranks; peer++)
        link->backend->copy(link->backend, peer == 0 ? swaps->sent : (Tensor){0}, swaps[peer].received);
    return NULL;
}

static void sum(Link *self, Tensor x, Tensor out)
{
    Backend *backend = ((SilentLink *)self)->backend;
    backend->copy(backend, x, out);
}

static void close_link(Link *self)
{
    free(self);
}

static Link *link_silently(Mesh *self, Grid grid, Axis axis, Backend *backend)
{
    (void)self;
    SilentLink *link = NEW(SilentLink);
    *link = (SilentLink){{start, .sum = sum, .close = close_link}, backend, grid.size[axis]};
    return &link->link;
}

static void broadcast(Mesh *self, void *bytes, int64_t count)
{
    (void)self, (void)bytes, (void)count;
}

static void receive(Mesh *self, int rank, void *bytes, int64_t count)
{
    (void)self, (void)rank;
    memset(bytes, 0, count);
}

static int64_t least(Mesh *self, int64_t value)
{
    (void)self;
    return value;
}

static int agree(Mesh *self, int flag)
{
    (void)self;
    return flag;
}

static void close_alone(Mesh *self)
{
    free(self);
}

/* It has no leader to send to, and nobody to abandon. */
Mesh *mesh_alone(void)
{
    Mesh *mesh = NEW(Mesh);
    *mesh = (Mesh){.ranks = 1,
                   .host_ranks = 1,
                   .core_sharers = 1,
                   .link = link_silently,
                   .broadcast = broadcast,
                   .receive = receive,
                   .least = least,
                   .agree = agree,
                   .close = close_alone};
    return mesh;
}
