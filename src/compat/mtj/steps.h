/* A run of mesh-transformer-jax: step_N folders, and a meta.json that is rewritten after each save,
 *
 *     {"checkpoints": [1, 501], "aux": {"501": {"train_loader": {"used": ["a.tfrecords"], "file_idx": 7}}}}
 *
 * so that a step which it does not list may be half written. Slim checkpoints have no meta.json. */
#pragma once

#include "base/json.h"
#include "base/report.h"

/* Whether `path` is such a run, or one of its steps. */
bool mtj_is_run_or_step(const char *path);

/* `path` itself if it is a step, and otherwise the run's last whole one. Reports those that it passes over. */
char *mtj_find_step(const char *path, Reporter *reporter, Error *err);

/* The N of step_N, or -1. */
int64_t mtj_step_number(const char *folder);

/* The step's "train_loader", or NULL if no meta.json tells it. */
Json *mtj_step_loader(const char *folder);
