/* A run in memory, and the stages that train() takes it through. Each stage is one file. */
#pragma once

#include "eval/scorer.h"
#include "store/run/folder.h"
#include "tasks/task.h"
#include "train/crew.h"
#include "train/load.h"
#include "train/memory_fit.h"
#include "train/model_card.h"
#include "train/progress.h"
#include "train/resume.h"
#include "train/train.h"

enum { USUAL_TRACED_STEPS = 3 };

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

    Mesh *own_mesh; /* if the caller gave none */
    Grid grid;
    Crew crew;
    Scorer scorer;

    RunProgress progress;
    bool awaits_timing; /* optim.total_steps is not yet known */
    Batch first_batch;  /* read early, so that bad data is refused before the folder is made */
} Run;

/* train.c. Do not move a run once it is begun. */
void run_begin(Run *run, Settings *settings, const TrainHooks *hooks);
void run_release(Run *run);
/* Closes the model and the data, and drops the planned step, so that they can be opened anew. */
void run_forget(Run *run);
#define AUTO_RUN __attribute__((cleanup(run_release))) Run
/* Once nothing more can be refused. */
bool run_start_folder(Run *run, int64_t checkpoint_bytes, Error *err);

/* recipe.c: opens `out`, and settles which run this is and with what settings. */
bool recipe_settle(Run *run, Error *err);
/* The same for a plan or a profile. It only reads `out`, whose run may be live. */
bool recipe_recall(Run *run, Error *err);
/* Under resume_from of our own: whether a key of the recipe was changed. */
bool recipe_departs_from_parent(const Run *run);
/* Ends a refusal of a change with the two ways to make it. */
void recipe_offer_new_run(const Run *run, Error *err);

/* length.c: turns epochs, tokens or hours into steps, and judges a change of length. Hours that have not been timed yet
 * are left to length_time(), which needs the weights, and leaves the optimizer's state at 0. */
bool length_settle(Run *run, Error *err);
bool length_time(Run *run, Error *err);
/* Whether the settings ask for no more steps than the run in `out` has finished. */
bool length_is_reached(const Run *run);

/* origin.c: the model, its tokenizer and the data. */
bool load_corpus(Run *run, Error *err);
bool load_model(Run *run, Error *err);
bool load_streams(Run *run, Error *err);

/* plan.c: plans the step as equip_plan_step() would on the machine that plan.* describes; or, if it would not fit, the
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
/* Ends the refusal of a model that is too large with what frozen weights would do for it. */
void adapt_offer(const Run *run, int64_t room, Error *err);

/* equip.c: lays the run out over its ranks, plans their memory, and fills it. */
bool equip_settle_grid(Run *run, int ranks, Error *err);
/* As the settings ask for it, before it is fitted into memory. With `*keeps_split`, the split is an earlier run's. */
bool equip_ask_step(Run *run, ExampleLimits limits, StepShape *shape, bool *keeps_split, Error *err);
bool equip_plan_step(Run *run, ExampleLimits limits, Error *err);
/* For a run that is continued: says so if it will not be to the bit. */
void equip_report_new_rounding(const Run *run);
bool equip_fill(Run *run, Error *err);
/* Those two, around reading the first batch. */
bool equip_run(Run *run, Error *err);

/* sketch.c: the model and its examples from the settings alone, for a plan or a profile. With `one_block` the model is
 * cut down to the first block of each stack. */
bool dry_run_open(Run *run, bool one_block, ExampleLimits *limits, Error *err);
/* Examples of the full length, of random tokens. */
Batch dry_run_batch(const Run *run, ExampleLimits limits, int64_t examples);

/* briefing.c: says what is about to happen. */
void report_start_up_summary(Run *run);

/* loop.c */
bool loop_run(Run *run, TrainOutcome *outcome, Error *err);
/* Before the next step, and after it. */
StepOrder run_step_order(const Run *run);
void run_count_step(Run *run, const StepResult *result);

/* checkpointer.c: what a checkpoint of the run would hold now. */
typedef struct {
    Snapshot snapshot;
    Json *state;
} RunSnapshot;
RunSnapshot run_snapshot(Run *run);
/* With these tensors, which it takes over, in the place of the crew's. */
RunSnapshot run_snapshot_of(Run *run, TensorSet *weights, TensorSet *optimizer);
void run_snapshot_free(RunSnapshot *taken);
#define AUTO_RUN_SNAPSHOT __attribute__((cleanup(run_snapshot_free))) RunSnapshot

/* loop.c: ends the crew's trace, and writes it to OUT/trace.json. */
bool run_write_trace(Run *run, Error *err);

static inline Disk *run_disk(const Run *run)
{
    return run->hooks->disk ? run->hooks->disk : disk_system();
}

static inline FinalForm run_final_form(const Run *run)
{
    const Settings *s = run->settings;
    return (FinalForm){s->lora.merge && s->lora.rank > 0, settings_given(s, "lora.merge"), s->lora.base, model_card};
}

static inline Retention run_retention(const Run *run)
{
    const Settings *s = run->settings;
    return (Retention){s->checkpoint.keep_last, s->checkpoint.keep_every, s->checkpoint.keep_best};
}
