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
    Program *program; /* the caller places it, and then calls train_step_measure() */
    StepShape shape;
    Precision precision;
    ModelInputs inputs;
    Value loss_scale, totals;
    Accumulation rounds;
    Update update;
} TrainStep;

LossTerms loss_terms_of(const Settings *settings);

TrainStep *train_step_new(Backend *backend, const Model *model, const Settings *settings, StepShape shape);
void train_step_free(TrainStep *train_step);
DEFINE_AUTO(TrainStep, train_step_free)

/* Bytes on one rank. */
typedef struct {
    int64_t weights, optimizer, gradients, activations;
} Footprint;
Footprint train_step_footprint(const TrainStep *train_step);

static inline int64_t footprint_total(Footprint bytes)
{
    return bytes.weights + bytes.optimizer + bytes.gradients + bytes.activations;
}

/* Of the weights that train and the optimizer state, over all ranks. */
int64_t train_step_checkpoint_bytes(const TrainStep *train_step);

/* Computes the norm of each weight tensor, which the first update may need, and returns their joint L2 norm. */
double train_step_measure(TrainStep *train_step);

typedef struct {
    uint64_t dropout_key;
    double lr;
    int64_t update; /* the optimizer's step count, from 1; skipped steps do not count */
} StepSpec;

typedef struct {
    double loss, grad_l2, weights_l2;
    bool skipped; /* the loss or gradient was not finite, and nothing was changed */
} StepResult;

/* The optimizer's step, in any program that has its phases. The result lacks the loss. */
void update_write_rates(Program *program, const Update *update, StepSpec spec);
StepResult update_run(Program *program, const Update *update);

/* Returns false, with nothing changed, if it was interrupted. */
bool train_step_run(TrainStep *train_step, const Batch *batch, StepSpec spec, Interrupt *interrupt, StepResult *result);

/* This rank's floating-point operations in a step on `batch`. */
double train_step_flops(TrainStep *train_step, const Batch *batch);

/* Of a step on this rank if every example has the full length. It needs no data. */
Cost train_step_full_cost(TrainStep *train_step);

/* A rough FLOP/s for a step on this device. It is measured, so no result may depend on it. */
double train_step_expected_speed(const TrainStep *train_step, Backend *backend);
