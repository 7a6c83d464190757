/* What needs no MPI: a process by itself, and rank 0's decisions. */
#include "dist/mesh.h"

#include <string.h>

typedef struct {
    Link link;
    Backend *backend;
    int ranks;
} SilentLink;

static Transfer *start(Link *self, const SendRecv *peers, bool with_gaps)
{
    (void)with_gaps;
    const SilentLink *link = (SilentLink *)self;
    for (int peer = 0; peer < link->ranks; peer++)
        link->backend->copy(link->backend, peer == 0 ? peers->sent : (Tensor){0}, peers[peer].received);
    return NULL;
}

static void all_reduce(Link *self, Tensor x, Tensor out)
{
    Backend *backend = ((SilentLink *)self)->backend;
    backend->copy(backend, x, out);
}

static void close_link(Link *self)
{
    free(self);
}

Link *mesh_link(Mesh *mesh, Grid grid, Axis axis, Backend *backend)
{
    if (mesh->ranks > 1)
        return mesh->link(mesh, grid, axis, backend);
    SilentLink *link = NEW(SilentLink);
    *link = (SilentLink){{start, .all_reduce = all_reduce, .close = close_link}, backend, grid.size[axis]};
    return &link->link;
}

static void broadcast(Mesh *self, void *bytes, int64_t count)
{
    (void)self, (void)bytes, (void)count;
}

static int64_t all_reduce_min(Mesh *self, int64_t value)
{
    (void)self;
    return value;
}

static int all_reduce_max(Mesh *self, int value)
{
    (void)self;
    return value;
}

/* Nothing writes to it, so threads may share it. */
Mesh *mesh_alone(void)
{
    static Mesh alone = {.ranks = 1,
                         .host_ranks = 1,
                         .core_sharers = 1,
                         .broadcast = broadcast,
                         .all_reduce_min = all_reduce_min,
                         .all_reduce_max_delayed = all_reduce_max};
    return &alone;
}

typedef enum { NO, YES, FINISHED } Decision;

static Decision broadcast_decision(Mesh *mesh, Decision decision)
{
    if (mesh->finished)
        return FINISHED;
    BROADCAST(mesh, decision);
    if (mesh->ranks > 1)
        mesh->finished = decision == FINISHED;
    return decision;
}

bool mesh_decide(Mesh *mesh, bool decision)
{
    return broadcast_decision(mesh, decision ? YES : NO) == YES;
}

void mesh_finish(Mesh *mesh)
{
    Decision last = broadcast_decision(mesh, FINISHED);
    assert(last == FINISHED);
    (void)last;
}

bool mesh_all_succeed(Mesh *mesh, bool succeeded, Error *err)
{
    int first = (int)mesh->all_reduce_min(mesh, succeeded ? mesh->ranks : mesh->rank);
    if (first > 0 && first == mesh->rank)
        mesh->send(mesh, err, sizeof *err);
    if (first > 0 && first < mesh->ranks && mesh->rank == 0) {
        mesh->receive(mesh, first, err, sizeof *err);
        error_prepend(err, "rank %d", first);
    }
    return succeeded && first == mesh->ranks;
}

Json *mesh_broadcast_json(Mesh *mesh, const Json *json)
{
    AUTO_FREE Buffer text = {.items = json_line(json)};
    text.count = text.capacity = (int64_t)strlen(text.items) + 1;
    BROADCAST_ARRAY(mesh, &text);
    Json *copy = NULL;
    json_parse(text.items, text.count - 1, &copy, NULL, &(Error){0});
    return copy;
}

void mesh_set_timeout(Mesh *mesh, double minutes)
{
    if (mesh->ranks == 1 || !mesh_proceed(mesh))
        return;
    BROADCAST(mesh, minutes);
    mesh->timeout_minutes = minutes;
}
