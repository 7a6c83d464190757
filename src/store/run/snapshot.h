/* A run's state at one step, and how it is written as a checkpoint. */
#pragma once

#include "store/checkpoint/checkpoint.h"
#include "store/model/folder.h"

/* What is saved. Everything is borrowed. */
typedef struct {
    int64_t step;
    bool finished;          /* the run's last step */
    bool may_have_diverged; /* so this save prunes no older checkpoint */
    double held_out_loss;   /* NaN unless measured at this step */
    Score score;
    const Json *state; /* the trainer's: recipe, data position... */
    const Model *model;
    const AdapterInfo *adapter; /* or NULL */
    const Tokenizer *tokenizer; /* or NULL */
    const Json *generation;     /* or NULL */
    TensorSet *weights;         /* those that train */
    TensorSet *optimizer;       /* may hold no tensors */
    TensorSet *caller_weights;  /* added through the step API, or NULL; never saved in the background */
} Snapshot;

bool all_finite(const float *values, int64_t count);

/* Stages every file, the manifest last. A value that is not finite fails it. */
bool checkpoint_write(Staging *staging, const Snapshot *snapshot, LogMark log, Error *err);
/* Only the model's files, and the caller's parameters. */
bool checkpoint_write_model(Staging *staging, const Snapshot *snapshot, Error *err);

/* A copy that no longer depends on the trainer's tensors, so that another thread can save it while training goes on.
 * Training stalls while it is taken, so its memory is made of huge pages and is reused by every save. */
typedef struct SnapshotCopy SnapshotCopy;

/* Room for snapshots of the shape of `like`; NULL if the memory cannot be had. */
SnapshotCopy *snapshot_copy_new(const Snapshot *like);
void snapshot_copy_free(SnapshotCopy *copy);

/* The result lasts until snapshot_copy_release(), and still borrows the model and the tokenizer. */
const Snapshot *snapshot_copy_take(SnapshotCopy *copy, const Snapshot *snapshot, Error *err);

/* Lets the kernel have the pages back if it runs short. */
void snapshot_copy_release(SnapshotCopy *copy);
