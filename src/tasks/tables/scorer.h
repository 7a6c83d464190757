/* A Scorer's work for task=tables. A follow-up question is given the cells that the model itself chose before it. */
#pragma once

#include "eval/scorer.h"

/* The arena for one question at a time. */
int64_t table_scorer_least_bytes(const Scorer *scorer, Backend *backend);

/* As scorer_run(). */
bool table_scorer_run(const Scorer *scorer, const DeviceTensors *weights, const DeviceBlock *arena,
                      Interrupt *interrupt, Reporter *reporter, Evaluation *result, Error *err);
