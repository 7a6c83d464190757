#include "models/weights.h"

#include "base/random.h"
#include "formats/floats.h"
#include "models/import.h"

typedef struct {
    TensorSet set;
    Params params;
    const DeviceTensors *device; /* for a view */
    uint64_t seed;               /* for initial values */
} DeclaredSet;

static void close_declared(TensorSet *self)
{
    free(((DeclaredSet *)self)->params.items);
    free((void *)self->infos);
    free(self);
}

static TensorSet *declared_set(DeclaredSet fields)
{
    const Params *params = &fields.params;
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
    const Param *param = &declared->params.items[index];
    uint64_t key = random_fold_name(random_fold_name(declared->seed, "initial weights"), param->name);
    (param->init.uniform ? random_uniforms : random_normals)(out, key, first, count, param->init.std);
    if (param->init.mean != 0)
        for (int64_t i = 0; i < count; i++)
            out[i] += param->init.mean;
    return true;
}

TensorSet *model_initial_weights(const Model *model, uint64_t seed)
{
    return declared_set(
        (DeclaredSet){.set.read = read_initial, .params = params_trained(&model->params), .seed = seed});
}

static bool read_device(TensorSet *self, int index, int64_t first, int64_t count, float *out, Error *err)
{
    (void)err;
    const DeviceTensors *tensors = ((DeclaredSet *)self)->device;
    Backend *backend = tensors->block->backend;
    const float *values = device_tensor(tensors, params_find(&tensors->params, self->infos[index].name));
    backend->download(backend, out, values + first, count * (int64_t)sizeof *out);
    return true;
}

TensorSet *weights_view(const DeviceTensors *tensors)
{
    return declared_set(
        (DeclaredSet){.set.read = read_device, .params = params_trained(&tensors->params), .device = tensors});
}

/* Whole blocks, since a loop of fixed length is vectorised at -O2. */
static void narrow(uint16_t *restrict halves, const float *restrict values, int64_t count, DType type)
{
    enum { BLOCK = 64 };
    _Static_assert(TENSOR_PIECE % BLOCK == 0, "the last block stays within a piece");
    for (int64_t i = 0; i < count && type == TYPE_BF16; i += BLOCK)
        for (int j = 0; j < BLOCK; j++)
            halves[i + j] = (uint16_t)(bits_of_float(values[i + j]) >> 16);
    for (int64_t i = 0; i < count && type == TYPE_F16; i += BLOCK)
        for (int j = 0; j < BLOCK; j++)
            halves[i + j] = f16_of_exact_float(values[i + j]);
}

bool weights_load(DeviceTensors *tensors, TensorSet *source, Error *err)
{
    Backend *backend = tensors->block->backend;
    AUTO_FREE float *piece = NEW_ARRAY(float, TENSOR_PIECE);
    AUTO_FREE uint16_t *halves = NEW_ARRAY(uint16_t, TENSOR_PIECE);
    for (int64_t i = 0; i < tensors->params.count; i++) {
        const Param *param = &tensors->params.items[i];
        int64_t elements = param->rows * param->cols, size = dtype_size(param->type);
        int index = tensors_find(source, param->name);
        if (index < 0)
            return refuse(err, "the tensor %s is missing", param->name);
        if (tensor_elements(&source->infos[index]) != elements)
            return refuse(err, "the tensor %s has %" PRId64 " elements instead of %" PRId64, param->name,
                          tensor_elements(&source->infos[index]), elements);
        assert(param->type == TYPE_F32 || param->type == source->infos[index].stored_type);
        for (int64_t first = 0; first < elements; first += TENSOR_PIECE) {
            int64_t count = min64(TENSOR_PIECE, elements - first);
            if (!source->read(source, index, first, count, piece, err))
                return false;
            narrow(halves, piece, count, param->type);
            backend->upload(backend, (char *)device_tensor(tensors, i) + first * size,
                            param->type == TYPE_F32 ? (void *)piece : halves, count * size);
        }
    }
    return true;
}
