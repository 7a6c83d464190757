/* One micro-batch's way through the model and back, with a pause between the two and the hooks open. */
#pragma once

#include "graph/passes/hooks.h"
#include "models/inputs.h"
#include "train/step_api/batch.h"

/* What the graph is planned for. It follows from the batch alone, so no result depends on the batches before. */
typedef struct {
    int64_t examples;
    ExampleLimits limits; /* 0 for a stack that has no part */
    Feeding feeding[HOOK_COUNT];
    bool has_loss, trains;
} MicroStepShape;

MicroStepShape micro_step_shape(const CallerBatch *batch, bool trains);
bool micro_step_shapes_equal(const MicroStepShape *a, const MicroStepShape *b);

typedef struct {
    MicroStepShape shape;
    Program *program; /* it adds to the engine's gradient buffers */
    ModelInputs inputs;
    Value loss_scale, loss_totals;
    Probe probes[HOOK_COUNT]; /* {0} at a place that has no part */
    bool *gets_gradient;      /* by parameter: whether the backward pass adds to its total */

    /* Of the batch that it last ran on. */
    int64_t floats[HOOK_COUNT];
    float *seeds[HOOK_COUNT];
} MicroStep;

MicroStep *micro_step_new(Backend *backend, const Model *model, const Settings *settings, MicroStepShape shape,
                          bool recomputes);
void micro_step_free(MicroStep *micro);

/* Of `slice`, only `first` and `dropout_key` count. Returns the mean loss. */
double micro_step_forward(MicroStep *micro, const CallerBatch *batch, Slice slice, double weight);
void micro_step_add_gradient(MicroStep *micro, Hook hook, const float *gradient);
void micro_step_backward(MicroStep *micro);
