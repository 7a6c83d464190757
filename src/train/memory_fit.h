/* Fitting a step into memory before anything is allocated, or saying what would fit. */
#pragma once

#include "train/train_step.h"

typedef struct {
    Backend *backend;
    const Model *model;
    const Settings *settings;
    int64_t room; /* the bytes that each rank may allocate */
} Budget;

/* Refuses a model whose weights, gradients and optimizer state alone do not fit on `ranks`. While the vocabulary is
 * still to be trained, the tables that follow its size are left out. */
bool budget_check_model(const Budget *budget, int ranks, bool vocabulary_known, Error *err);

/* The step with the fewest micro-batches, from those of `shape`, that fits beside the weights and optimizer state. It
 * also decides on FSDP and activation checkpointing, where the settings say `auto`. With `keeps_split` it prefers
 * checkpointing, which changes no result, to more micro-batches, which change the rounding. */
TrainStep *budget_plan_step(const Budget *budget, StepShape shape, bool keeps_split, Error *err);

/* The step that takes the least memory that the settings allow on the grid of `shape`, whether or not it fits. */
TrainStep *budget_least_step(const Budget *budget, StepShape shape);

/* The fewest ranks that would fit, up to 8 or a power of two, with the least mesh.tensor. */
bool budget_smallest_grid(const Budget *budget, StepShape shape, Grid *grid);
