/* pawl profile: a few real steps, traced. Of a run that does not fit here, one rank's share of one block is run. */
#include "base/bucket.h"
#include "base/files.h"
#include "base/random.h"
#include "base/words.h"
#include "models/family.h"
#include "tools/breakdown.h"
#include "train/optim/schedule.h"
#include "train/run.h"

static bool take_step(Run *run, ExampleLimits limits, Error *err)
{
    Crew *crew = &run->crew;
    int64_t examples = crew->stepper->shape.batch_size, step = run->progress.step++;
    AUTO_BATCH batch = run->data.train ? (Batch){0} : dry_run_batch(run, limits, examples);
    double start = trace_now(&crew->trace);
    if (run->data.train && !stream_next(run->data.train, examples, &batch, err))
        return false;
    trace_add(&crew->trace, (Event){EVENT_DATA, .start = start});
    StepOrder order = {random_fold(run->settings->seed, step), schedule_rate(run->settings, step), step + 1};
    StepResult result;
    if (!crew_step(crew, &batch, order, &result))
        return failure(err, "another rank has received signal %d", crew_signal(crew));
    if (!backend_check(crew->backend, err))
        return false;
    if (result.skipped)
        report_warning(run->reporter, "the loss is not finite, so the update is skipped and takes no time");
    return true;
}

/* Untraced steps come first, at least one: it pays for the memory's first use. */
static bool take_steps(Run *run, ExampleLimits warming, int64_t steps, Error *err)
{
    do {
        if (!take_step(run, warming, err))
            return false;
    } while (run->progress.step + 1 < run->settings->profile.first_step);
    crew_start_trace(&run->crew);
    for (int64_t step = 0; step < steps; step++) {
        report_progress(run->reporter, (Progress){"profiling", step, steps, NULL});
        if (!take_step(run, run->crew.stepper->shape.limits, err))
            return false;
    }
    return true;
}

/* A checkpoint is written and synced, and dropped unpublished. */
static void time_save(Run *run)
{
    if (run->stored->model->lora.rank > 0 && !run->stored->adapter)
        return;
    double start = trace_now(&run->crew.trace);
    Error problem;
    AUTO_FREE char *folder = path_join(run->settings->out, "trial-save");
    AUTO_RUN_SNAPSHOT taken = run_snapshot(run);
    AUTO(Staging) *staging = staging_begin(run_disk(run), folder, &problem);
    if (staging && checkpoint_write(staging, &taken.snapshot, (LogMark){0}, &problem))
        trace_add(&run->crew.trace, (Event){EVENT_SAVE, .start = start});
    else
        report_warning(run->reporter, "no save is timed: %s", problem.message);
}

static bool open_as_training_does(Run *run, ExampleLimits *limits, Error *err)
{
    if (!load_corpus(run, err) || !load_model(run, err) || !adapt_model(run, err) || !load_streams(run, err) ||
        !length_settle(run, err))
        return false;
    RELEASE(stream_close, run->data.held_out);
    *limits = stream_limits(run->data.train);
    return true;
}

static bool measure(Run *run, Extrapolation *scale, Error *err)
{
    ExampleLimits limits;
    run_forget(run);
    static const char *const idle[] = {"plan.memory_gb", "plan.network_gb"};
    for (size_t i = 0; i < COUNT_OF(idle); i++)
        if (settings_given(run->settings, idle[i]))
            report_warning(run->reporter, "%s has no effect, since the whole step is run here", idle[i]);
    if (!corpus_is_named(run->settings))
        report_note(run->reporter, "no data is named, so the steps are on random tokens and weights");
    if (!(corpus_is_named(run->settings) ? open_as_training_does(run, &limits, err)
                                         : dry_run_open(run, false, &limits, err)) ||
        !equip_plan_step(run, limits, err) || !equip_fill(run, err))
        return false;
    int64_t steps = run->settings->profile.steps ? run->settings->profile.steps : USUAL_TRACED_STEPS;
    *scale = (Extrapolation){(double)steps, .rounds = 1};
    if (!take_steps(run, limits, steps, err))
        return false;
    time_save(run);
    return true;
}

static bool choose_grid(Run *run, Forecast *f, Error *err)
{
    Grid smallest;
    if (!f->fits && grid_ranks(run->grid) == 1 && budget_smallest_grid(&f->budget, f->asked, &smallest)) {
        plan_on_grid(run, smallest, f);
        report_note(
            run->reporter,
            "the run does not fit in one process; the smallest mesh that holds it is mesh.data=%d mesh.tensor=%d",
            smallest.size[AXIS_DATA], smallest.size[AXIS_TENSOR]);
    } else if (!f->fits && grid_ranks(run->grid) == 1) {
        *err = f->problem;
        return false;
    } else if (!f->fits) {
        report_warning(run->reporter, "%s", f->problem.message);
    }
    return true;
}

static bool estimate(Run *run, Forecast *f, const Graph *whole, Extrapolation *scale, Error *err)
{
    enum { WARMING_TOKENS = 4 };
    Crew *crew = &run->crew;
    if (!choose_grid(run, f, err))
        return false;
    if (!run->own_mesh) /* MPI, even of one rank, cannot imagine the others */
        crew->mesh = run->own_mesh = mesh_alone();
    StepShape shape = crew->stepper->shape;
    Cost cost = plan_cost(crew->stepper);
    *scale = (Extrapolation){(double)max64(run->settings->profile.steps, 1), rounds_of(shape), whole,
                             (cost.sent[AXIS_DATA] + cost.sent[AXIS_TENSOR]) / (run->settings->plan.network_gb * 1e9)};
    int64_t examples = micro_batch_size(shape);
    shape.micro_batches = run->grid.size[AXIS_DATA];
    shape.batch_size = examples * shape.micro_batches;

    run_forget(run);
    if (!dry_run_open(run, true, &shape.limits, err))
        return false;
    RELEASE(checkpoint_free, run->resume.latest); /* their optimizer state is for the whole model */
    RELEASE(checkpoint_free, run->resume.parent);
    crew->stepper = stepper_new(crew->backend, run->stored->model, run->settings, shape);
    int64_t bytes = footprint_total(stepper_footprint(crew->stepper)), room = crew_room(crew);
    if (bytes > room)
        return refuse(err, "even one rank's share of one block needs %s, and %s is free; raise mesh.tensor%s",
                      human_bytes(bytes).text, human_bytes(room).text, examples > 1 ? " or optim.grad_acc" : "");
    ExampleLimits warming = {min64(shape.limits.source, WARMING_TOKENS), min64(shape.limits.target, WARMING_TOKENS)};
    return equip_fill(run, err) && take_steps(run, warming, (int64_t)scale->steps, err);
}

/* The forecast may be for a larger machine. */
static bool fits_here(Run *run, const Forecast *f)
{
    AUTO(Stepper) *least = budget_least_step(&f->budget, f->asked);
    return f->fits && footprint_total(stepper_footprint(least)) <= crew_room(&run->crew);
}

static bool prepare_out(const Run *run, Error *err)
{
    Settings *settings = run->settings;
    AUTO_FREE char *model = path_name(settings->model.name);
    AUTO_FREE char *usual = string_format("runs/%s-profile", model);
    if (!settings->out)
        settings_choose(settings, "out", json_new_string(usual));
    return check_local_destination(settings->out, err) && disk_make_path(run_disk(run), settings->out, err);
}

Json *profile_run(Settings *settings, const TrainHooks *hooks, Error *err)
{
    AUTO_RUN run;
    run_begin(&run, settings, hooks);
    if (!recipe_recall(&run, err))
        return NULL;
    run.reporter = NULL; /* the model is opened again, and would say everything twice */
    Forecast forecast;
    if (!plan_forecast(&run, false, &forecast, err) || !prepare_out(&run, err))
        return NULL;
    run.reporter = hooks->reporter;
    int ranks = run.crew.mesh->ranks;
    if (ranks > 1 && grid_ranks(run.grid) != ranks) {
        refuse(err, "plan.devices imagines a mesh, so it needs no launcher; start pawl profile by itself");
        return NULL;
    }
    bool is_estimate = ranks == 1 && (grid_ranks(run.grid) > 1 || !fits_here(&run, &forecast));
    AUTO(Graph) *whole = is_estimate ? model_outline(run.stored->model) : NULL;
    Extrapolation scale;
    if (!(is_estimate ? estimate(&run, &forecast, whole, &scale, err) : measure(&run, &scale, err)) ||
        !run_write_trace(&run, err))
        return NULL;

    Json *profile = breakdown_of(program_graph(run.crew.stepper->program), &run.crew.trace.events, scale);
    AUTO_FREE char *trace = path_join(settings->out, RUN_TRACE);
    json_set(profile, "estimate", json_new_bool(is_estimate));
    json_set(profile, "steps", json_new_integer((int64_t)scale.steps));
    json_set(profile, "mesh", plan_grid_json(run.grid));
    json_set(profile, "device", json_new_string(run.crew.backend->device));
    json_set(profile, "threads", json_new_integer(run.crew.backend->threads));
    json_set(profile, "trace", json_new_string(trace));
    return profile;
}
