#include "store/model/peft.h"

#include "base/files.h"
#include "base/words.h"
#include "formats/tensors/view.h"
#include "models/adapt.h"
#include "models/family.h"
#include "store/checkpoint/tensor_files.h"

#define STEM "adapter_model"
#define PREFIX "base_model.model."
#define WHOLE "modules_to_save"

/* These are read, or make no difference once the adapters exist. Any other key has to be off. */
static const char *const understood_keys[] = {"peft_type",
                                              "r",
                                              "lora_alpha",
                                              "lora_dropout",
                                              "target_modules",
                                              "exclude_modules",
                                              "layers_pattern",
                                              "layers_to_transform",
                                              "fan_in_fan_out",
                                              "base_model_name_or_path",
                                              "revision",
                                              "task_type",
                                              "auto_mapping",
                                              "peft_version",
                                              "inference_mode",
                                              "runtime_config",
                                              "merge_weights",
                                              "megatron_core",
                                              "qalora_group_size",
                                              "eva_config",
                                              "ensure_weight_tying",
                                              WHOLE,
                                              "modules_to_tie",
                                              "use_rslora",
                                              NULL};

static bool is_off(const Json *value)
{
    if (json_kind(value) == JSON_ARRAY || json_kind(value) == JSON_OBJECT)
        return json_length(value) == 0;
    return !value || !json_as_bool(value, true) || equal(json_as_string(value, ""), "none");
}

/* PiSSA, OLoRA and others also change the base's weights. */
static bool leaves_base_alone(const Json *initialisation)
{
    const char *name = json_as_string(initialisation, NULL);
    return !name || matches_any(equal, name, LIST_OF("gaussian", "orthogonal", "eva"));
}

static bool is_implemented(JsonMember option)
{
    if (equal(option.key, "init_lora_weights"))
        return leaves_base_alone(option.value);
    return matches_any(equal, option.key, understood_keys) || is_off(option.value);
}

static Lora lora_of(const Json *config)
{
    int64_t rank = json_as_integer(json_get(config, "r"), 0);
    return (Lora){.rank = rank > 0 && rank <= PEFT_MAX_RANK ? (int)rank : 0,
                  .alpha = json_as_real(json_get(config, "lora_alpha"), -1),
                  .dropout = json_has(config, "lora_dropout") ? json_as_real(json_get(config, "lora_dropout"), -1) : 0,
                  .rank_stabilized = json_as_bool(json_get(config, "use_rslora"), false)};
}

static bool check_config(const Json *config, Error *err)
{
    const char *kind = json_as_string(json_get(config, "peft_type"), "missing");
    if (!equal(kind, "LORA"))
        return refuse(err, "peft_type is %s, and pawl has only LORA", kind);
    for (JsonMember option = json_first(config); option.key; option = json_next(option)) {
        AUTO_FREE char *value = json_line(option.value);
        if (!is_implemented(option))
            return refuse(err, "%s is %.200s, which pawl does not implement; PEFT can merge these adapters for it",
                          option.key, value);
    }
    Lora lora = lora_of(config);
    if (lora.rank == 0)
        return refuse(err, "r must be a whole number from 1 to %d", PEFT_MAX_RANK);
    if (!(lora.alpha >= 0 && lora.alpha <= 0x1p53))
        return refuse(err, "lora_alpha must be a number from 0 to 2^53");
    return (lora.dropout >= 0 && lora.dropout <= 0.99) || refuse(err, "lora_dropout must be a number from 0 to 0.99");
}

Json *peft_read_config(const char *folder, Error *err)
{
    AUTO_FREE char *path = path_join(folder, PEFT_CONFIG);
    AUTO(Json) *config = json_read_object(path, 16 * MIB, err);
    return config && (check_config(config, err) || error_in(err, "%s", path)) ? TAKE(config) : NULL;
}

Json *peft_new_config(const Model *model, const Json *target_names)
{
    const Lora *lora = &model->lora;
    int64_t whole_alpha = (int64_t)lora->alpha; /* PEFT declares it an integer, though it takes any number */
    Json *config = json_new_object();
    json_set(config, "peft_type", json_new_string("LORA"));
    json_set(config, "task_type",
             model->family->forward ? json_new_string(model->family->has_encoder ? "SEQ_2_SEQ_LM" : "CAUSAL_LM")
                                    : NULL);
    json_set(config, "r", json_new_integer(lora->rank));
    json_set(config, "lora_alpha",
             (double)whole_alpha == lora->alpha ? json_new_integer(whole_alpha) : json_new_real(lora->alpha));
    json_set(config, "lora_dropout", json_new_real(lora->dropout));
    json_set(config, "target_modules", json_clone(target_names));
    json_set(config, "fan_in_fan_out", json_new_bool(lora->targets.items[0].in_by_out));
    json_set(config, "bias", json_new_string("none"));
    json_set(config, "inference_mode", json_new_bool(true));
    return config;
}

/* The stored tensors that no module has claimed yet are {name: index}. */
static int claim(Json *unclaimed, const char *parameter)
{
    AUTO_FREE char *name = string_format(PREFIX "%s", parameter);
    int index = (int)json_as_integer(json_get(unclaimed, name), -1);
    json_remove(unclaimed, name);
    return index;
}

static bool add_factor(TensorSet *view, TensorSet *stored, const Param *factor, int index, Error *err)
{
    TensorInfo wanted = param_info(factor);
    if (index < 0)
        return refuse(err, "the tensor " PREFIX "%s is missing", factor->name);
    if (!tensor_shapes_equal(&stored->infos[index], &wanted))
        return refuse(err, "the tensor %s has the shape %s, but r and the base model need %s",
                      stored->infos[index].name, shape_text(&stored->infos[index]).text, shape_text(&wanted).text);
    tensor_view_add(view, factor->name, stored, index);
    return true;
}

static bool add_factors(TensorSet *view, TensorSet *stored, Json *unclaimed, const Model *base, Lora *lora, Error *err)
{
    AUTO_FREE Linears linears = model_linears(base);
    for (const Linear *linear = linears.items; linear < linears.items + linears.count; linear++) {
        Param a = lora_factor(lora, linear, FACTOR_A), b = lora_factor(lora, linear, FACTOR_B);
        int stored_a = claim(unclaimed, a.name), stored_b = claim(unclaimed, b.name);
        if (stored_a < 0 && stored_b < 0)
            continue;
        if (!add_factor(view, stored, &a, stored_a, err) || !add_factor(view, stored, &b, stored_b, err))
            return false;
        ARRAY_PUSH(&lora->targets, *linear);
    }
    return true;
}

/* A parameter's own name, and those of the modules that are tied to it. */
static Strings tied_names(const Model *model, const char *parameter)
{
    Strings names = {0};
    ARRAY_PUSH(&names, string_copy(parameter));
    for (const Alias *alias = model->family->import->aliases; alias->name; alias++)
        if (alias->parameter && equal(alias->parameter, parameter) && params_find(&model->params, alias->name) < 0)
            ARRAY_PUSH(&names, string_copy(alias->name));
    return names;
}

/* Under modules_to_save, PEFT gives each of the tied modules a copy of its own, and lets them drift apart. Without it,
 * a saved embedding is loaded in place, and so stands for them all. */
static bool add_whole(TensorSet *view, TensorSet *stored, Json *unclaimed, const Model *base, const Param *param,
                      bool in_place, Error *err)
{
    AUTO_STRINGS names = tied_names(base, param->name);
    int index = -1, copies = 0;
    bool same = true;
    for (int64_t i = 0; i < names.count && same; i++) {
        int copy = claim(unclaimed, names.items[i]);
        copies += copy >= 0;
        if (index < 0)
            index = copy;
        else if (copy >= 0 && !tensors_compare(stored, index, copy, &same, err))
            return false;
    }
    if (index < 0)
        return true;
    if (!same || (copies < names.count && !in_place))
        return refuse(
            err,
            "the modules that share %s in the base model were trained apart; PEFT can merge these adapters for pawl",
            param->name);
    TensorInfo wanted = param_info(param);
    if (param->row_is_token) /* the vocabulary may have been resized */
        wanted.shape[0] = stored->infos[index].shape[0];
    if (!tensor_shapes_equal(&stored->infos[index], &wanted))
        return refuse(err, "the tensor %s has the shape %s, but the base model needs %s", stored->infos[index].name,
                      shape_text(&stored->infos[index]).text, shape_text(&wanted).text);
    tensor_view_add(view, param->name, stored, index);
    return true;
}

static bool add_tensors(TensorSet *view, TensorSet *stored, const Json *config, const Model *base, Lora *lora,
                        Error *err)
{
    AUTO(Json) *unclaimed = json_new_object();
    for (int i = 0; i < stored->count; i++)
        json_set(unclaimed, stored->infos[i].name, json_new_integer(i));
    if (!add_factors(view, stored, unclaimed, base, lora, err))
        return false;
    for (int64_t p = 0; p < base->params.count; p++)
        if (!add_whole(view, stored, unclaimed, base, &base->params.items[p], is_off(json_get(config, WHOLE)), err))
            return false;
    if (json_length(unclaimed) > 0)
        return refuse(err,
                      "the tensor %s is not the adapter of one of the base model's linear modules (pawl trains "
                      "embeddings and the head only whole)",
                      json_first(unclaimed).key);
    return lora->targets.count > 0 || refuse(err, "it holds no adapters");
}

TensorSet *peft_open_tensors(const char *folder, const Json *config, const Model *base, Lora *lora, Error *err)
{
    bool pickled = !folder_has(folder, STEM ".safetensors") && folder_has(folder, STEM ".bin");
    AUTO_FREE char *path = path_join(folder, pickled ? STEM ".bin" : STEM ".safetensors");
    TensorSet *stored = tensor_file_open(path, err);
    if (!stored)
        return NULL;
    AUTO(TensorSet) *view = tensor_view_new();
    tensor_view_own(view, stored);
    *lora = lora_of(config);
    if (add_tensors(view, stored, config, base, lora, err))
        return TAKE(view);
    free(TAKE(lora->targets.items));
    error_prepend(err, "%s", path);
    return NULL;
}

static void list_module(Json *config, const char *parameter)
{
    Json *modules = json_get(config, WHOLE) ? json_get(config, WHOLE) : json_set(config, WHOLE, json_new_array());
    AUTO(Json) *module = json_new_text(parameter, strrchr(parameter, '.') ? strrchr(parameter, '.') - parameter : 0);
    if (json_length(module) > 0 && !json_same(module, json_at(modules, json_length(modules) - 1)))
        json_push(modules, TAKE(module));
}

bool peft_write(Staging *staging, const Json *given, const Model *model, TensorSet *weights, DType type, Error *err)
{
    AUTO(Json) *config = json_clone(given);
    json_remove(config, WHOLE);
    json_remove(config, "modules_to_tie");
    json_remove(config, "ensure_weight_tying"); /* under which PEFT would tie a T5's separate head too */
    AUTO(TensorSet) *named = tensor_view_new();
    for (const Param *param = model->params.items; param < model->params.items + model->params.count; param++) {
        AUTO_STRINGS names = param->is_adapter || param->with_adapters ? tied_names(model, param->name) : (Strings){0};
        for (int64_t i = 0; i < names.count; i++) {
            AUTO_FREE char *name = string_format(PREFIX "%s", names.items[i]);
            tensor_view_add(named, name, weights, tensors_find(weights, param->name));
            if (!param->is_adapter)
                list_module(config, names.items[i]);
        }
    }
    return add_json_file(staging, PEFT_CONFIG, config, err) &&
           tensor_files_write_shards(staging, STEM, named, type, INT64_MAX, err); /* PEFT reads no shards */
}
