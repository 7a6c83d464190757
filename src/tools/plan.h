/* The forecast of a step, which `pawl plan` reports and `pawl profile` starts from. */
#pragma once

#include "train/memory_fit.h"
#include "train/resolve.h"

typedef struct {
    Budget budget;
    StepShape asked; /* with the mesh that is planned for */
    bool keeps_split;
    bool shares_machine; /* all the ranks are taken to run on this machine */
    bool fits;
    Error problem; /* if it does not fit */
} Forecast;

/* After resolve_dry_run(): gives the engine the train step that training would use on the machine that plan.*
 * describes, or the smallest one if none fits. With `may_share`, ranks that this machine has cores for are taken to run
 * on it. */
bool plan_forecast(ResolvedRun *run, bool may_share, Forecast *forecast, Error *err);
/* The same again, on another mesh. */
void plan_on_grid(Engine *engine, Grid grid, Forecast *forecast);

Json *plan_grid_json(Grid grid);
