/* The program that every rank runs:
 *
 *     coordinator_open()  ->  spmd_start()  ->  loop_run() or spmd_profile()
 *
 * Rank 0 reaches these calls from train() or profile_run(), which read files in between, and it may fail and leave at
 * any point (see mesh_decide). The other ranks reach them from spmd_main(). As in torch.distributed, an argument that
 * only rank 0 can have is NULL or empty on the others. */
#pragma once

#include "train/coordinator.h"
#include "train/job.h"

/* For every rank but 0. Of the hooks, it needs the mesh, the signal and started(). */
void spmd_main(const TrainHooks *hooks);

typedef struct {
    const Settings *settings;
    bool for_profile;    /* spmd_profile() comes next, and not loop_run() */
    int64_t arena_bytes; /* at least */
    bool fills_arena;    /* steps are to come, on examples that all have the full length */
    TensorSet *weights;  /* NULL for random ones, from `seed` */
    uint64_t seed;
    TensorSet *optimizer; /* NULL for a fresh state */

    /* If there is a stream, steps on it that change nothing are timed for so many seconds. */
    Stream *timed_examples;
    double timed_seconds;
    double seconds_per_step; /* the result */
} StartUp;

/* Once rank 0's engine has its programs: allocates and fills the memory of all ranks. */
bool spmd_start(Coordinator *c, StartUp *start, Error *err);

/* loop.c. Trains until the run is complete or is stopped, and saves it. */
bool loop_run(Coordinator *c, TrainJob *job, TrainOutcome *outcome, Error *err);

typedef struct {
    const TrainJob *job;
    Batch *warm_up_batch, *batch; /* used for every step if the job has no examples */
    int64_t traced_steps;
    bool times_save;
} Profiling;

/* Warms up, traces some steps, and writes OUT/trace.json. Rank 0's own events stay in its engine's trace. */
bool spmd_profile(Coordinator *c, const Profiling *p, Error *err);
