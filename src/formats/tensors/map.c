/* Contiguous rows are read straight into the caller's buffer. A tensor without such rows, such as the
 * transposed matrices of checkpoints that came from TensorFlow, is held in memory until its last element is read. */
#include "formats/tensors/map.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/floats.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "weights files are little-endian");

/* Far beyond any file, and small enough that no sum of eight such, in bytes, overflows. */
static const int64_t MAX_ELEMENTS = (int64_t)1 << 48;

static bool product_fits(int64_t a, int64_t b)
{
    return a >= 0 && b >= 0 && a <= MAX_ELEMENTS && b <= MAX_ELEMENTS / max64(a, 1);
}

int64_t tensor_span(const TensorInfo *info, const TensorPlace *place)
{
    int64_t bound = 1, span = 1;
    for (int axis = 0; axis < info->rank; axis++) {
        int64_t extent = info->shape[axis];
        if (!product_fits(extent, bound) || !product_fits(extent, place->strides[axis]))
            return -1;
        bound *= max64(extent, 1);
        span += (extent - 1) * place->strides[axis];
    }
    return tensor_elements(info) == 0 ? 0 : span;
}

TensorPlace tensor_place_dense(const TensorInfo *info, int64_t offset)
{
    TensorPlace place = {.offset = offset};
    int64_t stride = 1;
    for (int axis = info->rank - 1; axis >= 0; axis--) {
        place.strides[axis] = stride;
        stride = product_fits(stride, info->shape[axis]) ? stride * info->shape[axis] : -1;
    }
    return place;
}

/* The number of elements in each contiguous run. */
static int64_t run_length(const TensorInfo *info, const TensorPlace *place)
{
    int64_t run = 1;
    for (int axis = info->rank - 1; axis >= 0 && (info->shape[axis] == 1 || place->strides[axis] == run); axis--)
        run *= info->shape[axis];
    return run;
}

/* How many bytes after the tensor's first element this one lies. */
static int64_t position_of(const TensorInfo *info, const TensorPlace *place, int64_t element)
{
    int64_t position = 0;
    for (int axis = info->rank - 1; axis >= 0; axis--) {
        position += element % info->shape[axis] * place->strides[axis];
        element /= info->shape[axis];
    }
    return position * dtype_size(info->stored_type);
}

/* Backwards, so that no value is overwritten before it is widened. A block of fixed length is vectorised at -O2. */
static void to_f32_in_place(float *values, int64_t count, DType type)
{
    enum { BLOCK = 64 };
    for (; count > 0 && (count % BLOCK != 0 || dtype_size(type) != 2); count--)
        values[count - 1] = float_at(values, count - 1, type);
    for (int64_t first = count - BLOCK; first >= 0; first -= BLOCK) {
        uint16_t halves[BLOCK];
        memcpy(halves, (char *)values + first * sizeof *halves, sizeof halves);
        if (type == TYPE_BF16)
            for (int i = 0; i < BLOCK; i++)
                values[first + i] = float_of_bf16(halves[i]);
        else
            for (int i = 0; i < BLOCK; i++)
                values[first + i] = float_of_f16(halves[i]);
    }
}

static bool read_run(const TensorMap *map, int64_t offset, DType type, int64_t count, float *out, Error *err)
{
    AUTO_FREE int64_t *too_wide = type == TYPE_I64 ? NEW_ARRAY(int64_t, count) : NULL;
    if (!read_at(map->descriptor, map->path, offset, too_wide ? (void *)too_wide : out, count * dtype_size(type), err))
        return false;
    for (int64_t i = 0; too_wide && i < count; i++)
        out[i] = float_at(too_wide, i, type);
    if (dtype_size(type) < dtype_size(TYPE_F32))
        to_f32_in_place(out, count, type);
    return true;
}

static bool hold(TensorMap *map, int index, Error *err)
{
    if (map->held && map->held_index == index)
        return true;
    const TensorInfo *info = &map->infos.items[index];
    const TensorPlace *place = &map->places.items[index];
    int64_t bytes = tensor_span(info, place) * dtype_size(info->stored_type);
    free(TAKE(map->held));
    AUTO_FREE char *held = malloc(bytes);
    if (!held)
        return failure(err, "%s: there is not enough memory to transpose the tensor %s", map->path, info->name);
    if (!read_at(map->descriptor, map->path, place->offset, held, bytes, err))
        return false;
    map->held = TAKE(held);
    map->held_index = index;
    return true;
}

static bool gather(TensorMap *map, int index, int64_t first, int64_t count, float *out, Error *err)
{
    if (!hold(map, index, err))
        return false;
    const TensorInfo *info = &map->infos.items[index];
    const TensorPlace *place = &map->places.items[index];
    int64_t row = info->shape[info->rank - 1], step = place->strides[info->rank - 1];
    for (int64_t done = 0; done < count;) {
        const char *start = map->held + position_of(info, place, first + done);
        int64_t length = min64(count - done, row - (first + done) % row);
        for (int64_t i = 0; i < length; i++)
            out[done++] = float_at(start, i * step, info->stored_type);
    }
    if (first + count == tensor_elements(info))
        free(TAKE(map->held));
    return true;
}

static bool map_read(TensorSet *self, int index, int64_t first, int64_t count, float *out, Error *err)
{
    TensorMap *map = (TensorMap *)self;
    const TensorInfo *info = &map->infos.items[index];
    const TensorPlace *place = &map->places.items[index];
    assert(first >= 0 && count >= 0 && first + count <= tensor_elements(info));
    int64_t run = run_length(info, place);
    if (run == 1 && tensor_elements(info) > 1)
        return gather(map, index, first, count, out, err);
    for (int64_t done = 0; done < count;) {
        int64_t length = min64(count - done, run - (first + done) % run);
        int64_t offset = place->offset + position_of(info, place, first + done);
        if (!read_run(map, offset, info->stored_type, length, out + done, err))
            return false;
        done += length;
    }
    return true;
}

static void map_close(TensorSet *self)
{
    tensor_map_close((TensorMap *)self);
}

TensorMap *tensor_map_open(const char *path, Error *err)
{
    AUTO(TensorMap) *map = NEW(TensorMap);
    map->tensors = (TensorSet){.read = map_read, .close = map_close};
    map->path = string_copy(path);
    map->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a named pipe would wait for a writer */
    struct stat status;
    if (map->descriptor < 0 || fstat(map->descriptor, &status) != 0) {
        refuse_errno(err, "cannot open %s", path);
        return NULL;
    }
    if (!S_ISREG(status.st_mode)) {
        refuse(err, "%s is not a plain file", path);
        return NULL;
    }
    map->size = status.st_size;
    return TAKE(map);
}

void tensor_map_close(TensorMap *map)
{
    for (int64_t i = 0; i < map->infos.count; i++)
        free((char *)map->infos.items[i].name);
    auto_close(&map->descriptor);
    free(map->infos.items);
    free(map->places.items);
    free(map->held);
    free(map->path);
    free(map);
}

const TensorMap *tensor_map_of(const TensorSet *tensors)
{
    return tensors->read == map_read ? (const TensorMap *)tensors : NULL;
}

void tensor_map_add(TensorMap *map, TensorInfo info, TensorPlace place)
{
    int64_t span = tensor_span(&info, &place);
    assert(span >= 0 && place.offset >= 0 && place.offset + span * dtype_size(info.stored_type) <= map->size);
    info.name = string_copy(info.name);
    ARRAY_PUSH(&map->infos, info);
    ARRAY_PUSH(&map->places, place);
    map->tensors.infos = map->infos.items;
    map->tensors.count++;
}
