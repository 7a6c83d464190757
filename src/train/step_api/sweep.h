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
} SweepShape;

SweepShape sweep_shape(const DrivenBatch *batch, bool trains);
bool sweep_shapes_equal(const SweepShape *a, const SweepShape *b);

typedef struct {
    SweepShape shape;
    Program *program; /* it adds to the engine's gradient buffers */
    ModelInputs inputs;
    Value loss_scale, loss_totals;
    Probe probes[HOOK_COUNT]; /* {0} at a place that has no part */
    bool *reaches;            /* by parameter: whether the backward pass adds to its total */

    /* Of the batch that it last ran on. */
    int64_t floats[HOOK_COUNT];
    float *seeds[HOOK_COUNT];
} Sweep;

Sweep *sweep_new(Backend *backend, const Model *model, const Settings *settings, SweepShape shape, bool recomputes);
void sweep_free(Sweep *sweep);

/* Of `slice`, only `first` and `dropout_key` count. Returns the mean loss. */
double sweep_forward(Sweep *sweep, const DrivenBatch *batch, Slice slice, double weight);
void sweep_add_gradient(Sweep *sweep, Hook hook, const float *gradient);
void sweep_backward(Sweep *sweep);
