#include "models/weights.h"

#include "base/floats.h"
#include "base/random.h"
#include "formats/tensors/rounding.h"
#include "models/import.h"

typedef struct {
    TensorSet set;
    Params params;
    uint64_t seed; /* for initial values */
    /* For a view: */
    const Params *all;
    const Backend *backend;
    PieceHandler *give;
    void *context;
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

static bool read_given(TensorSet *self, int index, int64_t first, int64_t count, float *out, Error *err)
{
    const DeclaredSet *view = (DeclaredSet *)self;
    view->give(view->context, (TensorPiece){params_find(view->all, self->infos[index].name), {first, count}}, out);
    return backend_check(view->backend, err);
}

TensorSet *weights_view(const Params *params, const Backend *backend, PieceHandler *give, void *context)
{
    return declared_set((DeclaredSet){.set.read = read_given,
                                      .params = params_trained(params),
                                      .all = params,
                                      .backend = backend,
                                      .give = give,
                                      .context = context});
}

void weights_get(const DeviceTensors *tensors, TensorPiece piece, float *values)
{
    Backend *backend = tensors->block->backend;
    const float *held = device_tensor(tensors, piece.index);
    backend->download(backend, values, held + piece.elements.first, piece.elements.count * (int64_t)sizeof *values);
}

/* Whole blocks, since a loop of fixed length is vectorised at -O2. */
static void to_16_bits(uint16_t *restrict halves, const float *restrict values, int64_t count, DType type)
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

static void put_quantized(DeviceTensors *tensors, TensorPiece piece, const float *values)
{
    _Static_assert(TENSOR_PIECE % Q8_BLOCK == 0, "no block spans two pieces");
    Backend *backend = tensors->block->backend;
    const Param *param = &tensors->params.items[piece.index];
    Tensor held = {device_tensor(tensors, piece.index), param->rows, param->cols, param->cols, TYPE_Q8_0};
    int64_t blocks = piece.elements.count / Q8_BLOCK;
    AUTO_FREE int8_t *quants = NEW_ARRAY(int8_t, piece.elements.count);
    AUTO_FREE uint16_t *scales = NEW_ARRAY(uint16_t, blocks);
    for (int64_t i = 0; i < blocks; i++)
        scales[i] = quantize_block(quants + i * Q8_BLOCK, values + i * Q8_BLOCK);
    backend->upload(backend, (int8_t *)held.data + piece.elements.first, quants, piece.elements.count);
    backend->upload(backend, (uint16_t *)q8_scales(&held).data + piece.elements.first / Q8_BLOCK, scales,
                    blocks * (int64_t)sizeof *scales);
}

void weights_put(DeviceTensors *tensors, TensorPiece piece, const float *values)
{
    Backend *backend = tensors->block->backend;
    DType type = tensors->params.items[piece.index].type;
    if (type == TYPE_Q8_0) {
        put_quantized(tensors, piece, values);
        return;
    }
    AUTO_FREE uint16_t *halves = type == TYPE_F32 ? NULL : reallocate(NULL, TENSOR_PIECE, sizeof *halves);
    if (halves)
        to_16_bits(halves, values, piece.elements.count, type);
    backend->upload(backend, (char *)device_tensor(tensors, piece.index) + piece.elements.first * dtype_size(type),
                    halves ? (const void *)halves : values, piece.elements.count * dtype_size(type));
}

bool weights_next_piece(const Params *params, TensorPiece *piece)
{
    for (int64_t first = piece->elements.first + piece->elements.count; piece->index < params->count; first = 0) {
        const Param *param = &params->items[piece->index];
        piece->elements = (Range){first, min64(TENSOR_PIECE, param->rows * param->cols - first)};
        if (piece->elements.count > 0)
            return true;
        piece->index++;
    }
    return false;
}

bool weights_read_piece(const Params *params, TensorPiece piece, TensorSet *source, float *values, Error *err)
{
    const Param *param = &params->items[piece.index];
    int index = tensors_find(source, param->name);
    if (index < 0)
        return refuse(err, "the tensor %s is missing", param->name);
    if (tensor_elements(&source->infos[index]) != param->rows * param->cols)
        return refuse(err, "the tensor %s has %" PRId64 " elements instead of %" PRId64, param->name,
                      tensor_elements(&source->infos[index]), param->rows * param->cols);
    assert(dtype_size(param->type) != 2 || param->type == source->infos[index].stored_type);
    return source->read(source, index, piece.elements.first, piece.elements.count, values, err);
}

bool weights_load(DeviceTensors *tensors, TensorSet *source, Error *err)
{
    AUTO_FREE float *values = NEW_ARRAY(float, TENSOR_PIECE);
    for (TensorPiece piece = {0}; weights_next_piece(&tensors->params, &piece);) {
        if (!weights_read_piece(&tensors->params, piece, source, values, err))
            return false;
        weights_put(tensors, piece, values);
    }
    return true;
}
