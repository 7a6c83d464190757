/* The processes of a run, and what passes between them. Rank 0 is the leader. One thread makes the calls, and every
 * rank makes the same ones in the same order, apart from send() and receive(). A rank that dies takes the others with
 * it, so no call fails. */
#pragma once

#include "backend/link.h"
#include "dist/grid.h"

typedef struct Mesh Mesh;
struct Mesh {
    int rank, ranks;
    int host_rank, host_ranks; /* among those that share this host's memory */
    int core_sharers;          /* that may run on this rank's cores */
    bool leaves_cores_idle;    /* the launcher has pinned this host's ranks to only some of them */

    /* Links the devices of the ranks along one axis of the grid. The caller closes the link before the back end. */
    Link *(*link)(Mesh *self, Grid grid, Axis axis, Backend *backend);

    /* Of host memory: from the leader to all, and from one to the leader. */
    void (*broadcast)(Mesh *self, void *bytes, int64_t count);
    void (*send)(Mesh *self, const void *bytes, int64_t count);
    void (*receive)(Mesh *self, int rank, void *bytes, int64_t count);
    int64_t (*least)(Mesh *self, int64_t value);
    /* The largest flag of any rank, the same on all. It may be that of the call before, so that nobody waits for it. */
    int (*agree)(Mesh *self, int flag);

    /* For a rank whose device has broken, which the others may be waiting for: it says why, and ends them all. */
    void (*abandon)(Mesh *self, const Error *reason);

    void (*close)(Mesh *self);
};

/* Joins the other ranks, if a launcher has started this process. */
Mesh *mesh_open(Error *err);

/* Refuses copies that were started together but cannot form a mesh. It is only for work that ranks share: another
 * program's job may well call pawl for the rest. */
bool mesh_check_launch(Error *err);

/* The MPI library's name and version, or NULL in a build without one. */
char *mesh_mpi_version(void);

/* A process by itself. It may be arranged as the leader of any grid, and then hears only zeros from the others: that
 * serves to time its share of the work. */
Mesh *mesh_alone(void);

static inline void mesh_close(Mesh *mesh)
{
    mesh->close(mesh);
}
DEFINE_AUTO(Mesh, mesh_close)

/* For the kinds of mesh. */
Mesh *mesh_over_mpi(Error *err);
