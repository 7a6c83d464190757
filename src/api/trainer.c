/* Training: a whole run, or one step at a time through train/step_api/. */
#include "api/model.h"
#include "tools/tools.h"

pawl_error *pawl_train(const char *const *settings, pawl_listener *listener, void *context, int *complete)
{
    BEGIN_CALL;
    Audience audience;
    audience_begin(&audience, listener, context);
    AUTO(Settings) *parsed = call_settings(COMMAND_TRAIN, settings, &audience.reporter, &err);
    audience.settings = parsed;
    TrainOutcome outcome = {.complete = true};
    bool ran = parsed && (parsed->eval_only || parsed->predict_only ? evaluate_instead(parsed, &audience.hooks, &err)
                                                                    : train(parsed, &audience.hooks, &outcome, &err));
    if (complete)
        *complete = ran && outcome.complete;
    return call_result(ran, &err);
}

struct pawl_trainer {
    pawl_model *model;
};

/* The other keys concern the data or the training loop, which are the caller's. */
// clang-format off
static const char *const KEYS[] = {
    "-optim.batch_size", "-optim.grad_acc", "-optim.epochs", "-optim.total_tokens", "-optim.total_hours", "optim.",
    "model.", "lora.", "out", "seed", "device", "precision", "threads", "checkpoint.keep_last", "checkpoint.keep_every",
    NULL,
};
// clang-format on

static bool start(pawl_model *model, const char *const *words, Error *err)
{
    Audience *audience = &model->audience;
    audience->settings = model->settings = call_settings(COMMAND_TRAIN, words, &audience->reporter, err);
    if (!model->settings || !call_check_keys("pawl_trainer_open", model->settings, KEYS, err))
        return false;
    model->step_api = step_api_open(model->settings, &audience->hooks, err);
    if (!model->step_api)
        return false;
    model->loaded = &model->step_api->loaded;
    model_handle_name(model, model->settings->model.name);
    return true;
}

pawl_error *pawl_trainer_open(const char *const *settings, pawl_listener *listener, void *context,
                              pawl_trainer **trainer)
{
    BEGIN_CALL;
    if (!REQUIRE(&err, trainer))
        return call_result(false, &err);
    AUTO(pawl_model) *model = model_handle_new(listener, context);
    *trainer = start(model, settings, &err) ? NEW(pawl_trainer) : NULL;
    if (*trainer)
        (*trainer)->model = TAKE(model);
    return call_result(*trainer, &err);
}

void pawl_trainer_close(pawl_trainer *trainer)
{
    if (trainer)
        model_handle_free(trainer->model);
    free(trainer);
}

pawl_model *pawl_trainer_model(pawl_trainer *trainer)
{
    return trainer ? trainer->model : NULL;
}

int64_t pawl_trainer_step(const pawl_trainer *trainer)
{
    return trainer ? trainer->model->step_api->job.progress->step : 0;
}

pawl_error *pawl_trainer_add_parameter(pawl_trainer *trainer, const char *name, int64_t rows, int64_t columns,
                                       float *values, float *gradient)
{
    BEGIN_CALL;
    return call_result(REQUIRE(&err, trainer, name, values, gradient) &&
                           step_api_add_parameter(trainer->model->step_api, name, rows, columns,
                                                  (CallerArrays){values, gradient}, &err),
                       &err);
}

pawl_error *pawl_trainer_save(pawl_trainer *trainer)
{
    BEGIN_CALL;
    return call_result(REQUIRE(&err, trainer) && step_api_save(trainer->model->step_api, &err), &err);
}

pawl_error *pawl_forward(pawl_trainer *trainer, const pawl_batch *batch, double weight, double *loss)
{
    BEGIN_CALL;
    double unwanted;
    return call_result(REQUIRE(&err, trainer, batch) && step_api_forward(trainer->model->step_api, batch, true, weight,
                                                                         loss ? loss : &unwanted, &err),
                       &err);
}

pawl_error *pawl_evaluate(pawl_trainer *trainer, const pawl_batch *batch, double *loss)
{
    BEGIN_CALL;
    double unwanted;
    return call_result(REQUIRE(&err, trainer, batch) &&
                           step_api_forward(trainer->model->step_api, batch, false, 1, loss ? loss : &unwanted, &err),
                       &err);
}

pawl_error *pawl_read(pawl_trainer *trainer, int place, float *values, size_t count)
{
    BEGIN_CALL;
    return call_result(
        REQUIRE(&err, trainer, values) && step_api_read(trainer->model->step_api, place, values, count, &err), &err);
}

pawl_error *pawl_add_gradient(pawl_trainer *trainer, int place, const float *gradient, size_t count)
{
    BEGIN_CALL;
    return call_result(REQUIRE(&err, trainer, gradient) &&
                           step_api_add_gradient(trainer->model->step_api, place, gradient, count, &err),
                       &err);
}

pawl_error *pawl_backward(pawl_trainer *trainer)
{
    BEGIN_CALL;
    return call_result(REQUIRE(&err, trainer) && step_api_backward(trainer->model->step_api, &err), &err);
}

pawl_error *pawl_read_gradient(pawl_trainer *trainer, int place, float *gradient, size_t count)
{
    BEGIN_CALL;
    return call_result(REQUIRE(&err, trainer, gradient) &&
                           step_api_read_gradient(trainer->model->step_api, place, gradient, count, &err),
                       &err);
}

pawl_error *pawl_seek(pawl_trainer *trainer, int64_t examples)
{
    BEGIN_CALL;
    return call_result(REQUIRE(&err, trainer) && step_api_seek(trainer->model->step_api, examples, &err), &err);
}

pawl_error *pawl_update(pawl_trainer *trainer, double *norm)
{
    BEGIN_CALL;
    StepResult result;
    bool updated = REQUIRE(&err, trainer) && step_api_update(trainer->model->step_api, &result, &err);
    if (updated && norm)
        *norm = result.grad_l2;
    return call_result(updated, &err);
}
