/* pawl profile: a few real steps, traced. Of a run that does not fit here, one rank's share of one block is run. */
#include "base/files.h"
#include "base/words.h"
#include "models/family.h"
#include "tools/breakdown.h"
#include "train/run.h"
#include "train/tracing.h"

static bool take_steps(Run *run, ExampleLimits warm_up_limits, int64_t steps, bool times_save, Error *err)
{
    StepShape shape = run->engine.stepper->shape;
    AUTO_BATCH warm_up = run->data.train ? (Batch){0} : dry_run_batch(run, warm_up_limits, shape.batch_size);
    AUTO_BATCH full = run->data.train ? (Batch){0} : dry_run_batch(run, shape.limits, shape.batch_size);
    TrainJob job = run_job(run);
    return allocate_profile(&run->coordinator, &job, err) &&
           spmd_profile(&run->coordinator, &(Profiling){&job, &warm_up, &full, steps, times_save}, err);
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
        !run_plan_step(run, limits, err))
        return false;
    int64_t steps = run->settings->profile.steps ? run->settings->profile.steps : USUAL_TRACED_STEPS;
    *scale = (Extrapolation){(double)steps, .rounds = 1};
    bool can_save = run->stored->model->lora.rank == 0 || run->stored->adapter;
    return take_steps(run, limits, steps, can_save, err);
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
    Engine *engine = &run->engine;
    if (!choose_grid(run, f, err))
        return false;
    StepShape shape = engine->stepper->shape;
    Cost cost = plan_cost(engine->stepper);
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
    engine->stepper = stepper_new(engine->backend, run->stored->model, run->settings, shape);
    int64_t bytes = footprint_total(stepper_footprint(engine->stepper)), room = coordinator_room(&run->coordinator);
    if (bytes > room)
        return refuse(err, "even one rank's share of one block needs %s, and %s is free; raise mesh.tensor%s",
                      human_bytes(bytes).text, human_bytes(room).text, examples > 1 ? " or optim.grad_acc" : "");
    ExampleLimits warming = {min64(shape.limits.source, WARMING_TOKENS), min64(shape.limits.target, WARMING_TOKENS)};
    return take_steps(run, warming, (int64_t)scale->steps, false, err);
}

/* The forecast may be for a larger machine. */
static bool fits_here(Run *run, const Forecast *f)
{
    AUTO(Stepper) *least = budget_least_step(&f->budget, f->asked);
    return f->fits && footprint_total(stepper_footprint(least)) <= coordinator_room(&run->coordinator);
}

static bool prepare_out(const Run *run, Error *err)
{
    Settings *settings = run->settings;
    AUTO_FREE char *model = path_name(settings->model.name);
    AUTO_FREE char *usual = string_format("runs/%s-profile", model);
    if (!settings->out)
        settings_choose(settings, "out", json_new_string(usual));
    return check_local_destination(settings->out, err) && disk_make_path(hooks_disk(run->hooks), settings->out, err);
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
    int ranks = run.coordinator.mesh->ranks;
    if (ranks > 1 && grid_ranks(run.grid) != ranks) {
        refuse(err, "plan.devices imagines a mesh, so it needs no launcher; start pawl profile by itself");
        return NULL;
    }
    bool is_estimate = ranks == 1 && (grid_ranks(run.grid) > 1 || !fits_here(&run, &forecast));
    AUTO(Graph) *whole = is_estimate ? model_outline(run.stored->model) : NULL;
    Extrapolation scale;
    if (!(is_estimate ? estimate(&run, &forecast, whole, &scale, err) : measure(&run, &scale, err)))
        return NULL;

    Json *profile = breakdown_of(program_graph(run.engine.stepper->program), &run.engine.trace.events, scale);
    AUTO_FREE char *trace = path_join(settings->out, RUN_TRACE);
    json_set(profile, "estimate", json_new_bool(is_estimate));
    json_set(profile, "steps", json_new_integer((int64_t)scale.steps));
    json_set(profile, "mesh", plan_grid_json(run.grid));
    json_set(profile, "device", json_new_string(run.engine.backend->device));
    json_set(profile, "threads", json_new_integer(run.engine.backend->threads));
    json_set(profile, "trace", json_new_string(trace));
    return profile;
}
