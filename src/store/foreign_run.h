/* What another trainer's checkpoint holds besides its weights, so that resume_from can continue it. */
#pragma once

#include "models/model.h"

typedef struct {
    int64_t step;               /* finished updates */
    const char *optimizer_name; /* "adafactor", or "adam" for adamw and adamwscale */
    /* For each parameter NAME, in the model's order: NAME.exp_avg and NAME.exp_avg_sq under Adam; under Adafactor,
     * NAME.exp_avg_sq_row [rows] and NAME.exp_avg_sq_col [cols] of a matrix, and NAME.exp_avg_sq of a vector. */
    TensorSet *optimizer;
} ForeignRun;

/* `folder` is one of nanoT5's checkpoint folders, and `model` is what stored_model_open() made of it. Reports that the
 * position in the data is unknown. */
ForeignRun *foreign_run_open(const char *folder, const Model *model, Reporter *reporter, Error *err);
void foreign_run_close(ForeignRun *run);
DEFINE_AUTO(ForeignRun, foreign_run_close)
