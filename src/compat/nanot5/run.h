/* Continuing a run of nanoT5. */
#pragma once

#include "compat/foreign_run.h"

/* Fills in `run` from one of nanoT5's checkpoint folders. Reports that the position in the data is unknown. */
bool nanot5_run_read(ForeignRun *run, const char *folder, const Model *model, Reporter *reporter, Error *err);
