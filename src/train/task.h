/* The settings that depend on which model it is. */
#pragma once

#include "models/model.h"

/* Makes task=tables the default for a model that reads tables and task=lm for another without an encoder, and gives any
 * model its defaults: its own lengths, and the recipe of a preset that has one. Refuses a task or a length that the
 * model cannot take. `name` is the model's. */
bool task_fit_model(Settings *settings, const Model *model, const char *name, Error *err);

/* Such a task starts from stored weights, and its batches end with their epoch. */
static inline bool task_fine_tunes(TaskId task)
{
    return task == TASK_FT || task == TASK_TABLES;
}

/* Settles the default task early, for what cannot wait until the model is opened. Returns false if the model does not
 * open, and leaves the reason to be found then. */
bool task_foresee(Settings *settings, const char *name);
