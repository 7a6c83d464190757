/* The forward and backward pass of one micro-batch. The caller can read and feed values at the model's hooks, and add
 * gradients there between the two passes. */
#pragma once

#include "graph/passes/passes.h"
#include "models/inputs.h"
#include "train/step_api/batch.h"

/* What the graph is planned for. It follows from the batch alone, so no result depends on the batches before. */
typedef struct {
    int64_t examples;
    ExampleLimits limits; /* 0 for an encoder or decoder that the batch does not use */
    HookInput hook_input[HOOK_COUNT];
    bool has_loss, trains, freezes_weights;
} MicroStepShape;

MicroStepShape micro_step_shape(const CallerBatch *batch, bool trains);
bool micro_step_shapes_equal(const MicroStepShape *a, const MicroStepShape *b);

typedef struct {
    MicroStepShape shape;
    Program *program; /* it adds to the engine's gradient buffers */
    ModelInputs inputs;
    Value loss_scale, loss_totals;
    OpenHook open_hooks[HOOK_COUNT]; /* {0} at a hook that the batch does not pass */
    bool *gets_gradient;             /* by parameter: whether the backward pass adds to its gradient buffer */

    /* Of the batch that it last ran on. */
    int64_t floats[HOOK_COUNT];
    float *seeds[HOOK_COUNT]; /* the gradients that the caller has added at each hook */
} MicroStep;

MicroStep *micro_step_new(Backend *backend, const Model *model, const Settings *settings, MicroStepShape shape,
                          bool recomputes);
void micro_step_free(MicroStep *micro);

/* Of `slice`, only `first` and `dropout_key` count. Returns the mean loss. */
double micro_step_forward(MicroStep *micro, const CallerBatch *batch, Slice slice, double weight);
void micro_step_add_gradient(MicroStep *micro, Hook hook, const float *gradient);
void micro_step_backward(MicroStep *micro);
