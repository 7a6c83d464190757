/* A run in memory, and the stages that train() takes it through. Each stage is one file. */
#pragma once

#include "infer/scorer.h"
#include "store/foreign_run.h"
#include "store/run_folder.h"
#include "train/progress.h"
#include "train/stepper.h"
#include "train/train.h"

typedef struct {
    Settings *settings;
    const TrainHooks *hooks;
    Reporter *reporter;
    double started_at;

    RunFolder *folder;
    /* At most one of these says where the run comes from. */
    Checkpoint *own;     /* the newest in `out` */
    Checkpoint *parent;  /* resume_from, if it is ours */
    ForeignRun *foreign; /* resume_from, if it is not */

    StoredModel *stored;
    Corpus *corpus;
    Stream *examples;
    Stream *held_out; /* NULL if there is nothing to evaluate on */

    Backend *backend;
    DeviceTensors *weights, *moments;
    DeviceBlock *arena;
    Stepper *stepper;
    Evaluator *evaluator;
    Scorer scorer;

    RunProgress progress;
    Batch first_batch; /* read early, so that bad data is refused before the folder is made */
} Run;

/* recipe.c: opens `out`, and settles which run this is and with what settings. */
bool recipe_settle(Run *run, Error *err);
/* Whether the settings ask for no more steps than the run in `out` has finished. */
bool recipe_is_finished(const Run *run);
/* Turns epochs into steps, and judges a change of length. */
bool recipe_settle_length(Run *run, Error *err);
/* Ends a refusal of a change with the two ways to make it. */
void recipe_offer_new_run(const Run *run, Error *err);

/* origin.c: the model, its tokenizer and the data. */
bool origin_open_corpus(Run *run, Error *err);
bool origin_open_model(Run *run, Error *err);
bool origin_open_streams(Run *run, Error *err);
StreamOptions stream_options(const Settings *settings, const StoredModel *stored, Split split);

/* adapt.c: gives the model the adapters that the settings ask for. */
bool adapt_model(Run *run, Error *err);
/* Ends the refusal of a model that is too large with what frozen weights would do for it. */
void adapt_offer(const Run *run, Error *err);

/* equip.c: plans memory, and fills it. */
bool equip_run(Run *run, Error *err);

/* briefing.c: says what is about to happen. */
void brief_user(Run *run);

/* loop.c */
bool loop_run(Run *run, TrainOutcome *outcome, Error *err);

static inline const Checkpoint *run_predecessor(const Run *run)
{
    return run->own ? run->own : run->parent;
}

static inline FinalForm run_final_form(const Run *run)
{
    const Settings *s = run->settings;
    return (FinalForm){s->lora.merge && s->lora.rank > 0, settings_given(s, "lora.merge"), s->lora.base};
}

static inline Retention run_retention(const Run *run)
{
    const Settings *s = run->settings;
    return (Retention){s->checkpoint.keep_last, s->checkpoint.keep_every, s->checkpoint.keep_best};
}
