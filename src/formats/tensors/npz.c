#include "formats/tensors/npz.h"

#include <stdio.h>

#include "base/files.h"
#include "base/words.h"
#include "formats/tensors/map.h"

#define MAGIC "\x93NUMPY"
enum { MAGIC_BYTES = 6, VERSION_END = 8, LONGEST_HEADER = 1024, ALIGNMENT = 64 };

/* The first of each type is the one that is written. */
static const struct {
    const char *spelling;
    DType type;
} types[] = {
    {"'<f4'", TYPE_F32}, {"'<V2'", TYPE_BF16}, {"'|V2'", TYPE_BF16},
    {"'<f2'", TYPE_F16}, {"'<i4'", TYPE_I32},  {"'<i8'", TYPE_U64},
};

static Phrase member_name(int number)
{
    Phrase name;
    snprintf(name.text, sizeof name.text, "arr_%d.npy", number);
    return name;
}

int64_t npz_bytes(const TensorInfo *info)
{
    return tensor_elements(info) * dtype_size(info->stored_type);
}

/* What follows `key` in the header, or nothing. */
static const char *value_of(const char *header, const char *key)
{
    const char *found = strstr(header, key);
    return found ? found + strlen(key) + strspn(found + strlen(key), ": ") : "";
}

static bool parse_shape(const char *text, TensorInfo *info)
{
    if (*text++ != '(')
        return false;
    while (*text >= '0' && *text <= '9' && info->rank < TENSOR_MAX_RANK) {
        char *end;
        info->shape[info->rank++] = strtoll(text, &end, 10);
        text = end + strspn(end, ", ");
    }
    TensorPlace place = tensor_place_dense(info, 0);
    return *text == ')' && tensor_span(info, &place) >= 0;
}

static bool parse_header(const char *header, NpzArray *array, Error *err)
{
    const char *type = value_of(header, "'descr'"), *order = value_of(header, "'fortran_order'");
    array->column_major = starts_with(order, "True");
    if (!(array->column_major || starts_with(order, "False")) ||
        !parse_shape(value_of(header, "'shape'"), &array->info))
        return refuse(err, "its header is damaged");
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (starts_with(type, types[i].spelling)) {
            array->info.stored_type = types[i].type;
            return true;
        }
    }
    return refuse(err, "its type, %.*s, is not fp32, bf16, fp16 or an integer",
                  (int)strspn(type, "'<>|=0123456789bcfiuOSUV"), type);
}

static bool read_header(const TensorMap *file, const ZipMember *member, NpzArray *array, Error *err)
{
    if (member->compressed)
        return refuse(err, "it is compressed; write it with numpy.savez, not savez_compressed");
    char start[LONGEST_HEADER + 1] = {0};
    if (!read_at(file->descriptor, file->path, member->offset, start, min64(member->size, LONGEST_HEADER), err))
        return false;
    uint32_t length = 0;
    int64_t length_bytes = start[MAGIC_BYTES] == 1 ? 2 : 4;
    memcpy(&length, start + VERSION_END, length_bytes);
    array->header_bytes = VERSION_END + length_bytes + length;
    if (memcmp(start, MAGIC, MAGIC_BYTES) != 0 || array->header_bytes > LONGEST_HEADER)
        return refuse(err, "it is not a NumPy array");
    start[array->header_bytes] = '\0';
    if (!parse_header(start + VERSION_END + length_bytes, array, err))
        return false;
    int64_t needed = array->header_bytes + npz_bytes(&array->info);
    return needed == member->size || refuse(err, "it has %" PRId64 " bytes, but its shape %s needs %" PRId64,
                                            member->size, shape_text(&array->info).text, needed);
}

/* Shorter names first, which puts arr_9 before arr_10. */
static int by_number(const void *left, const void *right)
{
    const char *a = ((const ZipMember *)left)->name, *b = ((const ZipMember *)right)->name;
    return strlen(a) == strlen(b) ? strcmp(a, b) : strlen(a) < strlen(b) ? -1 : 1;
}

bool npz_list(const char *path, NpzArrays *arrays, Error *err)
{
    AUTO(TensorMap) *file = tensor_map_open(path, err);
    AUTO_ZIP_MEMBERS members = {0};
    if (!file)
        return false;
    if (!zip_list(file->descriptor, file->size, TENSORS_MAX_COUNT, &members, err))
        return error_in(err, "%s", path);
    if (members.count > 0)
        qsort(members.items, members.count, sizeof *members.items, by_number);
    for (int number = 0; number < members.count; number++) {
        NpzArray array = {.number = number};
        if (!equal(members.items[number].name, member_name(number).text))
            return refuse(err, "%s holds %s in the place of %s", path, members.items[number].name,
                          member_name(number).text);
        if (!read_header(file, &members.items[number], &array, err))
            return error_in(err, "%s, %s", path, member_name(number).text);
        ARRAY_PUSH(arrays, array);
    }
    return true;
}

bool npz_read(const char *path, const NpzArray *array, void *elements, Error *err)
{
    AUTO(TensorMap) *file = tensor_map_open(path, err);
    Phrase name = member_name(array->number);
    return file &&
           (zip_read(file->descriptor, name.text, array->header_bytes, elements, npz_bytes(&array->info), err) ||
            error_in(err, "%s, %s", path, name.text));
}

bool npz_write(ZipWriter *zip, int number, const TensorInfo *info, const void *elements, Error *err)
{
    size_t t = 0;
    while (types[t].type != info->stored_type)
        t++;
    AUTO_FREE Buffer text = {0}, header = {0};
    buffer_printf(&text, "{'descr': %s, 'fortran_order': False, 'shape': (", types[t].spelling);
    for (int axis = 0; axis < info->rank; axis++)
        buffer_printf(&text, "%" PRId64 ",", info->shape[axis]);
    buffer_printf(&text, ")}");

    uint16_t length = round_up(VERSION_END + 2 + text.count + 1, ALIGNMENT) - VERSION_END - 2;
    buffer_append(&header, MAGIC "\1\0", VERSION_END);
    buffer_append(&header, &length, sizeof length);
    buffer_printf(&header, "%-*s\n", length - 1, text.items);
    return zip_begin_member(zip, member_name(number).text, header.count + npz_bytes(info), err) &&
           zip_write(zip, header.items, header.count, err) && zip_write(zip, elements, npz_bytes(info), err);
}
