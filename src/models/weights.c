#include "models/weights.h"

#include "base/random.h"
#include "models/import.h"

typedef struct {
    TensorSet set;
    const Params *params;
    const DeviceTensors *device; /* for a view */
    uint64_t seed;               /* for initial values */
} DeclaredSet;

static void close_declared(TensorSet *self)
{
    free((void *)self->infos);
    free(self);
}

static TensorSet *declared_set(DeclaredSet fields)
{
    const Params *params = fields.params;
    TensorInfo *infos = NEW_ARRAY(TensorInfo, params->count);
    for (int64_t i = 0; i < params->count; i++)
        infos[i] = param_info(&params->items[i]);
    DeclaredSet *declared = NEW(DeclaredSet);
    *declared = fields;
    declared->set.count = (int)params->count;
    declared->set.infos = infos;
    declared->set.close = close_declared;
    return &declared->set;
}

static bool read_initial(TensorSet *self, int index, int64_t first, int64_t count, float *out, Error *err)
{
    (void)err;
    const DeclaredSet *declared = (DeclaredSet *)self;
    const Param *param = &declared->params->items[index];
    uint64_t key = random_fold_name(random_fold_name(declared->seed, "initial weights"), param->name);
    (param->init.uniform ? random_uniforms : random_normals)(out, key, first, count, param->init.std);
    if (param->init.mean != 0)
        for (int64_t i = 0; i < count; i++)
            out[i] += param->init.mean;
    return true;
}

TensorSet *model_initial_weights(const Model *model, uint64_t seed)
{
    return declared_set((DeclaredSet){.set.read = read_initial, .params = &model->params, .seed = seed});
}

static bool read_device(TensorSet *self, int index, int64_t first, int64_t count, float *out, Error *err)
{
    (void)err;
    const DeviceTensors *tensors = ((DeclaredSet *)self)->device;
    Backend *backend = tensors->block->backend;
    backend->download(backend, out, device_tensor(tensors, index) + first, count * (int64_t)sizeof *out);
    return true;
}

TensorSet *weights_view(const DeviceTensors *tensors)
{
    return declared_set((DeclaredSet){.set.read = read_device, .params = &tensors->params, .device = tensors});
}

bool weights_load(DeviceTensors *tensors, TensorSet *source, Error *err)
{
    Backend *backend = tensors->block->backend;
    AUTO_FREE float *piece = NEW_ARRAY(float, TENSOR_PIECE);
    for (int64_t i = 0; i < tensors->params.count; i++) {
        const Param *param = &tensors->params.items[i];
        int64_t elements = param->rows * param->cols;
        int index = tensors_find(source, param->name);
        if (index < 0)
            return refuse(err, "the tensor %s is missing", param->name);
        if (tensor_elements(&source->infos[index]) != elements)
            return refuse(err, "the tensor %s has %" PRId64 " elements instead of %" PRId64, param->name,
                          tensor_elements(&source->infos[index]), elements);
        for (int64_t first = 0; first < elements; first += TENSOR_PIECE) {
            int64_t count = min64(TENSOR_PIECE, elements - first);
            if (!source->read(source, index, first, count, piece, err))
                return false;
            backend->upload(backend, device_tensor(tensors, i) + first, piece, count * (int64_t)sizeof *piece);
        }
    }
    return true;
}
