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
    const Json *notices;        /* or NULL */
    TensorSet *weights;         /* those that train */
    TensorSet *optimizer;       /* may hold no tensors */
    TensorSet *caller_weights;  /* added through the step API, or NULL; never saved in the background */
} Snapshot;

/* `name` is for the message. */
bool check_finite(const char *name, const float *values, int64_t count, Error *err);

/* Stages every file but the manifest. A value that is not finite fails it. */
bool checkpoint_write_files(Staging *staging, const Snapshot *snapshot, Error *err);
/* Only the model's files, and the caller's parameters. */
bool checkpoint_write_model(Staging *staging, const Snapshot *snapshot, Error *err);

/* For manifest_write(). */
Json *checkpoint_facts(const Snapshot *snapshot, LogMark log);
