#include "train/memory_fit.h"

#include "base/words.h"
#include "tasks/task.h"

/* Keeps every token index well within 32 bits. */
enum { MOST_TOKENS_IN_MICRO_BATCH = 1 << 24 };

static int64_t state_bytes(const Settings *settings, const Params *params)
{
    AUTO_FREE Params state = optimizer_state(settings, params);
    return device_tensors_bytes(&state);
}

/* Weights, gradients and optimizer state. */
static int64_t least_bytes(const Settings *settings, const Params *params)
{
    return device_tensors_bytes(params) + device_trained_bytes(params) + state_bytes(settings, params);
}

/* The total of a mesh that pawl plan only imagines could overflow. */
static int64_t room_of_all(const Budget *b, int ranks)
{
    return min64(b->room, INT64_MAX / ranks) * ranks;
}

/* Leaves a fifth of the room for activations. */
static bool fits_with_ease(const Settings *settings, const Params *params, int64_t room)
{
    return least_bytes(settings, params) <= room / 5 * 4;
}

static void suggest_smaller_model(const Family *family, const Params *params, const Settings *settings, int64_t room,
                                  Error *err)
{
    Settings with_adafactor = *settings;
    with_adafactor.optim.name = OPTIMIZER_ADAFACTOR;
    if (fits_with_ease(&with_adafactor, params, room) && !fits_with_ease(settings, params, room))
        error_append(err, "; optim.name=adafactor would fit");

    AUTO_STRINGS names = {0};
    model_preset_names(family, &names);
    const char *largest = NULL;
    int64_t most = 0;
    for (int64_t i = 0; i < names.count; i++) {
        AUTO(Json) *config = model_preset(names.items[i]);
        Error unused;
        AUTO(Model) *preset = model_new(config, HEAD_INIT_SCALED, names.items[i], &unused);
        if (fits_with_ease(settings, &preset->params, room) && params_elements(&preset->params) > most) {
            most = params_elements(&preset->params);
            largest = names.items[i];
        }
    }
    if (largest)
        error_append(err, "; the largest preset that fits is model.name=%s", largest);
}

bool budget_check_model(const Budget *b, int ranks, bool vocabulary_known, Error *err)
{
    AUTO_FREE Params counted = {0};
    for (int64_t p = 0; p < b->model->params.count; p++)
        if (vocabulary_known || !b->model->params.items[p].row_is_token)
            ARRAY_PUSH(&counted, b->model->params.items[p]);
    int64_t room = room_of_all(b, ranks), needed = least_bytes(b->settings, &counted);
    if (needed <= room)
        return true;
    refuse(err,
           "model.name=%s does not fit in memory: %s parameters need %s for weights, gradients and optimizer state, "
           "and %s is free",
           b->settings->model.name, human_count(params_elements(&counted)).text, human_bytes(needed).text,
           human_bytes(room).text);
    if (ranks > 1)
        error_append(err, " over all %d ranks", ranks);
    suggest_smaller_model(b->model->family, &counted, b->settings, room, err);
    if (b->settings->command == COMMAND_TRAIN)
        error_append(err, "; pawl plan finds a mesh that holds it");
    return false;
}

static Footprint footprint_of(const Budget *b, StepShape shape)
{
    AUTO(TrainStep) *train_step = train_step_new(b->backend, b->model, b->settings, shape);
    return train_step_footprint(train_step);
}

static int64_t step_bytes(const Budget *b, StepShape shape)
{
    return footprint_total(footprint_of(b, shape));
}

static StepShape one_at_a_time(StepShape shape)
{
    shape.micro_batches = shape.batch_size;
    return shape;
}

static StepShape recomputing(StepShape shape)
{
    shape.recomputes = true;
    return shape;
}

static void refuse_lengths(const Budget *b, StepShape single, Error *err)
{
    refuse(err,
           "a step does not fit in memory: even with one example of %" PRId64 " + %" PRId64
           " tokens at a time it needs %s, and %s is free",
           single.limits.source, single.limits.target, human_bytes(step_bytes(b, single)).text,
           human_bytes(b->room).text);
    if (grid_ranks(single.sharding.grid) > 1)
        error_append(err, " on each rank");
    if (!single.recomputes && step_bytes(b, recomputing(single)) <= b->room) {
        error_append(err, "; optim.recompute=layers would fit");
        return;
    }
    while (max64(single.limits.source, single.limits.target) >= 64) {
        single.limits = (ExampleLimits){max64(single.limits.source / 2, 1), ceil_div(single.limits.target, 2)};
        if (step_bytes(b, single) > b->room)
            continue;
        const Task *task = task_of(b->settings);
        error_append(err, ";");
        if (task->source_length_key)
            error_append(err, " %s=%" PRId64, task->source_length_key, single.limits.source);
        if (task->target_length_key)
            error_append(err, " %s=%" PRId64, task->target_length_key, single.limits.target);
        error_append(err, " would fit");
        return;
    }
    /* On a mesh, what is replicated on each rank is at fault, so the total memory suggests nothing. */
    if (grid_ranks(single.sharding.grid) == 1)
        suggest_smaller_model(b->model->family, &b->model->params, b->settings, b->room, err);
}

/* Gradient accumulation is nearly free, but cannot go below one example. Activation checkpointing is worth its time if
 * it saves that example a quarter of the free memory, which a background save and the machine's other work need. */
static bool example_is_too_large(const Budget *b, StepShape shape)
{
    Footprint bytes = footprint_of(b, one_at_a_time(shape));
    int64_t held = bytes.weights + bytes.optimizer, whole = footprint_total(bytes), quarter = (b->room - held) / 4;
    return whole > b->room ||
           (whole - held > quarter && whole - step_bytes(b, recomputing(one_at_a_time(shape))) > quarter);
}

static StepShape with_recomputation(const Budget *b, StepShape shape, bool keeps_split)
{
    shape.recomputes = b->settings->optim.recompute == RECOMPUTE_LAYERS;
    if (b->settings->optim.recompute != RECOMPUTE_AUTO)
        return shape;
    if (example_is_too_large(b, shape))
        return recomputing(keeps_split ? shape : one_at_a_time(shape));
    bool saves_split = keeps_split && step_bytes(b, shape) > b->room && step_bytes(b, recomputing(shape)) <= b->room;
    return saves_split ? recomputing(shape) : shape;
}

static bool can_split_weights(const Budget *b)
{
    return b->settings->dtype != STORE_Q8_0;
}

static bool may_shard_weights(const Budget *b, StepShape shape)
{
    return shape.sharding.grid.size[AXIS_DATA] > 1 && can_split_weights(b) &&
           b->settings->mesh.shard_weights != SHARD_NEVER;
}

/* FSDP changes no result, and costs less than activation checkpointing, so it is tried first. */
static StepShape with_fsdp(const Budget *b, StepShape shape)
{
    const Settings *settings = b->settings;
    shape.sharding.of_weights =
        may_shard_weights(b, shape) && (settings->mesh.shard_weights == SHARD_ALWAYS ||
                                        step_bytes(b, settings->mesh.exact ? shape : one_at_a_time(shape)) > b->room);
    return shape;
}

/* Micro-batches of at most `examples`. Their number is rounded up to a multiple of mesh.data, except under mesh.exact,
 * where it must not depend on the mesh. */
static StepShape with_at_most(const Budget *b, StepShape shape, int64_t examples)
{
    int64_t count = max64(shape.micro_batches, ceil_div(shape.batch_size, examples));
    int ranks = b->settings->mesh.exact ? 1 : shape.sharding.grid.size[AXIS_DATA];
    shape.micro_batches = min64(round_up(count, ranks), shape.batch_size);
    return shape;
}

static TrainStep *fewest_micro_batches(const Budget *b, StepShape shape, bool keeps_split, Error *err)
{
    int64_t longest = max64(shape.limits.source, shape.limits.target);
    shape = with_at_most(b, shape, max64(MOST_TOKENS_IN_MICRO_BATCH / longest, 1));
    shape = with_recomputation(b, with_fsdp(b, shape), keeps_split);
    for (;;) {
        AUTO(TrainStep) *train_step = train_step_new(b->backend, b->model, b->settings, shape);
        int64_t bytes = footprint_total(train_step_footprint(train_step));
        if (bytes <= b->room)
            return TAKE(train_step);

        int64_t examples = micro_batch_size(shape), least = step_bytes(b, one_at_a_time(shape));
        if (examples == 1 || least > b->room) {
            refuse_lengths(b, one_at_a_time(shape), err);
            return NULL;
        }
        /* Memory is close to linear in the examples, so the next try is usually the last. */
        double fraction = (double)(b->room - least) / (double)(bytes - least);
        shape = with_at_most(b, shape, 1 + (int64_t)((double)(examples - 1) * fraction));
    }
}

TrainStep *budget_plan_step(const Budget *b, StepShape shape, bool keeps_split, Error *err)
{
    bool exact = b->settings->mesh.exact;
    AUTO(TrainStep) *train_step = fewest_micro_batches(b, shape, keeps_split || exact, err);
    if (!train_step || !exact || train_step->shape.micro_batches <= shape.micro_batches)
        return TAKE(train_step);
    refuse(err,
           "optim.grad_acc=%" PRId64 " does not fit in memory, and mesh.exact=true does not let pawl raise it; "
           "optim.grad_acc=%" PRId64 " would fit",
           shape.micro_batches, train_step->shape.micro_batches);
    return NULL;
}

TrainStep *budget_least_step(const Budget *b, StepShape shape)
{
    shape = b->settings->mesh.exact ? with_at_most(b, shape, shape.batch_size) : one_at_a_time(shape);
    shape.recomputes = b->settings->optim.recompute != RECOMPUTE_NONE;
    shape.sharding.of_weights = may_shard_weights(b, shape);
    return train_step_new(b->backend, b->model, b->settings, shape);
}

/* The least mesh.tensor with which the step fits on `ranks`, or 0. */
static int least_tensor_parallel(const Budget *b, StepShape shape, int ranks)
{
    int64_t least = least_bytes(b->settings, &b->model->params) / ranks, before = INT64_MAX;
    for (int tensor = 1; tensor <= (can_split_weights(b) ? ranks : 1) && least <= b->room; tensor++) {
        /* A rank without an example would only hold weights, so mesh.data stays within the batch. */
        if (ranks % tensor != 0 || ranks / tensor > shape.batch_size)
            continue;
        shape.sharding.grid = (Grid){.size = {ranks / tensor, tensor}};
        AUTO(TrainStep) *train_step = budget_least_step(b, shape);
        int64_t bytes = footprint_total(train_step_footprint(train_step));
        if (bytes <= b->room)
            return tensor;
        /* Each doubling saves at most half as much as the last, so all further ones together save no more than it. */
        if (bytes - b->room > before - bytes)
            break;
        before = bytes;
    }
    return 0;
}

bool budget_smallest_grid(const Budget *b, StepShape shape, Grid *grid)
{
    enum { ANY_COUNT_UP_TO = 8 };
    for (int ranks = 1; ranks <= MOST_RANKS; ranks += ranks < ANY_COUNT_UP_TO ? 1 : ranks) {
        int tensor = least_tensor_parallel(b, shape, ranks);
        if (tensor > 0) {
            *grid = (Grid){.size = {ranks / tensor, tensor}};
            return true;
        }
    }
    return false;
}
