#include "train/checkpointer.h"

#include <math.h>

#include "base/machine.h"

enum { LONGEST_RETRY_STEPS = 1024 };

Saver saver_new(Run *run)
{
    const Checkpoint *own = run->own;
    return (Saver){run, .held_out_loss = own ? own->held_out_loss : NAN, .last_save_at = machine_seconds(),
                   .saved_step = own ? own->step : -1};
}

/* A step that has once ended the run keeps that mark, which spares it from pruning, when an extension saves it again.
 */
static bool ends_run(const Run *run)
{
    int64_t step = run->progress.step;
    return (step == run->settings->optim.total_steps && !run->progress.evaluation_due) ||
           (run->own && run->own->finished && run->own->step == step);
}

RunSnapshot run_snapshot(Run *run)
{
    return run_snapshot_of(run, crew_view(&run->crew, THE_WEIGHTS), crew_view(&run->crew, THE_MOMENTS));
}

RunSnapshot run_snapshot_of(Run *run, TensorSet *weights, TensorSet *optimizer)
{
    Json *state = run->corpus || run->driven
                      ? progress_to_state(&run->progress, run->settings, run->corpus, run->crew.backend)
                      : NULL;
    Snapshot snapshot = {
        .step = run->progress.step,
        .finished = ends_run(run),
        .doubtful = run->progress.skipped_in_a_row > 0,
        .held_out_loss = NAN,
        .state = state,
        .model = run->stored->model,
        .adapter = run->stored->adapter,
        .tokenizer = run->stored->tokenizer,
        .weights = weights,
        .optimizer = optimizer,
    };
    return (RunSnapshot){snapshot, state};
}

void run_snapshot_free(RunSnapshot *taken)
{
    json_free(taken->state);
    tensors_close(taken->snapshot.weights);
    tensors_close(taken->snapshot.optimizer);
}

static bool write_checkpoint(Saver *saver, bool in_background, Error *err)
{
    Run *run = saver->run;
    double start = trace_now(&run->crew.trace);
    AUTO_RUN_SNAPSHOT taken = run_snapshot(run);
    taken.snapshot.held_out_loss = saver->held_out_loss;
    saver->step_under_way = taken.snapshot.step;
    bool saved = (in_background ? run_folder_save_in_background : run_folder_save)(run->folder, &taken.snapshot, err);
    trace_add(&run->crew.trace, (Event){EVENT_SAVE, .start = start});
    return saved;
}

static void note_success(Saver *saver)
{
    saver->saved_step = saver->step_under_way;
    saver->retry_wait = saver->retry_step = 0;
}

static void note_failure(Saver *saver, const Error *err)
{
    saver->retry_wait = min64(max64(2 * saver->retry_wait, 1), LONGEST_RETRY_STEPS);
    saver->retry_step = saver->run->progress.step + saver->retry_wait;
    report_warning(saver->run->reporter,
                   "step %" PRId64 " was not saved (%s); earlier checkpoints are whole, and pawl will try again",
                   saver->step_under_way, err->message);
}

static void collect(Saver *saver, bool wait)
{
    Error err;
    SaveStatus status = run_folder_poll(saver->run->folder, wait, &err);
    if (status == SAVE_DONE)
        note_success(saver);
    else if (status == SAVE_FAILED)
        note_failure(saver, &err);
}

void saver_settle(Saver *saver)
{
    collect(saver, true);
}

bool saver_clock_due(const Saver *saver)
{
    double minutes = saver->run->settings->checkpoint.every_minutes;
    return minutes > 0 && machine_seconds() - saver->last_save_at >= minutes * 60;
}

static bool is_multiple(int64_t step, int64_t every)
{
    return every > 0 && step % every == 0;
}

/* Half as much again, so that the copy never pushes the machine into swapping. On a mesh it would gather the model. */
static bool room_for_copy(const Run *run)
{
    return grid_ranks(run->grid) == 1 &&
           machine_available_memory(1) >= stepper_checkpoint_bytes(run->crew.stepper) / 2 * 3;
}

void saver_tend(Saver *saver)
{
    const Run *run = saver->run;
    const Settings *settings = run->settings;
    int64_t step = run->progress.step;
    collect(saver, false);
    saver->wanted |= is_multiple(step, settings->checkpoint.every_steps) ||
                     is_multiple(step, settings->checkpoint.keep_every) || saver_clock_due(saver) ||
                     (saver->retry_step > 0 && step >= saver->retry_step);
    /* A skipped step changed nothing, and its weights may be the reason. */
    if (!saver->wanted || run->progress.skipped_in_a_row > 0)
        return;

    collect(saver, true);
    saver->wanted = false;
    saver->retry_step = 0;
    bool in_background = settings->checkpoint.background && room_for_copy(run);
    Error err;
    if (!write_checkpoint(saver, in_background, &err))
        note_failure(saver, &err);
    else if (!in_background)
        note_success(saver);
    saver->last_save_at = machine_seconds();
}

bool saver_save_now(Saver *saver, bool rewrite, Error *err)
{
    int64_t step = saver->run->progress.step;
    collect(saver, true);
    if (step == 0 || (saver->saved_step == step && !rewrite))
        return true;
    if (!write_checkpoint(saver, false, err)) {
        err->kind = ERROR_FAILURE;
        return error_in(err, "step %" PRId64 " could not be saved", step);
    }
    note_success(saver);
    return true;
}
