/* The calls that make up a step, and the order that they must come in. */
#include <math.h>
#include <string.h>

#include "base/machine.h"
#include "store/model/placement.h"
#include "train/step_api/step_api.h"

_Static_assert(PAWL_ENCODER_EMBEDDINGS == (int)HOOK_ENCODER_EMBEDDINGS &&
                   PAWL_ENCODER_STATES == (int)HOOK_ENCODER_STATES &&
                   PAWL_DECODER_EMBEDDINGS == (int)HOOK_DECODER_EMBEDDINGS &&
                   PAWL_DECODER_STATES == (int)HOOK_DECODER_STATES,
               "a place is a hook");

static const char *const place_names[HOOK_COUNT] = {"PAWL_ENCODER_EMBEDDINGS", "PAWL_ENCODER_STATES",
                                                    "PAWL_DECODER_EMBEDDINGS", "PAWL_DECODER_STATES"};

/* Inputs and results count twice, for the copies in which a caller's gradients are summed. */
static int64_t bytes_to_place(const Engine *engine, const Program *program)
{
    int64_t needed = program_arena_bytes(program);
    return 2 * (program_bytes(program) - needed) + max64(needed - engine_arena_bytes(engine), 0);
}

/* The arena never shrinks, which spares page faults. When it grows, the other program has to be compiled anew. */
static bool place_program(StepApi *api, Program *program, const char *purpose, Error *err)
{
    Engine *engine = api->engine;
    if (engine_arena_bytes(engine) < program_arena_bytes(program)) {
        RELEASE(device_block_free, engine->arena); /* first, so that it counts as free */
        RELEASE(updater_free, api->updater);
        api->micro_step_is_placed = false;
    }
    return check_device_memory(engine->backend, bytes_to_place(engine, program), purpose, err) &&
           engine_reserve_arena(engine, program_arena_bytes(program), purpose, err) &&
           engine_place(engine, program, err);
}

static bool compile_micro_step(StepApi *api, MicroStepShape shape, Error *err)
{
    if (api->micro_step_is_placed && micro_step_shapes_equal(&api->micro_step->shape, &shape))
        return true;
    RELEASE(micro_step_free, api->micro_step);
    api->micro_step_is_placed = false;
    const Settings *settings = api->job.settings;
    const Model *model = api->job.stored->model;
    Backend *backend = api->engine->backend;
    MicroStep *micro = micro_step_new(backend, model, settings, shape, settings->optim.recompute == RECOMPUTE_LAYERS);
    if (settings->optim.recompute == RECOMPUTE_AUTO &&
        bytes_to_place(api->engine, micro->program) > placement_room(backend)) {
        micro_step_free(micro);
        micro = micro_step_new(backend, model, settings, shape, true);
    }
    api->micro_step = micro;
    return api->micro_step_is_placed = place_program(api, micro->program, "this batch", err);
}

bool step_api_forward(StepApi *api, const pawl_batch *given, bool trains, double weight, double *loss, Error *err)
{
    AUTO_CALLER_BATCH batch = {0};
    if (api->stage == STAGE_AWAITS_BACKWARD)
        return refuse(err, "the last pawl_forward() still awaits its pawl_backward()");
    if (!isfinite(weight))
        return refuse(err, "the weight of the loss is not finite");
    if (!caller_batch_read(&batch, given, api->job.stored->model, err) ||
        (trains && !step_api_allocate_optimizer(api, err)))
        return false;
    api->stage = STAGE_NONE;
    if (!compile_micro_step(api, micro_step_shape(&batch, trains), err))
        return false;
    Slice slice = {.first = api->next_example,
                   .dropout_key = progress_next_step(api->job.progress, api->job.settings).dropout_key};
    *loss = micro_step_forward(api->micro_step, &batch, slice, weight);
    if (!program_check(api->micro_step->program, err))
        return false;
    api->last = (struct BatchTotals){(int64_t)batch.given.examples, batch.encoder.ids.count, batch.decoder.ids.count,
                                     weight * *loss};
    api->stage = trains ? STAGE_AWAITS_BACKWARD : STAGE_READABLE;
    return true;
}

static bool check_place(const StepApi *api, int place, size_t count, Error *err)
{
    if (place < 0 || place >= HOOK_COUNT)
        return refuse(err, "%d is not a place that pawl %s knows", place, pawl_version());
    if (!present(api->micro_step->open_hooks[place].value))
        return refuse(err, "the last batch did not pass through %s", place_names[place]);
    return count == (size_t)api->micro_step->floats[place] ||
           refuse(err, "the last batch has %" PRId64 " floats at %s, not %zu", api->micro_step->floats[place],
                  place_names[place], count);
}

bool step_api_read(StepApi *api, int place, float *values, size_t count, Error *err)
{
    if (api->stage == STAGE_NONE)
        return refuse(err, "pawl_read() must follow pawl_forward() or pawl_evaluate()");
    if (!check_place(api, place, count, err))
        return false;
    program_read(api->micro_step->program, api->micro_step->open_hooks[place].value, values);
    return program_check(api->micro_step->program, err);
}

bool step_api_add_gradient(StepApi *api, int place, const float *gradient, size_t count, Error *err)
{
    if (api->stage != STAGE_AWAITS_BACKWARD)
        return refuse(err, "pawl_add_gradient() must come between pawl_forward() and pawl_backward()");
    if (!check_place(api, place, count, err))
        return false;
    micro_step_add_gradient(api->micro_step, place, gradient);
    return true;
}

bool step_api_backward(StepApi *api, Error *err)
{
    if (api->stage != STAGE_AWAITS_BACKWARD)
        return refuse(err, "each pawl_backward() must follow a pawl_forward() of its own");
    micro_step_backward(api->micro_step);
    api->stage = STAGE_HAS_GRADIENTS;
    api->next_example += api->last.examples;
    if (api->micro_step->shape.freezes_weights)
        return true;
    for (int64_t p = 0; p < api->job.stored->model->params.count; p++)
        api->has_gradient[p] |= api->micro_step->gets_gradient[p];
    api->step.examples += api->last.examples;
    api->step.source_tokens += api->last.source_tokens;
    api->step.target_tokens += api->last.target_tokens;
    api->step.loss += api->last.loss;
    return true;
}

bool step_api_read_gradient(StepApi *api, int place, float *gradient, size_t count, Error *err)
{
    if (api->stage != STAGE_HAS_GRADIENTS)
        return refuse(err, "pawl_read_gradient() must follow pawl_backward()");
    if (!check_place(api, place, count, err))
        return false;
    program_read(api->micro_step->program, api->micro_step->open_hooks[place].gradient, gradient);
    return program_check(api->micro_step->program, err);
}

bool step_api_seek(StepApi *api, int64_t examples, Error *err)
{
    if (examples < 0 || examples > INT32_MAX)
        return refuse(err, "pawl_seek() takes from 0 to 2^31 - 1 examples, not %" PRId64, examples);
    if (api->stage == STAGE_AWAITS_BACKWARD)
        api->stage = STAGE_NONE; /* only the backward pass adds to the step's gradients */
    api->next_example = examples;
    return true;
}

static bool compile_update(StepApi *api, Error *err)
{
    int64_t model_params = api->job.stored->model->params.count;
    if (api->updater && memcmp(api->updater->has_gradient, api->has_gradient, model_params * sizeof(bool)) == 0)
        return true;
    RELEASE(updater_free, api->updater);
    Updater *updater =
        updater_new(api->engine->backend, api->job.settings, &api->params, model_params, api->has_gradient);
    if (place_program(api, updater->program, "the update", err))
        return (api->updater = updater);
    updater_free(updater);
    return false;
}

static bool check_update_is_due(const StepApi *api, Error *err)
{
    const TrainJob *job = &api->job;
    if (api->stage == STAGE_AWAITS_BACKWARD || api->step.examples == 0)
        return refuse(err, "pawl_update() must follow pawl_backward()");
    return job->progress->step < job->settings->optim.total_steps ||
           refuse(err, "the run has made its %" PRId64 " updates; raise optim.total_steps to train on",
                  job->settings->optim.total_steps);
}

static bool start_folder(StepApi *api, Error *err)
{
    int64_t bytes = device_trained_bytes(&api->params) + device_tensors_bytes(&api->engine->optimizer.params);
    return !api->job.folder || api->folder_started || (api->folder_started = job_start_folder(&api->job, bytes, err));
}

bool step_api_update(StepApi *api, StepResult *result, Error *err)
{
    const TrainJob *job = &api->job;
    if (!check_update_is_due(api, err) || !compile_update(api, err) || !start_folder(api, err))
        return false;
    *result = updater_run(api->updater, api->caller_arrays.items, progress_next_step(job->progress, job->settings),
                          api->step.loss);
    if (!program_check(api->updater->program, err))
        return false;
    progress_count_step(job->progress, result, job->reporter);

    double now = machine_seconds();
    Batch sizes = {.examples = api->step.examples,
                   .source.count = api->step.source_tokens,
                   .target.count = api->step.target_tokens};
    logger_step(&api->logger, result, &sizes, now - api->step_began);
    api->step_began = now;
    api->step = (struct BatchTotals){0};
    api->next_example = 0;
    memset(api->has_gradient, 0, job->stored->model->params.count * sizeof(bool));
    return true;
}
