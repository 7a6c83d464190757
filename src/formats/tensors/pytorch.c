#include "formats/tensors/pytorch.h"

#include "base/files.h"
#include "base/words.h"
#include "formats/tensors/map.h"
#include "formats/tensors/pickle.h"
#include "formats/zip.h"

enum { MAX_NESTING = 16, MAX_NAME = 256 };

static const char REBUILD_TENSOR[] = "torch._utils._rebuild_tensor_v2";
static const char REBUILD_PARAMETER[] = "torch._utils._rebuild_parameter";
static const char OLD_MAGIC[] = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
static const char *const storage_classes[] = {
    [TYPE_F32] = "torch.FloatStorage", [TYPE_BF16] = "torch.BFloat16Storage", [TYPE_F16] = "torch.HalfStorage",
    [TYPE_U8] = "torch.ByteStorage",   [TYPE_I64] = "torch.LongStorage",
};

/* A tensor as the pickle describes it, before its storage has been found. */
typedef struct {
    TensorInfo info;
    TensorPlace place;
    const char *storage;
    int64_t first; /* element of the storage */
} View;

typedef struct {
    TensorMap *map;
    FILE *file;
    Json *numbers;
    Error *err;
    Pickle *pickle;
    int64_t visits;
    ARRAY(View) views;
    Strings names;
    Json *storages; /* key -> [offset, bytes] */
} Reader;

/* A storage of another type is let through here, so that its refusal can name the tensor. */
static bool is_part_of_tensor(const char *name)
{
    return equal(name, REBUILD_TENSOR) || equal(name, REBUILD_PARAMETER) ||
           (starts_with(name, "torch.") && ends_with(name, "Storage"));
}

static bool is_call_of(const Pickled *value, const char *name)
{
    return value && value->kind == PICKLE_CALL && equal(value->items.items[0]->text, name);
}

/* An integer that is not there is -1, which no size, stride or offset may be. */
static int64_t integer_at(const Pickled *tuple, int64_t index)
{
    const Pickled *item = pickled_item(tuple, index, PICKLE_INTEGER);
    return item ? item->integer : -1;
}

/* The id is ("storage", class, key, device, elements), and in the old container has a sixth item, None. */
static bool read_storage_id(const Pickled *id, View *view, Error *err)
{
    const Pickled *class = pickled_item(id, 1, PICKLE_NAME), *key = pickled_item(id, 2, PICKLE_TEXT);
    if (!class || !key || strnlen(key->text, MAX_NAME) == MAX_NAME ||
        (id->items.count > 5 && !pickled_item(id, 5, PICKLE_NONE)))
        return refuse(err, "the tensor %s has no storage", view->info.name);
    view->storage = key->text;
    for (DType type = 0; type < COUNT_OF(storage_classes); type++)
        if (equal(class->text, storage_classes[type]) || (type == TYPE_U8 && equal(class->text, "torch.BoolStorage"))) {
            view->info.stored_type = type;
            return true;
        }
    return refuse(err, "the tensor %s is in a %s, and pawl reads float32, float16 and bfloat16", view->info.name,
                  class->text);
}

/* The arguments are (storage, offset, shape, strides, requires_grad, hooks). A seventh would say that the stored values
 * are to be negated. */
static bool read_view(const Pickled *call, View *view, Error *err)
{
    if (is_call_of(call, REBUILD_PARAMETER))
        call = pickled_item(pickled_item(call, 1, PICKLE_TUPLE), 0, PICKLE_CALL);
    const Pickled *arguments = pickled_item(call, 1, PICKLE_TUPLE);
    const Pickled *shape = pickled_item(arguments, 2, PICKLE_TUPLE),
                  *strides = pickled_item(arguments, 3, PICKLE_TUPLE);
    if (!is_call_of(call, REBUILD_TENSOR) || !shape || !strides || arguments->items.count > 6 ||
        shape->items.count != strides->items.count || shape->items.count > TENSOR_MAX_RANK)
        return refuse(err, "%s is not a plain tensor of at most %d axes", view->info.name, TENSOR_MAX_RANK);
    view->first = integer_at(arguments, 1);
    view->info.rank = (int)shape->items.count;
    for (int axis = 0; axis < view->info.rank; axis++) {
        view->info.shape[axis] = integer_at(shape, axis);
        view->place.strides[axis] = integer_at(strides, axis);
    }
    return read_storage_id(pickled_item(pickled_item(arguments, 0, PICKLE_PERSISTENT), 0, PICKLE_TUPLE), view, err);
}

static bool add_view(Reader *r, const Pickled *call, const char *name)
{
    if (r->views.count == TENSORS_MAX_COUNT)
        return refuse(r->err, "it holds more than %d tensors, which is the limit", TENSORS_MAX_COUNT);
    char *copy = string_copy(*name ? name : "(unnamed)");
    ARRAY_PUSH(&r->names, copy);
    ARRAY_PUSH(&r->views, (View){.info.name = copy});
    return read_view(call, &r->views.items[r->views.count - 1], r->err);
}

static bool collect(Reader *r, const Pickled *value, const char *name, int depth);

static bool collect_items(Reader *r, const Pickled *container, const char *name, int depth)
{
    if (depth == MAX_NESTING)
        return refuse(r->err, "its pickle is nested more than %d levels deep, which is the limit", MAX_NESTING);
    bool keyed = container->kind == PICKLE_DICT;
    for (int64_t i = keyed; i < container->items.count; i += 1 + keyed) {
        const Pickled *key = keyed ? container->items.items[i - 1] : &(Pickled){.kind = PICKLE_INTEGER, .integer = i};
        char inner[MAX_NAME + 1];
        const char *dot = *name ? "." : "";
        int length = key->kind == PICKLE_TEXT
                         ? snprintf(inner, sizeof inner, "%s%s%.*s", name, dot, MAX_NAME + 1, key->text)
                         : snprintf(inner, sizeof inner, "%s%s%" PRId64, name, dot, key->integer);
        if (length > MAX_NAME)
            return refuse(r->err, "a name in it is longer than %d bytes, which is the limit", MAX_NAME);
        if (!collect(r, container->items.items[i], inner, depth + 1))
            return false;
    }
    return true;
}

static bool collect(Reader *r, const Pickled *value, const char *name, int depth)
{
    /* Shared references let a few bytes expand to an unbounded number of values. */
    if (++r->visits > PICKLE_MAX_VALUES)
        return refuse(r->err, "its pickle unfolds to more than %d values, which is the limit", PICKLE_MAX_VALUES);
    switch (value->kind) {
    case PICKLE_CALL:
    case PICKLE_PERSISTENT:
        return add_view(r, value, name);
    case PICKLE_DICT:
    case PICKLE_LIST:
    case PICKLE_TUPLE:
        return collect_items(r, value, name, depth);
    case PICKLE_INTEGER:
    case PICKLE_REAL:
        if (r->numbers)
            json_set(r->numbers, name,
                     value->kind == PICKLE_REAL ? json_new_real(value->real) : json_new_integer(value->integer));
        return true;
    default:
        return true;
    }
}

/* Reads the saved object, which starts at the file's position. */
static bool read_object(Reader *r)
{
    r->pickle = pickle_read(r->file, is_part_of_tensor, r->err);
    return r->pickle && collect(r, r->pickle->root, "", 0);
}

static void add_storage(Reader *r, const char *key, int64_t offset, int64_t bytes)
{
    Json *storage = json_set(r->storages, key, json_new_array());
    json_push(storage, json_new_integer(offset));
    json_push(storage, json_new_integer(bytes));
}

static bool read_bytes_at(const Reader *r, int64_t offset, void *out, size_t count)
{
    return fseeko(r->file, offset, SEEK_SET) == 0 && fread(out, 1, count, r->file) == count;
}

static bool read_zip(Reader *r)
{
    AUTO_ZIP_MEMBERS members = {0};
    if (!zip_list(r->map->descriptor, r->map->size, TENSORS_MAX_COUNT, &members, r->err))
        return false;
    int64_t object = -1;
    for (int64_t i = 0; i < members.count; i++) {
        const ZipMember *member = &members.items[i];
        const char *name =
            member->name + strcspn(member->name, "/"); /* the folder is named after the file as it was saved */
        char order[3];
        if (member->compressed)
            return refuse(r->err, "its member %s is compressed, and torch.save() never does that (unzip it first?)",
                          member->name);
        if (equal(name, "/byteorder") && read_bytes_at(r, member->offset, order, 3) && memcmp(order, "big", 3) == 0)
            return refuse(r->err, "it was saved on a big-endian machine");
        if (equal(name, "/data.pkl"))
            object = member->offset;
        if (starts_with(name, "/data/"))
            add_storage(r, name + strlen("/data/"), member->offset, member->size);
    }
    if (object < 0 || fseeko(r->file, object, SEEK_SET) != 0)
        return refuse(r->err, "it is a ZIP archive, but not one that torch.save() wrote");
    return read_object(r);
}

/* The old container counts a storage in elements, whose size only the tensors tell. */
static bool find_old_storages(Reader *r, const Pickled *keys)
{
    AUTO(Json) *element_sizes = json_new_object();
    for (int64_t i = 0; i < r->views.count; i++)
        json_set(element_sizes, r->views.items[i].storage,
                 json_new_integer(dtype_size(r->views.items[i].info.stored_type)));
    int64_t offset = ftello(r->file);
    for (int64_t i = 0; i < keys->items.count; i++) {
        const Pickled *key = pickled_item(keys, i, PICKLE_TEXT);
        int64_t size = key ? json_as_integer(json_get(element_sizes, key->text), 0) : 0, elements;
        if (size == 0)
            return refuse(r->err, "it lists a storage that no tensor uses");
        bool counted = read_bytes_at(r, offset, &elements, sizeof elements);
        offset += sizeof elements;
        if (!counted || elements < 0 || elements > (r->map->size - offset) / size)
            return refuse(r->err, "it is cut short, in storage %" PRId64 " of %" PRId64, i + 1, keys->items.count);
        add_storage(r, key->text, offset, elements * size);
        offset += elements * size;
    }
    return true;
}

static bool read_old_container(Reader *r)
{
    rewind(r->file);
    for (int i = 0; i < 3; i++) {
        AUTO(Pickle) *preamble = pickle_read(r->file, is_part_of_tensor, r->err);
        if (!preamble)
            return false;
        if (i == 0 && (preamble->root->kind != PICKLE_TEXT || !equal(preamble->root->text, OLD_MAGIC)))
            return refuse(r->err, "it is a pickle, but not one that torch.save() wrote");
    }
    if (!read_object(r))
        return false;
    AUTO(Pickle) *keys = pickle_read(r->file, is_part_of_tensor, r->err);
    return keys && find_old_storages(r, keys->root);
}

static bool place_view(Reader *r, View view)
{
    const Json *storage = json_get(r->storages, view.storage);
    if (!storage)
        return refuse(r->err, "the storage of the tensor %s is missing", view.info.name);
    int64_t size = dtype_size(view.info.stored_type), elements = json_as_integer(json_at(storage, 1), 0) / size;
    int64_t span = tensor_span(&view.info, &view.place);
    /* With a stride of 0, a few bytes could also claim to be a tensor of any size. */
    if (span < 0 || view.first < 0 || view.first > elements - span || tensor_elements(&view.info) > elements)
        return refuse(r->err, "the tensor %s does not fit in its storage of %" PRId64 " elements", view.info.name,
                      elements);
    view.place.offset = json_as_integer(json_at(storage, 0), 0) + view.first * size;
    tensor_map_add(r->map, view.info, view.place);
    return true;
}

static bool read_tensors(Reader *r)
{
    char magic[4];
    bool has_magic = read_bytes_at(r, 0, magic, sizeof magic);
    bool is_zip = has_magic && memcmp(magic, "PK\3\4", sizeof magic) == 0;
    if (has_magic && memcmp(magic, "GGUF", sizeof magic) == 0)
        return refuse(r->err, "pawl writes GGUF files for llama.cpp, and does not read them; name the model's folder");
    if (has_magic && !is_zip && magic[0] != '\x80') /* with which a pickle names its protocol */
        return refuse(r->err, "it is not a file that torch.save() wrote, and its name does not end in .safetensors");
    if (!(is_zip ? read_zip(r) : read_old_container(r)))
        return false;
    AUTO(Json) *seen = json_new_object();
    for (int64_t i = 0; i < r->views.count; i++) {
        const char *name = r->views.items[i].info.name;
        if (json_has(seen, name))
            return refuse(r->err, "it holds two tensors named %s", name);
        json_set(seen, name, NULL);
        if (!place_view(r, r->views.items[i]))
            return false;
    }
    return true;
}

static void reader_free(Reader *r)
{
    RELEASE(fclose, r->file);
    RELEASE(pickle_free, r->pickle);
    json_free(r->storages);
    strings_free(&r->names);
    free(r->views.items);
}

TensorSet *pytorch_open(const char *path, Json *numbers, Error *err)
{
    AUTO(TensorMap) *map = tensor_map_open(path, err);
    if (!map)
        return NULL;
    __attribute__((cleanup(reader_free))) Reader reader = {
        .map = map, .file = fopen(path, "rbe"), .numbers = numbers, .err = err, .storages = json_new_object()};
    if (!reader.file) {
        refuse_errno(err, "cannot open %s", path);
        return NULL;
    }
    if (!read_tensors(&reader)) {
        error_prepend(err, "%s", path);
        return NULL;
    }
    return &TAKE(map)->tensors;
}
