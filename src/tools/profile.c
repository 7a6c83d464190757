/* pawl profile: takes a few real steps and traces them. If the run does not fit on this machine, it runs one rank's
 * shard of one layer, and extrapolates. */
#include "base/files.h"
#include "base/words.h"
#include "models/family.h"
#include "tools/breakdown.h"
#include "tools/plan.h"
#include "tools/tools.h"
#include "train/allocate.h"
#include "train/tracing.h"

/* Empty if the run has data of its own. */
static Batch synthetic_batch(const ResolvedRun *run, ExampleLimits limits, int64_t examples)
{
    return run->data.train ? (Batch){0} : task_synthetic_batch(run->config, run->stored->model, limits, examples);
}

static bool take_steps(ResolvedRun *run, ExampleLimits warm_up_limits, int64_t steps, bool times_save, Error *err)
{
    StepShape shape = run->engine.train_step->shape;
    AUTO_BATCH warm_up = synthetic_batch(run, warm_up_limits, shape.batch_size);
    AUTO_BATCH full = synthetic_batch(run, shape.limits, shape.batch_size);
    TrainJob job = resolved_run_job(run);
    return allocate_profile(&run->coordinator, &job, err) &&
           spmd_profile(&run->coordinator, &(Profiling){&job, &warm_up, &full, steps, times_save}, err);
}

static bool measure(Settings *settings, ResolvedRun *run, Extrapolation *scale, Error *err)
{
    static const char *const unused[] = {"plan.memory_gb", "plan.network_gb"};
    for (size_t i = 0; i < COUNT_OF(unused); i++)
        if (settings_given(run->config, unused[i]))
            report_warning(run->reporter, "%s has no effect, since the whole step is run here", unused[i]);
    if (!corpus_is_named(run->config))
        report_note(run->reporter, "no data is named, so the steps are on random tokens and weights");
    if (!resolve_profile(settings, run, false, err))
        return false;
    int64_t steps = run->config->profile.steps ? run->config->profile.steps : USUAL_TRACED_STEPS;
    *scale = (Extrapolation){(double)steps, .rounds = 1};
    bool can_save = run->stored->model->lora.rank == 0 || run->stored->adapter;
    return take_steps(run, run->limits, steps, can_save, err);
}

static bool choose_grid(ResolvedRun *run, Forecast *f, Error *err)
{
    bool is_one_process = grid_ranks(f->asked.sharding.grid) == 1;
    Grid smallest;
    if (!f->fits && is_one_process && budget_smallest_grid(&f->budget, f->asked, &smallest)) {
        plan_on_grid(&run->engine, smallest, f);
        report_note(
            run->reporter,
            "the run does not fit in one process; the smallest mesh that holds it is mesh.data=%d mesh.tensor=%d",
            smallest.size[AXIS_DATA], smallest.size[AXIS_TENSOR]);
    } else if (!f->fits && is_one_process) {
        *err = f->problem;
        return false;
    } else if (!f->fits) {
        report_warning(run->reporter, "%s", f->problem.message);
    }
    return true;
}

static bool estimate(Settings *settings, ResolvedRun *run, Forecast *f, const Graph *whole, Extrapolation *scale,
                     Error *err)
{
    enum { WARM_UP_TOKENS = 4 };
    Engine *engine = &run->engine;
    if (!choose_grid(run, f, err))
        return false;
    StepShape shape = engine->train_step->shape;
    Cost cost = train_step_full_cost(engine->train_step);
    *scale = (Extrapolation){(double)max64(run->config->profile.steps, 1), rounds_of(shape), whole,
                             (cost.sent[AXIS_DATA] + cost.sent[AXIS_TENSOR]) / (run->config->plan.network_gb * 1e9)};
    int64_t examples = micro_batch_size(shape);
    shape.micro_batches = shape.sharding.grid.size[AXIS_DATA];
    shape.batch_size = examples * shape.micro_batches;

    if (!resolve_profile(settings, run, true, err))
        return false;
    shape.limits = run->limits;
    RELEASE(checkpoint_free, run->resume.latest); /* their optimizer state is for the whole model */
    RELEASE(checkpoint_free, run->resume.parent);
    engine->train_step = train_step_new(engine->backend, run->stored->model, run->config, shape);
    int64_t bytes = footprint_total(train_step_footprint(engine->train_step)),
            room = coordinator_room(&run->coordinator);
    if (bytes > room)
        return refuse(err, "even one rank's share of one block needs %s, and %s is free; raise mesh.tensor%s",
                      human_bytes(bytes).text, human_bytes(room).text, examples > 1 ? " or optim.grad_acc" : "");
    ExampleLimits warm_up = {min64(shape.limits.source, WARM_UP_TOKENS), min64(shape.limits.target, WARM_UP_TOKENS)};
    return take_steps(run, warm_up, (int64_t)scale->steps, false, err);
}

/* The forecast may be for a larger machine. */
static bool fits_here(ResolvedRun *run, const Forecast *f)
{
    AUTO(TrainStep) *least = budget_least_step(&f->budget, f->asked);
    return f->fits && footprint_total(train_step_footprint(least)) <= coordinator_room(&run->coordinator);
}

Json *profile_run(Settings *settings, const TrainHooks *hooks, Error *err)
{
    AUTO_RESOLVED_RUN run;
    resolved_run_init(&run, settings, hooks);
    run.reporter = NULL; /* the model is opened twice, and would report everything twice */
    Forecast forecast;
    if (!resolve_dry_run(settings, &run, err) || !plan_forecast(&run, false, &forecast, err) ||
        !check_local_destination(settings->out, err) || !disk_make_path(hooks_disk(hooks), settings->out, err))
        return NULL;
    run.reporter = hooks->reporter;
    int ranks = run.coordinator.mesh->ranks, planned = grid_ranks(forecast.asked.sharding.grid);
    if (ranks > 1 && planned != ranks) {
        refuse(err, "plan.devices imagines a mesh, so it needs no launcher; start pawl profile by itself");
        return NULL;
    }
    bool is_estimate = ranks == 1 && (planned > 1 || !fits_here(&run, &forecast));
    AUTO(Graph) *whole = is_estimate ? model_outline(run.stored->model) : NULL;
    Extrapolation scale;
    if (!(is_estimate ? estimate(settings, &run, &forecast, whole, &scale, err) : measure(settings, &run, &scale, err)))
        return NULL;

    Json *profile = breakdown_of(program_graph(run.engine.train_step->program), &run.engine.trace.events, scale);
    AUTO_FREE char *trace = path_join(settings->out, RUN_TRACE);
    json_set(profile, "estimate", json_new_bool(is_estimate));
    json_set(profile, "steps", json_new_integer((int64_t)scale.steps));
    json_set(profile, "mesh", plan_grid_json(forecast.asked.sharding.grid));
    json_set(profile, "device", json_new_string(run.engine.backend->device));
    json_set(profile, "threads", json_new_integer(run.engine.backend->threads));
    json_set(profile, "trace", json_new_string(trace));
    return profile;
}
