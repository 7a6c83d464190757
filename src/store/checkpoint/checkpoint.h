/* Finds and verifies checkpoints. A checkpoint is a complete transformers or PEFT folder, the optimizer's state, and a
 * manifest with their checksums. store/run/snapshot.h writes one. */
#pragma once

#include "base/report.h"
#include "dist/mesh.h"
#include "store/atomic/manifest.h"
#include "store/atomic/marked_file.h"
#include "store/checkpoint/layout.h"
#include "store/checkpoint/score.h"
#include "store/checkpoint/tensor_files.h"

#define OPTIMIZER_STEM "optimizer"
/* The parameters that a caller adds through the step API: their file, and their prefix in the optimizer's state. */
#define CALLER_STEM "own-parameters"
#define CALLER_PREFIX "own."

/* Where TensorBoard's events ended when a checkpoint was saved. */
typedef struct {
    int64_t file; /* its number, from 1; 0 is a mark before all files */
    FileMark place;
} EventMark;

/* The same for the whole log. */
typedef struct {
    FileMark lines;
    EventMark events;
} LogMark;

/* One that has been read back, with every file verified. */
typedef struct {
    char *folder; /* open the model with stored_model_open() */
    int64_t step;
    bool finished;
    double held_out_loss;
    Score score;
    Json *state;
    LogMark log;
    Json *manifest;
} Checkpoint;

Checkpoint *checkpoint_clone(const Checkpoint *checkpoint);
void checkpoint_free(Checkpoint *checkpoint);
DEFINE_AUTO(Checkpoint, checkpoint_free)

/* `step` is what the folder's name promises, or -1. `*checkpoint` is NULL unless it is SOUND. */
Soundness checkpoint_read(const char *folder, int64_t step, CheckLevel level, Checkpoint **checkpoint, Error *err);

TensorSet *checkpoint_open_optimizer(const Checkpoint *checkpoint, Error *err);
/* The caller's parameters in a checkpoint or a finished model. `*caller_weights` is NULL if it has none. */
bool checkpoint_open_caller_weights(const char *folder, TensorSet **caller_weights, Error *err);

/* Whether `path` is a run folder or one of our checkpoints. */
bool is_run_or_checkpoint(const char *path);

/* The newest sound checkpoint of `run`, or NULL if it has never had one. Newer ones that are damaged are reported and
 * added to `damaged`. A run that had checkpoints and has no sound one is refused. The other ranks of `mesh`, if it is
 * not NULL, help from shards_finish_verifying(). */
bool checkpoint_newest(const char *run, Mesh *mesh, Checkpoint **newest, CheckpointList *damaged, Reporter *reporter,
                       Error *err);

/* The checkpoint `path`, or the newest sound one of the run `path`. It changes nothing, so the run may be live. */
Checkpoint *checkpoint_find(const char *path, Reporter *reporter, Error *err);

/* From a finished model's manifest: the step at which its run ended. Its weights may be an earlier step's. */
int64_t finished_model_last_step(const Json *manifest);

/* The folder that `path` stands for as a MODEL: a run's model/, or else its newest sound checkpoint; a checkpoint, once
 * verified; any other folder, itself, with a warning if it is a finished model that has changed since. */
char *model_folder_of(const char *path, Reporter *reporter, Error *err);
