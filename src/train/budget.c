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
    return 2 * device_tensors_bytes(params) + state_bytes(settings, params);
}

/* Leaves a fifth of the room for activations. */
static bool fits_with_ease(const Settings *settings, const Params *params, int64_t room)
{
    return least_bytes(settings, params) <= room / 5 * 4;
}

static void suggest_smaller_model(const Params *params, const Settings *settings, int64_t room, Error *err)
{
    Settings with_adafactor = *settings;
    with_adafactor.optim.name = OPTIMIZER_ADAFACTOR;
    if (fits_with_ease(&with_adafactor, params, room) && !fits_with_ease(settings, params, room))
        error_append(err, "; optim.name=adafactor would fit");

    AUTO_STRINGS names = {0};
    model_preset_names(&names);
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
    suggest_smaller_model(&counted, settings, room, err);
    return false;
}

static int64_t step_bytes(Backend *backend, const Model *model, const Settings *settings, StepShape shape)
{
    AUTO(Stepper) *stepper = stepper_new(backend, model, settings, shape);
    return program_bytes(stepper->program);
}

static void refuse_lengths(Backend *backend, const Model *model, const Settings *settings, StepShape single,
                           int64_t held, Error *err)
{
    int64_t room = placement_room(backend);
    refuse(err,
           "a step does not fit in memory: even with one example of %" PRId64 " + %" PRId64
           " tokens at a time it needs %s, and %s is free",
           single.limits.source, single.limits.target,
           human_bytes(held + step_bytes(backend, model, settings, single)).text, human_bytes(room).text);
    while (single.limits.source >= 64) {
        single.limits = (ExampleLimits){single.limits.source / 2, ceil_div(single.limits.target, 2)};
        if (held + step_bytes(backend, model, settings, single) > room)
            continue;
        if (settings->task == TASK_PT)
            error_append(err, "; data.input_length=%" PRId64 " would fit", single.limits.source);
        else
            error_append(err, "; data.max_seq_len=%" PRId64 " data.max_target_len=%" PRId64 " would fit",
                         single.limits.source, single.limits.target);
        return;
    }
    suggest_smaller_model(&model->params, settings, room, err);
}

Stepper *budget_plan_step(Backend *backend, const Model *model, const Settings *settings, StepShape shape, Error *err)
{
    int64_t held = device_tensors_bytes(&model->params) + state_bytes(settings, &model->params);
    int64_t room = placement_room(backend) - held;
    int64_t most_examples = max64(MOST_TOKENS_IN_MICRO_BATCH / max64(shape.limits.source, shape.limits.target), 1);
    StepShape single = {shape.batch_size, shape.batch_size, shape.limits};
    for (;;) {
        shape.micro_batches =
            min64(max64(shape.micro_batches, ceil_div(shape.batch_size, most_examples)), shape.batch_size);
        AUTO(Stepper) *stepper = stepper_new(backend, model, settings, shape);
        int64_t bytes = program_bytes(stepper->program);
        if (bytes <= room)
            return TAKE(stepper);

        int64_t examples = ceil_div(shape.batch_size, shape.micro_batches);
        int64_t least = step_bytes(backend, model, settings, single);
        if (examples == 1 || least > room) {
            refuse_lengths(backend, model, settings, single, held, err);
            return NULL;
        }
        /* Memory is close to linear in the examples, so the next try is usually the last. */
        most_examples = 1 + (int64_t)((double)(examples - 1) * (double)(room - least) / (double)(bytes - least));
    }
}
