#include "train/budget.h"

#include "base/words.h"
#include "infer/placement.h"

/* Keeps every row number far inside 32 bits. */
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

bool budget_check_model(Backend *backend, const Model *model, const Settings *settings, bool vocabulary_known,
                        Error *err)
{
    AUTO_FREE Params counted = {0};
    for (int64_t p = 0; p < model->params.count; p++)
        if (vocabulary_known || !model->params.items[p].row_is_token)
            ARRAY_PUSH(&counted, model->params.items[p]);
    int64_t room = placement_room(backend), needed = least_bytes(settings, &counted);
    if (needed <= room)
        return true;
    refuse(err,
           "model.name=%s does not fit in memory: %s parameters need %s for weights, gradients and optimizer state, "
           "and %s is free",
           settings->model.name, human_count(params_elements(&counted)).text, human_bytes(needed).text,
           human_bytes(room).text);
    suggest_smaller_model(model->family, &counted, settings, room, err);
    return false;
}

typedef struct {
    Backend *backend;
    const Model *model;
    const Settings *settings;
    int64_t held; /* by the weights and optimizer state */
    int64_t room; /* beside them */
} Budget;

static int64_t step_bytes(const Budget *b, StepShape shape)
{
    AUTO(Stepper) *stepper = stepper_new(b->backend, b->model, b->settings, shape);
    return program_bytes(stepper->program);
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
           single.limits.source, single.limits.target, human_bytes(b->held + step_bytes(b, single)).text,
           human_bytes(b->held + b->room).text);
    if (!single.recomputes && step_bytes(b, recomputing(single)) <= b->room) {
        error_append(err, "; optim.recompute=layers would fit");
        return;
    }
    while (max64(single.limits.source, single.limits.target) >= 64) {
        single.limits = (ExampleLimits){max64(single.limits.source / 2, 1), ceil_div(single.limits.target, 2)};
        if (step_bytes(b, single) > b->room)
            continue;
        if (b->settings->task == TASK_TABLES)
            error_append(err, "; data.max_seq_len=%" PRId64 " would fit", single.limits.source);
        else if (b->settings->task != TASK_FT)
            error_append(err, "; data.input_length=%" PRId64 " would fit",
                         b->settings->task == TASK_PT ? single.limits.source : single.limits.target);
        else
            error_append(err, "; data.max_seq_len=%" PRId64 " data.max_target_len=%" PRId64 " would fit",
                         single.limits.source, single.limits.target);
        return;
    }
    suggest_smaller_model(b->model->family, &b->model->params, b->settings, b->held + b->room, err);
}

/* Splitting a batch costs next to no time, but cannot go below one example. If what that example alone would have
 * kept takes a quarter of the room, it crowds out the copy for a background save, and the machine's other work. */
static bool example_is_too_large(const Budget *b, StepShape shape)
{
    int64_t whole = step_bytes(b, one_at_a_time(shape)), share = b->room / 4;
    return whole > b->room || (whole > share && whole - step_bytes(b, recomputing(one_at_a_time(shape))) > share);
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

static StepShape with_at_most(StepShape shape, int64_t examples)
{
    shape.micro_batches = min64(max64(shape.micro_batches, ceil_div(shape.batch_size, examples)), shape.batch_size);
    return shape;
}

Stepper *budget_plan_step(Backend *backend, const Model *model, const Settings *settings, StepShape shape,
                          bool keeps_split, Error *err)
{
    int64_t held = device_tensors_bytes(&model->params) + state_bytes(settings, &model->params);
    const Budget b = {backend, model, settings, held, placement_room(backend) - held};
    shape = with_at_most(shape, max64(MOST_TOKENS_IN_MICRO_BATCH / max64(shape.limits.source, shape.limits.target), 1));
    shape = with_recomputation(&b, shape, keeps_split);
    for (;;) {
        AUTO(Stepper) *stepper = stepper_new(backend, model, settings, shape);
        int64_t bytes = program_bytes(stepper->program);
        if (bytes <= b.room)
            return TAKE(stepper);

        int64_t examples = ceil_div(shape.batch_size, shape.micro_batches);
        int64_t least = step_bytes(&b, one_at_a_time(shape));
        if (examples == 1 || least > b.room) {
            refuse_lengths(&b, one_at_a_time(shape), err);
            return NULL;
        }
        /* Memory is close to linear in the examples, so the next try is usually the last. */
        double share = (double)(b.room - least) / (double)(bytes - least);
        shape = with_at_most(shape, 1 + (int64_t)((double)(examples - 1) * share));
    }
}
