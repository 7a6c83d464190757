/* A stored model with its weights on a device, for the commands that run one without training it. */
#pragma once

#include "graph/device.h"
#include "store/model/folder.h"

typedef struct {
    Backend *backend;
    StoredModel *stored;
    DeviceTensors *weights;
} LoadedModel;

LoadedModel *loaded_model_open(const Settings *settings, const char *name, Reporter *reporter, Error *err);
void loaded_model_close(LoadedModel *loaded);
DEFINE_AUTO(LoadedModel, loaded_model_close)

/* Appends the advice to quantize the frozen weights, if they would then fit in `room`. */
void suggest_q8_0(const Params *params, int64_t room, Error *err);

/* Refuses, with the figures, `bytes` that do not fit. */
bool check_device_memory(Backend *backend, int64_t bytes, const char *purpose, Error *err);

/* An arena of `bytes` for `purpose`, or a refusal with the figures. */
DeviceBlock *loaded_model_arena(const LoadedModel *loaded, int64_t bytes, const char *purpose, Error *err);
