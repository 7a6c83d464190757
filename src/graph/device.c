#include "graph/device.h"

#include "base/threads.h"
#include "base/words.h"
#include "graph/memory_plan.h"

static void release_block(void *block)
{
    device_block_free(block);
}

DeviceBlock *device_block_new(Backend *backend, int64_t bytes, const char *purpose, Error *err)
{
    bytes = max64(bytes, TENSOR_ALIGNMENT);
    AUTO_FREE DeviceBlock *block = NEW(DeviceBlock);
    *block = (DeviceBlock){backend, backend->allocate(backend, bytes), bytes};
    if (!block->data) {
        refuse(err, "there is not enough memory for %s (%s)", purpose, human_bytes(bytes).text);
        return NULL;
    }
    thread_group_hold(release_block, block);
    return TAKE(block);
}

void device_block_free(DeviceBlock *block)
{
    thread_group_forget(block);
    block->backend->release(block->backend, block->data, block->bytes);
    free(block);
}

static int64_t tensor_bytes(const Param *param)
{
    return round_up(dtype_bytes(param->type, param->rows * param->cols), TENSOR_ALIGNMENT);
}

int64_t device_tensors_bytes(const Params *params)
{
    int64_t bytes = 0;
    for (int64_t i = 0; i < params->count; i++)
        bytes += tensor_bytes(&params->items[i]);
    return bytes;
}

int64_t device_trained_bytes(const Params *params)
{
    AUTO_FREE Params trained = params_trained(params);
    return device_tensors_bytes(&trained);
}

DeviceTensors *device_tensors_new(Backend *backend, const Params *params, const char *purpose, Error *err)
{
    DeviceBlock *block = device_block_new(backend, device_tensors_bytes(params), purpose, err);
    if (!block)
        return NULL;
    DeviceTensors *tensors = NEW(DeviceTensors);
    *tensors = (DeviceTensors){.offsets = NEW_ARRAY(int64_t, params->count + 1), .block = block};
    for (int64_t i = 0; i < params->count; i++) {
        ARRAY_PUSH(&tensors->params, params->items[i]);
        tensors->offsets[i + 1] = tensors->offsets[i] + tensor_bytes(&params->items[i]);
    }
    return tensors;
}

void device_tensors_free(DeviceTensors *tensors)
{
    device_block_free(tensors->block);
    free(tensors->offsets);
    free(tensors->params.items);
    free(tensors);
}
