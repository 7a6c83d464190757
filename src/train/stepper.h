/* One training step as a program: the gradients of each micro-batch, their sum, clipping and the update. */
#pragma once

#include "models/inputs.h"
#include "train/optimizer.h"

typedef struct {
    const Model *model;
    Program *program; /* the caller places it, and then calls stepper_measure() */
    int64_t micro_batches;
    bool recomputes;
    OptimizerName optimizer;
    ModelInputs inputs;
    Value loss_scale, first, totals;
    Update update;
} Stepper;

/* What the graph is planned for. */
typedef struct {
    int64_t batch_size, micro_batches;
    ExampleLimits limits;
    bool recomputes; /* whole layers */
} StepShape;

Stepper *stepper_new(Backend *backend, const Model *model, const Settings *settings, StepShape shape);
void stepper_free(Stepper *stepper);
DEFINE_AUTO(Stepper, stepper_free)

/* Takes the size of each weight tensor, and returns their joint L2 norm. */
double stepper_measure(Stepper *stepper);

typedef struct {
    uint64_t dropout_key;
    double rate;
    int64_t update; /* its number, from 1, if it is not skipped */
} StepOrder;

typedef struct {
    double loss, grad_l2, weights_l2;
    bool skipped; /* the loss or gradient was not finite, and nothing was changed */
} StepResult;

/* Returns false, with nothing changed, if it was interrupted. */
bool stepper_run(Stepper *stepper, const Batch *batch, StepOrder order, Interrupt *interrupt, StepResult *result);

/* The floating-point operations of a step on `batch`. */
double stepper_flops(Stepper *stepper, const Batch *batch);
