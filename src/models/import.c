#include "models/import.h"

#include <fnmatch.h>

#include "base/platform.h"
#include "base/words.h"
#include "formats/tensors/view.h"
#include "models/family.h"

static const char *unwrapped_name(const char *name)
{
    while (starts_with(name, "_orig_mod.") || starts_with(name, "module."))
        name = strchr(name, '.') + 1;
    return name;
}

TensorSet *import_unwrapped(TensorSet *stored)
{
    TensorSet *view = tensor_view_new();
    tensor_view_own(view, stored);
    for (int i = 0; i < stored->count; i++)
        tensor_view_add(view, unwrapped_name(stored->infos[i].name), stored, i);
    return view;
}

Json *import_inferred_config(const Import *found, Error *err)
{
    for (size_t i = 0; model_family(i); i++) {
        const ImportRules *rules = model_family(i)->import;
        if (!rules->recognises || !rules->recognises(found->tensors))
            continue;
        AUTO(Json) *config = found->config ? json_clone(found->config) : json_new_object();
        return rules->infer_config(found, config, err) ? model_complete_config(config, found->origin, err) : NULL;
    }
    refuse(err, "%s has no config.json, and its tensors (the first is %s) are not those of a model that pawl knows",
           found->origin, found->tensors->count ? found->tensors->infos[0].name : "missing");
    return NULL;
}

Json *import_config(const Import *found, Error *err)
{
    AUTO(Json) *config = model_complete_config(found->config, found->origin, err);
    if (!config)
        return NULL;
    const Family *family = model_family_of(config, found->origin, err);
    if (family->import->read_config && !family->import->read_config(found, config, err))
        return NULL;
    family->complete(config); /* again, so that a corrected key that follows from others goes on following them */
    return TAKE(config);
}

TensorInfo param_info(const Param *param)
{
    if (param->rank < 2)
        return (TensorInfo){.name = param->name, .rank = param->rank, .shape = {param->cols}};
    return (TensorInfo){.name = param->name, .rank = 2, .shape = {param->rows, param->cols}};
}

/* The stored tensors that no parameter has claimed yet, as {name: index}. */
static Json *index_by_name(const Import *found, Error *err)
{
    AUTO(Json) *unclaimed = json_new_object();
    for (int i = 0; i < found->tensors->count; i++) {
        const char *name = found->tensors->infos[i].name;
        if (json_has(unclaimed, name)) {
            refuse(err, "%s holds the tensor %s twice", found->origin, name);
            return NULL;
        }
        json_set(unclaimed, name, json_new_integer(i));
    }
    return TAKE(unclaimed);
}

static int claim(Json *unclaimed, const char *name)
{
    int index = (int)json_as_integer(json_get(unclaimed, name), -1);
    json_remove(unclaimed, name);
    return index;
}

static int claim_own_name(const Model *model, Json *unclaimed, const char *name)
{
    const char *prefix = model->family->import->optional_prefix;
    int index = claim(unclaimed, name);
    return index < 0 && prefix && starts_with(name, prefix) ? claim(unclaimed, name + strlen(prefix)) : index;
}

/* Claims the parameter's other names. The first stands in for it if `*index` is -1; the rest must be copies. */
static bool claim_aliases(const Model *model, const Import *found, Json *unclaimed, const char *parameter, int *index,
                          Error *err)
{
    for (const Alias *alias = model->family->import->aliases; alias->name; alias++) {
        int copy = alias->parameter && equal(alias->parameter, parameter) ? claim(unclaimed, alias->name) : -1;
        bool same = true;
        if (*index < 0)
            *index = copy;
        else if (copy >= 0 && !tensors_compare(found->tensors, *index, copy, &same, err))
            return false;
        if (!same)
            return refuse(err, "%s: the tensors %s and %s differ, but the config makes them one parameter",
                          found->origin, found->tensors->infos[*index].name, alias->name);
    }
    return true;
}

static bool check_shape(const Import *found, const Param *param, int index, Error *err)
{
    TensorInfo wanted = param_info(param);
    if (index < 0)
        return refuse(err, "%s lacks the tensor %s %s, which the config needs", found->origin, wanted.name,
                      shape_text(&wanted).text);
    const TensorInfo *stored = &found->tensors->infos[index];
    if (stored->stored_type == TYPE_U8 || stored->stored_type == TYPE_I64)
        return refuse(err, "%s: the tensor %s holds %s, and pawl reads no quantised weights", found->origin,
                      stored->name, stored->stored_type == TYPE_U8 ? "bytes" : "integers");
    return tensor_shapes_equal(stored, &wanted) ||
           refuse(err, "%s: the tensor %s has the shape %s, but the config needs %s", found->origin, stored->name,
                  shape_text(stored).text, shape_text(&wanted).text);
}

static bool check_all_used(const Model *model, const Import *found, Json *unclaimed, Error *err)
{
    for (const Alias *alias = model->family->import->aliases; alias->name; alias++)
        for (int i = 0; i < found->tensors->count && !alias->parameter; i++)
            if (fnmatch(alias->name, found->tensors->infos[i].name, 0) == 0)
                claim(unclaimed, found->tensors->infos[i].name);
    if (json_length(unclaimed) == 0)
        return true;
    refuse(err, "%s holds the tensor %s, which the config has no use for", found->origin, json_first(unclaimed).key);
    if (json_length(unclaimed) > 1)
        error_append(err, ", and %" PRId64 " more like it", json_length(unclaimed) - 1);
    return false;
}

static TensorSet *parameters_among(const Model *model, const Import *found, Error *err)
{
    AUTO(Json) *unclaimed = index_by_name(found, err);
    if (!unclaimed)
        return NULL;
    /* Own names go first: one model's alias is another's parameter. */
    const Params *params = &model->params;
    AUTO_FREE int *indices = NEW_ARRAY(int, params->count);
    for (int64_t i = 0; i < params->count; i++)
        indices[i] = claim_own_name(model, unclaimed, params->items[i].name);

    AUTO(TensorSet) *view = tensor_view_new();
    for (int64_t i = 0; i < params->count; i++) {
        const Param *param = &params->items[i];
        if (!claim_aliases(model, found, unclaimed, param->name, &indices[i], err) ||
            !check_shape(found, param, indices[i], err))
            return NULL;
        tensor_view_add(view, param->name, found->tensors, indices[i]);
    }
    return check_all_used(model, found, unclaimed, err) ? TAKE(view) : NULL;
}

TensorSet *import_weights(const Model *model, const Import *found, Error *err)
{
    const ImportRules *rules = model->family->import;
    AUTO(TensorSet) *converted = rules->from_relative ? rules->from_relative(model, found) : NULL;
    Import source = *found;
    source.tensors = converted ? converted : found->tensors;
    TensorSet *weights = parameters_among(model, &source, err);
    if (weights && converted)
        tensor_view_own(weights, TAKE(converted));
    return weights;
}

static int by_rank(const void *left, const void *right, void *ranks)
{
    int64_t a = ((int64_t *)ranks)[*(const int *)left], b = ((int64_t *)ranks)[*(const int *)right];
    return (a > b) - (a < b);
}

int *import_module_order(const Model *model)
{
    const Params *params = &model->params;
    AUTO_FREE int64_t *ranks = NEW_ARRAY(int64_t, params->count);
    int *order = NEW_ARRAY(int, params->count);
    const ImportRules *rules = model->family->import;
    for (int i = 0; i < params->count; i++) {
        ranks[i] = rules->module_rank ? rules->module_rank(params->items[i].name) : i;
        order[i] = i;
    }
    platform_sort(order, params->count, sizeof *order, by_rank, ranks);
    return order;
}

TensorSet *export_weights(const Model *model, TensorSet *weights, Json **config)
{
    TensorSet *files = tensor_view_new();
    for (int i = 0; i < weights->count; i++)
        tensor_view_add(files, weights->infos[i].name, weights, i);
    *config = model_stored_config(model);
    if (model->family->import->write_config)
        model->family->import->write_config(*config, files, weights);
    return files;
}
