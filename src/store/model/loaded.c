#include "store/model/loaded.h"

#include "base/words.h"
#include "models/adapt.h"
#include "models/weights.h"
#include "store/model/placement.h"

bool check_device_memory(Backend *backend, int64_t bytes, const char *purpose, Error *err)
{
    int64_t room = placement_room(backend);
    return bytes <= room || refuse(err, "there is not enough memory for %s: %s is needed, and %s is free", purpose,
                                   human_bytes(bytes).text, human_bytes(room).text);
}

void suggest_q8_0(const Params *params, int64_t room, Error *err)
{
    int64_t bytes = dtype_bytes(TYPE_Q8_0, params_elements(params));
    for (int64_t p = 0; p < params->count; p++)
        if (params->items[p].type == TYPE_Q8_0)
            return;
    if (bytes < room)
        error_append(err, "; dtype=q8_0 holds the frozen weights in about %s", human_bytes(bytes).text);
}

static bool load(LoadedModel *loaded, const char *name, bool quantized, Error *err)
{
    const StoredModel *stored = loaded->stored;
    if (!stored->weights)
        return refuse(err, "%s has no weights; name a run, a model folder or a hub id", name);
    model_freeze(stored->model, stored->weights);
    if (quantized)
        model_quantize(stored->model);
    if (!check_device_memory(loaded->backend, device_tensors_bytes(&stored->model->params), name, err)) {
        suggest_q8_0(&stored->model->params, placement_room(loaded->backend), err);
        return false;
    }
    loaded->weights = device_tensors_new(loaded->backend, &stored->model->params, "the weights", err);
    return loaded->weights && weights_load(loaded->weights, stored->weights, err);
}

LoadedModel *loaded_model_open(const Settings *settings, const char *name, Reporter *reporter, Error *err)
{
    bool quantized = settings->dtype == STORE_Q8_0;
    if (!quantized && settings->dtype != STORE_AUTO) {
        refuse(err, "a model runs in its stored type or with dtype=q8_0; `pawl convert` writes it in fp32 or bf16");
        return NULL;
    }
    AUTO(LoadedModel) *loaded = NEW(LoadedModel);
    loaded->backend = placement_open(settings, reporter, err);
    if (!loaded->backend)
        return NULL;
    ModelRequest request = model_request(settings, name);
    request.merged |= quantized;
    loaded->stored = stored_model_open(&request, reporter, err);
    return loaded->stored && load(loaded, name, quantized, err) ? TAKE(loaded) : NULL;
}

void loaded_model_close(LoadedModel *loaded)
{
    RELEASE(device_tensors_free, loaded->weights);
    RELEASE(stored_model_close, loaded->stored);
    RELEASE(backend_close, loaded->backend);
    free(loaded);
}

DeviceBlock *loaded_model_arena(const LoadedModel *loaded, int64_t bytes, const char *purpose, Error *err)
{
    return check_device_memory(loaded->backend, bytes, purpose, err)
               ? device_block_new(loaded->backend, bytes, purpose, err)
               : NULL;
}
