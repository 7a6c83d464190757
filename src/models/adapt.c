#include "models/adapt.h"

#include "base/words.h"
#include "graph/passes/passes.h"
#include "models/family.h"

static const char ALL_LINEAR[] = "all-linear";

void model_freeze(Model *model, const TensorSet *weights)
{
    AUTO(Graph) *g = model_outline(model);
    AUTO_FREE bool *may_stay_16_bit = graph_may_stay_16_bit(g);
    assert(!weights || weights->count == model->params.count);
    for (int64_t p = 0; p < model->params.count; p++) {
        DType stored = weights ? weights->infos[p].stored_type : TYPE_F32;
        model->params.items[p].frozen = true;
        model->params.items[p].type = may_stay_16_bit[p] && dtype_size(stored) == 2 ? stored : TYPE_F32;
    }
}

void model_unfreeze(Model *model, int64_t param)
{
    model->params.items[param].frozen = false;
    model->params.items[param].with_adapters = true;
    model->params.items[param].type = TYPE_F32;
}

void model_unfreeze_embeddings(Model *model)
{
    for (int64_t p = 0; p < model->params.count; p++)
        if (model->params.items[p].row_is_token)
            model_unfreeze(model, p);
}

void model_quantize(Model *model)
{
    AUTO(Graph) *g = model_outline(model);
    AUTO_FREE bool *may_quantize = graph_may_quantize(g);
    for (int64_t p = 0; p < model->params.count; p++)
        if (model->params.items[p].frozen && may_quantize[p])
            model->params.items[p].type = TYPE_Q8_0;
}

void model_adapt(Model *model, Lora lora)
{
    assert(model->lora.rank == 0);
    model->lora = lora;
    for (int64_t t = 0; t < lora.targets.count; t++)
        for (Factor factor = 0; factor < FACTOR_COUNT; factor++)
            ARRAY_PUSH(&model->params, lora_factor(&lora, &lora.targets.items[t], factor));
}

Linears model_linears(const Model *model)
{
    AUTO(Graph) *g = model_outline(model);
    Linears linears = graph_linears(g);
    linears.count -= FACTOR_COUNT * model->lora.targets.count; /* the adapters' own come last */
    return linears;
}

Json *model_target_names(const Model *model, const Json *written)
{
    if (written && json_kind(written) != JSON_STRING)
        return json_clone(written);
    const char *text = json_as_string(written, model->family->lora_targets);
    if (equal(text, ALL_LINEAR))
        return json_new_string(text);
    Json *names = json_new_array();
    while (*(text += strspn(text, ", "))) {
        size_t length = strcspn(text, ", ");
        json_push(names, json_new_text(text, (int64_t)length));
        text += length;
    }
    return names;
}

/* PEFT's rule: whole parts, from the end. */
static bool matches(const char *module, const char *name)
{
    return equal(module, name) || (ends_with(module, name) && module[strlen(module) - strlen(name) - 1] == '.');
}

static bool offer_names(const Linears *linears, Error *err)
{
    AUTO(Json) *offered = json_new_object();
    error_append(err, "; the model's are ");
    for (int64_t i = 0; i < linears->count; i++) {
        const char *module = linears->items[i].module, *dot = strrchr(module, '.'), *name = dot ? dot + 1 : module;
        if (!json_has(offered, name))
            error_append(err, "%s, ", name);
        json_set(offered, name, NULL);
    }
    error_append(err, "longer ends of names such as %s, and %s", linears->items[0].module, ALL_LINEAR);
    return false;
}

bool model_find_targets(const Model *model, const Json *names, Linears *targets, Error *err)
{
    AUTO_FREE Linears linears = model_linears(model);
    AUTO_FREE bool *chosen = NEW_ARRAY(bool, linears.count);
    bool all = equal(json_as_string(names, ""), ALL_LINEAR);
    if (!all && (json_kind(names) != JSON_ARRAY || json_length(names) == 0)) {
        refuse(err, "it should list the modules to adapt");
        return offer_names(&linears, err);
    }
    for (int64_t n = 0; !all && n < json_length(names); n++) {
        bool found = false;
        for (int64_t i = 0; i < linears.count; i++)
            if (matches(linears.items[i].module, json_as_string(json_at(names, n), "")))
                found = chosen[i] = true;
        if (!found) {
            AUTO_FREE char *name = json_line(json_at(names, n));
            refuse(err, "%s is no module that can have an adapter", name);
            return offer_names(&linears, err);
        }
    }
    for (int64_t i = 0; i < linears.count; i++)
        if (all || chosen[i])
            ARRAY_PUSH(targets, linears.items[i]);
    return true;
}
