/* The training loop. Signals and clocks only set flags, which are read here and between a step's ops. */
#include <math.h>

#include "base/files.h"
#include "base/machine.h"
#include "base/random.h"
#include "train/checkpointer.h"
#include "train/logger.h"
#include "train/optim/schedule.h"

enum { MOST_SKIPS_IN_A_ROW = 5 };

/* Unless the user set its interval, evaluation by the clock takes at most this share of the time. */
static const double MOST_TIME_EVALUATING = 0.1;

typedef struct {
    Interrupt interrupt;
    Run *run;
    Logger logger;
    Checkpointer checkpointer;
    Batch *batch;
    double started_at, evaluated_at, evaluation_seconds;
    int64_t first_traced, steps_traced;
} Loop;

typedef enum { GO_ON, END_COMPLETE, END_STOP, END_SIGNAL, END_BAD_DATA, END_DIVERGED, END_FAULT } Ending;

/* For what the leader does by itself. The crew's own agreement drops the work that ranks share. */
static bool agree(Interrupt *self)
{
    return crew_signal(&((Loop *)self)->run->crew) != 0;
}

/* A stream also fails when a signal ends its wait. */
static Ending data_failed(Loop *loop)
{
    return agree(&loop->interrupt) ? END_SIGNAL : END_BAD_DATA;
}

static void watch_streams(Run *run, Interrupt *interrupt)
{
    stream_watch(run->data.train, interrupt);
    if (run->data.held_out)
        stream_watch(run->data.held_out, interrupt);
}

static bool is_evaluation_step(const Run *run)
{
    int64_t step = run->progress.step, every = run->settings->eval.every_steps;
    return step == run->settings->optim.total_steps || (every > 0 && step % every == 0);
}

static bool evaluation_falls_due(const Loop *loop)
{
    const Settings *settings = loop->run->settings;
    double interval = settings->eval.every_minutes * 60;
    if (interval > 0 && !settings_given(settings, "eval.every_minutes"))
        interval = fmax(interval, loop->evaluation_seconds / MOST_TIME_EVALUATING);
    return is_evaluation_step(loop->run) || (interval > 0 && machine_seconds() - loop->evaluated_at >= interval);
}

/* Generating is slow, so the clock alone calls for it only if metrics were named. No failure of it ends a run. */
static void add_scores(Loop *loop, Evaluation *evaluation)
{
    Run *run = loop->run;
    Error problem;
    if (!scorer_is_on(&run->scorer) || (run->scorer.metrics.automatic && !is_evaluation_step(run)) ||
        scorer_run(&run->scorer, run->crew.weights, run->crew.arena, &loop->interrupt, run->reporter, evaluation,
                   &problem))
        return;
    evaluation->interrupted = agree(&loop->interrupt);
    if (!evaluation->interrupted)
        report_warning(run->reporter, "step %" PRId64 " is not scored: %s", run->progress.step, problem.message);
}

static Ending evaluate(Loop *loop, Error *err)
{
    Run *run = loop->run;
    const Settings *settings = run->settings;
    AUTO_EVALUATION evaluation = {0};
    double start = trace_now(&run->crew.trace);
    if (!evaluator_run(run->crew.evaluator, run->data.held_out, most_held_out_examples(settings), &run->crew.agreement,
                       run->reporter, &evaluation, err))
        return backend_check(run->crew.backend, err) ? data_failed(loop) : END_FAULT;
    if (!evaluation.interrupted && isfinite(evaluation.loss))
        add_scores(loop, &evaluation);
    if (!backend_check(run->crew.backend, err))
        return END_FAULT;
    if (evaluation.interrupted)
        return END_SIGNAL;
    trace_add(&run->crew.trace, (Event){EVENT_EVALUATION, .start = start});
    logger_evaluation(&loop->logger, &evaluation);
    if (!isfinite(evaluation.loss))
        report_warning(run->reporter, "the evaluation loss is not finite at step %" PRId64, run->progress.step);
    run->progress.evaluation_due = false;
    loop->evaluated_at = machine_seconds();
    loop->evaluation_seconds = evaluation.seconds;
    loop->checkpointer.held_out_loss = evaluation.loss;
    if (evaluation.loss < run->progress.best_loss) {
        run->progress.best_loss = evaluation.loss;
        loop->checkpointer.wanted |= settings->checkpoint.keep_best;
    }
    return GO_ON;
}

static void take_cursor(Run *run)
{
    json_free(run->progress.cursor);
    run->progress.cursor = stream_cursor(run->data.train);
}

/* At the last step there is no later one to clear the doubt, so less is enough. */
static bool has_diverged(const Run *run)
{
    const RunProgress *progress = &run->progress;
    if (progress->step == run->settings->optim.total_steps)
        return progress->skipped_in_a_row >= 2 || progress->updates == 0;
    return progress->skipped_in_a_row >= MOST_SKIPS_IN_A_ROW;
}

bool run_write_trace(Run *run, Error *err)
{
    AUTO_FREE Buffer json = crew_end_trace(&run->crew);
    AUTO_FREE char *path = path_join(run->settings->out, RUN_TRACE);
    if (!disk_replace(run_disk(run), path, json.items, json.count, err))
        return false;
    report_note(run->reporter, "wrote %s, which ui.perfetto.dev opens", path);
    return true;
}

static void end_trace(Run *run)
{
    Error problem; /* not worth ending a run for */
    if (run->crew.trace.clock && !run_write_trace(run, &problem))
        report_warning(run->reporter, "the trace is not saved: %s", problem.message);
}

/* Before a step. The trace runs on to the next one, so that it shows a save or an evaluation. */
static void tend_trace(Loop *loop)
{
    int64_t steps_in = loop->run->progress.step + 1 - loop->first_traced;
    if (steps_in >= loop->steps_traced)
        end_trace(loop->run);
    else if (steps_in >= 0 && !loop->run->crew.trace.clock)
        crew_start_trace(&loop->run->crew);
}

static void choose_traced_steps(Loop *loop)
{
    const Run *run = loop->run;
    const Settings *settings = run->settings;
    int64_t next = run->progress.step + 1, last = settings->optim.total_steps;
    loop->first_traced = settings->profile.first_step ? settings->profile.first_step : min64(next + 1, last);
    loop->steps_traced = settings->profile.steps        ? settings->profile.steps
                         : settings->profile.first_step ? USUAL_TRACED_STEPS
                                                        : 0;
    if (loop->steps_traced > 0 && (loop->first_traced > last || loop->first_traced + loop->steps_traced <= next))
        report_warning(run->reporter,
                       "nothing is traced: profile.first_step is %" PRId64 ", and the steps left are %" PRId64
                       " to %" PRId64,
                       loop->first_traced, next, last);
}

StepOrder run_step_order(const Run *run)
{
    return (StepOrder){
        .dropout_key = random_fold(random_fold_name(run->settings->seed, "dropout"), run->progress.step),
        .rate = schedule_rate(run->settings, run->progress.step),
        .update = run->progress.updates + 1,
    };
}

void run_count_step(Run *run, const StepResult *result)
{
    RunProgress *progress = &run->progress;
    progress->step++;
    RELEASE(json_free, progress->scores);
    progress->updates += !result->skipped;
    progress->skipped_in_a_row = result->skipped ? progress->skipped_in_a_row + 1 : 0;
    if (result->skipped)
        report_warning(run->reporter, "step %" PRId64 " has a non-finite %s, so its update is skipped", progress->step,
                       isfinite(result->loss) ? "gradient" : "loss");
}

static Ending take_step(Loop *loop, Error *err)
{
    Run *run = loop->run;
    RunProgress *progress = &run->progress;
    const Settings *settings = run->settings;
    tend_trace(loop);
    double started = machine_seconds(), start_in_trace = trace_now(&run->crew.trace);
    if (loop->batch->examples == 0 && !stream_next(run->data.train, settings->optim.batch_size, loop->batch, err))
        return data_failed(loop);
    trace_add(&run->crew.trace, (Event){EVENT_DATA, .start = start_in_trace});

    StepResult result;
    if (!crew_step(&run->crew, loop->batch, run_step_order(run), &result))
        return END_SIGNAL;
    if (!backend_check(run->crew.backend, err))
        return END_FAULT;

    take_cursor(run);
    run_count_step(run, &result);
    progress->evaluation_due = run->data.held_out && evaluation_falls_due(loop);
    loop->checkpointer.held_out_loss = NAN;
    logger_step(&loop->logger, &result, loop->batch, machine_seconds() - started);
    batch_clear(loop->batch);
    return has_diverged(run) ? END_DIVERGED : GO_ON;
}

static bool stop_reached(const Loop *loop)
{
    const Settings *settings = loop->run->settings;
    bool out_of_time =
        settings->stop.minutes > 0 && machine_seconds() - loop->started_at >= settings->stop.minutes * 60;
    /* However short the time, an invocation gets somewhere. */
    return loop->logger.steps_taken > 0 && (out_of_time || loop->run->progress.step == settings->stop.step);
}

static Ending train_until_ending(Loop *loop, Error *err)
{
    Run *run = loop->run;
    run->progress.evaluation_due &= run->data.held_out != NULL;
    for (;;) {
        bool evaluating = run->progress.evaluation_due;
        Ending ending = evaluating ? evaluate(loop, err) : GO_ON;
        if (ending != GO_ON)
            return ending;
        if (run->progress.step == run->settings->optim.total_steps)
            return END_COMPLETE;
        if (agree(&loop->interrupt))
            return END_SIGNAL;
        if (stop_reached(loop))
            return END_STOP;
        if (loop->logger.steps_taken > 0 || evaluating)
            checkpointer_tend(&loop->checkpointer);
        ending = take_step(loop, err);
        if (ending != GO_ON)
            return ending;
    }
}

static bool end_diverged(Loop *loop, Error *err)
{
    const RunProgress *progress = &loop->run->progress;
    int64_t last_update = progress->step - progress->skipped_in_a_row;
    checkpointer_settle(&loop->checkpointer);
    failure(err,
            "the run has diverged: the loss or gradient was non-finite from step %" PRId64 " to step %" PRId64
            "; try a lower optim.base_lr in a fresh out=",
            last_update + 1, progress->step);
    if (loop->checkpointer.saved_step >= 0 && last_update > 1)
        error_append(err, ", with resume_from= a checkpoint from before step %" PRId64, last_update);
    return false;
}

/* Nothing on a broken device can be trusted, so nothing is saved. */
static bool end_on_fault(Loop *loop, Error *err)
{
    checkpointer_settle(&loop->checkpointer);
    if (loop->checkpointer.saved_step > 0)
        error_append(err, "; the same command continues from step %" PRId64, loop->checkpointer.saved_step);
    return false;
}

static bool end_on_bad_data(Loop *loop)
{
    Error unsaved;
    take_cursor(loop->run); /* it has not moved, but now names the file that may be repaired */
    if (!checkpointer_save_now(&loop->checkpointer, true, &unsaved))
        report_warning(loop->run->reporter, "%s", unsaved.message);
    else if (loop->run->progress.step > 0)
        report_note(loop->run->reporter,
                    "step %" PRId64 " is saved, and the same command continues from it once the data can be read",
                    loop->run->progress.step);
    return false;
}

static void tell_how_to_continue(const Run *run)
{
    Hint hint = HINT(HINT_RERUN, "stop.step", "stop.minutes");
    if (run->progress.step == 0)
        report_hint(run->reporter, REPORT_NOTE, hint, "stopped before step 1 had ended. To continue:\n  ");
    else
        report_hint(run->reporter, REPORT_NOTE, hint,
                    "stopped and saved at step %" PRId64 " of %" PRId64 ". To continue:\n  ", run->progress.step,
                    run->settings->optim.total_steps);
}

bool loop_run(Run *run, TrainOutcome *outcome, Error *err)
{
    double now = machine_seconds();
    Loop loop = {
        {agree}, run, logger_new(run), checkpointer_new(run), &run->first_batch, run->started_at, .evaluated_at = now};
    choose_traced_steps(&loop);
    watch_streams(run, &loop.interrupt);
    Ending ending = train_until_ending(&loop, err);
    watch_streams(run, NULL);
    *outcome =
        (TrainOutcome){ending == END_COMPLETE, ending == END_SIGNAL ? crew_signal(&run->crew) : 0, run->progress.step};
    if (ending == END_DIVERGED)
        return end_diverged(&loop, err);
    if (ending == END_FAULT)
        return end_on_fault(&loop, err);
    if (ending == END_BAD_DATA)
        return end_on_bad_data(&loop);
    if (!checkpointer_save_now(&loop.checkpointer, outcome->complete, err))
        return false;
    end_trace(run);
    if (!outcome->complete) {
        tell_how_to_continue(run);
        return true;
    }
    return run_folder_finish(run->folder, run_retention(run), run_final_form(run), err);
}
