/* pawl train: resolve the settings, allocate, and run the loop. Whatever can be refused is refused before anything is
 * written to the run folder. */
#include "train/train.h"

#include "base/files.h"
#include "base/words.h"
#include "store/checkpoint/layout.h"
#include "train/allocate.h"
#include "train/checkpointer.h"
#include "train/length.h"
#include "train/resolve.h"

/* Writes the final model, in case the last invocation was stopped before it could. */
static bool confirm_complete(const TrainJob *job, Error *err)
{
    RunConfig *config = job->settings;
    if (config->lora.rank == 0 && settings_origin(config, "lora.merge") == ORIGIN_TYPED)
        return refuse(err, "lora.merge has no effect, since %s trained no adapters", config->out);
    /* Data that is named again must still be the run's. Otherwise it need not exist any more. */
    if (settings_given(config, "data.train") || settings_given(config, "data.valid") ||
        settings_given(config, "data.data_dir")) {
        AUTO(Corpus) *corpus =
            load_corpus(config, job->resume, job->progress->cursor, &(bool){false}, job->reporter, err);
        if (!corpus)
            return false;
    }
    if (!job_finish_folder(job, err))
        return false;
    report_hint(job->reporter, REPORT_NOTE, hint_word("model.name=%s", config->out),
                "%s is already complete, at step %" PRId64 ". To train on, raise %s; to start a new run "
                "from its weights, use another out= with ",
                config->out, job->progress->step,
                job->progress->step < config->optim.total_steps ? "stop.patience" : "optim.total_steps");
    return true;
}

static void note_disk_use(const char *run, Reporter *reporter)
{
    AUTO_CHECKPOINT_LIST list = {0};
    if (!reporter || !list_checkpoints(run, &list, &(Error){0}))
        return;
    int64_t bytes = 0;
    for (int64_t i = 0; i < list.count; i++) {
        AUTO(Json) *manifest = NULL;
        if (manifest_read(list.items[i].folder, &manifest, &(Error){0}) == SOUND)
            bytes += manifest_total_bytes(manifest);
    }
    AUTO_FREE char *folder = path_join(run, RUN_CHECKPOINTS);
    report_note(reporter,
                "%s takes %s, for weights with their optimizer state; " RUN_MODEL
                "/ works without it, so delete it unless you will extend this run or evaluate with its settings",
                folder, human_bytes(bytes).text);
}

static bool resolve_and_run(Settings *settings, const TrainHooks *hooks, TrainOutcome *outcome, Error *err)
{
    AUTO_RESOLVED_RUN run;
    resolved_run_init(&run, settings, hooks);
    if (!resolve_training(settings, &run, err))
        return false;
    AUTO_JOB job = resolved_run_job(&run);
    *outcome = (TrainOutcome){.complete = run.status == RUN_COMPLETE, .step = run.progress.step};
    if (run.status == RUN_COMPLETE)
        return confirm_complete(&job, err) && run_folder_flush_mirror(run.folder, err);
    if (run.status == RUN_AT_STOP_STEP) {
        report_note(run.reporter,
                    "stop.step=%" PRId64 " is already reached: the run is at step %" PRId64 " of %" PRId64
                    ". Raise or remove it to go on",
                    run.config->stop.step, run.progress.step, run.config->optim.total_steps);
        return run_folder_flush_mirror(run.folder, err);
    }

    bool is_timed = run.status == RUN_NEEDS_TIMING;
    double step_seconds;
    if (!allocate_run(&run.coordinator, &job, is_timed ? length_timing_seconds(run.config) : 0, &step_seconds, err) ||
        (is_timed && !resolve_timed_length(settings, &run, step_seconds, err))) {
        /* A signal ends the timing too. That is no failure, and there is nothing to save. */
        outcome->signal = is_timed && hooks->signal ? *hooks->signal : 0;
        return outcome->signal != 0;
    }
    if (!report_goes_on(run.reporter, err) ||
        !job_start_folder(&job, train_step_checkpoint_bytes(run.engine.train_step), err))
        return false;
    if (hooks->started)
        hooks->started(hooks);
    report_start_up_summary(&job, &run.coordinator);
    if (scorer_is_on(&job.scorer))
        decoding_warn_of_ignored(run.stored, run.reporter);
    bool ended_well = loop_run(&run.coordinator, &job, outcome, err);
    AUTO_FREE char *out = run_folder_path(run.folder);
    if (!equal(out, settings->out))
        settings_choose(settings, "out", json_new_string(out));
    if (ended_well && outcome->complete)
        note_disk_use(out, run.reporter);
    return ended_well && run_folder_flush_mirror(run.folder, err);
}

bool train(Settings *settings, const TrainHooks *hooks, TrainOutcome *outcome, Error *err)
{
    if (!resolve_and_run(settings, hooks, outcome, err))
        return false;
    if (outcome->complete)
        outcome->model = finished_model_of(settings->out);
    return true;
}

TrainOutcome train_outcome_of(const char *run)
{
    AUTO_FREE char *model = path_join(run, RUN_MODEL);
    AUTO(Json) *manifest = NULL;
    if (manifest_read(model, &manifest, &(Error){0}) == SOUND)
        return (TrainOutcome){
            .complete = true, .step = finished_model_last_step(manifest), .model = finished_model_of(run)};
    AUTO_CHECKPOINT_LIST list = {0};
    list_checkpoints(run, &list, &(Error){0});
    for (int64_t i = 0; i < list.count; i++)
        if (list.items[i].state != ENTRY_SET_ASIDE)
            return (TrainOutcome){.step = list.items[i].step};
    return (TrainOutcome){0};
}

Json *train_outcome_json(const Settings *settings, const TrainOutcome *outcome)
{
    Json *result = json_new_object();
    json_set(result, "status", json_new_string(outcome->complete ? "complete" : "stopped"));
    json_set(result, "step", json_new_integer(outcome->step));
    json_set(result, "out", json_new_string(settings->out));
    if (!outcome->complete)
        return result;
    AUTO_FREE char *model = path_join(settings->out, RUN_MODEL);
    json_set(result, "model", json_new_string(model));
    json_set(result, "model_step", json_new_integer(outcome->model.step));
    const Score *score = &outcome->model.score;
    if (score_exists(score)) {
        json_set(result, "metric", json_new_string(score->metric));
        json_set(result, "score", json_new_real(score->value));
        json_set(result, "baseline", json_new_real(score->baseline));
    }
    return result;
}
