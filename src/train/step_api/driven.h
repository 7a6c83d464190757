/* A run whose batches and loop are the caller's. It has a run's model, optimizer, schedule and folder, but no data. */
#pragma once

#include "store/model/loaded.h"
#include "train/checkpointer.h"
#include "train/logger.h"
#include "train/resolve.h"
#include "train/step_api/sweep.h"
#include "train/step_api/updater.h"

typedef enum { SWEEP_NONE, SWEEP_READABLE, SWEEP_AWAITS_BACKWARD, SWEEP_HAS_GRADIENTS } SweepStage;

typedef struct {
    ResolvedRun run;
    TrainJob job;
    Engine *engine;       /* the run's. It has no optimizer state while parameters may be added */
    LoadedModel resident; /* borrows from the engine */
    Logger logger;
    Checkpointer checkpointer;
    bool folder_started;

    Params params; /* the model's, and then the caller's, whose names begin with CALLER_PREFIX */
    ARRAY(OwnArrays) own;
    TensorSet *stored_own; /* or NULL */

    Sweep *sweep;
    bool sweep_is_placed; /* if not, its results can still be read, but it cannot run again */
    Updater *updater;
    SweepStage stage;

    /* The last micro-batch, and the sum of those that have gone backward since the last update. */
    struct Tally {
        int64_t examples, source_tokens, target_tokens;
        double loss;
    } last, step;
    bool *reached; /* by parameter of the model */
    double step_began;
} Driven;

/* driven.c: the run and its folder. `settings` and `hooks` must outlive it. */
Driven *driven_open(Settings *settings, const TrainHooks *hooks, Error *err);
void driven_close(Driven *driven);
DEFINE_AUTO(Driven, driven_close)

bool driven_add_parameter(Driven *driven, const char *name, int64_t rows, int64_t cols, OwnArrays arrays, Error *err);
bool driven_save(Driven *driven, Error *err);

/* The weights that train, and the caller's under their plain names or NULL if it has none, as they are at each read. */
TensorSet *driven_weights(Driven *driven);
TensorSet *driven_own_weights(Driven *driven);

/* It does nothing the second time. */
bool driven_make_state(Driven *driven, Error *err);

/* steps.c: each refuses a call that is out of order. */
bool driven_forward(Driven *driven, const pawl_batch *batch, bool trains, double weight, double *loss, Error *err);
bool driven_read(Driven *driven, int place, float *values, size_t count, Error *err);
bool driven_add_gradient(Driven *driven, int place, const float *gradient, size_t count, Error *err);
bool driven_backward(Driven *driven, Error *err);
bool driven_read_gradient(Driven *driven, int place, float *gradient, size_t count, Error *err);
bool driven_update(Driven *driven, StepResult *result, Error *err);
