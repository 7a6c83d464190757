/* Opening and saving a model. */
#include "api/model.h"
#include "models/tables.h"

pawl_model *model_handle_new(pawl_listener *listener, void *context)
{
    pawl_model *model = NEW(pawl_model);
    audience_begin(&model->audience, listener, context);
    return model;
}

void model_handle_name(pawl_model *model, const char *name)
{
    model->name = string_copy(name);
    model->config = json_indented(model->loaded->stored->model->config);
}

void model_handle_free(pawl_model *model)
{
    if (model->step_api)
        step_api_close(model->step_api);
    else
        RELEASE(loaded_model_close, model->loaded);
    RELEASE(settings_free, model->settings);
    free(model->name);
    free(model->config);
    free(model);
}

static bool load(pawl_model *model, const char *name, const char *const *words, Error *err)
{
    static const char *const keys[] = {"device", "precision", "threads", "model.", "lora.", "data.", NULL};
    Reporter *reporter = &model->audience.reporter;
    model->settings = call_settings(COMMAND_GENERATE | COMMAND_ASK, words, reporter, err);
    if (!model->settings || !call_check_keys("pawl_model_open", model->settings, keys, err))
        return false;
    model->loaded = loaded_model_open(model->settings, name, reporter, err);
    if (!model->loaded)
        return false;
    if (table_traits(model->loaded->stored->model))
        settings_choose_task(model->settings, "tables");
    else if (settings_given(model->settings, "data.max_seq_len"))
        return refuse(err, "data.max_seq_len has no effect on %s, which reads no tables", name);
    model_handle_name(model, name);
    return true;
}

pawl_error *pawl_model_open(const char *name, const char *const *settings, pawl_listener *listener, void *context,
                            pawl_model **model)
{
    BEGIN_CALL;
    if (!REQUIRE(&err, model))
        return call_result(false, &err);
    AUTO(pawl_model) *opened = model_handle_new(listener, context);
    *model = REQUIRE(&err, name) && load(opened, name, settings, &err) ? TAKE(opened) : NULL;
    return call_result(*model, &err);
}

void pawl_model_close(pawl_model *model)
{
    if (model && !model->step_api)
        model_handle_free(model);
}

static bool save(pawl_model *model, const char *folder, Error *err)
{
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
    AUTO(Staging) *staging = staging_begin(disk_system(), folder, err);
    return staging && checkpoint_write_model(staging, &snapshot, err) && staging_publish(staging, err);
}

pawl_error *pawl_model_save(pawl_model *model, const char *folder)
{
    BEGIN_CALL;
    return call_result(REQUIRE(&err, model, folder) && save(model, folder, &err), &err);
}

const char *pawl_model_config(const pawl_model *model)
{
    return model ? model->config : NULL;
}

int64_t pawl_model_width(const pawl_model *model)
{
    if (!model)
        return 0;
    const Param *param = model->loaded->stored->model->params.items;
    while (!param->row_is_token)
        param++;
    return param->cols;
}
