/* Continuing a run of mesh-transformer-jax. */
#pragma once

#include "compat/foreign_run.h"

/* Fills in `run` from the run or step in resume_from. The settings must come from its config. */
bool mtj_run_read(ForeignRun *run, const Settings *settings, Error *err);
