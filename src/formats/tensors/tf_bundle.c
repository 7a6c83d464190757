/* The index's values are protocol buffers:
 *
 *     the key ""    {1: shards, 2: big-endian}
 *     a variable    {1: type, 2: shape {2: each axis {1: size}}, 3: shard, 4: offset, 5: bytes, 6: checksum, 7: slices}
 */
#include "formats/tensors/tf_bundle.h"

#include "base/files.h"
#include "base/platform.h"
#include "base/words.h"
#include "formats/crc32c.h"
#include "formats/tensors/map.h"
#include "formats/tensors/sorted_table.h"

enum { SHARDS = 1, BIG_ENDIAN_ORDER = 2 };
enum { TYPE = 1, SHAPE = 2, SHARD = 3, OFFSET = 4, BYTES = 5, CHECKSUM = 6, SLICES = 7, AXIS = 2, AXIS_SIZE = 1 };
enum { TF_FLOAT = 1, TF_INT32 = 3, TF_INT64 = 9, TF_BFLOAT16 = 14, TF_HALF = 19 };
enum { LARGEST_INDEX = 16 * MIB, MOST_SHARDS = 512 };

#define INDEX_SUFFIX ".index"

typedef struct {
    TensorMap *shard;
    int index; /* in the shard */
    int64_t offset, bytes;
    uint32_t checksum;
    bool checked;
} Variable;

typedef struct {
    TensorSet tensors;
    char *prefix;
    ARRAY(TensorMap *) shards;
    ARRAY(TensorInfo) infos;
    ARRAY(Variable) variables;
    int64_t step;
} Bundle;

/* Lists of data files end in .index too. */
static char *index_of_prefix(const char *prefix)
{
    AUTO_FREE char *index = string_format("%s" INDEX_SUFFIX, prefix), *name = path_name(prefix);
    AUTO_FREE char *data = string_format("%s.data-00000-of-00001", prefix);
    return is_file(index) && (strstr(name, "ckpt") || is_file(data)) ? TAKE(index) : NULL;
}

char *tf_bundle_named(const char *name)
{
    AUTO_FREE char *prefix = string_copy(name);
    char *suffix = strrchr(prefix, '.');
    if (suffix && (equal(suffix, INDEX_SUFFIX) || equal(suffix, ".meta") || starts_with(suffix, ".data-")))
        *suffix = '\0';
    return path_exists(name) && equal(prefix, name) ? NULL : index_of_prefix(prefix);
}

/* The path in that file is often the one on the machine that wrote it, so only its last part counts. */
static char *named_latest(const char *folder)
{
    static const char key[] = "model_checkpoint_path: \"";
    AUTO_FREE char *state = path_join(folder, "checkpoint");
    AUTO_FREE Buffer text = {0};
    if (!is_file(state) || !read_file(state, MIB, &text, &(Error){0}) || !text.count || !starts_with(text.items, key))
        return NULL;
    char *path = text.items + strlen(key);
    path[strcspn(path, "\"")] = '\0';
    AUTO_FREE char *name = path_name(path), *prefix = path_join(folder, name);
    return index_of_prefix(prefix);
}

char *tf_bundle_in_folder(const char *folder)
{
    char *latest = named_latest(folder);
    AUTO_STRINGS names = {0};
    if (latest || !list_folder(folder, &names, &(Error){0}))
        return latest;
    for (int64_t i = 0; i < names.count; i++) {
        AUTO_FREE char *path = path_join(folder, names.items[i]);
        AUTO_FREE char *index = ends_with(path, INDEX_SUFFIX) ? tf_bundle_named(path) : NULL;
        if (index && (!latest || strverscmp(index, latest) > 0)) {
            free(latest);
            latest = TAKE(index);
        }
    }
    return latest;
}

static bool check_variable(Variable *variable, const char *name, Error *err)
{
    const TensorMap *shard = variable->shard;
    AUTO_FREE char *piece = allocate(min64(variable->bytes, MIB) + 1, 1);
    uint32_t crc = 0;
    for (int64_t done = 0; done < variable->bytes; done += MIB) {
        int64_t count = min64(MIB, variable->bytes - done);
        if (!read_at(shard->descriptor, shard->path, variable->offset + done, piece, count, err))
            return false;
        crc = crc32c_extend(crc, piece, count);
    }
    variable->checked = crc32c_masked(crc) == variable->checksum;
    return variable->checked ||
           refuse(err, "%s is damaged: the variable %s does not match its checksum", shard->path, name);
}

static bool bundle_read(TensorSet *self, int index, int64_t first, int64_t count, float *out, Error *err)
{
    Variable *variable = &((Bundle *)self)->variables.items[index];
    TensorSet *shard = &variable->shard->tensors;
    return (variable->checked || check_variable(variable, self->infos[index].name, err)) &&
           shard->read(shard, variable->index, first, count, out, err);
}

static void bundle_close(TensorSet *self)
{
    Bundle *bundle = (Bundle *)self;
    for (int64_t i = 0; i < bundle->shards.count; i++)
        tensor_map_close(bundle->shards.items[i]);
    free(bundle->shards.items);
    free(bundle->infos.items);
    free(bundle->variables.items);
    free(bundle->prefix);
    free(bundle);
}

static bool open_shards(Bundle *bundle, Message header, Error *err)
{
    uint64_t count = message_integer(header, SHARDS);
    if (count < 1 || count > MOST_SHARDS || bundle->shards.count)
        return refuse(err, "it should name its number of data files once, from 1 to %d", MOST_SHARDS);
    if (message_integer(header, BIG_ENDIAN_ORDER))
        return refuse(err, "it was written on a big-endian machine");
    for (int i = 0; i < (int)count; i++) {
        AUTO_FREE char *path = string_format("%s.data-%05d-of-%05d", bundle->prefix, i, (int)count);
        TensorMap *shard = tensor_map_open(path, err);
        if (!shard)
            return false;
        ARRAY_PUSH(&bundle->shards, shard);
    }
    return true;
}

static bool locate(const Bundle *bundle, Message entry, Variable *variable, Error *err)
{
    Message field;
    if (message_first_field(entry, SLICES, &field))
        return refuse(err, "it is partitioned, which pawl does not read");
    uint64_t shard = message_integer(entry, SHARD), offset = message_integer(entry, OFFSET);
    uint64_t bytes = message_integer(entry, BYTES);
    if (shard >= (uint64_t)bundle->shards.count)
        return refuse(err, "it lies in a data file that the checkpoint does not have");
    *variable = (Variable){.shard = bundle->shards.items[shard], .offset = (int64_t)offset, .bytes = (int64_t)bytes};
    uint64_t size = variable->shard->size;
    if (offset > size || bytes > size - offset)
        return refuse(err, "it lies beyond the %" PRIu64 " bytes of %s (is that file cut short?)", size,
                      variable->shard->path);
    if (message_first_field(entry, CHECKSUM, &field) && field.end - field.next == sizeof variable->checksum)
        memcpy(&variable->checksum, field.next, sizeof variable->checksum);
    return true;
}

static bool read_shape(Message entry, TensorInfo *info, Error *err)
{
    Message shape, axis;
    bool has_shape = message_first_field(entry, SHAPE, &shape);
    while (has_shape && message_take_field(&shape, AXIS, &axis)) {
        if (info->rank == TENSOR_MAX_RANK)
            return refuse(err, "it has more than %d axes", TENSOR_MAX_RANK);
        info->shape[info->rank++] = (int64_t)message_integer(axis, AXIS_SIZE);
    }
    return true;
}

static bool add_variable(Bundle *bundle, TensorInfo info, Message entry, Error *err)
{
    Variable variable;
    if (!locate(bundle, entry, &variable, err) || !read_shape(entry, &info, err))
        return false;
    TensorPlace place = tensor_place_dense(&info, variable.offset);
    if (tensor_span(&info, &place) < 0 || tensor_elements(&info) * dtype_size(info.stored_type) != variable.bytes)
        return refuse(err, "its shape %s does not fit its %" PRId64 " bytes", shape_text(&info).text, variable.bytes);
    if (bundle->tensors.count == TENSORS_MAX_COUNT)
        return refuse(err, "it is one more than the limit of %d", TENSORS_MAX_COUNT);
    variable.index = variable.shard->tensors.count;
    tensor_map_add(variable.shard, info, place);
    ARRAY_PUSH(&bundle->variables, variable);
    ARRAY_PUSH(&bundle->infos, variable.shard->infos.items[variable.index]);
    bundle->tensors.infos = bundle->infos.items;
    bundle->tensors.count++;
    return true;
}

static bool read_step(Bundle *bundle, Message entry, Error *err)
{
    Variable variable;
    if (!locate(bundle, entry, &variable, err) || !check_variable(&variable, "global_step", err))
        return false;
    bundle->step = 0;
    return read_at(variable.shard->descriptor, variable.shard->path, variable.offset, &bundle->step,
                   min64(variable.bytes, sizeof bundle->step), err);
}

static bool read_entry(void *context, const Buffer *key, Message entry, Error *err)
{
    Bundle *bundle = context;
    if (key->count == 0)
        return open_shards(bundle, entry, err);
    if (!key->items[0]) /* a slice of a partitioned variable, which has an entry of its own too */
        return true;
    uint64_t type = message_integer(entry, TYPE);
    bool read = true;
    if (type == TF_FLOAT || type == TF_BFLOAT16 || type == TF_HALF) {
        DType stored = type == TF_FLOAT ? TYPE_F32 : type == TF_HALF ? TYPE_F16 : TYPE_BF16;
        read = add_variable(bundle, (TensorInfo){.name = key->items, .stored_type = stored}, entry, err);
    } else if ((type == TF_INT64 || type == TF_INT32) && equal(key->items, "global_step")) {
        read = read_step(bundle, entry, err);
    }
    return read || error_in(err, "variable %.200s", key->items);
}

TensorSet *tf_bundle_open(const char *index, Error *err)
{
    assert(ends_with(index, INDEX_SUFFIX));
    Bundle *bundle = NEW(Bundle);
    *bundle = (Bundle){.tensors = {.read = bundle_read, .close = bundle_close}, .step = -1};
    bundle->prefix = string_format("%.*s", (int)(strlen(index) - strlen(INDEX_SUFFIX)), index);
    AUTO(TensorSet) *tensors = &bundle->tensors;
    AUTO_FREE Buffer contents = {0};
    if (!read_file(index, LARGEST_INDEX, &contents, err))
        return NULL;
    if (!sorted_table_visit(&contents, read_entry, bundle, err)) {
        error_prepend(err, "%s", index);
        return NULL;
    }
    return TAKE(tensors);
}

int64_t tf_bundle_step(const TensorSet *tensors)
{
    assert(tensors->read == bundle_read);
    return ((const Bundle *)tensors)->step;
}
