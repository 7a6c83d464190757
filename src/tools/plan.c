/* pawl plan: the trainer's own memory planner, asked about a machine that need not be this one. */
#include "tools/plan.h"

#include "base/machine.h"
#include "store/model/placement.h"
#include "tools/tools.h"
#include "train/allocate.h"

static const double GIGA = 1e9, TERA = 1e12;

void plan_on_grid(Engine *engine, Grid grid, Forecast *f)
{
    RELEASE(train_step_free, engine->train_step);
    f->asked.sharding.grid = grid;
    if (budget_check_model(&f->budget, grid_ranks(grid), true, &f->problem))
        engine->train_step = budget_plan_step(&f->budget, f->asked, f->keeps_split, &f->problem);
    f->fits = engine->train_step != NULL;
    if (!f->fits)
        engine->train_step = budget_least_step(&f->budget, f->asked);
}

bool plan_forecast(ResolvedRun *run, bool may_share, Forecast *f, Error *err)
{
    RunConfig *settings = run->config;
    TrainJob job = resolved_run_job(run);
    if (!ask_step(&job, run->limits, &f->asked, &f->keeps_split, err))
        return false;
    int ranks = grid_ranks(f->asked.sharding.grid);
    bool described = settings->plan.memory_gb > 0;
    f->shares_machine = may_share && !described && settings->device == DEVICE_CPU &&
                        run->coordinator.mesh->ranks == 1 && ranks <= machine_cores();
    run->engine.backend->sharers *= f->shares_machine ? ranks : 1;
    int64_t room =
        described ? placement_room_in((int64_t)(settings->plan.memory_gb * GIGA)) : coordinator_room(&run->coordinator);
    f->budget = (Budget){run->engine.backend, run->stored->model, settings, room};
    plan_on_grid(&run->engine, f->asked.sharding.grid, f);
    return true;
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

static void add_step(Json *plan, const ResolvedRun *run)
{
    const Model *model = run->stored->model;
    StepShape shape = run->engine.train_step->shape;
    ExampleForm form = task_of(run->config)->form;
    AUTO_FREE Params trained = params_trained(&model->params);
    set_count(plan, "parameters", params_elements(&model->params));
    set_count(plan, "trained_parameters", params_elements(&trained));
    json_set(plan, "device", json_new_string(settings_text(run->config, "device")));
    json_set(plan, "task", json_new_string(settings_text(run->config, "task")));
    json_set(plan, "optimizer", json_new_string(settings_text(run->config, "optim.name")));
    set_count(plan, "batch_size", shape.batch_size);
    set_count(plan, "source_tokens", form == EXAMPLE_ONE_TEXT ? 0 : shape.limits.source);
    set_count(plan, "target_tokens", form == EXAMPLE_SOURCE_ONLY ? 0 : shape.limits.target);
    json_set(plan, "mesh", plan_grid_json(shape.sharding.grid));
    set_count(plan, "micro_batches", shape.micro_batches);
    json_set(plan, "recomputes", json_new_bool(shape.recomputes));
    json_set(plan, "shards_weights", json_new_bool(shape.sharding.of_weights));
    set_count(plan, "checkpoint_bytes", train_step_checkpoint_bytes(run->engine.train_step));
}

/* Besides its tensors, a rank needs what this process holds by now: the code, the tokenizer and the graph. Those take
 * no GPU memory, and what CUDA itself takes has already been left out of `room`. */
static void add_memory(Json *plan, const ResolvedRun *run, const Forecast *f)
{
    Footprint bytes = train_step_footprint(run->engine.train_step);
    int64_t program = run->config->device == DEVICE_CPU ? machine_peak_memory() : 0;
    Json *memory = json_set(plan, "memory", json_new_object());
    set_count(memory, "weights", bytes.weights);
    set_count(memory, "optimizer", bytes.optimizer);
    set_count(memory, "gradients", bytes.gradients);
    set_count(memory, "activations", bytes.activations);
    set_count(memory, "program", program);
    set_count(memory, "total", footprint_total(bytes) + program);
    set_count(memory, "room", f->budget.room);
}

/* It assumes that communication never overlaps with computation. */
static void add_time(Json *plan, const ResolvedRun *run, const Forecast *f)
{
    RunConfig *settings = run->config;
    Cost cost = train_step_full_cost(run->engine.train_step);
    int ranks = grid_ranks(f->asked.sharding.grid),
        sharers = f->shares_machine && !settings_given(settings, "threads") ? ranks : 1;
    double speed = settings->plan.tflops > 0
                       ? settings->plan.tflops * TERA
                       : train_step_expected_speed(run->engine.train_step, run->engine.backend) / sharers;
    double sent = cost.sent[AXIS_DATA] + cost.sent[AXIS_TENSOR];
    json_set(plan, "flops_per_rank", json_new_real(cost.flops));
    Json *traffic = json_set(plan, "traffic_per_rank", json_new_object());
    set_count(traffic, "data", (int64_t)cost.sent[AXIS_DATA]);
    set_count(traffic, "tensor", (int64_t)cost.sent[AXIS_TENSOR]);
    json_set(plan, "tflops", json_new_real(speed / TERA));
    json_set(plan, "network_gb", json_new_real(settings->plan.network_gb));
    json_set(plan, "seconds_per_step", json_new_real(cost.flops / speed + sent / (settings->plan.network_gb * GIGA)));
}

/* Training waits while a rank's share leaves its device, which is taken to go at the network's speed. */
static void add_save(Json *plan, const ResolvedRun *run)
{
    RunConfig *settings = run->config;
    const TrainStep *step = run->engine.train_step;
    const Graph *g = program_graph(step->program);
    AUTO_FREE Params saved = params_trained(&g->params);
    for (int64_t i = 0; i < g->state.count; i++)
        ARRAY_PUSH(&saved, g->state.items[i]);
    int64_t share = shard_writer_largest_share(&saved, step->shape.sharding.grid);
    Json *save = json_set(plan, "save", json_new_object());
    set_count(save, "bytes_per_rank", share);
    json_set(save, "seconds", json_new_real((double)share / (settings->plan.disk_gb * GIGA)));
    json_set(save, "stall_seconds", json_new_real((double)share / (settings->plan.network_gb * GIGA)));
    json_set(plan, "disk_gb", json_new_real(settings->plan.disk_gb));
}

/* The ranks take turns at reading and tokenising, except that rank 0 has the whole of a Dataset. */
static void add_data_rate(Json *plan, const ResolvedRun *run)
{
    double tokens = json_as_real(json_get(plan, "source_tokens"), 0) + json_as_real(json_get(plan, "target_tokens"), 0);
    double rate =
        tokens * json_as_real(json_get(plan, "batch_size"), 0) / json_as_real(json_get(plan, "seconds_per_step"), 1);
    json_set(plan, "tokens_per_second", json_new_real(rate));
    int readers = task_data(run->config)->dataset ? 1 : grid_ranks(run->engine.train_step->shape.sharding.grid);
    json_set(plan, "tokens_per_second_per_rank", json_new_real(rate / readers));
}

/* More ranks on this machine would only divide its memory, so the suggested mesh has one machine for each rank. */
static void add_verdict(Json *plan, const ResolvedRun *run, Forecast *f)
{
    const char *machine = run->config->plan.memory_gb > 0 ? "described" : f->shares_machine ? "shared" : "like this";
    json_set(plan, "machine", json_new_string(machine));
    json_set(plan, "fits", json_new_bool(f->fits));
    if (f->fits)
        return;
    json_set(plan, "problem", json_new_string(f->problem.message));
    f->budget.room *= f->shares_machine ? grid_ranks(f->asked.sharding.grid) : 1;
    Grid smallest;
    json_set(plan, "smallest_mesh",
             budget_smallest_grid(&f->budget, f->asked, &smallest) ? plan_grid_json(smallest) : NULL);
}

/* Only the data could tell whether a vocabulary would be trained, and how large. */
static void note_unknown_vocabulary(const ResolvedRun *run)
{
    RunConfig *settings = run->config;
    const StoredModel *stored = run->stored;
    if (!task_of(settings)->fine_tunes && corpus_is_named(settings) && !stored->tokenizer && !stored->folder &&
        settings->vocab.size == 0)
        report_note(run->reporter,
                    "the plan is for the %" PRId64 " token ids of %s; if the data is text, training sizes them to a "
                    "new vocabulary, so give vocab.size",
                    (int64_t)stored->model->vocabulary, settings->model.name);
}

Json *plan_run(Settings *settings, const TrainHooks *hooks, Error *err)
{
    AUTO_RESOLVED_RUN run;
    resolved_run_init(&run, settings, hooks);
    Forecast forecast;
    if (!resolve_dry_run(settings, &run, err) || !plan_forecast(&run, true, &forecast, err))
        return NULL;
    note_unknown_vocabulary(&run);
    Json *plan = json_new_object();
    add_step(plan, &run);
    add_memory(plan, &run, &forecast);
    add_time(plan, &run, &forecast);
    add_data_rate(plan, &run);
    add_save(plan, &run);
    add_verdict(plan, &run, &forecast);
    return plan;
}
