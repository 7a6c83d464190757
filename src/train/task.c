#include "train/task.h"

#include "models/tables.h"
#include "store/model/folder.h"

static bool is_open(const Settings *settings, const char *key)
{
    return settings_origin(settings, key) == ORIGIN_DEFAULT;
}

static void choose_task(Settings *settings, const Model *model)
{
    if (!is_open(settings, "task") || settings->task != TASK_PT)
        return;
    if (table_traits(model))
        settings_choose_task(settings, "tables");
    else if (!model->family->has_encoder)
        settings_choose_task(settings, "lm");
}

bool task_foresee(Settings *settings, const char *name)
{
    if (!is_open(settings, "task"))
        return true;
    ModelRequest request = model_request(settings, name);
    request.without_weights = request.without_tokenizer = true;
    Error ignored;
    AUTO(StoredModel) *stored = stored_model_open(&request, NULL, &ignored);
    if (stored)
        choose_task(settings, stored->model);
    return stored;
}

static bool check_task(const Settings *settings, const Model *model, const char *name, Error *err)
{
    if (settings->task != TASK_TABLES && table_traits(model))
        return refuse(err, "%s reads tables, so it needs task=tables", name);
    if (settings->task == TASK_TABLES && !table_traits(model))
        return refuse(err,
                      "task=tables needs a TAPAS or BERT model, as in model.name=google-bert/bert-base-uncased, and %s "
                      "is neither",
                      name);
    if (settings->task == TASK_TABLES && !table_traits(model)->head)
        return refuse(err, "%s has no heads yet; training with task=tables gives it some", name);
    if (settings->task == TASK_PT && !model->family->has_encoder)
        return refuse(err, "task=pt needs an encoder, and %s has none; it learns from text under task=lm", name);
    if (settings->task == TASK_LM && model->family->has_encoder)
        return refuse(err,
                      "task=lm needs a model without an encoder, such as gpt2-tiny, and %s has one; it learns from "
                      "text under task=pt",
                      name);
    if (settings_origin(settings, "model.head_init") == ORIGIN_TYPED && !model->family->has_encoder)
        return refuse(err, "model.head_init has no effect on %s", name);
    return settings_check_task(settings, err);
}

static void choose_length(Settings *settings, const char *key, int64_t usual)
{
    if (usual > 0 && is_open(settings, key))
        settings_choose(settings, key, json_new_integer(usual));
}

bool task_fit_model(Settings *settings, const Model *model, const char *name, Error *err)
{
    choose_task(settings, model);
    if (!check_task(settings, model, name, err))
        return false;
    choose_length(settings, "data.input_length", model->usual.text);
    choose_length(settings, "data.max_seq_len", model->usual.source);
    choose_length(settings, "data.max_target_len", model->usual.target);
    if (settings->task != TASK_LM)
        return true;

    AUTO(Json) *recipe = model_source(name) == SOURCE_PRESET ? model_preset_recipe(name) : NULL;
    for (JsonMember member = json_first(recipe); member.key; member = json_next(member))
        if (is_open(settings, member.key))
            settings_choose(settings, member.key, json_clone(member.value));
    if (is_open(settings, "data.input_length"))
        settings_choose(settings, "data.input_length", json_new_integer(max64(model->context, SHORTEST_INPUT)));
    return !model->longest || settings->data.input_length <= model->longest ||
           refuse(err, "data.input_length is %" PRId64 ", but %s has positions for only %" PRId64 " tokens",
                  settings->data.input_length, name, model->longest);
}
