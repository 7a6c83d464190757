/* The step API of pawl.h: a run whose batches and loop are the caller's. The engine, the logger and the checkpointer
 * are those of the training loop. This folder adds what only such a caller needs: batches of any shape, a pause between
 * the forward and the backward pass, hooks into the model, and parameters of its own. */
#pragma once

#include "store/model/loaded.h"
#include "train/checkpointer.h"
#include "train/logger.h"
#include "train/resolve.h"
#include "train/step_api/micro_step.h"
#include "train/step_api/updater.h"

typedef enum { STAGE_NONE, STAGE_READABLE, STAGE_AWAITS_BACKWARD, STAGE_HAS_GRADIENTS } CallStage;

typedef struct {
    ResolvedRun run;
    TrainJob job;
    Engine *engine;     /* the run's. It has no optimizer state while parameters may be added */
    LoadedModel loaded; /* borrows from the engine */
    Logger logger;
    Checkpointer checkpointer;
    bool folder_started;

    Params params; /* the model's, and then the caller's, whose names begin with CALLER_PREFIX */
    ARRAY(CallerArrays) caller_arrays;
    TensorSet *stored_caller_weights; /* or NULL */

    MicroStep *micro_step;
    bool micro_step_is_placed; /* if not, its results can still be read, but it cannot run again */
    Updater *updater;
    CallStage stage;
    int64_t next_example; /* its number in the step chooses its dropout masks */

    /* The last micro-batch, and the sum of those that have gone backward since the last update. */
    struct BatchTotals {
        int64_t examples, source_tokens, target_tokens;
        double loss;
    } last, step;
    bool *has_gradient; /* by parameter of the model */
    double step_began;
} StepApi;

/* step_api.c: the run and its folder. `settings` and `hooks` must outlive it. `is_tuned` applies the
 * recipe of task=ft. */
StepApi *step_api_open(Settings *settings, const TrainHooks *hooks, bool is_tuned, Error *err);
void step_api_close(StepApi *api);
DEFINE_AUTO(StepApi, step_api_close)

bool step_api_add_parameter(StepApi *api, const char *name, int64_t rows, int64_t cols, CallerArrays arrays,
                            Error *err);
bool step_api_save(StepApi *api, Error *err);

/* Live views: the model's trained weights, and the caller's under their plain names (NULL if it has none). */
TensorSet *step_api_weights(StepApi *api);
TensorSet *step_api_caller_weights(StepApi *api);

/* With the gradient buffers, and from the checkpoint if there is one. It does nothing the second time. */
bool step_api_allocate_optimizer(StepApi *api, Error *err);

/* steps.c: each refuses a call that is out of order. */
bool step_api_forward(StepApi *api, const pawl_batch *batch, bool trains, double weight, double *loss, Error *err);
bool step_api_read(StepApi *api, int place, float *values, size_t count, Error *err);
bool step_api_add_gradient(StepApi *api, int place, const float *gradient, size_t count, Error *err);
bool step_api_backward(StepApi *api, Error *err);
bool step_api_read_gradient(StepApi *api, int place, float *gradient, size_t count, Error *err);
bool step_api_seek(StepApi *api, int64_t examples, Error *err);
bool step_api_update(StepApi *api, StepResult *result, Error *err);
