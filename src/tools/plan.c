/* pawl plan: the trainer's own planner, asked about a machine that need not be this one. */
#include "base/machine.h"
#include "base/words.h"
#include "store/model/placement.h"
#include "train/run.h"
#include "train/task.h"

static const double GIGA = 1e9, TERA = 1e12;

static int64_t ranks_to_plan(const Run *run)
{
    const Settings *settings = run->settings;
    if (settings->plan.devices > 0 || run->coordinator.mesh->ranks > 1)
        return settings->plan.devices > 0 ? settings->plan.devices : run->coordinator.mesh->ranks;
    return max64(settings->mesh.data, 1) * settings->mesh.tensor;
}

void plan_on_grid(Run *run, Grid grid, Forecast *f)
{
    RELEASE(stepper_free, run->engine.stepper);
    run->grid = f->asked.sharding.grid = grid;
    if (budget_check_model(&f->budget, grid_ranks(grid), true, &f->problem))
        run->engine.stepper = budget_plan_step(&f->budget, f->asked, f->keeps_split, &f->problem);
    f->fits = run->engine.stepper != NULL;
    if (!f->fits)
        run->engine.stepper = budget_least_step(&f->budget, f->asked);
}

bool plan_forecast(Run *run, bool may_share, Forecast *f, Error *err)
{
    Settings *settings = run->settings;
    ExampleLimits limits;
    if (ranks_to_plan(run) > MOST_RANKS)
        return refuse(err, "mesh.data and mesh.tensor make %" PRId64 " ranks, and the most is %d", ranks_to_plan(run),
                      MOST_RANKS);
    int ranks = (int)ranks_to_plan(run);
    if (!run_settle_grid(run, ranks, err) || !run_open_devices(run, err) || !dry_run_open(run, false, &limits, err))
        return false;
    TrainJob job = run_job(run);
    if (!ask_step(&job, limits, &f->asked, &f->keeps_split, err))
        return false;
    bool described = settings->plan.memory_gb > 0;
    f->shares_machine = may_share && !described && settings->device == DEVICE_CPU &&
                        run->coordinator.mesh->ranks == 1 && ranks <= machine_cores();
    run->engine.backend->sharers *= f->shares_machine ? ranks : 1;
    int64_t room =
        described ? placement_room_in((int64_t)(settings->plan.memory_gb * GIGA)) : coordinator_room(&run->coordinator);
    f->budget = (Budget){run->engine.backend, run->stored->model, settings, room};
    plan_on_grid(run, run->grid, f);
    return true;
}

Cost plan_cost(Stepper *stepper)
{
    if (stepper->inputs.documents)
        program_bind(stepper->program, stepper->inputs.documents, micro_batch_size(stepper->shape));
    Cost total = {0};
    for (int phase = PHASE_GRADIENT; phase <= PHASE_MEASURE; phase++) {
        Cost once = program_cost(stepper->program, phase);
        double runs = phase == PHASE_GRADIENT ? (double)rounds_of(stepper->shape) : 1;
        total.flops += runs * once.flops;
        for (Axis axis = 0; axis < AXES; axis++)
            total.sent[axis] += runs * once.sent[axis];
    }
    return total;
}

static void set_count(Json *object, const char *key, int64_t count)
{
    json_set(object, key, json_new_integer(count));
}

Json *plan_grid_json(Grid grid)
{
    Json *json = json_new_object();
    set_count(json, "ranks", grid_ranks(grid));
    set_count(json, "data", grid.size[AXIS_DATA]);
    set_count(json, "tensor", grid.size[AXIS_TENSOR]);
    return json;
}

static void add_step(Json *plan, const Run *run)
{
    const Model *model = run->stored->model;
    StepShape shape = run->engine.stepper->shape;
    AUTO_FREE Params trained = params_trained(&model->params);
    set_count(plan, "parameters", params_elements(&model->params));
    set_count(plan, "trained_parameters", params_elements(&trained));
    json_set(plan, "device", json_new_string(settings_text(run->settings, "device")));
    json_set(plan, "task", json_new_string(settings_text(run->settings, "task")));
    json_set(plan, "optimizer", json_new_string(settings_text(run->settings, "optim.name")));
    set_count(plan, "batch_size", shape.batch_size);
    set_count(plan, "source_tokens",
              model->family->has_encoder || run->settings->task != TASK_LM ? shape.limits.source : 0);
    set_count(plan, "target_tokens", task_of(run->settings)->form == EXAMPLE_SOURCE_ONLY ? 0 : shape.limits.target);
    json_set(plan, "mesh", plan_grid_json(run->grid));
    set_count(plan, "micro_batches", shape.micro_batches);
    json_set(plan, "recomputes", json_new_bool(shape.recomputes));
    json_set(plan, "shards_weights", json_new_bool(shape.sharding.of_weights));
    set_count(plan, "checkpoint_bytes", stepper_checkpoint_bytes(run->engine.stepper));
}

/* Beside its tensors, a rank holds what this process does by now: the program, the tokenizer and the graph. On a card
 * they take nothing, and what CUDA itself takes is not in the room. */
static void add_memory(Json *plan, const Run *run, const Forecast *f)
{
    Footprint bytes = stepper_footprint(run->engine.stepper);
    int64_t program = run->settings->device == DEVICE_CPU ? machine_peak_memory() : 0;
    Json *memory = json_set(plan, "memory", json_new_object());
    set_count(memory, "weights", bytes.weights);
    set_count(memory, "optimizer", bytes.optimizer);
    set_count(memory, "gradients", bytes.gradients);
    set_count(memory, "activations", bytes.activations);
    set_count(memory, "program", program);
    set_count(memory, "total", footprint_total(bytes) + program);
    set_count(memory, "room", f->budget.room);
}

/* No transfer is assumed to hide behind the work. */
static void add_time(Json *plan, const Run *run, const Forecast *f)
{
    const Settings *settings = run->settings;
    Cost cost = plan_cost(run->engine.stepper);
    int ranks = grid_ranks(run->grid), sharers = f->shares_machine && !settings_given(settings, "threads") ? ranks : 1;
    double speed = settings->plan.tflops > 0
                       ? settings->plan.tflops * TERA
                       : stepper_expected_speed(run->engine.stepper, run->engine.backend) / sharers;
    double sent = cost.sent[AXIS_DATA] + cost.sent[AXIS_TENSOR];
    json_set(plan, "flops_per_rank", json_new_real(cost.flops));
    Json *traffic = json_set(plan, "traffic_per_rank", json_new_object());
    set_count(traffic, "data", (int64_t)cost.sent[AXIS_DATA]);
    set_count(traffic, "tensor", (int64_t)cost.sent[AXIS_TENSOR]);
    json_set(plan, "tflops", json_new_real(speed / TERA));
    json_set(plan, "network_gb", json_new_real(settings->plan.network_gb));
    json_set(plan, "seconds_per_step", json_new_real(cost.flops / speed + sent / (settings->plan.network_gb * GIGA)));
}

/* More ranks on this machine would only divide its memory, so the suggestion is of whole machines. */
static void add_verdict(Json *plan, const Run *run, Forecast *f)
{
    const char *machine = run->settings->plan.memory_gb > 0 ? "described" : f->shares_machine ? "shared" : "like this";
    json_set(plan, "machine", json_new_string(machine));
    json_set(plan, "fits", json_new_bool(f->fits));
    if (f->fits)
        return;
    json_set(plan, "problem", json_new_string(f->problem.message));
    f->budget.room *= f->shares_machine ? grid_ranks(run->grid) : 1;
    Grid smallest;
    json_set(plan, "smallest_mesh",
             budget_smallest_grid(&f->budget, f->asked, &smallest) ? plan_grid_json(smallest) : NULL);
}

/* Only the data could tell whether a vocabulary would be trained, and how large. */
static void doubt_vocabulary(const Run *run)
{
    const Settings *settings = run->settings;
    const StoredModel *stored = run->stored;
    if (!task_fine_tunes(settings->task) && corpus_is_named(settings) && !stored->tokenizer && !stored->folder &&
        settings->vocab.size == 0)
        report_note(run->reporter,
                    "the plan is for the %" PRId64 " token ids of %s; if the data is text, training sizes them to a "
                    "new vocabulary, so give vocab.size",
                    (int64_t)stored->model->vocabulary, settings->model.name);
}

Json *plan_run(Settings *settings, const TrainHooks *hooks, Error *err)
{
    AUTO_RUN run;
    run_begin(&run, settings, hooks);
    Forecast forecast;
    if (!recipe_recall(&run, err) || !plan_forecast(&run, true, &forecast, err))
        return NULL;
    doubt_vocabulary(&run);
    Json *plan = json_new_object();
    add_step(plan, &run);
    add_memory(plan, &run, &forecast);
    add_time(plan, &run, &forecast);
    add_verdict(plan, &run, &forecast);
    return plan;
}
