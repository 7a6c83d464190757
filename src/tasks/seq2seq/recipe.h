/* The defaults for fine-tuning a pretrained model on pairs. bench/defaults.py compares them with a sweep. */
#pragma once

#include "tasks/task.h"

/* NULL for random weights, a run that continues another, optimizers unlike Adam, and Natural Instructions, where
 * nanoT5's values make its scores comparable. */
const TaskRecipe *seq2seq_recipe(const Settings *settings, const Corpus *corpus);
