#include "store/model/loaded.h"

#include "base/words.h"
#include "models/adapt.h"
#include "models/weights.h"
#include "store/model/placement.h"

bool resident_check_room(Backend *backend, int64_t bytes, const char *purpose, Error *err)
{
    int64_t room = placement_room(backend);
    return bytes <= room || refuse(err, "there is not enough memory for %s: %s is needed, and %s is free", purpose,
                                   human_bytes(bytes).text, human_bytes(room).text);
}

void resident_offer_bf16(const Params *params, int64_t room, Error *err)
{
    if (device_tensors_bytes(params) > room && params_elements(params) * dtype_size(TYPE_BF16) < room)
        error_append(
            err, "; frozen weights keep their stored type, so a copy from `pawl convert` with dtype=bf16 takes half");
}

static bool load(LoadedModel *resident, const char *name, Error *err)
{
    const StoredModel *stored = resident->stored;
    if (!stored->weights)
        return refuse(err, "%s has no weights; name a run, a model folder or a hub id", name);
    model_freeze(stored->model, stored->weights);
    if (!resident_check_room(resident->backend, device_tensors_bytes(&stored->model->params), name, err)) {
        resident_offer_bf16(&stored->model->params, placement_room(resident->backend), err);
        return false;
    }
    resident->weights = device_tensors_new(resident->backend, &stored->model->params, "the weights", err);
    return resident->weights && weights_load(resident->weights, stored->weights, err);
}

LoadedModel *loaded_model_open(Settings *settings, const char *name, Reporter *reporter, Error *err)
{
    AUTO(LoadedModel) *resident = NEW(LoadedModel);
    resident->backend = placement_open(settings, reporter, err);
    if (!resident->backend)
        return NULL;
    ModelRequest request = model_request(settings, name);
    resident->stored = stored_model_open(&request, reporter, err);
    return resident->stored && load(resident, name, err) ? TAKE(resident) : NULL;
}

void loaded_model_close(LoadedModel *resident)
{
    if (resident->weights)
        device_tensors_free(resident->weights);
    if (resident->stored)
        stored_model_close(resident->stored);
    if (resident->backend)
        backend_close(resident->backend);
    free(resident);
}

DeviceBlock *loaded_model_arena(const LoadedModel *resident, int64_t bytes, const char *purpose, Error *err)
{
    return resident_check_room(resident->backend, bytes, purpose, err)
               ? device_block_new(resident->backend, bytes, purpose, err)
               : NULL;
}
