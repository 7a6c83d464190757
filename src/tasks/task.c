#include "tasks/task.h"

#include "models/family.h"

const Task *const all_tasks[] = {
    [TASK_PT] = &denoise_task, [TASK_FT] = &seq2seq_task, [TASK_LM] = &lm_task, [TASK_TABLES] = &tables_task, NULL,
};

const Task *task_of(const Settings *settings)
{
    return all_tasks[settings->task];
}

const TaskData *task_data(const Settings *settings)
{
    return &task_of(settings)->data;
}

const Task *task_default_for(const Model *model)
{
    for (const Task *const *task = all_tasks; *task; task++)
        if ((*task)->is_default_for && (*task)->is_default_for(model))
            return *task;
    return &denoise_task;
}

const Task *task_that_predicts(const Model *model)
{
    return task_default_for(model)->predict ? task_default_for(model) : &seq2seq_task;
}

bool task_check_model(const Settings *settings, const Model *model, const char *name, Error *err)
{
    const Task *task = task_of(settings), *usual = task_default_for(model);
    if (model->family->input_kind && task != usual)
        return refuse(err, "%s reads %s, so it needs task=%s", name, model->family->input_kind, usual->name);
    if (task->check_model && !task->check_model(model, name, err))
        return false;
    if (settings_origin(settings, "model.head_init") == ORIGIN_TYPED && !model->family->has_encoder)
        return refuse(err, "model.head_init has no effect on %s", name);
    return true;
}

bool task_check_positions(const Settings *settings, const Model *model, const char *name, Error *err)
{
    if (model->family->has_encoder || model->family->input_kind || !model->max_positions)
        return true;
    const Task *task = task_of(settings);
    ExampleLimits limits = task->limits(settings, model);
    int64_t tokens = limits.source + limits.target - 1; /* the last token is only predicted */
    return tokens <= model->max_positions ||
           refuse(err,
                  "examples have up to %" PRId64 " tokens, but %s has positions for only %" PRId64 " tokens; lower %s",
                  tokens, name, model->max_positions,
                  task->target_length_key ? task->target_length_key : "their length");
}

static void propose_length(Json *defaults, const char *key, int64_t length)
{
    if (length > 0)
        json_set(defaults, key, json_new_integer(length));
}

Json *task_model_defaults(const Settings *settings, const Model *model, const char *name)
{
    Json *defaults = json_new_object();
    propose_length(defaults, "data.input_length", model->usual.text);
    propose_length(defaults, "data.max_seq_len", model->usual.source);
    propose_length(defaults, "data.max_target_len", model->usual.target);
    if (task_of(settings)->model_defaults)
        task_of(settings)->model_defaults(model, name, defaults);
    return defaults;
}

int32_t *synthetic_ids(const Model *model, int64_t count, Random *random)
{
    int32_t *ids = NEW_ARRAY(int32_t, count);
    for (int64_t i = 0; i < count; i++) {
        ids[i] = (int32_t)random_below(random, model->vocabulary);
        if (model_ends_at(model, ids[i])) /* which would cut attention short */
            ids[i] = (int32_t)((ids[i] + 1) % model->vocabulary);
    }
    return ids;
}

static void add_random_pair(const Model *model, ExampleLimits limits, Random *random, Batch *batch)
{
    AUTO_FREE int32_t *ids = synthetic_ids(model, limits.source + limits.target, random);
    batch_add(batch, ids, limits.source, ids + limits.source, limits.target);
}

Batch task_synthetic_batch(const Settings *settings, const Model *model, ExampleLimits limits, int64_t examples)
{
    const Task *task = task_of(settings);
    Random random = {.key = (uint64_t)settings->seed};
    Batch batch = {0};
    while (batch.examples < examples)
        (task->add_synthetic ? task->add_synthetic : add_random_pair)(model, limits, &random, &batch);
    return batch;
}

StreamOptions stream_options(const Settings *settings, const StoredModel *stored, Split split)
{
    int64_t threads = max64(min64(settings->threads, settings->data.num_workers), 1);
    return (StreamOptions){split,
                           stored->tokenizer,
                           stored->model->vocabulary,
                           .source_is_prompt = !stored->model->family->has_encoder,
                           .max_positions = stored->model->max_positions,
                           .threads = (int)threads,
                           .model_traits = stored->model->traits};
}

bool task_open_scorer(Scorer *scorer, const Settings *settings, const StoredModel *stored, Stream *held_out, Error *err)
{
    *scorer = (Scorer){.stored = stored, .held_out = held_out, .most_examples = most_held_out_examples(settings)};
    if (!metrics_choose(settings->eval.metrics, &scorer->metrics, err))
        return false;
    if (!held_out && scorer->metrics.named && settings_origin(settings, "eval.metrics") == ORIGIN_TYPED)
        return refuse(err, "eval.metrics has no effect, because %s",
                      settings->eval.steps == 0 ? "eval.steps=0" : "there is no held-out data; data.valid= names some");
    if (!held_out)
        return check_no_generation_keys(settings, "nothing is evaluated", err);
    const Task *task = task_of(settings);
    return task->choose_scorer ? task->choose_scorer(scorer, settings, err)
                               : scorer_use_generation(scorer, settings, false, 0, err);
}
