/* The calls that make up a driven step, and the order that they must come in. */
#include <math.h>
#include <string.h>

#include "base/machine.h"
#include "store/model/placement.h"
#include "train/step_api/driven.h"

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

/* The arena only grows, so its pages are seldom new. When it does, the other program has to be compiled anew. */
static bool place_program(Driven *driven, Program *program, const char *purpose, Error *err)
{
    Engine *engine = driven->engine;
    if (engine_arena_bytes(engine) < program_arena_bytes(program)) {
        RELEASE(device_block_free, engine->arena); /* first, so that it counts as free */
        RELEASE(updater_free, driven->updater);
        driven->sweep_is_placed = false;
    }
    return check_device_memory(engine->backend, bytes_to_place(engine, program), purpose, err) &&
           engine_reserve_arena(engine, program_arena_bytes(program), purpose, err) &&
           engine_place(engine, program, err);
}

static bool plan_sweep(Driven *driven, SweepShape shape, Error *err)
{
    if (driven->sweep_is_placed && sweep_shapes_equal(&driven->sweep->shape, &shape))
        return true;
    RELEASE(sweep_free, driven->sweep);
    driven->sweep_is_placed = false;
    const Settings *settings = driven->job.settings;
    const Model *model = driven->job.stored->model;
    Backend *backend = driven->engine->backend;
    Sweep *sweep = sweep_new(backend, model, settings, shape, settings->optim.recompute == RECOMPUTE_LAYERS);
    if (settings->optim.recompute == RECOMPUTE_AUTO &&
        bytes_to_place(driven->engine, sweep->program) > placement_room(backend)) {
        sweep_free(sweep);
        sweep = sweep_new(backend, model, settings, shape, true);
    }
    driven->sweep = sweep;
    return driven->sweep_is_placed = place_program(driven, sweep->program, "this batch", err);
}

bool driven_forward(Driven *driven, const pawl_batch *given, bool trains, double weight, double *loss, Error *err)
{
    AUTO_DRIVEN_BATCH batch = {0};
    if (driven->stage == SWEEP_AWAITS_BACKWARD)
        return refuse(err, "the last pawl_forward() still awaits its pawl_backward()");
    if (!isfinite(weight))
        return refuse(err, "the weight of the loss is not finite");
    if (!driven_batch_read(&batch, given, driven->job.stored->model, err) ||
        (trains && !driven_make_state(driven, err)))
        return false;
    driven->stage = SWEEP_NONE;
    if (!plan_sweep(driven, sweep_shape(&batch, trains), err))
        return false;
    Slice slice = {.first = driven->step.examples,
                   .dropout_key = progress_next_step(driven->job.progress, driven->job.settings).dropout_key};
    *loss = sweep_forward(driven->sweep, &batch, slice, weight);
    if (!program_check(driven->sweep->program, err))
        return false;
    driven->last =
        (struct Tally){(int64_t)batch.given.examples, batch.encoder.ids.count, batch.decoder.ids.count, weight * *loss};
    driven->stage = trains ? SWEEP_AWAITS_BACKWARD : SWEEP_READABLE;
    return true;
}

static bool check_place(const Driven *driven, int place, size_t count, Error *err)
{
    if (place < 0 || place >= HOOK_COUNT)
        return refuse(err, "%d is not a place that pawl %s knows", place, pawl_version());
    if (!present(driven->sweep->probes[place].value))
        return refuse(err, "the last batch did not pass through %s", place_names[place]);
    return count == (size_t)driven->sweep->floats[place] ||
           refuse(err, "the last batch has %" PRId64 " floats at %s, not %zu", driven->sweep->floats[place],
                  place_names[place], count);
}

bool driven_read(Driven *driven, int place, float *values, size_t count, Error *err)
{
    if (driven->stage == SWEEP_NONE)
        return refuse(err, "pawl_read() must follow pawl_forward() or pawl_evaluate()");
    if (!check_place(driven, place, count, err))
        return false;
    program_read(driven->sweep->program, driven->sweep->probes[place].value, values);
    return program_check(driven->sweep->program, err);
}

bool driven_add_gradient(Driven *driven, int place, const float *gradient, size_t count, Error *err)
{
    if (driven->stage != SWEEP_AWAITS_BACKWARD)
        return refuse(err, "pawl_add_gradient() must come between pawl_forward() and pawl_backward()");
    if (!check_place(driven, place, count, err))
        return false;
    sweep_add_gradient(driven->sweep, place, gradient);
    return true;
}

bool driven_backward(Driven *driven, Error *err)
{
    if (driven->stage != SWEEP_AWAITS_BACKWARD)
        return refuse(err, "each pawl_backward() must follow a pawl_forward() of its own");
    sweep_backward(driven->sweep);
    for (int64_t p = 0; p < driven->job.stored->model->params.count; p++)
        driven->reached[p] |= driven->sweep->reaches[p];
    driven->step.examples += driven->last.examples;
    driven->step.source_tokens += driven->last.source_tokens;
    driven->step.target_tokens += driven->last.target_tokens;
    driven->step.loss += driven->last.loss;
    driven->stage = SWEEP_HAS_GRADIENTS;
    return true;
}

bool driven_read_gradient(Driven *driven, int place, float *gradient, size_t count, Error *err)
{
    if (driven->stage != SWEEP_HAS_GRADIENTS)
        return refuse(err, "pawl_read_gradient() must follow pawl_backward()");
    if (!check_place(driven, place, count, err))
        return false;
    program_read(driven->sweep->program, driven->sweep->probes[place].gradient, gradient);
    return program_check(driven->sweep->program, err);
}

static bool plan_update(Driven *driven, Error *err)
{
    int64_t first_own = driven->job.stored->model->params.count;
    if (driven->updater && memcmp(driven->updater->reached, driven->reached, first_own * sizeof(bool)) == 0)
        return true;
    RELEASE(updater_free, driven->updater);
    Updater *updater =
        updater_new(driven->engine->backend, driven->job.settings, &driven->params, first_own, driven->reached);
    if (place_program(driven, updater->program, "the update", err))
        return (driven->updater = updater);
    updater_free(updater);
    return false;
}

static bool check_update_is_due(const Driven *driven, Error *err)
{
    const TrainJob *job = &driven->job;
    if (driven->stage == SWEEP_AWAITS_BACKWARD || driven->step.examples == 0)
        return refuse(err, "pawl_update() must follow pawl_backward()");
    return job->progress->step < job->settings->optim.total_steps ||
           refuse(err, "the run has made its %" PRId64 " updates; raise optim.total_steps to train on",
                  job->settings->optim.total_steps);
}

static bool start_folder(Driven *driven, Error *err)
{
    int64_t bytes = device_trained_bytes(&driven->params) + device_tensors_bytes(&driven->engine->optimizer.params);
    return !driven->job.folder || driven->folder_started ||
           (driven->folder_started = job_start_folder(&driven->job, bytes, err));
}

bool driven_update(Driven *driven, StepResult *result, Error *err)
{
    const TrainJob *job = &driven->job;
    if (!check_update_is_due(driven, err) || !plan_update(driven, err) || !start_folder(driven, err))
        return false;
    *result = updater_run(driven->updater, driven->own.items, progress_next_step(job->progress, job->settings),
                          driven->step.loss);
    if (!program_check(driven->updater->program, err))
        return false;
    progress_count_step(job->progress, result, job->reporter);

    double now = machine_seconds();
    Batch sizes = {.examples = driven->step.examples,
                   .source.count = driven->step.source_tokens,
                   .target.count = driven->step.target_tokens};
    logger_step(&driven->logger, result, &sizes, now - driven->step_began);
    driven->step_began = now;
    driven->step = (struct Tally){0};
    memset(driven->reached, 0, job->stored->model->params.count * sizeof(bool));
    return true;
}
