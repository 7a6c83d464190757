/* A run in memory, and the stages that train() takes it through. Each stage is one file. */
#pragma once

#include "eval/scorer.h"
#include "store/run/folder.h"
#include "tasks/task.h"
#include "train/allocate.h"
#include "train/load.h"
#include "train/memory_fit.h"
#include "train/model_card.h"
#include "train/progress.h"
#include "train/resume.h"
#include "train/train.h"

typedef struct {
    Settings *settings;
    const TrainHooks *hooks;
    Reporter *reporter;
    double started_at;
    bool driven; /* by a caller's own loop: see driven/driven.h */

    RunFolder *folder;
    Resume resume;
    StoredModel *stored;
    RunData data;

    Grid grid;
    Engine engine;
    Coordinator coordinator;

    RunProgress progress;
    bool awaits_timing; /* optim.total_steps is not yet known */
} Run;

/* train.c. Do not move a run once it is begun. */
void run_begin(Run *run, Settings *settings, const TrainHooks *hooks);
void run_release(Run *run);
/* Closes the model and the data, and drops the planned step, so that they can be opened anew. */
void run_forget(Run *run);
#define AUTO_RUN __attribute__((cleanup(run_release))) Run
/* It is good until the model or the data is opened anew. */
TrainJob run_job(Run *run);
bool run_settle_grid(Run *run, int ranks, Error *err);
bool run_open_devices(Run *run, Error *err);
bool run_plan_step(Run *run, ExampleLimits limits, Error *err);
/* Resolves a run whose loop and batches are the caller's. */
bool resolve_step_api(Run *run, Error *err);

/* recipe.c: opens `out`, and settles which run this is and with what settings. */
bool recipe_settle(Run *run, Error *err);
/* The same for a plan or a profile. It only reads `out`, whose run may be live. */
bool recipe_recall(Run *run, Error *err);
/* Ends a refusal of a change with the two ways to make it. */
void recipe_offer_new_run(const Run *run, Error *err);

/* length.c: turns epochs, tokens or hours into steps, and judges a change of length. Hours that have not been timed yet
 * are left to length_adopt_timing(), once steps have been timed for length_timing_wanted() seconds. */
bool length_settle(Run *run, Error *err);
double length_timing_wanted(const Run *run);
bool length_adopt_timing(Run *run, double seconds, Error *err);
/* Whether the settings ask for no more steps than the run in `out` has finished. */
bool length_is_reached(const Run *run);

/* origin.c: the model, its tokenizer and the data. */
bool load_corpus(Run *run, Error *err);
bool load_model(Run *run, Error *err);
bool load_streams(Run *run, Error *err);

/* plan.c: plans the step as plan_step() would on the machine that plan.* describes; or, if it would not fit, the
 * step that comes nearest. With `may_share`, a mesh of no more ranks than this machine has cores is taken to run here.
 */
typedef struct {
    Budget budget;
    StepShape asked;
    bool keeps_split, shares_machine, fits;
    Error problem; /* if it does not */
} Forecast;
bool plan_forecast(Run *run, bool may_share, Forecast *forecast, Error *err);
/* The same again, on another grid. */
void plan_on_grid(Run *run, Grid grid, Forecast *forecast);
/* Of one rank, in a step on examples of the full length. */
Cost plan_cost(Stepper *stepper);
Json *plan_grid_json(Grid grid);

/* adapt.c: gives the model the adapters that the settings ask for. */
bool adapt_model(Run *run, Error *err);
/* The same in shape only, for a model that may have no weights. */
bool adapt_for_dry_run(Run *run, Error *err);

/* sketch.c: the model and its examples from the settings alone, for a plan or a profile. With `one_block` the model is
 * cut down to the first block of each stack. */
bool dry_run_open(Run *run, bool one_block, ExampleLimits *limits, Error *err);
/* Examples of the full length, of random tokens. */
Batch dry_run_batch(const Run *run, ExampleLimits limits, int64_t examples);

/* briefing.c: says what is about to happen. */
void report_start_up_summary(Run *run, const Batch *first_batch);
