/* One checkpoint: a complete transformers folder or a folder of adapters, the optimizer's tensors, and a manifest that
 * vouches for them. */
#pragma once

#include "store/atomic/manifest.h"
#include "store/checkpoint/layout.h"
#include "store/model/folder.h"
#include "store/run/log.h"

#define OPTIMIZER_STEM "optimizer"
/* The parameters that a program has added to a driven run: their file, and how their names begin in the optimizer's. */
#define OWN_STEM "own-parameters"
#define OWN_PREFIX "own."

/* What is saved. Everything is borrowed. */
typedef struct {
    int64_t step;
    bool finished;        /* the run's last step */
    bool doubtful;        /* these weights may have diverged, so this save prunes nothing */
    double held_out_loss; /* NaN unless measured at this step */
    const Json *state;    /* the trainer's: recipe, data position... */
    const Model *model;
    const AdapterNotes *adapter; /* or NULL */
    const Tokenizer *tokenizer;  /* or NULL */
    TensorSet *weights;          /* those that train */
    TensorSet *optimizer;        /* may hold no tensors */
    TensorSet *own;              /* a caller's parameters, or NULL; never in the background */
} Snapshot;

bool all_finite(const float *values, int64_t count);

/* Stages every file, the manifest last. A value that is not finite fails it. */
bool checkpoint_write(Staging *staging, const Snapshot *snapshot, LogMark log, Error *err);
/* Only the model's files, and the caller's parameters. */
bool checkpoint_write_model(Staging *staging, const Snapshot *snapshot, Error *err);
/* The caller's parameters in such a folder. `*own` is NULL if it has none. */
bool checkpoint_open_own(const char *folder, TensorSet **own, Error *err);

/* One that has been read back, with every file verified. */
typedef struct {
    char *folder; /* open the model with stored_model_open() */
    int64_t step;
    bool finished;
    double held_out_loss;
    Json *state;
    LogMark log;
    Json *manifest;
} Checkpoint;

Checkpoint *checkpoint_clone(const Checkpoint *checkpoint);
void checkpoint_free(Checkpoint *checkpoint);
DEFINE_AUTO(Checkpoint, checkpoint_free)

/* `step` is what the folder's name promises, or -1. `*checkpoint` is NULL unless it is SOUND. */
Soundness checkpoint_read(const char *folder, int64_t step, Scrutiny scrutiny, Checkpoint **checkpoint, Error *err);

TensorSet *checkpoint_open_optimizer(const Checkpoint *checkpoint, Error *err);

/* Whether `path` is a run folder or one of our checkpoints. */
bool is_run_or_checkpoint(const char *path);

/* The newest sound checkpoint of `run`, or NULL if it has never had one. Newer ones that are damaged are reported and
 * added to `damaged`. A run that had checkpoints and has no sound one is refused. */
bool checkpoint_newest(const char *run, Checkpoint **newest, CheckpointList *damaged, Reporter *reporter, Error *err);

/* The checkpoint `path`, or the newest sound one of the run `path`. It changes nothing, so the run may be live. */
Checkpoint *checkpoint_find(const char *path, Reporter *reporter, Error *err);

/* The folder that `path` stands for as a MODEL: a run's model/, or else its newest sound checkpoint; a checkpoint, once
 * verified; any other folder, itself, with a warning if it is a finished model that has changed since. */
char *model_folder_of(const char *path, Reporter *reporter, Error *err);
