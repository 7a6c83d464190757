/* The resolver turns the settings that the user gave into a RunConfig, in which every default is filled in.
 *
 * Some defaults depend on the model, the data or the memory, so it opens those on its way, and returns them with the
 * config. Every way of running a model goes through it, and nothing else changes a run's settings. */
#pragma once

#include "store/model/loaded.h"
#include "train/coordinator.h"
#include "train/job.h"
#include "train/load.h"

typedef enum {
    RUN_READY,
    RUN_NEEDS_TIMING, /* for optim.total_hours: see resolve_timed_length() */
    RUN_AT_STOP_STEP, /* no step is planned */
    RUN_COMPLETE,     /* only the folder, the checkpoint and the progress are there */
} RunStatus;

/* It owns what it points to, except for the config, the hooks and the reporter. */
typedef struct {
    RunConfig *config;
    const TrainHooks *hooks;
    Reporter *reporter;
    double started_at;
    RunStatus status;
    bool ignores_recipe; /* of its task */

    RunFolder *folder; /* NULL for a dry run, and for the step API without an `out` */
    Resume resume;
    RunProgress progress;
    StoredModel *stored;
    RunData data;
    ExampleLimits limits;

    Engine engine; /* its back end is open, but no tensor is allocated yet */
    Coordinator coordinator;
} ResolvedRun;

/* It points into itself, so it must not be moved afterwards. */
void resolved_run_init(ResolvedRun *run, const Settings *settings, const TrainHooks *hooks);
void resolved_run_release(ResolvedRun *run);
#define AUTO_RESOLVED_RUN __attribute__((cleanup(resolved_run_release))) ResolvedRun

/* Lends its parts to the loop, the checkpointer and the logger. */
TrainJob resolved_run_job(ResolvedRun *run);

/* In each of these, `settings` are those that the run was initialized with. */

/* For `pawl train`. If the run has steps to take, `engine.train_step` is the step that fits in memory. */
bool resolve_training(Settings *settings, ResolvedRun *run, Error *err);
/* The one default that has to wait until steps can be taken. */
bool resolve_timed_length(Settings *settings, ResolvedRun *run, double step_seconds, Error *err);

/* For a caller that supplies the batches itself: there is no data, and no step is planned. */
bool resolve_step_api(Settings *settings, ResolvedRun *run, Error *err);

/* For `pawl plan` and `pawl profile`, on the mesh that the settings describe. It locks and writes nothing, reads no
 * weights, and reads data only if the settings cannot tell the examples' lengths. No step is planned. */
bool resolve_dry_run(Settings *settings, ResolvedRun *run, Error *err);
/* After that, for a profile: opens the model again, and plans its step if it is whole. */
bool resolve_profile(Settings *settings, ResolvedRun *run, bool one_layer, Error *err);

/* For `pawl eval` of the model `name`, before its data is opened. `checkpoint` is its run's, or NULL; `inherited` are
 * those of that run's saved settings that should carry over. */
bool resolve_evaluation_data(Settings *settings, const char *name, const Checkpoint *checkpoint, const Json *inherited,
                             Error *err);
/* And once the model is loaded. */
bool resolve_evaluation_model(Settings *settings, const char *name, const LoadedModel *loaded, Error *err);

/* Only the task and the lengths that follow from `model`, for `pawl inspect`. */
bool resolve_model_defaults(Settings *settings, const Model *model, const char *name, Error *err);

/* After either of those two: the chat template, and the lengths of conversations. `corpus` is NULL for a run that has
 * decided these before. */
bool resolve_chat(Settings *settings, StoredModel *stored, const Corpus *corpus, Reporter *reporter, Error *err);

/* The lengths of pairs that the user has not set, now or in the run of `checkpoint`, which may be NULL. */
FittedLengths lengths_left_open(const Settings *settings, const Checkpoint *checkpoint);
/* The most that they would grow to. `model` may be NULL. */
ExampleLimits longest_lengths(const Settings *settings, const Model *model, FittedLengths open);
/* After resolve_chat(), for `pawl eval`: grows them to fit the validation data. It may replace the corpus. */
bool resolve_evaluation_lengths(Settings *settings, const StoredModel *stored, const Checkpoint *checkpoint,
                                Corpus **corpus, Reporter *reporter, Error *err);

/* The settings that `checkpoint` was trained with. */
Settings *resolve_saved(const Checkpoint *checkpoint, Error *err);
