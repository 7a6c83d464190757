#include "store/model/adapter.h"

#include "base/files.h"
#include "base/words.h"
#include "data/pairs/pairs.h"
#include "formats/tensors/view.h"
#include "models/adapt.h"
#include "models/family.h"
#include "models/merge.h"
#include "store/checkpoint/tensor_files.h"
#include "store/model/checksummed.h"
#include "store/model/folder.h"
#include "store/model/generation_config.h"
#include "store/model/peft.h"

#define BASE_RECORD "pawl-base.json"

bool is_adapter_folder(const char *folder)
{
    return folder_has(folder, PEFT_CONFIG);
}

/* Makes the weights those of the base, followed by the LoRA matrices that `factors` begins with. It takes that over. */
static void append_lora_tensors(StoredModel *stored, TensorSet *factors)
{
    TensorSet *base = stored->weights, *all = stored->weights = tensor_view_new();
    tensor_view_own(all, base);
    tensor_view_own(all, factors);
    for (int i = 0; i < base->count; i++)
        tensor_view_add(all, base->infos[i].name, base, i);
    for (int i = 0; i < FACTOR_COUNT * stored->model->lora.targets.count; i++)
        tensor_view_add(all, factors->infos[i].name, factors, i);
}

void adapter_create(StoredModel *stored, const char *name, Lora lora, const Json *target_names, uint64_t seed)
{
    model_freeze(stored->model, stored->weights);
    model_adapt(stored->model, lora);
    AdapterInfo *info = stored->adapter = NEW(AdapterInfo);
    *info = (AdapterInfo){.config = peft_new_config(stored->model, target_names), .checksums = json_new_object()};
    info->base_vocabulary = stored->model->vocabulary;
    adapter_name_base(info, name, stored);
    stored->weights = checksummed_tensors(stored->weights, info->checksums, "has changed while it was being read");
    append_lora_tensors(stored, model_initial_weights(stored->model, seed));
}

bool adapter_check_config(const StoredModel *stored, const char *base, Error *err)
{
    const Model *model = stored->model;
    /* PEFT has no class for the others, so whoever loads them builds the base. */
    if (!model->family->forward || !(folder_has(stored->folder, MODEL_CONFIG) || is_adapter_folder(stored->folder)))
        return true;
    ModelRequest request = {.name = stored->folder, .is_verified = true, .base = base, .without_tokenizer = true};
    AUTO(StoredModel) *own = stored_model_open(&request, NULL, &(Error){0});
    for (JsonMember m = json_first(own ? own->model->config : NULL); m.key; m = json_next(m)) {
        if (matches_any(equal, m.key, model->family->dropout_keys) ||
            json_same(m.value, json_get(model->config, m.key)))
            continue;
        return refuse(err,
                      "adapters cannot record a change to %s, so PEFT would put them on another model; make the "
                      "change with pawl convert, and adapt the result",
                      m.key);
    }
    return true;
}

/* Empty for a folder that PEFT wrote. */
static Json *read_record(const char *folder, Error *err)
{
    if (!folder_has(folder, BASE_RECORD))
        return json_new_object();
    AUTO_FREE char *path = path_join(folder, BASE_RECORD);
    AUTO(Json) *record = json_read_object(path, 16 * MIB, err);
    if (!record ||
        (json_kind(json_get(record, "config")) == JSON_OBJECT && json_kind(json_get(record, "xxh3")) == JSON_OBJECT))
        return TAKE(record);
    refuse(err, "%s lacks the objects config and xxh3, so pawl did not write it", path);
    return NULL;
}

AdapterInfo *adapter_read(const char *folder, Error *err)
{
    AUTO(AdapterInfo) *info = NEW(AdapterInfo);
    info->config = peft_read_config(folder, err);
    AUTO(Json) *record = info->config ? read_record(folder, err) : NULL;
    if (!record)
        return NULL;
    info->base_config = json_clone(json_get(record, "config"));
    info->checksums = json_has(record, "xxh3") ? json_clone(json_get(record, "xxh3")) : json_new_object();
    info->base_on_hub = json_as_bool(json_get(record, "on_hub"), true);
    return TAKE(info);
}

/* Puts the whole parameters among `saved` in the place of the base's, and fits the vocabulary to them. */
static bool replace_parameters(StoredModel *stored, TensorSet *saved, const char *folder, Error *err)
{
    TensorSet *base = stored->weights, *all = stored->weights = tensor_view_new();
    tensor_view_own(all, base);
    int64_t rows = -1;
    for (int p = 0; p < base->count; p++) {
        int index = tensors_find(saved, base->infos[p].name);
        tensor_view_add(all, base->infos[p].name, index < 0 ? base : saved, index < 0 ? p : index);
        if (!stored->model->params.items[p].row_is_token)
            continue;
        if (rows >= 0 && rows != all->infos[p].shape[0])
            return refuse(err, "the adapters in %s resize only a part of the embedding and the head", folder);
        rows = all->infos[p].shape[0];
    }
    if (stored->tokenizer && !check_tokenizer_fits(stored->tokenizer, rows, err))
        return error_in(err, "%s", folder);
    AUTO(Json) *config = json_clone(stored->model->config);
    json_set(config, "vocab_size", json_new_integer(rows));
    return rows == stored->model->vocabulary || model_reconfigure(stored->model, config, err);
}

bool adapter_attach(StoredModel *stored, const char *folder, const char *base_name, bool merged, Error *err)
{
    if (!stored->adapter->base_origin) /* or else it was found under the name that it has */
        adapter_name_base(stored->adapter, base_name, stored);
    stored->adapter->base_vocabulary = stored->model->vocabulary;
    free(stored->folder);
    stored->folder = string_copy(folder);
    Lora lora;
    AUTO(TensorSet) *saved = peft_open_tensors(folder, stored->adapter->config, stored->model, &lora, err);
    if (!saved)
        return false;
    AUTO_FREE char *mismatch_message =
        string_format("of the base model %s is not what the adapters in %s were trained on; "
                      "say where their base is with lora.base=",
                      base_name, folder);
    stored->weights = checksummed_tensors(stored->weights, stored->adapter->checksums, mismatch_message);
    bool replaced = replace_parameters(stored, saved, folder, err);
    if (!replaced || merged) {
        if (replaced)
            stored->weights = merged_weights(stored->weights, &lora, TAKE(saved));
        free(lora.targets.items);
        return replaced;
    }
    model_freeze(stored->model, stored->weights);
    for (int i = FACTOR_COUNT * (int)lora.targets.count; i < saved->count; i++)
        model_unfreeze(stored->model, params_find(&stored->model->params, saved->infos[i].name));
    model_adapt(stored->model, lora);
    append_lora_tensors(stored, TAKE(saved));
    return true;
}

bool adapter_write(Staging *staging, const AdapterInfo *info, const Model *model, const Tokenizer *tokenizer,
                   const Json *generation, TensorSet *weights, DType type, Error *err)
{
    AUTO(Json) *record = json_new_object();
    json_set(record, "on_hub", json_new_bool(info->base_on_hub));
    json_set(json_set(record, "config", model_stored_config(model)), "vocab_size",
             json_new_integer(info->base_vocabulary));
    json_set(record, "xxh3", json_clone(info->checksums));
    return add_json_file(staging, BASE_RECORD, record, err) &&
           (json_length(generation) == 0 || generation_config_write(staging, model->config, generation, err)) &&
           (!tokenizer || model_folder_write_tokenizer(staging, tokenizer, err)) &&
           peft_write(staging, info->config, model, weights, type, err);
}
