#include "formats/tensors/gguf.h"

#include <math.h>

#include "base/floats.h"
#include "formats/tensors/rounding.h"

enum { VERSION = 3, ALIGNMENT = 32 };

#define PUT(buffer, type, value) buffer_append(buffer, &(type){(type)(value)}, sizeof(type))

static void put_string(Buffer *out, const char *bytes, int64_t length)
{
    PUT(out, uint64_t, length);
    buffer_append(out, bytes, length);
}

static void put_key(GgufMetadata *metadata, const char *key, GgufType type)
{
    metadata->count++;
    put_string(&metadata->bytes, key, (int64_t)strlen(key));
    PUT(&metadata->bytes, uint32_t, type);
}

void gguf_put(GgufMetadata *metadata, const char *key, Json *scalar)
{
    Buffer *out = &metadata->bytes;
    if (json_kind(scalar) == JSON_STRING) {
        put_key(metadata, key, GGUF_STRING);
        put_string(out, json_as_string(scalar, ""), json_length(scalar));
    } else if (json_kind(scalar) == JSON_BOOL) {
        put_key(metadata, key, GGUF_BOOL);
        PUT(out, uint8_t, json_as_bool(scalar, false));
    } else if (json_kind(scalar) == JSON_INTEGER) {
        put_key(metadata, key, GGUF_U32);
        PUT(out, uint32_t, json_as_integer(scalar, 0));
    } else if (json_kind(scalar) == JSON_REAL) {
        put_key(metadata, key, GGUF_F32);
        PUT(out, float, json_as_real(scalar, 0));
    }
    json_free(scalar);
}

void gguf_put_array(GgufMetadata *metadata, const char *key, GgufType type, const void *items, int64_t count)
{
    put_key(metadata, key, GGUF_ARRAY);
    PUT(&metadata->bytes, uint32_t, type);
    PUT(&metadata->bytes, uint64_t, count);
    if (items)
        buffer_append(&metadata->bytes, items, count * (type == GGUF_U8 ? 1 : 4));
}

void gguf_put_string(GgufMetadata *metadata, const char *bytes, int64_t length)
{
    put_string(&metadata->bytes, bytes, length);
}

static int64_t stored_bytes(const TensorInfo *info)
{
    return dtype_bytes(info->stored_type, tensor_elements(info));
}

static bool pad(ByteSink sink, int64_t written, Error *err)
{
    static const char zeros[ALIGNMENT];
    return sink.write(sink.context, zeros, round_up(written, ALIGNMENT) - written, err);
}

static bool write_header(ByteSink sink, const GgufMetadata *metadata, const TensorSet *tensors, Error *err)
{
    static const uint32_t ggml_types[] = {[TYPE_F32] = 0, [TYPE_F16] = 1, [TYPE_Q8_0] = 8, [TYPE_BF16] = 30};
    AUTO_FREE Buffer out = {0};
    buffer_append(&out, "GGUF", 4);
    PUT(&out, uint32_t, VERSION);
    PUT(&out, uint64_t, tensors->count);
    PUT(&out, uint64_t, metadata->count);
    buffer_append(&out, metadata->bytes.items, metadata->bytes.count);
    int64_t offset = 0;
    for (const TensorInfo *info = tensors->infos; info < tensors->infos + tensors->count; info++) {
        put_string(&out, info->name, (int64_t)strlen(info->name));
        PUT(&out, uint32_t, info->rank);
        for (int axis = info->rank - 1; axis >= 0; axis--)
            PUT(&out, uint64_t, info->shape[axis]);
        PUT(&out, uint32_t, ggml_types[info->stored_type]);
        PUT(&out, uint64_t, offset);
        offset += round_up(stored_bytes(info), ALIGNMENT);
    }
    return sink.write(sink.context, out.items, out.count, err) && pad(sink, out.count, err);
}

/* To one of the 16-bit types, or to blocks of a scale and its quants. Says whether all values are finite. */
static bool narrow(uint16_t *out, const float *values, int64_t count, DType type)
{
    bool finite = true;
    for (int64_t i = 0; i < count; i += type == TYPE_Q8_0 ? Q8_BLOCK : 1) {
        *out = type == TYPE_Q8_0  ? quantize_block((int8_t *)(out + 1), values + i)
               : type == TYPE_F16 ? f16_of_float(values[i])
                                  : bf16_of_float(values[i]);
        finite &= isfinite(float_at(out, 0, type)) != 0;
        out += type == TYPE_Q8_0 ? 1 + Q8_BLOCK / 2 : 1;
    }
    return finite;
}

static bool write_tensor(ByteSink sink, TensorSet *tensors, int index, Error *err)
{
    const TensorInfo *info = &tensors->infos[index];
    DType type = info->stored_type;
    int64_t elements = tensor_elements(info), piece = min64(elements, TENSOR_PIECE);
    AUTO_FREE float *values = NEW_ARRAY(float, piece);
    AUTO_FREE uint16_t *narrowed = NEW_ARRAY(uint16_t, piece);
    for (int64_t first = 0; first < elements; first += piece) {
        int64_t count = min64(piece, elements - first);
        if (!tensors->read(tensors, index, first, count, values, err))
            return false;
        if (type != TYPE_F32 && !narrow(narrowed, values, count, type))
            return refuse(err, "the tensor %s holds a value that is %s", info->name,
                          type == TYPE_BF16 ? "not finite" : "too large for this dtype; dtype=bf16 has fp32's range");
        if (!sink.write(sink.context, type == TYPE_F32 ? (void *)values : narrowed, dtype_bytes(type, count), err))
            return false;
    }
    return pad(sink, stored_bytes(info), err);
}

bool gguf_write(ByteSink sink, const GgufMetadata *metadata, TensorSet *tensors, Error *err)
{
    bool written = write_header(sink, metadata, tensors, err);
    for (int i = 0; i < tensors->count && written; i++)
        written = write_tensor(sink, tensors, i, err);
    return written;
}
