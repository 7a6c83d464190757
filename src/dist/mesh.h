/* The processes of a run, and the collectives between them. One thread makes the calls, and every rank makes the same
 * ones in the same order, apart from send() and receive(). A rank that dies takes the others with it, so no call fails.
 */
#pragma once

#include "backend/link.h"
#include "base/json.h"
#include "dist/grid.h"

/* In rising order of precedence. */
typedef enum { HEARTBEAT_NONE, HEARTBEAT_IDLE, HEARTBEAT_BUSY } Heartbeat;

typedef struct Mesh Mesh;
struct Mesh {
    int rank, ranks;
    int host_rank, host_ranks;      /* among those that share this host's memory */
    int core_sharers;               /* that may run on this rank's cores */
    bool leaves_cores_idle;         /* the launcher has pinned this host's ranks to only some of them */
    bool finished;                  /* see mesh_finish() */
    _Atomic double timeout_minutes; /* after which the watchdog takes a rank for hung; 0 is never */
    _Atomic bool in_step;           /* see dist/watchdog.h */

    /* These work on host memory. A broadcast is from rank 0, and send() and receive() make a gather to it. */
    void (*broadcast)(Mesh *self, void *bytes, int64_t count);
    void (*send)(Mesh *self, const void *bytes, int64_t count);
    void (*receive)(Mesh *self, int rank, void *bytes, int64_t count);
    int64_t (*all_reduce_min)(Mesh *self, int64_t value);
    /* These two need several ranks. The sums wrap around. There is a buffer for each rank, and its own are left alone.
     */
    void (*all_reduce_sum)(Mesh *self, uint64_t *values, int count);
    void (*all_to_all)(Mesh *self, const Buffer *sent, Buffer *received);
    /* It may return the result of the call before, the same on all ranks, so that none has to wait. */
    int (*all_reduce_max_delayed)(Mesh *self, int value);

    /* For the watchdog. It sends `own` to the next rank, or BUSY if this one has been communicating, and returns what
     * has come from the previous one. */
    Heartbeat (*heartbeat)(Mesh *self, Heartbeat own);
    /* For any thread, on a failure that the others may never learn of: it says why, and ends them all. */
    void (*abort)(Mesh *self, const Error *reason);

    Link *(*link)(Mesh *self, Grid grid, Axis axis, Backend *backend); /* see mesh_link() */
    void (*close)(Mesh *self);
};

/* One process by itself. It need not be closed. */
Mesh *mesh_alone(void);

static inline void mesh_close(Mesh *mesh)
{
    if (mesh->close)
        mesh->close(mesh);
}
DEFINE_AUTO(Mesh, mesh_close)

/* Collective, with rank 0's value. It replaces the one that the mesh was joined with. */
void mesh_set_timeout(Mesh *mesh, double minutes);

static inline void mesh_set_in_step(Mesh *mesh, bool in_step)
{
    if (mesh->ranks > 1) /* threads share mesh_alone() */
        mesh->in_step = in_step;
}

/* Links the devices of the ranks along one axis of the grid. The caller closes the link before the back end. A process
 * by itself may act as rank 0 of any grid, to time its part of the work, and then receives zeros from the others. */
Link *mesh_link(Mesh *mesh, Grid grid, Axis axis, Backend *backend);

/* Returns rank 0's `decision` on every rank. Rank 0 may instead leave the shared program with mesh_finish(), as it does
 * after any error, and then this and all later decisions are false on the other ranks. So wherever rank 0 might have
 * left, the next collective must be conditional on a decision. */
bool mesh_decide(Mesh *mesh, bool decision);
void mesh_finish(Mesh *mesh);

/* Whether every rank has succeeded. If not, rank 0 gets the error of the first that failed. */
bool mesh_all_succeed(Mesh *mesh, bool succeeded, Error *err);

/* `condition` is evaluated only on rank 0. */
#define RANK0_DECIDES(mesh, condition) mesh_decide(mesh, (mesh)->rank == 0 && (condition))

/* False if rank 0 has left. */
static inline bool mesh_proceed(Mesh *mesh)
{
    return mesh_decide(mesh, true);
}

/* Of a variable, or an ARRAY, that holds no pointers. Rank 0's array may be borrowed. */
#define BROADCAST(mesh, variable) (mesh)->broadcast(mesh, &(variable), sizeof(variable))
#define BROADCAST_ARRAY(mesh, array)                                              \
    do {                                                                          \
        int64_t count_ = (array)->count;                                          \
        BROADCAST(mesh, count_);                                                  \
        if ((mesh)->rank > 0)                                                     \
            ARRAY_RESERVE(array, count_ - (array)->count);                        \
        (array)->count = count_;                                                  \
        (mesh)->broadcast(mesh, (array)->items, count_ * sizeof *(array)->items); \
    } while (0)

/* Gives every rank a copy of rank 0's `json`, to free. */
Json *mesh_broadcast_json(Mesh *mesh, const Json *json);

/* mpi.c, or else no_mpi.c, where both fail. Joins the other ranks that a launcher has started, or exits if they do not
 * all come in time. */
Mesh *mesh_over_mpi(double timeout_minutes, Error *err);
char *mesh_mpi_version(Error *err);
