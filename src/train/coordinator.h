/* Keeps the engines of all ranks in step. Rank 0 opens the files, takes the decisions and prints; the
 * coordinator broadcasts what the other ranks need of that, and gathers what rank 0 needs of theirs.
 *
 * Unless it says otherwise, a function here is collective: all ranks call it in the same order (train/spmd.h has that
 * order), and its inputs count only on rank 0. With one process, nothing is sent. */
#pragma once

#include <signal.h>

#include "data/pipeline/loader.h"
#include "generate/generator.h"
#include "store/run/shard_writer.h"
#include "train/engine.h"

typedef struct {
    Interrupt any_rank_signalled; /* collective, so that all ranks drop a step at the same point */
    FaultWatcher watcher;
    Mesh *mesh;
    Engine *engine;
    const volatile sig_atomic_t *signal; /* this rank's, or NULL */
    Disk *disk;
    ShardWriter *shard_writer; /* from the first save that uses one */
    int agreed_signal;
    int64_t others_room; /* the least free memory among the other ranks */

    /* Not on rank 0. */
    Model *model;
    double idle_since;
} Coordinator;

/* All four are borrowed. A NULL `mesh` is one process. */
Coordinator coordinator_new(Engine *engine, Mesh *mesh, Disk *disk, const volatile sig_atomic_t *signal);
/* Releases the engine too. */
void coordinator_release(Coordinator *c);

/* Rank 0's engine takes `backend` over, and the other ranks open one like it. 0 `threads` are a rank's share of its
 * host's cores. */
bool coordinator_open(Coordinator *c, Backend *backend, int64_t threads, Reporter *reporter, Error *err);

/* The other ranks compile the train step and evaluator that rank 0's engine has, and all allocate their memory. Rank
 * 0's arena gets at least `arena_bytes`. */
bool coordinator_allocate(Coordinator *c, const Settings *settings, int64_t arena_bytes, Error *err);

/* For the train step's batches. See loader_new(). */
DataLoader *coordinator_loader(const Coordinator *c, Stream *stream);

/* Each rank has its `batch` from a loader. Returns false, with nothing changed, if a signal interrupted the step. */
bool coordinator_step(Coordinator *c, const Batch *batch, StepSpec spec, StepResult *result);

/* Each rank reads its own shards from a file that all see. Other tensors pass through rank 0 a piece at a time, so no
 * rank ever holds more than its shards. `tensors` is the engine's weights or optimizer state. */
bool coordinator_load(Coordinator *c, ShardedTensors *tensors, TensorSet *source, Error *err);

/* The three below are for rank 0 only. The other ranks do their part from within coordinator_serve(), which rank 0
 * calls once it wants no more of them. */
void coordinator_serve(Coordinator *c);
/* The trained tensors, whole, as they are at each read, which gathers the shards. */
TensorSet *coordinator_view(Coordinator *c, const ShardedTensors *tensors);
/* See shard_writer_start() and shard_writer_poll(). */
bool coordinator_start_writing(Coordinator *c, Staging *draft, const Staging *staging, bool in_background);
bool coordinator_poll_writing(Coordinator *c, bool wait);

/* Not collective. For generating, once the train step is planned. */
SplitWeights coordinator_split_weights(const Coordinator *c);

/* Not collective. The memory that a plan may take on every rank. */
int64_t coordinator_room(const Coordinator *c);

/* Not collective. The signal that has reached this rank, or is known to have reached another; or 0. */
int coordinator_signal(const Coordinator *c);
