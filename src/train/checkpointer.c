#include "train/checkpointer.h"

#include <math.h>

#include "base/files.h"
#include "base/machine.h"
#include "store/model/adapter_base.h"
#include "train/config_file.h"
#include "train/model_card.h"

enum { LONGEST_RETRY_STEPS = 1024 };

static FinalModelOptions final_form_of(const Settings *s)
{
    return (FinalModelOptions){
        .best = s->checkpoint.final == FINAL_BEST,
        .merged = s->lora.merge && s->lora.rank > 0,
        .force_best = settings_given(s, "checkpoint.final"),
        .force_merged = settings_given(s, "lora.merge"),
        .base = s->lora.base,
        .card = model_card,
    };
}

static Retention retention_of(const Settings *s)
{
    return (Retention){s->checkpoint.keep_last, s->checkpoint.keep_every, .keep_lowest_loss = s->checkpoint.keep_best,
                       .keep_best_score = s->checkpoint.keep_best || s->checkpoint.final == FINAL_BEST};
}

static void note_provenance(const TrainJob *job)
{
    Json **provenance = &job->progress->provenance;
    if (json_kind(*provenance) != JSON_OBJECT) {
        json_free(*provenance);
        *provenance = json_new_object();
    }
    if (!resume_checkpoint(job->resume))
        provenance_note_start(*provenance, job->settings);
    if (job->resume->parent && recipe_departs_from(job->settings, job->resume->parent))
        provenance_note_new_recipe(*provenance, job->resume->parent->step);
    provenance_note_model(*provenance, job->stored);
}

bool job_start_folder(const TrainJob *job, int64_t checkpoint_bytes, Error *err)
{
    note_provenance(job);
    AUTO_FREE char *config = config_file_text(job->settings, job->resume);
    const Params *params = &job->stored->model->params;
    int64_t trained = device_trained_bytes(params);
    AUTO(Json) *data_folders = data_paths_folders(job->settings);
    if (job->stored->adapter && !adapter_keep_base(job->stored->adapter, data_folders, job->reporter, err))
        return false;
    RunStart start = {
        .step = job->resume->latest ? job->resume->latest->step : 0,
        .config_yaml = config,
        .retention = retention_of(job->settings),
        .checkpoint_bytes = checkpoint_bytes,
        .model_bytes = final_form_of(job->settings).merged ? params_elements(params) * dtype_size(TYPE_F32) : trained,
        .data_folders = data_folders,
        .may_have_diverged = job->progress->skipped_in_a_row > 0,
    };
    return run_folder_start(job->folder, &start, err);
}

bool job_finish_folder(const TrainJob *job, Error *err)
{
    return run_folder_finish(job->folder, retention_of(job->settings), final_form_of(job->settings), err);
}

Checkpointer checkpointer_new(Coordinator *coordinator, const TrainJob *job)
{
    const Checkpoint *latest = job->resume->latest;
    Score score = {0};
    if (latest)
        score = latest->score;
    return (Checkpointer){coordinator,
                          job,
                          .held_out_loss = latest ? latest->held_out_loss : NAN,
                          .score = score,
                          .last_save_at = machine_seconds(),
                          .saved_step = latest ? latest->step : -1};
}

/* A final checkpoint is never pruned, and stays final if an extended run saves its step again. */
static bool ends_run(const TrainJob *job)
{
    int64_t step = job->progress->step;
    return progress_is_complete(job->progress, job->settings) ||
           (job->resume->latest && job->resume->latest->finished && job->resume->latest->step == step);
}

/* What a checkpoint would hold now. Its tensors are read from the engines as they are written. */
static Snapshot take_snapshot(Coordinator *c, const TrainJob *job)
{
    return (Snapshot){
        .step = job->progress->step,
        .finished = ends_run(job),
        .may_have_diverged = job->progress->skipped_in_a_row > 0,
        .held_out_loss = NAN,
        .state = progress_to_state(job->progress, job->settings, job->data.corpus, c->engine->backend),
        .model = job->stored->model,
        .adapter = job->stored->adapter,
        .tokenizer = job->stored->tokenizer,
        .generation = job->stored->generation,
        .notices = job->stored->notices,
        .weights = coordinator_view(c, &c->engine->weights),
        .optimizer = coordinator_view(c, &c->engine->optimizer),
    };
}

static void release_snapshot(Snapshot *snapshot)
{
    json_free((Json *)snapshot->state);
    tensors_close(snapshot->weights);
    tensors_close(snapshot->optimizer);
}
#define AUTO_SNAPSHOT __attribute__((cleanup(release_snapshot))) Snapshot

/* Whether the ranks have begun to write their shards. If not, rank 0 has to gather and stream the tensors, which is
 * also all that one process needs in the foreground. */
static bool start_ranks(Coordinator *c, const Snapshot *snapshot, const Staging *staging, bool in_background)
{
    if (c->mesh->ranks == 1 && !in_background)
        return false;
    AUTO(Staging) *draft = staging_draft();
    return checkpoint_write_files(draft, snapshot, &(Error){0}) &&
           coordinator_start_writing(c, TAKE(draft), staging, in_background);
}

/* The status of the save that was begun, which it commits once the ranks have written their shards. */
static SaveStatus poll_save(Checkpointer *checkpointer, bool wait, Error *err)
{
    Coordinator *c = checkpointer->coordinator;
    if (checkpointer->ranks_are_writing) {
        if (!coordinator_poll_writing(c, wait))
            return SAVE_UNDER_WAY;
        checkpointer->ranks_are_writing = false;
        run_folder_commit(checkpointer->job->folder, c->shard_writer, !wait);
    }
    return run_folder_poll(checkpointer->job->folder, wait, err);
}

static SaveStatus try_to_save(Checkpointer *checkpointer, const Snapshot *snapshot, bool in_background, Error *err)
{
    const TrainJob *job = checkpointer->job;
    Coordinator *c = checkpointer->coordinator;
    const Staging *staging = run_folder_begin_save(job->folder, snapshot, err);
    if (!staging)
        return SAVE_FAILED;
    checkpointer->ranks_are_writing = start_ranks(c, snapshot, staging, in_background);
    if (!checkpointer->ranks_are_writing) {
        if (c->mesh->ranks > 1 && checkpointer->gathered_saves++ == 0)
            report_note(job->reporter, "some ranks cannot write to the run folder, so rank 0 saves for them all, and "
                                       "training waits; put out= on a shared file system to avoid that");
        run_folder_commit(job->folder, NULL, false);
    }
    return poll_save(checkpointer, !in_background, err);
}

static SaveStatus write_checkpoint(Checkpointer *checkpointer, bool in_background, Error *err)
{
    const TrainJob *job = checkpointer->job;
    Trace *trace = &checkpointer->coordinator->engine->trace;
    double start = trace_now(trace);
    AUTO_SNAPSHOT snapshot = take_snapshot(checkpointer->coordinator, job);
    snapshot.held_out_loss = checkpointer->held_out_loss;
    snapshot.score = checkpointer->score;
    snapshot.caller_weights = checkpointer->caller_weights;
    checkpointer->step_under_way = snapshot.step;
    SaveStatus status;
    do
        status = try_to_save(checkpointer, &snapshot, in_background, err);
    while (status == SAVE_FAILED && run_folder_remedy(job->folder, err));
    trace_add(trace, (Event){EVENT_SAVE, .start = start});
    return status;
}

void checkpointer_time_save(Coordinator *c, const TrainJob *job)
{
    Trace *trace = &c->engine->trace;
    double start = trace_now(trace);
    Error problem;
    AUTO_FREE char *folder = path_join(job->settings->out, "trial-save");
    AUTO_SNAPSHOT snapshot = take_snapshot(c, job);
    AUTO(Staging) *staging = staging_begin(c->disk, folder, &problem);
    bool by_ranks = staging && start_ranks(c, &snapshot, staging, false) && coordinator_poll_writing(c, true);
    if (by_ranks ? shard_writer_stage(c->shard_writer, staging, &problem)
                 : staging && checkpoint_write_files(staging, &snapshot, &problem))
        trace_add(trace, (Event){EVENT_SAVE, .start = start});
    else
        report_warning(job->reporter, "no save is timed: %s", problem.message);
}

static void note_success(Checkpointer *checkpointer)
{
    checkpointer->saved_step = checkpointer->step_under_way;
    checkpointer->retry_wait = checkpointer->retry_step = 0;
}

static void note_failure(Checkpointer *checkpointer, const Error *err)
{
    checkpointer->retry_wait = min64(max64(2 * checkpointer->retry_wait, 1), LONGEST_RETRY_STEPS);
    checkpointer->retry_step = checkpointer->job->progress->step + checkpointer->retry_wait;
    report_warning(checkpointer->job->reporter,
                   "step %" PRId64 " was not saved (%s); earlier checkpoints are whole, and pawl will try again",
                   checkpointer->step_under_way, err->message);
}

static void poll_background(Checkpointer *checkpointer, bool wait)
{
    Error err;
    SaveStatus status = poll_save(checkpointer, wait, &err);
    if (status == SAVE_DONE)
        note_success(checkpointer);
    if (status != SAVE_FAILED)
        return;
    if (run_folder_remedy(checkpointer->job->folder, &err))
        checkpointer->retry_wait = 0;
    note_failure(checkpointer, &err);
}

void checkpointer_wait(Checkpointer *checkpointer)
{
    poll_background(checkpointer, true);
}

static bool clock_is_due(const Checkpointer *checkpointer)
{
    double minutes = checkpointer->job->settings->checkpoint.every_minutes;
    return minutes > 0 && machine_seconds() - checkpointer->last_save_at >= minutes * 60;
}

static bool is_multiple(int64_t step, int64_t every)
{
    return every > 0 && step % every == 0;
}

void checkpointer_save_if_due(Checkpointer *checkpointer)
{
    const TrainJob *job = checkpointer->job;
    const Settings *settings = job->settings;
    int64_t step = job->progress->step;
    poll_background(checkpointer, false);
    checkpointer->wanted |= is_multiple(step, settings->checkpoint.every_steps) ||
                            is_multiple(step, settings->checkpoint.keep_every) || clock_is_due(checkpointer) ||
                            (checkpointer->retry_step > 0 && step >= checkpointer->retry_step);
    /* A skipped step changed nothing, and its weights may be the reason. */
    if (!checkpointer->wanted || job->progress->skipped_in_a_row > 0)
        return;

    poll_background(checkpointer, true);
    checkpointer->wanted = false;
    checkpointer->retry_step = 0;
    Error err;
    SaveStatus status = write_checkpoint(checkpointer, settings->checkpoint.background, &err);
    if (status == SAVE_FAILED)
        note_failure(checkpointer, &err);
    else if (status == SAVE_DONE)
        note_success(checkpointer);
    checkpointer->last_save_at = machine_seconds();
}

bool checkpointer_save_now(Checkpointer *checkpointer, bool rewrite, Error *err)
{
    int64_t step = checkpointer->job->progress->step;
    poll_background(checkpointer, true);
    if (step == 0 || (checkpointer->saved_step == step && !rewrite))
        return true;
    if (write_checkpoint(checkpointer, false, err) == SAVE_FAILED) {
        err->kind = ERROR_FAILURE;
        return error_in(err, "step %" PRId64 " could not be saved", step);
    }
    note_success(checkpointer);
    return true;
}
