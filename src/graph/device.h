/* Memory on a device that outlasts any one program: an arena that programs take turns in, and declared tensors. */
#pragma once

#include "backend/backend.h"
#include "graph/params.h"

typedef struct {
    Backend *backend;
    char *data;
    int64_t bytes;
} DeviceBlock;

/* Zeroed. `purpose` is for the message. */
DeviceBlock *device_block_new(Backend *backend, int64_t bytes, const char *purpose, Error *err);
void device_block_free(DeviceBlock *block);
DEFINE_AUTO(DeviceBlock, device_block_free)

/* A model's weights, or an optimizer's state. */
typedef struct {
    Params params;
    int64_t *offsets;
    DeviceBlock *block;
} DeviceTensors;

int64_t device_tensors_bytes(const Params *params);
/* Only of those that are not frozen: what their gradients take, and their part of a checkpoint. */
int64_t device_trained_bytes(const Params *params);

/* Zeroed. */
DeviceTensors *device_tensors_new(Backend *backend, const Params *params, const char *purpose, Error *err);
void device_tensors_free(DeviceTensors *tensors);
DEFINE_AUTO(DeviceTensors, device_tensors_free)

/* Its elements have its parameter's type. */
static inline void *device_tensor(const DeviceTensors *tensors, int64_t index)
{
    return tensors->block->data + tensors->offsets[index];
}
