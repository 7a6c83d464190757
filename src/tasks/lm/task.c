/* task=lm: a decoder learns to predict the next token of running text. */
#include "tasks/task.h"

#include "models/family.h"

/* A row is one token longer than what the model reads: its first token is only read, and its last only predicted. */
static void add_example(const Objective *self, const int32_t *row, int64_t length, uint64_t key, Batch *batch)
{
    (void)self, (void)key;
    batch_add(batch, row, 1, row + 1, length - 1);
}

static bool next_token(Objective *self, Error *err)
{
    (void)err;
    self->row_length = self->settings->data.input_length + 1;
    self->limits = (ExampleLimits){1, self->row_length - 1};
    self->add_example = add_example;
    return true;
}

static bool add_objectives(ObjectiveMix *mix, Objective common, Error *err)
{
    return objective_mix_add(mix, common, next_token, 1, err);
}

static bool is_default_for(const Model *model)
{
    return !model->family->has_encoder && !model->family->input_kind;
}

static bool check_model(const Model *model, const char *name, Error *err)
{
    return !model->family->has_encoder ||
           refuse(err,
                  "task=lm needs a model without an encoder, such as gpt2-tiny, and %s has one; it learns from "
                  "text under task=pt",
                  name);
}

/* A preset trains as it was published, and every model on its whole context. */
static void model_defaults(const Model *model, const char *name, Json *defaults)
{
    AUTO(Json) *recipe = model_source(name) == SOURCE_PRESET ? model_preset_recipe(name) : NULL;
    json_update(defaults, recipe);
    json_set(defaults, "data.input_length", json_new_integer(max64(model->text_length, SHORTEST_INPUT)));
}

static ExampleLimits limits(const Settings *settings, const Model *model)
{
    (void)model;
    return (ExampleLimits){1, settings->data.input_length};
}

static bool choose_scorer(Scorer *scorer, const Settings *settings, Error *err)
{
    if (scorer->metrics.named)
        return refuse(err, "eval.metrics scores answers to prompts, and task=lm has none; use task=ft on pairs");
    return scorer_use_generation(scorer, settings, false, 0, err);
}

const Task lm_task = {
    .name = "lm",
    .data = {RECORDS_TEXT, add_objectives, .is_causal = true},
    .reports_perplexity = true,
    .form = EXAMPLE_ONE_TEXT,
    .target_length_key = "data.input_length",
    .is_default_for = is_default_for,
    .check_model = check_model,
    .model_defaults = model_defaults,
    .limits = limits,
    .choose_scorer = choose_scorer,
};
