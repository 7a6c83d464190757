/* A finished graph with its memory planned, ready to run on a back end. Once it is placed, it takes no more device
 * memory. */
#pragma once

#include "backend/link.h"
#include "base/report.h"
#include "dist/mesh.h"
#include "graph/device.h"
#include "graph/trace.h"

typedef struct Program Program;

/* Takes a lowered graph over and plans its memory. Nothing is allocated on the device yet. */
Program *program_new(Graph *g, Backend *backend);
void program_free(Program *program);
DEFINE_AUTO(Program, program_free)

const Graph *program_graph(const Program *program);

/* The arena that it needs, and that together with its inputs and results. */
int64_t program_arena_bytes(const Program *program);
int64_t program_bytes(const Program *program);

/* Gives it memory. Parameters and optimizer state are found by name, and `state` may be NULL if it has none. Another
 * program may use the same arena between this one's last phase and its first. A GPU is refused here if it
 * fails the self-test of the program's ops. */
bool program_place(Program *program, const DeviceBlock *arena, const DeviceTensors *weights, const DeviceTensors *state,
                   Error *err);

/* A graph of several ranks needs a link along each axis that has several. `trace` may be NULL. All must outlive the
 * program. */
void program_attach(Program *program, Link *const links[AXES], Trace *trace);

/* Sets an extent for the following calls. Each starts at its capacity. */
void program_bind(Program *program, Extent extent, int64_t count);

/* A whole HOME_HOST value, at its bound size. Reading waits for the device. Writing the offsets of tokens also binds
 * and describes their blocks, if the graph has any. */
void program_write(Program *program, Value value, const void *host);
void program_read(Program *program, Value value, void *host);

/* As backend_check(). Call it before acting on anything that was read. */
bool program_check(const Program *program, Error *err);

/* Queues one phase. Returns false if `interrupt`, which may be NULL, cut it short. That is asked between ops; on a mesh
 * only between layers, at the same points on every rank. */
bool program_run(Program *program, int phase, Interrupt *interrupt);

/* For a program whose inputs only rank 0 knows. Each rank compiles and places its own. After program_lead() on rank 0,
 * the others repeat its binds, writes and runs within program_follow(), which returns when it frees the program. */
void program_lead(Program *program, Mesh *mesh);
void program_follow(Program *program, Mesh *mesh, Interrupt *interrupt);

/* Of one run of a phase, as now bound. */
typedef struct {
    double flops;      /* of matmuls and attention */
    double sent[AXES]; /* bytes, by this rank */
} Cost;
Cost program_cost(const Program *program, int phase);

/* Says "WHAT takes about 5 min" if `flops` would keep this program's device silent for long. */
void program_note_if_slow(const Program *program, double flops, const char *what, Reporter *reporter);
