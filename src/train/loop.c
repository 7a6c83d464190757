/* The training loop. Every rank runs it, and rank 0 decides at each fork. Signals and clocks only set flags, which are
 * read here and between a step's ops. */
#include <math.h>

#include "base/machine.h"
#include "base/words.h"
#include "eval/heads.h"
#include "train/checkpointer.h"
#include "train/logger.h"
#include "train/spmd.h"
#include "train/tracing.h"

enum { MOST_SKIPS_IN_A_ROW = 5 };

/* Unless the user set its interval, evaluation by the clock takes at most this fraction of the time. */
static const double MOST_TIME_EVALUATING = 0.1;

typedef enum { GO_ON, END_COMPLETE, END_STOP, END_SIGNAL, END_BAD_DATA, END_DIVERGED, END_FAULT } Ending;

typedef struct {
    Interrupt signalled; /* not collective: for what rank 0 does alone */
    Coordinator *coordinator;
    Engine *engine;
    Batch *batch;

    /* Only on rank 0. The others have no job. */
    TrainJob *job;
    Ending ending;
    Logger logger;
    Checkpointer checkpointer;
    double step_began, evaluated_at, evaluation_seconds;
    int64_t first_traced, steps_traced;
} Loop;

static bool signalled(Interrupt *self)
{
    return coordinator_signal(((Loop *)self)->coordinator) != 0;
}

/* A stream also fails when a signal ends its wait. */
static Ending data_failed(Loop *loop)
{
    return signalled(&loop->signalled) ? END_SIGNAL : END_BAD_DATA;
}

static void watch_streams(const TrainJob *job, Interrupt *interrupt)
{
    stream_watch(job->data.train, interrupt);
    if (job->data.held_out)
        stream_watch(job->data.held_out, interrupt);
}

static bool is_evaluation_step(const TrainJob *job)
{
    int64_t step = job->progress->step, every = job->settings->eval.every_steps;
    return step == job->progress->selection.first_step || step == job->settings->optim.total_steps ||
           (every > 0 && step % every == 0);
}

static bool evaluation_falls_due(const Loop *loop)
{
    const Settings *settings = loop->job->settings;
    double interval = settings->eval.every_minutes * 60;
    if (interval > 0 && !settings_given(settings, "eval.every_minutes"))
        interval = fmax(interval, loop->evaluation_seconds / MOST_TIME_EVALUATING);
    return is_evaluation_step(loop->job) || (interval > 0 && machine_seconds() - loop->evaluated_at >= interval);
}

/* Generating is slow, so an evaluation that is only due by the clock skips it, unless metrics were named. A failure to
 * score never ends a run. */
static void add_scores(Loop *loop, Evaluation *evaluation)
{
    const TrainJob *job = loop->job;
    Interrupt *interrupt = job->scorer.split.mesh ? &loop->coordinator->any_rank_signalled : &loop->signalled;
    Error problem;
    if (!scorer_is_on(&job->scorer) || (job->scorer.metrics.automatic && !is_evaluation_step(job)) ||
        scorer_run(&job->scorer, loop->engine->weights.local, loop->engine->arena, interrupt, job->reporter, evaluation,
                   &problem))
        return;
    evaluation->interrupted = signalled(&loop->signalled);
    if (!evaluation->interrupted)
        report_warning(job->reporter, "step %" PRId64 " is not scored: %s", job->progress->step, problem.message);
}

/* A step with the lowest loss or the best score so far is saved. */
static void compare_with_best(Loop *loop, const Evaluation *evaluation)
{
    const TrainJob *job = loop->job;
    RunProgress *progress = job->progress;
    Checkpointer *checkpointer = &loop->checkpointer;
    checkpointer->held_out_loss = evaluation->loss;
    if (evaluation->loss < progress->best_loss) {
        progress->best_loss = evaluation->loss;
        checkpointer->wanted |= job->settings->checkpoint.keep_best;
    }
    if (!is_evaluation_step(job))
        return;
    bool on_test_split = corpus_validates_on_test_split(job->data.corpus);
    checkpointer->score = selection_score(&progress->selection, progress->scores, evaluation->metric, on_test_split);
    /* A skipped step is not saved, unless it is the last. */
    if (progress->skipped_in_a_row == 0 && selection_add(&progress->selection, &checkpointer->score))
        checkpointer->wanted |= job->settings->checkpoint.final == FINAL_BEST && !on_test_split;
}

static Ending record_evaluation(Loop *loop, Evaluation *evaluation, double start, Error *err)
{
    const TrainJob *job = loop->job;
    if (!evaluation->interrupted && isfinite(evaluation->loss))
        add_scores(loop, evaluation);
    if (!backend_check(loop->engine->backend, err))
        return END_FAULT;
    if (evaluation->interrupted)
        return END_SIGNAL;
    trace_add(&loop->engine->trace, (Event){EVENT_EVALUATION, .start = start});
    logger_evaluation(&loop->logger, evaluation);
    if (!isfinite(evaluation->loss))
        report_warning(job->reporter, "the evaluation loss is not finite at step %" PRId64, job->progress->step);
    job->progress->evaluation_due = false;
    loop->evaluated_at = machine_seconds();
    loop->evaluation_seconds = evaluation->seconds;
    if (job->progress->step == job->progress->selection.first_step)
        job->progress->selection.baseline = json_clone(job->progress->scores);
    else
        compare_with_best(loop, evaluation);
    return GO_ON;
}

static void evaluate(Loop *loop, Error *err)
{
    const TrainJob *job = loop->job;
    Coordinator *c = loop->coordinator;
    AUTO_EVALUATION evaluation = {0};
    double start = trace_now(&loop->engine->trace);
    bool done = evaluator_run(loop->engine->evaluator, c->mesh, job ? job->data.held_out : NULL,
                              job ? most_held_out_examples(job->settings) : 0, &c->any_rank_signalled,
                              job ? job->reporter : NULL, &evaluation, err);
    if (job && done)
        loop->ending = record_evaluation(loop, &evaluation, start, err);
    else if (job)
        loop->ending = backend_check(loop->engine->backend, err) ? data_failed(loop) : END_FAULT;
    GeneratorSetup setup = {loop->engine->train_step->model, loop->engine->weights.local,
                            .shared_arena = loop->engine->arena, .split = coordinator_split_weights(c)};
    (setup.model->family->input_kind ? heads_follow : generator_follow)(setup, &c->any_rank_signalled);
}

static void take_cursor(const TrainJob *job)
{
    json_free(job->progress->cursor);
    job->progress->cursor = stream_cursor(job->data.train);
}

/* At the last step the run has no chance to recover, so fewer skipped steps are enough. */
static bool has_diverged(const TrainJob *job)
{
    const RunProgress *progress = job->progress;
    if (progress->step == job->settings->optim.total_steps)
        return progress->skipped_in_a_row >= 2 || progress->updates == 0;
    return progress->skipped_in_a_row >= MOST_SKIPS_IN_A_ROW;
}

static void toggle_trace(Loop *loop)
{
    Error problem; /* not worth ending a run for */
    if (!loop->engine->trace.clock)
        tracing_start(loop->coordinator);
    else if (!tracing_finish(loop->coordinator, loop->job, &problem) && loop->job)
        report_warning(loop->job->reporter, "the trace is not saved: %s", problem.message);
}

/* It is asked before a step, so a trace runs on to the next one, and shows a save or an evaluation. */
static bool trace_starts_or_ends(const Loop *loop)
{
    int64_t steps_in = loop->job->progress->step + 1 - loop->first_traced;
    return (steps_in >= 0 && steps_in < loop->steps_traced) != (loop->engine->trace.clock != NULL);
}

static void choose_traced_steps(Loop *loop)
{
    const TrainJob *job = loop->job;
    const Settings *settings = job->settings;
    int64_t next = job->progress->step + 1, last = settings->optim.total_steps;
    loop->first_traced = settings->profile.first_step ? settings->profile.first_step : min64(next + 1, last);
    loop->steps_traced = settings->profile.steps        ? settings->profile.steps
                         : settings->profile.first_step ? USUAL_TRACED_STEPS
                                                        : 0;
    if (loop->steps_traced > 0 && (loop->first_traced > last || loop->first_traced + loop->steps_traced <= next))
        report_warning(job->reporter,
                       "nothing is traced: profile.first_step is %" PRId64 ", and the steps left are %" PRId64
                       " to %" PRId64,
                       loop->first_traced, next, last);
}

static bool read_batch(Loop *loop, DataLoader *loader, Error *err)
{
    loop->step_began = machine_seconds();
    double start = trace_now(&loop->engine->trace);
    bool is_read = loader_next(loader, loop->batch, err);
    if (loop->job && is_read)
        trace_add(&loop->engine->trace, (Event){EVENT_DATA, .start = start});
    else if (loop->job)
        loop->ending = data_failed(loop);
    return is_read;
}

static Ending record_step(Loop *loop, const StepResult *result, Error *err)
{
    const TrainJob *job = loop->job;
    if (!backend_check(loop->engine->backend, err))
        return END_FAULT;
    take_cursor(job);
    progress_count_step(job->progress, result, job->reporter);
    job->progress->evaluation_due = job->data.held_out && evaluation_falls_due(loop);
    loop->checkpointer.held_out_loss = NAN;
    loop->checkpointer.score = (Score){0};
    logger_step(&loop->logger, result, loop->batch, machine_seconds() - loop->step_began);
    batch_clear(loop->batch);
    return has_diverged(job) ? END_DIVERGED : GO_ON;
}

static void take_step(Loop *loop, Error *err)
{
    const TrainJob *job = loop->job;
    StepSpec spec = job ? progress_next_step(job->progress, job->settings) : (StepSpec){0};
    StepResult result;
    bool done = coordinator_step(loop->coordinator, loop->batch, spec, &result);
    if (job)
        loop->ending = done ? record_step(loop, &result, err) : END_SIGNAL;
}

static bool stop_reached(const Loop *loop)
{
    const Settings *settings = loop->job->settings;
    bool out_of_time =
        settings->stop.minutes > 0 && machine_seconds() - loop->job->started_at >= settings->stop.minutes * 60;
    /* However short the time limit, each invocation takes at least one step. */
    return loop->logger.steps_taken > 0 && (out_of_time || loop->job->progress->step == settings->stop.step);
}

static bool goes_on(Loop *loop)
{
    if (loop->ending != GO_ON)
        return false;
    if (progress_is_complete(loop->job->progress, loop->job->settings))
        loop->ending = END_COMPLETE;
    else if (signalled(&loop->signalled))
        loop->ending = END_SIGNAL;
    else if (stop_reached(loop))
        loop->ending = END_STOP;
    return loop->ending == GO_ON;
}

static void train_until_ending(Loop *loop, Error *err)
{
    Mesh *mesh = loop->coordinator->mesh;
    const TrainJob *job = loop->job;
    AUTO(DataLoader) *loader = coordinator_loader(loop->coordinator, job ? job->data.train : NULL);
    for (;;) {
        bool evaluates = mesh_decide(mesh, job && loop->ending == GO_ON && job->progress->evaluation_due);
        if (evaluates)
            evaluate(loop, err);
        if (!mesh_decide(mesh, job && goes_on(loop)))
            return;
        if (job && (loop->logger.steps_taken > 0 || (evaluates && job->resume->latest)))
            checkpointer_save_if_due(&loop->checkpointer);
        coordinator_serve(loop->coordinator);
        if (mesh_decide(mesh, job && trace_starts_or_ends(loop)))
            toggle_trace(loop);
        if (read_batch(loop, loader, err))
            take_step(loop, err);
    }
}

static bool end_diverged(Loop *loop, Error *err)
{
    const RunProgress *progress = loop->job->progress;
    int64_t last_update = progress->step - progress->skipped_in_a_row;
    checkpointer_wait(&loop->checkpointer);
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
    checkpointer_wait(&loop->checkpointer);
    if (loop->checkpointer.saved_step > 0)
        error_append(err, "; the same command continues from step %" PRId64, loop->checkpointer.saved_step);
    return false;
}

static bool end_on_bad_data(Loop *loop)
{
    Error unsaved;
    if (!loop->job->resume->latest && loop->logger.steps_taken == 0) /* the baseline failed, so nothing is lost */
        return false;
    take_cursor(loop->job); /* it has not moved, but now names the file that may be repaired */
    if (!checkpointer_save_now(&loop->checkpointer, true, &unsaved))
        report_warning(loop->job->reporter, "%s", unsaved.message);
    else if (loop->job->progress->step > 0)
        report_note(loop->job->reporter,
                    "step %" PRId64 " is saved, and the same command continues from it once the data can be read",
                    loop->job->progress->step);
    return false;
}

static void tell_how_to_continue(const TrainJob *job)
{
    Hint hint = {.kind = HINT_RERUN};
    if (job->settings->stop.step > 0)
        hint_add(&hint, "stop.step");
    if (job->settings->stop.minutes > 0)
        hint_add(&hint, "stop.minutes");
    AUTO_FREE char *out = run_folder_path(job->folder);
    if (!equal(out, job->settings->out))
        hint_add(&hint, "out=%s", out);
    if (job->progress->step == 0)
        report_hint(job->reporter, REPORT_NOTE, hint, "stopped before step 1 had ended. To continue:\n  ");
    else
        report_hint(job->reporter, REPORT_NOTE, hint,
                    "stopped and saved at step %" PRId64 " of %" PRId64 ". To continue:\n  ", job->progress->step,
                    job->settings->optim.total_steps);
}

/* Returns whether the run has ended well, and is saved. */
static bool save_at_ending(Loop *loop, Error *err)
{
    switch (loop->ending) {
    case END_DIVERGED:
        return end_diverged(loop, err);
    case END_FAULT:
        return end_on_fault(loop, err);
    case END_BAD_DATA:
        return end_on_bad_data(loop);
    default:
        return checkpointer_save_now(&loop->checkpointer, loop->ending == END_COMPLETE, err);
    }
}

static void begin_on_rank0(Loop *loop, TrainJob *job)
{
    loop->job = job;
    loop->batch = &job->batch;
    loop->logger = logger_new(job);
    loop->checkpointer = checkpointer_new(loop->coordinator, job);
    loop->evaluated_at = machine_seconds();
    if (!job->resume->latest) {
        job->progress->selection.first_step = job->progress->step;
        job->progress->evaluation_due = job->settings->eval.every_steps > 0;
    }
    job->progress->evaluation_due &= job->data.held_out != NULL;
    choose_traced_steps(loop);
    watch_streams(job, &loop->signalled);
}

bool loop_run(Coordinator *c, TrainJob *job, TrainOutcome *outcome, Error *err)
{
    AUTO_BATCH received = {0};
    Loop loop = {{signalled}, c, c->engine, .batch = &received};
    if (job)
        begin_on_rank0(&loop, job);
    train_until_ending(&loop, err);
    if (job) {
        watch_streams(job, NULL);
        int signal = loop.ending == END_SIGNAL ? coordinator_signal(c) : 0;
        *outcome = (TrainOutcome){loop.ending == END_COMPLETE, signal, .step = job->progress->step};
    }
    bool saved = job && save_at_ending(&loop, err);
    coordinator_serve(c);
    if (mesh_decide(c->mesh, saved && c->engine->trace.clock))
        toggle_trace(&loop);
    if (saved && !outcome->complete)
        tell_how_to_continue(job);
    else if (saved && outcome->step < job->settings->optim.total_steps)
        report_note(job->reporter,
                    "stopping early, since the last %" PRId64 " evaluations did not improve on %s (stop.patience)",
                    job->progress->selection.since_best, job->progress->selection.best.metric);
    return saved && (!outcome->complete || job_finish_folder(job, err));
}
