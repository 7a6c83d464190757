/* Training one step at a time, through train/step_api/. */
#include "api/model.h"

struct pawl_trainer {
    pawl_model model;
};

static bool start(const void *arguments, Error *err)
{
    /* The other keys concern the data or the training loop, which are the caller's. */
    // clang-format off
    static const char *const keys[] = {
        "-optim.batch_size", "-optim.grad_acc", "-optim.epochs", "-optim.total_tokens", "-optim.total_hours", "optim.",
        "model.", "lora.", "out", "seed", "device", "precision", "threads", "checkpoint.keep_last",
        "checkpoint.keep_every", NULL,
    };
    // clang-format on
    const Opening *opening = arguments;
    pawl_model *model = opening->model;
    Session *session = model->session;
    const char *function = opening->is_tuned ? "pawl_trainer_load" : "pawl_trainer_open";
    session->settings = model->settings = call_settings(function, COMMAND_TRAIN, opening->settings, keys, session, err);
    model->step_api = model->settings ? step_api_open(model->settings, &session->hooks, opening->is_tuned, err) : NULL;
    if (!model->step_api)
        return false;
    model->loaded = &model->step_api->loaded;
    model_handle_name(model, model->settings->model.name);
    session->has_work_to_lose = true;
    return true;
}

pawl_error *pawl_trainer_open(const char *const *settings, pawl_listener *listener, void *context,
                              pawl_trainer **trainer)
{
    REQUIRE(trainer);
    pawl_model *model;
    pawl_error *error =
        model_handle_open(start, (Opening){.settings = settings}, (Subscriber){listener, context}, &model);
    *trainer = (pawl_trainer *)model;
    return error;
}

pawl_error *pawl_trainer_load(const char *const *settings, pawl_listener *listener, void *context,
                              pawl_trainer **trainer)
{
    REQUIRE(trainer);
    Opening opening = {.settings = settings, .is_cancellable = true, .is_tuned = true};
    Subscriber subscriber = {listener, context};
    pawl_model *model;
    pawl_error *error = model_handle_open(start, opening, subscriber, &model);
    if (model)
        model->session->subscriber = subscriber;
    *trainer = (pawl_trainer *)model;
    return error;
}

void pawl_trainer_close(pawl_trainer *trainer)
{
    if (trainer)
        model_handle_close(&trainer->model);
}

pawl_model *pawl_trainer_model(pawl_trainer *trainer)
{
    return trainer ? &trainer->model : NULL;
}

int64_t pawl_trainer_step(const pawl_trainer *trainer)
{
    return trainer ? trainer->model.step_api->job.progress->step : 0;
}

/* One call of the step API, with the arguments that it has. */
typedef struct {
    enum { ADD_PARAMETER, SAVE, FORWARD, EVALUATE, SEEK, READ, ADD_GRADIENT, BACKWARD, READ_GRADIENT, UPDATE } action;
    StepApi *api;

    const char *name;
    int64_t rows, columns;
    CallerArrays arrays;

    const pawl_batch *batch;
    double weight;
    double *figure; /* the loss or the norm; it may be NULL */

    int64_t examples;

    int place;
    size_t count;
    const float *from;
    float *to;
} Order;

static bool carry_out(const void *arguments, Error *err)
{
    const Order *o = arguments;
    double unwanted, *figure = o->figure ? o->figure : &unwanted;
    StepResult result;
    switch (o->action) {
    case ADD_PARAMETER:
        return step_api_add_parameter(o->api, o->name, o->rows, o->columns, o->arrays, err);
    case SAVE:
        return step_api_save(o->api, err);
    case FORWARD:
    case EVALUATE:
        return step_api_forward(o->api, o->batch, o->action == FORWARD, o->weight, figure, err);
    case SEEK:
        return step_api_seek(o->api, o->examples, err);
    case READ:
        return step_api_read(o->api, o->place, o->to, o->count, err);
    case ADD_GRADIENT:
        return step_api_add_gradient(o->api, o->place, o->from, o->count, err);
    case BACKWARD:
        return step_api_backward(o->api, err);
    case READ_GRADIENT:
        return step_api_read_gradient(o->api, o->place, o->to, o->count, err);
    case UPDATE:
        if (!step_api_update(o->api, &result, err))
            return false;
        *figure = result.grad_l2;
        return true;
    }
    __builtin_unreachable();
}

static pawl_error *call(pawl_trainer *trainer, Order order)
{
    order.api = trainer->model.step_api;
    return call_run(trainer->model.session, NULL, carry_out, &order);
}

pawl_error *pawl_trainer_add_parameter(pawl_trainer *trainer, const char *name, int64_t rows, int64_t columns,
                                       float *values, float *gradient)
{
    REQUIRE(trainer, name, values, gradient);
    return call(trainer, (Order){ADD_PARAMETER, .name = name, rows, columns, {values, gradient}});
}

pawl_error *pawl_trainer_save(pawl_trainer *trainer)
{
    REQUIRE(trainer);
    return call(trainer, (Order){.action = SAVE});
}

pawl_error *pawl_forward(pawl_trainer *trainer, const pawl_batch *batch, double weight, double *loss)
{
    REQUIRE(trainer, batch);
    return call(trainer, (Order){FORWARD, .batch = batch, weight, loss});
}

pawl_error *pawl_evaluate(pawl_trainer *trainer, const pawl_batch *batch, double *loss)
{
    REQUIRE(trainer, batch);
    return call(trainer, (Order){EVALUATE, .batch = batch, 1, loss});
}

pawl_error *pawl_read(pawl_trainer *trainer, int place, float *values, size_t count)
{
    REQUIRE(trainer, values);
    return call(trainer, (Order){READ, .place = place, count, .to = values});
}

pawl_error *pawl_add_gradient(pawl_trainer *trainer, int place, const float *gradient, size_t count)
{
    REQUIRE(trainer, gradient);
    return call(trainer, (Order){ADD_GRADIENT, .place = place, count, .from = gradient});
}

pawl_error *pawl_backward(pawl_trainer *trainer)
{
    REQUIRE(trainer);
    return call(trainer, (Order){.action = BACKWARD});
}

pawl_error *pawl_read_gradient(pawl_trainer *trainer, int place, float *gradient, size_t count)
{
    REQUIRE(trainer, gradient);
    return call(trainer, (Order){READ_GRADIENT, .place = place, count, .to = gradient});
}

pawl_error *pawl_seek(pawl_trainer *trainer, int64_t examples)
{
    REQUIRE(trainer);
    return call(trainer, (Order){SEEK, .examples = examples});
}

pawl_error *pawl_update(pawl_trainer *trainer, double *norm)
{
    REQUIRE(trainer);
    return call(trainer, (Order){UPDATE, .figure = norm});
}
