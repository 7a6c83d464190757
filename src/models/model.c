#include "base/words.h"
#include "graph/passes/passes.h"
#include "models/inputs.h"

static const Family *const families[] = {&t5_family,    &gpt2_family,  &gptj_family,
                                         &llama_family, &dense_family, &tapas_family};

const Family *model_family(size_t index)
{
    return index < COUNT_OF(families) ? families[index] : NULL;
}

const Family *model_family_of(const Json *config, const char *origin, Error *err)
{
    const char *type = json_as_string(json_get(config, "model_type"), NULL);
    AUTO_FREE Buffer known = {0};
    for (size_t f = 0; f < COUNT_OF(families); f++) {
        for (const char *const *name = families[f]->model_types; *name; name++) {
            if (type && equal(type, *name))
                return families[f];
            buffer_printf(&known, "%s%s", known.count ? ", " : "", *name);
        }
    }
    if (type)
        refuse(err, "%s: model_type is %s, and pawl knows only %s", origin, type, known.items);
    else
        refuse(err, "%s has no model_type (pawl knows %s)", origin, known.items);
    return NULL;
}

Json *model_complete_config(const Json *config, const char *origin, Error *err)
{
    const Family *family = model_family_of(config, origin, err);
    if (!family)
        return NULL;
    Json *complete = json_clone(config);
    /* These describe the folder that it came from, not the model. */
    json_remove_all(complete, LIST_OF("_name_or_path", "transformers_version", "dtype", "torch_dtype"));
    family->complete(complete);
    return complete;
}

void model_adapt_graph(Graph *g, const Model *model)
{
    graph_lora(g, &model->lora);
    graph_freeze(g, &model->params);
}

Head model_forward(Graph *g, const Model *model, Value source_ids, Value target_ids)
{
    Head head = model->family->forward(g, model->shape, source_ids, target_ids);
    model_adapt_graph(g, model);
    return head;
}

Graph *model_outline(const Model *model)
{
    Graph *g = graph_new();
    inputs_through_model(g, model, 1, (ExampleLimits){1, 1}, false);
    return g;
}

/* The forward pass is the only list of the parameters. */
static Params declared_params(const Model *model)
{
    AUTO(Graph) *g = model_outline(model);
    Params params = g->params;
    g->params = (Params){0};
    return params;
}

Model *model_new(const Json *config, HeadInit head_init, const char *origin, Error *err)
{
    AUTO(Model) *model = NEW(Model);
    model->config = model_complete_config(config, origin, err);
    if (!model->config)
        return NULL;
    model->family = model_family_of(config, origin, err);
    if (!model->family->configure(model, head_init, err)) {
        error_prepend(err, "%s", origin);
        return NULL;
    }
    model->generation_start = model->start;
    model->params = declared_params(model);
    return TAKE(model);
}

void model_free(Model *model)
{
    json_free(model->config);
    json_free(model->unused_dropout);
    free(model->shape);
    free(model->params.items);
    free(model->lora.targets.items);
    free(model->ends.items);
    free(model);
}

bool model_reconfigure(Model *model, const Json *config, Error *err)
{
    AUTO(Model) *other = model_new(config, HEAD_INIT_SCALED, "the new config", err);
    if (!other)
        return false;
    for (int64_t p = 0; p < model->params.count; p++) {
        if (p == other->params.count)
            ARRAY_PUSH(&other->params, model->params.items[p]); /* an adapter's factor */
        other->params.items[p].frozen = model->params.items[p].frozen;
        other->params.items[p].with_adapters = model->params.items[p].with_adapters;
        other->params.items[p].init = model->params.items[p].init;
        other->params.items[p].type = model->params.items[p].type;
    }
    Model old = *model;
    *model = *other;
    model->lora = old.lora;
    model->unused_dropout = TAKE(old.unused_dropout);
    old.lora = (Lora){0};
    *other = old;
    return true;
}

Json *model_stored_config(const Model *model)
{
    Json *config = json_clone(model->config);
    json_update(config, model->unused_dropout);
    return config;
}

static const Family *find_preset(const char *name, int *index)
{
    for (size_t f = 0; f < COUNT_OF(families); f++)
        for (*index = 0; families[f]->preset_name(*index); ++*index)
            if (equal(families[f]->preset_name(*index), name))
                return families[f];
    return NULL;
}

bool model_ends_at(const Model *model, int32_t id)
{
    for (int64_t i = 0; i < model->ends.count; i++)
        if (model->ends.items[i] == id)
            return true;
    return false;
}

Json *model_preset(const char *name)
{
    int index;
    const Family *family = find_preset(name, &index);
    return family ? family->preset(index) : NULL;
}

Json *model_preset_recipe(const char *name)
{
    int index;
    const Family *family = find_preset(name, &index);
    return family && family->preset_recipe ? family->preset_recipe(index) : NULL;
}

void model_preset_names(const Family *family, Strings *names)
{
    for (size_t f = 0; f < COUNT_OF(families); f++)
        for (int i = 0; (!family || family == families[f]) && families[f]->preset_name(i); i++)
            ARRAY_PUSH(names, string_copy(families[f]->preset_name(i)));
}
