/* Opening and saving a model, and reading its weights. */
#include "api/model.h"

#include "eval/inference.h"
#include "models/import.h"
#include "models/tables.h"

pawl_error *model_handle_open(Work *load, Opening opening, Subscriber subscriber, pawl_model **model)
{
    opening.model = calloc(1, sizeof *opening.model);
    Subscriber lasting = opening.is_cancellable ? (Subscriber){0} : subscriber;
    Session *session = opening.model ? opening.model->session = session_new(lasting.listener, lasting.context) : NULL;
    pawl_error *error = call_run(session, opening.is_cancellable ? &subscriber : NULL, load, &opening);
    if (error && opening.model)
        model_handle_close(TAKE(opening.model));
    *model = opening.model;
    return error;
}

void model_handle_name(pawl_model *model, const char *name)
{
    model->name = string_copy(name);
    model->config = json_indented(model->loaded->stored->model->config);
}

static bool release(const void *arguments, Error *err)
{
    (void)err;
    pawl_model *model = *(pawl_model *const *)arguments;
    RELEASE(chat_close, model->chat);
    RELEASE(settings_free, model->chat_settings);
    if (model->step_api)
        step_api_close(model->step_api);
    else
        RELEASE(loaded_model_close, model->loaded);
    RELEASE(settings_free, model->settings);
    return true;
}

void model_handle_close(pawl_model *model)
{
    pawl_error_free(call_run(model->session, NULL, release, &model));
    session_free(model->session);
    free(model->name);
    free(model->config);
    free(model);
}

static bool load(const void *arguments, Error *err)
{
    const Opening *opening = arguments;
    pawl_model *model = opening->model;
    model->settings =
        call_settings("pawl_model_open", COMMAND_GENERATE | COMMAND_ASK, opening->settings,
                      KEYS("device", "precision", "threads", "dtype", "model.", "lora.", "data."), model->session, err);
    model->loaded =
        model->settings ? loaded_model_open(model->settings, opening->name, &model->session->reporter, err) : NULL;
    if (!model->loaded)
        return false;
    if (table_traits(model->loaded->stored->model))
        settings_choose_task(model->settings, "tables");
    else if (settings_given(model->settings, "data.max_seq_len"))
        return refuse(err, "data.max_seq_len has no effect on %s, which reads no tables", opening->name);
    model_handle_name(model, opening->name);
    return true;
}

pawl_error *pawl_model_open(const char *name, const char *const *settings, pawl_listener *listener, void *context,
                            pawl_model **model)
{
    REQUIRE(model);
    *model = NULL;
    REQUIRE(name);
    return model_handle_open(load, (Opening){.name = name, settings}, (Subscriber){listener, context}, model);
}

pawl_error *pawl_model_load(const char *name, const char *const *settings, pawl_listener *listener, void *context,
                            pawl_model **model)
{
    REQUIRE(name, model);
    Opening opening = {.name = name, settings, .is_cancellable = true};
    return model_handle_open(load, opening, (Subscriber){listener, context}, model);
}

void pawl_model_close(pawl_model *model)
{
    if (model && !model->step_api)
        model_handle_close(model);
}

const char *pawl_model_config(const pawl_model *model)
{
    return model ? model->config : NULL;
}

const char *pawl_model_folder(const pawl_model *model)
{
    return model ? model->loaded->stored->folder : NULL;
}

int64_t pawl_model_width(const pawl_model *model)
{
    return model ? inference_width(model->loaded->stored->model, INFER_STATES) : 0;
}

typedef struct {
    pawl_model *model;
    const char *name;
    float *values;
    size_t count;
} Arguments;

static bool save(const void *arguments, Error *err)
{
    const Arguments *given = arguments;
    const pawl_model *model = given->model;
    const StoredModel *stored = model->loaded->stored;
    AUTO(TensorSet) *trained = model->step_api ? step_api_weights(model->step_api) : NULL;
    AUTO(TensorSet) *caller_weights = model->step_api ? step_api_caller_weights(model->step_api) : NULL;
    if (!model->step_api && !checkpoint_open_caller_weights(stored->folder, &caller_weights, err))
        return false;
    Snapshot snapshot = {.model = stored->model,
                         .adapter = stored->adapter,
                         .tokenizer = stored->tokenizer,
                         .generation = stored->generation,
                         .notices = stored->notices,
                         .weights = trained ? trained : stored->weights,
                         .caller_weights = caller_weights};
    AUTO(Staging) *staging = staging_begin(disk_system(), given->name, err);
    return staging && checkpoint_write_model(staging, &snapshot, err) && staging_publish(staging, err);
}

pawl_error *pawl_model_save(pawl_model *model, const char *folder)
{
    REQUIRE(model, folder);
    return call_run(model->session, NULL, save, &(Arguments){model, .name = folder});
}

static bool list_weights(const void *arguments, Error *err)
{
    (void)err;
    const pawl_model *model = arguments;
    const Params *params = &model->loaded->stored->model->params;
    Json *shapes = json_new_object();
    for (int64_t p = 0; p < params->count; p++) {
        TensorInfo info = param_info(&params->items[p]);
        Json *shape = json_set(shapes, info.name, json_new_array());
        for (int axis = 0; axis < info.rank; axis++)
            json_push(shape, json_new_integer(info.shape[axis]));
    }
    return call_result(model->session, shapes);
}

pawl_error *pawl_weight_shapes(pawl_model *model, char **json)
{
    REQUIRE(model, json);
    return call_for_json(model->session, NULL, list_weights, model, json);
}

static bool read_weight(const void *arguments, Error *err)
{
    const Arguments *given = arguments;
    const pawl_model *model = given->model;
    AUTO(TensorSet) *trained = model->step_api ? step_api_weights(model->step_api) : NULL;
    TensorSet *weights = trained && tensors_find(trained, given->name) >= 0 ? trained : model->loaded->stored->weights;
    int index = weights ? tensors_find(weights, given->name) : -1;
    if (index < 0)
        return refuse(err, "%s has no weight %.200s", model->name, given->name);
    int64_t count = tensor_elements(&weights->infos[index]);
    if (given->count != (size_t)count)
        return refuse(err, "%s has %" PRId64 " elements, not %zu", given->name, count, given->count);
    for (int64_t first = 0; first < count; first += TENSOR_PIECE)
        if (!weights->read(weights, index, first, min64(count - first, TENSOR_PIECE), given->values + first, err))
            return false;
    return true;
}

pawl_error *pawl_weight(pawl_model *model, const char *name, float *values, size_t count)
{
    REQUIRE(model, name, values);
    return call_run(model->session, NULL, read_weight, &(Arguments){model, name, values, count});
}
