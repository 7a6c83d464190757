/* A stored model with its weights on a device, for the commands that run one without training it. */
#pragma once

#include "graph/device.h"
#include "store/model/folder.h"

typedef struct {
    Backend *backend;
    StoredModel *stored;
    DeviceTensors *weights;
} ResidentModel;

ResidentModel *resident_open(Settings *settings, const char *name, Reporter *reporter, Error *err);
void resident_close(ResidentModel *resident);
DEFINE_AUTO(ResidentModel, resident_close)

/* Ends a refusal with the advice to store frozen weights in 16 bits, if they would then fit in `room`. */
void resident_offer_bf16(const Params *params, int64_t room, Error *err);

/* Refuses, with the figures, `bytes` that do not fit. */
bool resident_check_room(Backend *backend, int64_t bytes, const char *purpose, Error *err);

/* An arena of `bytes` for `purpose`, or a refusal with the figures. */
DeviceBlock *resident_arena(const ResidentModel *resident, int64_t bytes, const char *purpose, Error *err);
