/* One checkpoint: a complete transformers folder, the optimizer's tensors, and a manifest that vouches for them. */
#pragma once

#include "store/model_folder.h"

/* What is saved. Everything is borrowed. */
typedef struct {
    int64_t step;
    bool finished;        /* the run's last step */
    double held_out_loss; /* NaN unless measured at this step */
    const Json *state;    /* the trainer's: recipe, data position... */
    const Model *model;
    const Tokenizer *tokenizer; /* or NULL */
    TensorSet *weights;
    TensorSet *optimizer; /* may hold no tensors */
} Snapshot;

/* One that has been read back, with every file verified. */
typedef struct {
    char *folder; /* open the model with stored_model_open() */
    int64_t step;
    bool finished;
    double held_out_loss;
    Json *state;
} Checkpoint;

void checkpoint_free(Checkpoint *checkpoint);
DEFINE_AUTO(Checkpoint, checkpoint_free)

TensorSet *checkpoint_open_optimizer(const Checkpoint *checkpoint, Error *err);

/* Whether `path` is a run folder or one of our checkpoints. */
bool is_run_or_checkpoint(const char *path);

/* The checkpoint `path`, or the newest sound one of the run `path`. It changes nothing, so the run may be live. */
Checkpoint *checkpoint_find(const char *path, Reporter *reporter, Error *err);

/* The folder that `path` stands for as a MODEL: a run's model/, or else its newest sound checkpoint; a checkpoint, once
 * verified; any other folder, itself. */
char *model_folder_of(const char *path, Reporter *reporter, Error *err);
