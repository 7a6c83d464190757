/* One training step as a program: the gradients of each micro-batch, their sum, clipping and the update. */
#pragma once

#include "graph/compile.h"
#include "models/inputs.h"
#include "train/optim/optimizer.h"

/* What the graph is planned for. */
typedef struct {
    int64_t batch_size, micro_batches; /* over all ranks */
    ExampleLimits limits;
    bool recomputes; /* activation checkpointing, of whole layers */
    Sharding sharding;
} StepShape;

static inline int64_t micro_batch_size(StepShape shape)
{
    return ceil_div(shape.batch_size, shape.micro_batches);
}

/* Gradient accumulation goes in rounds, in which each data-parallel rank takes one micro-batch. */
static inline int64_t rounds_of(StepShape shape)
{
    return ceil_div(shape.micro_batches, shape.sharding.grid.size[AXIS_DATA]);
}

typedef struct {
    const Model *model;
    Program *program; /* the caller places it, and then calls stepper_measure() */
    StepShape shape;
    OptimizerName optimizer;
    DType operand_type; /* of its matmuls */
    ModelInputs inputs;
    Value loss_scale, totals;
    Accumulation rounds;
    Update update;
} Stepper;

LossTerms loss_terms_of(const Settings *settings);

Stepper *stepper_new(Backend *backend, const Model *model, const Settings *settings, StepShape shape);
void stepper_free(Stepper *stepper);
DEFINE_AUTO(Stepper, stepper_free)

/* Bytes on one rank. */
typedef struct {
    int64_t weights, optimizer, gradients, activations;
} Footprint;
Footprint stepper_footprint(const Stepper *stepper);

static inline int64_t footprint_total(Footprint bytes)
{
    return bytes.weights + bytes.optimizer + bytes.gradients + bytes.activations;
}

/* Of the weights that train and the optimizer state, over all ranks. */
int64_t stepper_checkpoint_bytes(const Stepper *stepper);

/* Computes the norm of each weight tensor, which the first update may need, and returns their joint L2 norm. */
double stepper_measure(Stepper *stepper);

typedef struct {
    uint64_t dropout_key;
    double lr;
    int64_t update; /* the optimizer's step count, from 1; skipped steps do not count */
} StepOrder;

typedef struct {
    double loss, grad_l2, weights_l2;
    bool skipped; /* the loss or gradient was not finite, and nothing was changed */
} StepResult;

/* The optimizer's step, in any program that has its phases. The result lacks the loss. */
void update_write_rates(Program *program, const Update *update, OptimizerName optimizer, StepOrder order);
StepResult update_run(Program *program, const Update *update);

/* Returns false, with nothing changed, if it was interrupted. */
bool stepper_run(Stepper *stepper, const Batch *batch, StepOrder order, Interrupt *interrupt, StepResult *result);

/* This rank's floating-point operations in a step on `batch`. */
double stepper_flops(Stepper *stepper, const Batch *batch);

/* A rough FLOP/s for a step on this device. It is measured, so no result may depend on it. */
double stepper_expected_speed(const Stepper *stepper, Backend *backend);
