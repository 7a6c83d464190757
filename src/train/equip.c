/* From a settled recipe to a device that holds the weights, the optimizer's state and the planned programs. */
#include "base/words.h"
#include "models/weights.h"
#include "train/budget.h"
#include "train/run.h"

static int64_t stored_micro_batches(const Checkpoint *checkpoint)
{
    return json_as_integer(json_get(state_settings(checkpoint->state), "optim.grad_acc"), 1);
}

static void report_new_rounding(const Run *run)
{
    AUTO_FREE char *arithmetic = describe_arithmetic(run->backend);
    const char *before = state_arithmetic(run->own->state);
    if (!equal(arithmetic, before))
        report_note(run->reporter, "the run moves from %s to %s, so it continues equal to rounding, not to the bit",
                    before, arithmetic);
    if (run->stepper->micro_batches != stored_micro_batches(run->own))
        report_note(run->reporter,
                    "optim.grad_acc changes from %" PRId64 " to %" PRId64
                    ", so the run continues equal to rounding, not to the bit",
                    stored_micro_batches(run->own), run->stepper->micro_batches);
}

static bool plan_step(Run *run, Error *err)
{
    Settings *settings = run->settings;
    StepShape shape = {settings->optim.batch_size, settings->optim.grad_acc, .limits = stream_limits(run->examples)};
    if (shape.batch_size * max64(shape.limits.source, shape.limits.target) > INT32_MAX)
        return refuse(err, "optim.batch_size=%" PRId64 " would put more than 2^31 tokens in one batch",
                      shape.batch_size);
    /* The same request gets the same split as before, however much memory is free today. */
    bool same_request =
        !settings_given(settings, "optim.grad_acc") || shape.micro_batches == run->progress.grad_acc_asked;
    bool keeps_split = run_predecessor(run) && same_request;
    if (keeps_split)
        shape.micro_batches = stored_micro_batches(run_predecessor(run));
    else
        run->progress.grad_acc_asked = shape.micro_batches;

    if (!optimizer_check(settings, &run->stored->model->params, err))
        return false;
    if (!budget_check_model(run->backend, run->stored->model, settings, true, err)) {
        adapt_offer(run, err);
        return false;
    }
    run->stepper = budget_plan_step(run->backend, run->stored->model, settings, shape, keeps_split, err);
    if (!run->stepper)
        return false;
    if (run->stepper->recomputes && settings->optim.recompute == RECOMPUTE_AUTO)
        report_note(run->reporter, "to save memory, each layer is computed again in the backward pass "
                                   "(optim.recompute); that takes time, and changes no result");
    if (run->stepper->micro_batches > shape.micro_batches)
        report_note(run->reporter,
                    "optim.grad_acc is raised from %" PRId64 " to %" PRId64 " to fit memory; the update is the same",
                    shape.micro_batches, run->stepper->micro_batches);
    settings_choose(settings, "optim.grad_acc", json_new_integer(run->stepper->micro_batches));
    if (run->own)
        report_new_rounding(run);
    return true;
}

static bool allocate_device(Run *run, Error *err)
{
    const Model *model = run->stored->model;
    Program *program = run->stepper->program;
    int64_t arena_bytes = program_arena_bytes(program);
    if (run->held_out) {
        int64_t examples = ceil_div(run->settings->optim.batch_size, run->stepper->micro_batches);
        run->evaluator = evaluator_new(run->backend, model, stream_limits(run->held_out), examples, arena_bytes);
        arena_bytes = max64(arena_bytes, program_arena_bytes(run->evaluator->program));
    }
    int64_t held = device_tensors_bytes(&model->params) + device_tensors_bytes(&program_graph(program)->state);
    if (!scorer_fit_arena(&run->scorer, run->backend, held, &arena_bytes, err))
        return false;
    return (run->weights = device_tensors_new(run->backend, &model->params, "the weights", err)) &&
           (run->moments =
                device_tensors_new(run->backend, &program_graph(program)->state, "the optimizer's state", err)) &&
           (run->arena = device_block_new(run->backend, arena_bytes, "activations and gradients", err)) &&
           program_place(program, run->arena, run->weights, run->moments, err) &&
           (!run->evaluator || program_place(run->evaluator->program, run->arena, run->weights, NULL, err));
}

static bool load_weights(Run *run, Error *err)
{
    const StoredModel *stored = run->stored;
    AUTO(TensorSet) *initial = stored->weights ? NULL : model_initial_weights(stored->model, run->settings->seed);
    return weights_load(run->weights, initial ? initial : stored->weights, err);
}

static bool holds_exactly(const TensorSet *stored, const Params *wanted)
{
    for (int64_t i = 0; i < wanted->count; i++)
        if (tensors_find(stored, wanted->items[i].name) < 0)
            return false;
    return stored->count == wanted->count;
}

static bool load_moments(Run *run, Error *err)
{
    if (!run_predecessor(run) && !run->foreign)
        return true;
    AUTO(TensorSet) *ours = run->foreign ? NULL : checkpoint_open_optimizer(run_predecessor(run), err);
    TensorSet *stored = run->foreign ? run->foreign->optimizer : ours;
    if (!stored)
        return false;
    if (run->own || holds_exactly(stored, &run->moments->params))
        return weights_load(run->moments, stored, err);
    report_note(run->reporter, "%s was trained with another kind of optimizer, so optim.name=%s starts fresh",
                run->settings->resume_from, settings_text(run->settings, "optim.name"));
    run->progress.updates = 0;
    return true;
}

bool equip_run(Run *run, Error *err)
{
    if (!scorer_settle(&run->scorer, run->settings, run->stored, run->held_out, err) || !plan_step(run, err))
        return false;
    json_free(run->progress.cursor);
    run->progress.cursor = stream_cursor(run->examples);
    /* Not before an evaluation: if that fails, the cursor is taken anew, and must not have moved. */
    bool step_is_next = run->progress.step < run->settings->optim.total_steps && !run->progress.evaluation_due;
    if (step_is_next && !stream_next(run->examples, run->settings->optim.batch_size, &run->first_batch, err) &&
        !run->own)
        return false; /* a run that exists meets the failure again in the loop, which saves what a repair needs */
    if (!allocate_device(run, err) || !load_weights(run, err) || !load_moments(run, err))
        return false;
    stepper_measure(run->stepper);
    return true;
}
