/* The optimizer's step as a program by itself, over the model's parameters and then the caller's. */
#pragma once

#include "train/train_step.h"

/* In the caller's memory. */
typedef struct {
    float *values, *gradient;
} CallerArrays;

typedef struct {
    Program *program; /* it reads and clears the engine's gradient buffers */
    Update update;
    Value loss;
    int64_t model_params;
    bool *has_gradient; /* by parameter of the model. As in PyTorch, one without a gradient does not even decay */
    Value *gradients;   /* by parameter */
} Updater;

/* The first `model_params` of `params` are the model's, and the rest are the caller's. */
Updater *updater_new(Backend *backend, const Settings *settings, const Params *params, int64_t model_params,
                     const bool *has_gradient);
void updater_free(Updater *updater);

/* Leaves every gradient at zero. */
StepResult updater_run(Updater *updater, const CallerArrays *arrays, StepSpec spec, double loss);
