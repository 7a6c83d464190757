/* From a settled recipe to ranks that hold the weights, the optimizer's state and the planned programs. */
#include "base/words.h"
#include "train/run.h"

static bool refuse_grid(const Settings *settings, int64_t tensor, int ranks, Error *err)
{
    int64_t needed = settings->mesh.data * tensor;
    if (settings_given(settings, "mesh.data"))
        refuse(err, "mesh.data=%" PRId64 "%s and mesh.tensor=%" PRId64 " need %" PRId64 " rank%s", settings->mesh.data,
               settings_origin(settings, "mesh.data") == ORIGIN_FILE ? ", from the settings file," : "", tensor, needed,
               needed == 1 ? "" : "s");
    else
        refuse(err, "mesh.tensor=%" PRId64 " needs a multiple of %" PRId64 " ranks", tensor, tensor);
    bool imagined = settings->plan.devices > 0;
    const char *count = imagined ? "plan.devices is" : ranks == 1 ? "there is" : "there are";
    error_append(err, ", but %s %d; the meshes that match (data x tensor) are", count, ranks);
    for (int size = 1; size <= ranks; size++)
        if (ranks % size == 0)
            error_append(err, "%s %dx%d", size == 1 ? "" : ",", ranks / size, size);
    if (ranks == 1 && !imagined)
        error_append(err, ", and mpirun -np N pawl ... starts more");
    return false;
}

bool equip_settle_grid(Run *run, int ranks, Error *err)
{
    Settings *settings = run->settings;
    /* A stored mesh holds only while it matches. */
    bool keeps_tensor = settings_given(settings, "mesh.tensor") || settings->mesh.data * settings->mesh.tensor == ranks;
    int64_t tensor = keeps_tensor ? settings->mesh.tensor : 1;
    int64_t data = settings_given(settings, "mesh.data") ? settings->mesh.data : ranks / tensor;
    if (data * tensor != ranks)
        return refuse_grid(settings, tensor, ranks, err);
    settings_choose(settings, "mesh.data", json_new_integer(data));
    settings_choose(settings, "mesh.tensor", json_new_integer(tensor));
    run->grid = (Grid){.size = {(int)data, (int)tensor}};
    return true;
}

static int64_t stored_count(const Checkpoint *checkpoint, const char *key)
{
    return json_as_integer(json_get(state_settings(checkpoint->state), key), 1);
}

void equip_report_new_rounding(const Run *run)
{
    AUTO_FREE char *arithmetic = describe_arithmetic(run->crew.backend);
    const char *before = state_arithmetic(run->resume.latest->state);
    if (!equal(arithmetic, before))
        report_note(run->reporter, "the run moves from %s to %s, so it continues equal to rounding, not to the bit",
                    before, arithmetic);
    const char *precision = settings_text(run->settings, "precision");
    const char *old_precision =
        json_as_string(json_get(state_settings(run->resume.latest->state), "precision"), precision);
    if (!equal(precision, old_precision))
        report_note(run->reporter,
                    "precision changes from %s to %s, so the run continues equal to rounding, not to the bit",
                    old_precision, precision);
    const struct {
        const char *key;
        int64_t now;
    } counts[] = {{"optim.grad_acc", run->settings->optim.grad_acc}, {"mesh.tensor", run->settings->mesh.tensor}};
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        if (counts[i].now != stored_count(run->resume.latest, counts[i].key))
            report_note(run->reporter,
                        "%s changes from %" PRId64 " to %" PRId64
                        ", so the run continues equal to rounding, not to the bit",
                        counts[i].key, stored_count(run->resume.latest, counts[i].key), counts[i].now);
}

static void report_plan(const Run *run, StepShape asked)
{
    const Settings *settings = run->settings;
    StepShape planned = run->crew.stepper->shape;
    int ranks = run->grid.size[AXIS_DATA];
    if (planned.sharding.of_weights && settings->mesh.shard_weights == SHARD_AUTO)
        report_note(run->reporter, "to save memory, the weights too are spread over mesh.data (mesh.shard_weights); "
                                   "that takes traffic, and changes no result");
    if (planned.recomputes && settings->optim.recompute == RECOMPUTE_AUTO)
        report_note(run->reporter, "to save memory, each layer is computed again in the backward pass "
                                   "(optim.recompute); that takes time, and changes no result");
    if (planned.micro_batches > asked.micro_batches)
        report_note(run->reporter,
                    "optim.grad_acc is raised from %" PRId64 " to %" PRId64 " to fit %s; the update is the same",
                    asked.micro_batches, planned.micro_batches,
                    planned.micro_batches > round_up(asked.micro_batches, ranks) ? "memory" : "mesh.data");
    if (planned.micro_batches % ranks != 0)
        report_warning(run->reporter,
                       "%" PRId64 " micro-batches do not go evenly into mesh.data=%d, so some ranks wait for part of "
                       "each step; %s",
                       planned.micro_batches, ranks,
                       planned.micro_batches < planned.batch_size ? "a multiple of it as optim.grad_acc avoids that"
                                                                  : "the batch is too small to avoid that");
}

/* On the same mesh, the same request gets the same split as before, however much memory is free today. Under mesh.exact
 * a given split is the one to use, even if it has been raised before. */
static bool recall_split(Run *run, StepShape *shape)
{
    const Settings *settings = run->settings;
    const Checkpoint *before = resume_checkpoint(&run->resume);
    bool asks_anew = settings->mesh.exact || shape->micro_batches != run->progress.grad_acc_asked;
    if (!before || (settings_given(settings, "optim.grad_acc") && asks_anew)) {
        run->progress.grad_acc_asked = shape->micro_batches;
        return false;
    }
    bool keeps = settings->mesh.exact || stored_count(before, "mesh.data") == settings->mesh.data;
    shape->micro_batches = keeps ? stored_count(before, "optim.grad_acc") : max64(run->progress.grad_acc_asked, 1);
    return keeps;
}

bool equip_ask_step(Run *run, ExampleLimits limits, StepShape *shape, bool *keeps_split, Error *err)
{
    const Settings *settings = run->settings;
    *shape = (StepShape){settings->optim.batch_size, settings->optim.grad_acc, limits, .sharding.grid = run->grid};
    if (shape->batch_size * max64(limits.source, limits.target) > INT32_MAX)
        return refuse(err, "optim.batch_size=%" PRId64 " would put more than 2^31 tokens in one batch",
                      shape->batch_size);
    *keeps_split = recall_split(run, shape);
    return optimizer_check(settings, &run->stored->model->params, err);
}

bool equip_plan_step(Run *run, ExampleLimits limits, Error *err)
{
    Crew *crew = &run->crew;
    StepShape shape;
    bool keeps_split;
    if (!equip_ask_step(run, limits, &shape, &keeps_split, err))
        return false;
    Budget budget = {crew->backend, run->stored->model, run->settings, crew_room(crew)};
    if (!budget_check_model(&budget, grid_ranks(run->grid), true, err)) {
        adapt_offer(run, budget.room * grid_ranks(run->grid), err);
        return false;
    }
    crew->stepper = budget_plan_step(&budget, shape, keeps_split, err);
    if (!crew->stepper)
        return false;
    report_plan(run, shape);
    settings_choose(run->settings, "optim.grad_acc", json_new_integer(crew->stepper->shape.micro_batches));
    if (run->resume.latest)
        equip_report_new_rounding(run);
    return true;
}

/* The leader generates by itself, so it needs all the weights. */
static bool fit_scorer(Run *run, int64_t *arena_bytes, Error *err)
{
    const Stepper *stepper = run->crew.stepper;
    if (scorer_is_on(&run->scorer) && (stepper->shape.sharding.of_weights || run->grid.size[AXIS_TENSOR] > 1)) {
        if (run->scorer.metrics.named && settings_origin(run->settings, "eval.metrics") == ORIGIN_TYPED)
            return refuse(err, "eval.metrics needs all the weights on one rank, and this mesh spreads them; leave it "
                               "out, and score the run with pawl eval");
        report_note(run->reporter, "no rank holds all the weights, so evaluations give only the loss and accuracy; "
                                   "pawl eval gives the scores");
        run->scorer = (Scorer){0};
    }
    Footprint bytes = stepper_footprint(stepper);
    return scorer_fit_arena(&run->scorer, run->crew.backend, bytes.weights + bytes.optimizer, arena_bytes, err);
}

static bool allocate_device(Run *run, Error *err)
{
    Crew *crew = &run->crew;
    StepShape shape = crew->stepper->shape;
    int64_t arena_bytes = program_arena_bytes(crew->stepper->program);
    if (run->data.held_out) {
        crew->evaluator = evaluator_new(crew->backend, run->stored->model, shape.sharding,
                                        stream_limits(run->data.held_out), micro_batch_size(shape), arena_bytes);
        arena_bytes = max64(arena_bytes, program_arena_bytes(crew->evaluator->program));
    }
    return fit_scorer(run, &arena_bytes, err) && crew_equip(crew, run->settings, arena_bytes, err);
}

static bool load_weights(Run *run, Error *err)
{
    if (run->stored->weights)
        return crew_load(&run->crew, THE_WEIGHTS, run->stored->weights, err);
    crew_initialise(&run->crew, run->settings->seed);
    return true;
}

static bool holds_exactly(const TensorSet *stored, const Params *wanted)
{
    for (int64_t i = 0; i < wanted->count; i++)
        if (tensors_find(stored, wanted->items[i].name) < 0)
            return false;
    int64_t left_behind = 0;
    for (int i = 0; i < stored->count; i++)
        left_behind += starts_with(stored->infos[i].name, OWN_PREFIX);
    return stored->count - left_behind == wanted->count;
}

static bool load_moments(Run *run, Error *err)
{
    if (!resume_checkpoint(&run->resume) && !run->resume.foreign)
        return true;
    AUTO(TensorSet) *ours =
        run->resume.foreign ? NULL : checkpoint_open_optimizer(resume_checkpoint(&run->resume), err);
    TensorSet *stored = run->resume.foreign ? run->resume.foreign->optimizer : ours;
    if (!stored)
        return false;
    if (run->resume.latest || holds_exactly(stored, &run->crew.moments->params))
        return crew_load(&run->crew, THE_MOMENTS, stored, err);
    report_note(run->reporter, "%s was trained with another kind of optimizer, so optim.name=%s starts fresh",
                run->settings->resume_from, settings_text(run->settings, "optim.name"));
    run->progress.updates = 0;
    return true;
}

bool equip_fill(Run *run, Error *err)
{
    if (!allocate_device(run, err) || !load_weights(run, err) || !length_time(run, err) || !load_moments(run, err))
        return false;
    crew_measure(&run->crew);
    return true;
}

bool equip_run(Run *run, Error *err)
{
    if (!scorer_settle(&run->scorer, run->settings, run->stored, run->data.held_out, err) ||
        !equip_plan_step(run, stream_limits(run->data.train), err))
        return false;
    json_free(run->progress.cursor);
    run->progress.cursor = stream_cursor(run->data.train);
    /* Not before an evaluation: if that fails, the cursor is taken anew, and must not have moved. */
    bool step_is_next = run->progress.step < run->settings->optim.total_steps && !run->progress.evaluation_due;
    if (step_is_next && !stream_next(run->data.train, run->settings->optim.batch_size, &run->first_batch, err) &&
        !run->resume.latest)
        return false; /* a run that exists meets the failure again in the loop, which saves what a repair needs */
    return equip_fill(run, err);
}
