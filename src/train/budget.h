/* Fitting a step into memory before anything is allocated, or saying what would fit. */
#pragma once

#include "train/stepper.h"

/* Refuses a model whose weights, gradients and optimizer state alone do not fit. While the vocabulary is still to be
 * trained, the tables that follow its size are left out. */
bool budget_check_model(Backend *backend, const Model *model, const Settings *settings, bool vocabulary_known,
                        Error *err);

/* The step with the fewest micro-batches, from those of `shape`, that fits beside the weights and optimizer state.
 * It settles shape.recomputes itself. With `keeps_split` it would rather recompute, which changes no bit, than split.
 */
Stepper *budget_plan_step(Backend *backend, const Model *model, const Settings *settings, StepShape shape,
                          bool keeps_split, Error *err);
