#include "train/checkpointer.h"

#include <math.h>

#include "base/machine.h"

enum { LONGEST_RETRY_STEPS = 1024 };

Checkpointer checkpointer_new(Run *run)
{
    const Checkpoint *own = run->resume.latest;
    return (Checkpointer){run, .held_out_loss = own ? own->held_out_loss : NAN, .last_save_at = machine_seconds(),
                          .saved_step = own ? own->step : -1};
}

/* A step that has once ended the run keeps that mark, which spares it from pruning, when an extension saves it again.
 */
static bool ends_run(const Run *run)
{
    int64_t step = run->progress.step;
    return (step == run->settings->optim.total_steps && !run->progress.evaluation_due) ||
           (run->resume.latest && run->resume.latest->finished && run->resume.latest->step == step);
}

RunSnapshot run_snapshot(Run *run)
{
    return run_snapshot_of(run, crew_view(&run->crew, THE_WEIGHTS), crew_view(&run->crew, THE_MOMENTS));
}

RunSnapshot run_snapshot_of(Run *run, TensorSet *weights, TensorSet *optimizer)
{
    Json *state = run->data.corpus || run->driven
                      ? progress_to_state(&run->progress, run->settings, run->data.corpus, run->crew.backend)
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

static bool write_checkpoint(Checkpointer *checkpointer, bool in_background, Error *err)
{
    Run *run = checkpointer->run;
    double start = trace_now(&run->crew.trace);
    AUTO_RUN_SNAPSHOT taken = run_snapshot(run);
    taken.snapshot.held_out_loss = checkpointer->held_out_loss;
    checkpointer->step_under_way = taken.snapshot.step;
    bool saved = (in_background ? run_folder_save_in_background : run_folder_save)(run->folder, &taken.snapshot, err);
    trace_add(&run->crew.trace, (Event){EVENT_SAVE, .start = start});
    return saved;
}

static void note_success(Checkpointer *checkpointer)
{
    checkpointer->saved_step = checkpointer->step_under_way;
    checkpointer->retry_wait = checkpointer->retry_step = 0;
}

static void note_failure(Checkpointer *checkpointer, const Error *err)
{
    checkpointer->retry_wait = min64(max64(2 * checkpointer->retry_wait, 1), LONGEST_RETRY_STEPS);
    checkpointer->retry_step = checkpointer->run->progress.step + checkpointer->retry_wait;
    report_warning(checkpointer->run->reporter,
                   "step %" PRId64 " was not saved (%s); earlier checkpoints are whole, and pawl will try again",
                   checkpointer->step_under_way, err->message);
}

static void collect(Checkpointer *checkpointer, bool wait)
{
    Error err;
    SaveStatus status = run_folder_poll(checkpointer->run->folder, wait, &err);
    if (status == SAVE_DONE)
        note_success(checkpointer);
    else if (status == SAVE_FAILED)
        note_failure(checkpointer, &err);
}

void checkpointer_settle(Checkpointer *checkpointer)
{
    collect(checkpointer, true);
}

bool checkpointer_clock_due(const Checkpointer *checkpointer)
{
    double minutes = checkpointer->run->settings->checkpoint.every_minutes;
    return minutes > 0 && machine_seconds() - checkpointer->last_save_at >= minutes * 60;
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

void checkpointer_tend(Checkpointer *checkpointer)
{
    const Run *run = checkpointer->run;
    const Settings *settings = run->settings;
    int64_t step = run->progress.step;
    collect(checkpointer, false);
    checkpointer->wanted |=
        is_multiple(step, settings->checkpoint.every_steps) || is_multiple(step, settings->checkpoint.keep_every) ||
        checkpointer_clock_due(checkpointer) || (checkpointer->retry_step > 0 && step >= checkpointer->retry_step);
    /* A skipped step changed nothing, and its weights may be the reason. */
    if (!checkpointer->wanted || run->progress.skipped_in_a_row > 0)
        return;

    collect(checkpointer, true);
    checkpointer->wanted = false;
    checkpointer->retry_step = 0;
    bool in_background = settings->checkpoint.background && room_for_copy(run);
    Error err;
    if (!write_checkpoint(checkpointer, in_background, &err))
        note_failure(checkpointer, &err);
    else if (!in_background)
        note_success(checkpointer);
    checkpointer->last_save_at = machine_seconds();
}

bool checkpointer_save_now(Checkpointer *checkpointer, bool rewrite, Error *err)
{
    int64_t step = checkpointer->run->progress.step;
    collect(checkpointer, true);
    if (step == 0 || (checkpointer->saved_step == step && !rewrite))
        return true;
    if (!write_checkpoint(checkpointer, false, err)) {
        err->kind = ERROR_FAILURE;
        return error_in(err, "step %" PRId64 " could not be saved", step);
    }
    note_success(checkpointer);
    return true;
}
