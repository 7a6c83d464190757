#include "formats/tensors/safetensors.h"

#include "base/files.h"
#include "base/floats.h"
#include "base/json.h"
#include "base/words.h"
#include "formats/tensors/map.h"

enum { MAX_HEADER = 16 * MIB, LENGTH_BYTES = 8 };

static const char *const type_names[] = {
    [TYPE_F32] = "F32", [TYPE_BF16] = "BF16", [TYPE_F16] = "F16", [TYPE_U8] = "U8", [TYPE_I64] = "I64"};

typedef struct {
    const char *name;
    int64_t begin, end;
} Extent;

static bool read_type(const Json *entry, DType *type, Error *err)
{
    const char *name = json_as_string(json_get(entry, "dtype"), NULL);
    if (!name)
        return refuse(err, "it has no dtype");
    for (*type = 0; *type < COUNT_OF(type_names); (*type)++)
        if (equal(name, type_names[*type]) || (*type == TYPE_U8 && equal(name, "BOOL")))
            return true;
    return refuse(err, "its type is %s, and pawl reads F32, F16 and BF16", name);
}

static bool read_shape(const Json *entry, TensorInfo *info, Error *err)
{
    const Json *shape = json_get(entry, "shape");
    if (json_kind(shape) != JSON_ARRAY || json_length(shape) > TENSOR_MAX_RANK)
        return refuse(err, "its shape should be a list of at most %d sizes", TENSOR_MAX_RANK);
    info->rank = (int)json_length(shape);
    for (int axis = 0; axis < info->rank; axis++)
        info->shape[axis] = json_as_integer(json_at(shape, axis), -1);
    TensorPlace place = tensor_place_dense(info, 0);
    return tensor_span(info, &place) >= 0 || refuse(err, "its shape is impossible");
}

static bool add_tensor(TensorMap *map, int64_t data_start, JsonMember entry, Extent *extent, Error *err)
{
    TensorInfo info = {.name = entry.key};
    if (!read_type(entry.value, &info.stored_type, err) || !read_shape(entry.value, &info, err))
        return false;
    const Json *offsets = json_get(entry.value, "data_offsets");
    int64_t begin = json_as_integer(json_at(offsets, 0), -1), end = json_as_integer(json_at(offsets, 1), -1);
    if (json_length(offsets) != 2 || begin < 0 || end < begin)
        return refuse(err, "its data_offsets should be [begin, end]");
    int64_t bytes = tensor_elements(&info) * dtype_size(info.stored_type);
    if (end - begin != bytes)
        return refuse(err, "its shape needs %" PRId64 " bytes, but the header gives it %" PRId64, bytes, end - begin);
    if (end > map->size - data_start)
        return refuse(err,
                      "it ends at byte %" PRId64 " of the data, which has only %" PRId64 " (is the file cut short?)",
                      end, map->size - data_start);
    *extent = (Extent){entry.key, begin, end};
    tensor_map_add(map, info, tensor_place_dense(&info, data_start + begin));
    return true;
}

static int by_position(const void *left, const void *right)
{
    const Extent *a = left, *b = right;
    return a->begin != b->begin ? (a->begin > b->begin) - (a->begin < b->begin) : (a->end > b->end) - (a->end < b->end);
}

/* The format gives every byte of the data to exactly one tensor. */
static bool check_coverage(const TensorMap *map, Extent *extents, int64_t data_bytes, Error *err)
{
    qsort(extents, map->tensors.count, sizeof *extents, by_position);
    int64_t covered = 0;
    for (int i = 0; i < map->tensors.count && extents[i].begin <= covered; i++) {
        if (extents[i].begin < covered)
            return refuse(err, "%s: the tensors %s and %s overlap", map->path, extents[i - 1].name, extents[i].name);
        covered = extents[i].end;
    }
    if (covered != data_bytes)
        return refuse(err, "%s: byte %" PRId64 " of the data belongs to no tensor", map->path, covered);
    return true;
}

static bool add_tensors(TensorMap *map, const Json *header, int64_t data_start, Error *err)
{
    if (json_kind(header) != JSON_OBJECT)
        return refuse(err, "%s: its header should be a JSON object", map->path);
    if (json_length(header) > TENSORS_MAX_COUNT)
        return refuse(err, "%s lists more than %d tensors, which is the limit", map->path, TENSORS_MAX_COUNT);
    AUTO_FREE Extent *extents = NEW_ARRAY(Extent, json_length(header) + 1);
    for (JsonMember entry = json_first(header); entry.key; entry = json_next(entry))
        if (!equal(entry.key, "__metadata__") && !add_tensor(map, data_start, entry, &extents[map->tensors.count], err))
            return error_in(err, "%s, tensor %s", map->path, entry.key);
    return check_coverage(map, extents, map->size - data_start, err);
}

static bool read_header(TensorMap *map, Error *err)
{
    uint64_t length;
    if (!read_at(map->descriptor, map->path, 0, &length, LENGTH_BYTES, err))
        return false;
    if (length > (uint64_t)map->size - LENGTH_BYTES)
        return refuse(err,
                      "%s is cut short or is not a safetensors file: it claims a header of %" PRIu64
                      " bytes, and has %" PRId64 " in all",
                      map->path, length, map->size);
    if (length > MAX_HEADER)
        return refuse(err, "%s has a header larger than %s, which is the limit", map->path,
                      human_bytes(MAX_HEADER).text);
    AUTO_FREE char *text = allocate(length + 1, 1);
    if (!read_at(map->descriptor, map->path, LENGTH_BYTES, text, (int64_t)length, err))
        return false;
    AUTO(Json) *header = NULL;
    if (!json_parse(text, (int64_t)length, &header, NULL, err))
        return error_in(err, "%s, header", map->path);
    return add_tensors(map, header, LENGTH_BYTES + (int64_t)length, err);
}

TensorSet *safetensors_open(const char *path, Error *err)
{
    AUTO(TensorMap) *map = tensor_map_open(path, err);
    return map && read_header(map, err) ? &TAKE(map)->tensors : NULL;
}

static Json *header_of(const TensorSet *tensors, int first, int end, DType type)
{
    Json *header = json_new_object();
    json_set(json_set(header, "__metadata__", json_new_object()), "format", json_new_string("pt"));
    int64_t offset = 0;
    for (int index = first; index < end; index++) {
        const TensorInfo *info = &tensors->infos[index];
        Json *entry = json_set(header, info->name, json_new_object());
        json_set(entry, "dtype", json_new_string(type_names[type]));
        Json *shape = json_set(entry, "shape", json_new_array());
        for (int axis = 0; axis < info->rank; axis++)
            json_push(shape, json_new_integer(info->shape[axis]));
        Json *offsets = json_set(entry, "data_offsets", json_new_array());
        json_push(offsets, json_new_integer(offset));
        offset += tensor_elements(info) * dtype_size(type);
        json_push(offsets, json_new_integer(offset));
    }
    return header;
}

bool safetensors_write_header(ByteSink sink, const TensorSet *tensors, int first, int end, DType type, Error *err)
{
    AUTO(Json) *header = header_of(tensors, first, end, type);
    AUTO_FREE char *text = json_line(header);
    int64_t length = round_up((int64_t)strlen(text), 8); /* so that a reader that maps the file finds aligned data */
    AUTO_FREE Buffer bytes = {0};
    buffer_append(&bytes, &length, LENGTH_BYTES);
    buffer_printf(&bytes, "%-*s", (int)length, text);
    return sink.write(sink.context, bytes.items, bytes.count, err);
}

static void to_bf16_in_place(float *values, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        uint16_t half = bf16_of_float(values[i]);
        memcpy((char *)values + i * sizeof half, &half, sizeof half);
    }
}

bool safetensors_write(ByteSink sink, TensorSet *tensors, int first, int end, DType type, Error *err)
{
    assert(type == TYPE_F32 || type == TYPE_BF16);
    if (!safetensors_write_header(sink, tensors, first, end, type, err))
        return false;
    AUTO_FREE float *piece = NEW_ARRAY(float, TENSOR_PIECE);
    for (int index = first; index < end; index++) {
        int64_t elements = tensor_elements(&tensors->infos[index]);
        for (int64_t done = 0; done < elements; done += TENSOR_PIECE) {
            int64_t count = min64(TENSOR_PIECE, elements - done);
            if (!tensors->read(tensors, index, done, count, piece, err))
                return false;
            if (type == TYPE_BF16)
                to_bf16_in_place(piece, count);
            if (!sink.write(sink.context, piece, count * dtype_size(type), err))
                return false;
        }
    }
    return true;
}
