/* When a run is saved, what a checkpoint holds, and what happens when a save fails. It runs on rank 0; after a call
 * that may save, all ranks call coordinator_serve(). */
#pragma once

#include "train/coordinator.h"
#include "train/job.h"

typedef struct {
    Coordinator *coordinator;
    const TrainJob *job;
    TensorSet *caller_weights; /* the step API's further parameters, or NULL; borrowed */
    bool wanted;               /* a save is due, and waits for a step that was not skipped */
    double held_out_loss;      /* of the current step, or NaN */
    Score score;               /* of the current step */
    double last_save_at;
    int64_t saved_step; /* the newest that is on disk; -1 if none */
    int64_t step_under_way;
    bool ranks_are_writing; /* its tensors, so that it is not yet committed */
    int64_t gathered_saves;
    int64_t retry_step, retry_wait; /* in steps; the wait doubles with each failure */
} Checkpointer;

Checkpointer checkpointer_new(Coordinator *coordinator, const TrainJob *job);

/* Between steps: starts a save if one is due. One that fails is reported and tried again later. */
void checkpointer_save_if_due(Checkpointer *checkpointer);

/* Returns once the current step is on disk. Without `rewrite`, a checkpoint that is already there will do. */
bool checkpointer_save_now(Checkpointer *checkpointer, bool rewrite, Error *err);

/* Waits for a save in the background. */
void checkpointer_wait(Checkpointer *checkpointer);

/* For a profile: writes and syncs a checkpoint, traces that, and drops it unpublished. */
void checkpointer_time_save(Coordinator *coordinator, const TrainJob *job);

/* Creates the run folder, once nothing more can be refused. */
bool job_start_folder(const TrainJob *job, int64_t checkpoint_bytes, Error *err);
/* After the last step is saved: writes model/ and prunes the checkpoints. */
bool job_finish_folder(const TrainJob *job, Error *err);
