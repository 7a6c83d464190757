#include "compat/mtj/shards.h"

#include "base/files.h"
#include "base/words.h"

bool mtj_is_step(const char *folder)
{
    AUTO_STRINGS names = {0};
    list_folder(folder, &names, &(Error){0});
    for (int64_t i = 0; i < names.count; i++) {
        AUTO_FREE char *shard = path_join(folder, names.items[i]);
        if (starts_with(names.items[i], "shard_") && (folder_has(shard, "0.npz") || folder_has(shard, "1.npz")))
            return true;
    }
    return false;
}

static char *file_path(const MtjShards *shards, int64_t shard, int file)
{
    AUTO_FREE char *name = string_format("shard_%" PRId64 "/%d.npz", shard, file);
    return path_join(shards->folder, name);
}

static char *path_of_array(const MtjShards *shards, int64_t array)
{
    return file_path(shards, array / shards->arrays_in_shard, shards->files.items[array]);
}

static bool list_shard(MtjShards *shards, int64_t shard, Error *err)
{
    AUTO_FREE char *name = string_format("shard_%" PRId64, shard), *folder = path_join(shards->folder, name);
    if (!is_folder(folder)) {
        refuse(err, "%s is missing", folder);
        if (shard > 0)
            error_append(err, ": the arrays are cut for %" PRId64 " shards", shards->shape.shards);
        return false;
    }
    for (int file = 0; file < MTJ_FILES; file++) {
        AUTO_FREE char *path = file_path(shards, shard, file);
        if (!npz_list(path, &shards->arrays, err))
            return false;
        while (shards->files.count < shards->arrays.count)
            ARRAY_PUSH(&shards->files, file);
    }
    int64_t count = shards->arrays.count - shard * shards->arrays_in_shard;
    if (shard == 0)
        shards->arrays_in_shard = count;
    return count == shards->arrays_in_shard ||
           refuse(err, "%s holds %" PRId64 " arrays, and shard_0 %" PRId64, folder, count, shards->arrays_in_shard);
}

static int64_t leaf_count(const MtjShards *shards)
{
    return MTJ_OUTER_LEAVES + MTJ_LAYER_LEAVES * shards->shape.layers;
}

int64_t mtj_array_of(const MtjShards *shards, MtjGroup group, int64_t leaf, int64_t shard)
{
    assert(shards->full || group == MTJ_PARAMETERS);
    int64_t counts_before = group == MTJ_PARAMETERS ? 2 : 1;
    int64_t first = shards->full ? counts_before + group * leaf_count(shards) : 0;
    return shard * shards->arrays_in_shard + first + leaf;
}

/* No count of arrays fits both a slim checkpoint and a full one. */
static bool count_layers(MtjShards *shards, Error *err)
{
    for (int64_t groups = 1; groups <= 3; groups += 2) {
        int64_t in_layers = shards->arrays_in_shard / groups - 1 - MTJ_OUTER_LEAVES;
        if (shards->arrays_in_shard % groups == 0 && in_layers > 0 && in_layers % MTJ_LAYER_LEAVES == 0) {
            shards->shape.layers = in_layers / MTJ_LAYER_LEAVES;
            shards->full = groups == 3;
            return true;
        }
    }
    return refuse(err,
                  "%s has %" PRId64 " arrays in a shard, which no GPT-J has; pawl reads mesh-transformer-jax's models "
                  "with \"pe\": \"rotary\" and \"norm\": \"layernorm\"",
                  shards->folder, shards->arrays_in_shard);
}

static bool find_shape(MtjShards *shards, Error *err)
{
    if (!count_layers(shards, err))
        return false;
    const TensorInfo *embedding = &shards->arrays.items[mtj_array_of(shards, MTJ_PARAMETERS, MTJ_EMBEDDING, 0)].info;
    const TensorInfo *query = &shards->arrays.items[mtj_array_of(shards, MTJ_PARAMETERS, MTJ_FIRST_QUERY, 0)].info;
    if (embedding->rank != 2 || query->rank != 2 || tensor_elements(embedding) == 0 || tensor_elements(query) == 0 ||
        embedding->shape[1] % query->shape[1] != 0)
        return refuse(err, "%s is not a GPT-J: its embedding would have the shape %s, and its first projection %s",
                      shards->folder, shape_text(embedding).text, shape_text(query).text);
    shards->shape.width = embedding->shape[1];
    shards->shape.shards = shards->shape.width / query->shape[1];
    shards->shape.vocabulary = embedding->shape[0] * shards->shape.shards;
    shards->leaves = mtj_leaves(shards->shape);
    return true;
}

static bool is_integer(DType type)
{
    return type == TYPE_I32 || type == TYPE_U64;
}

static bool check_leaves(const MtjShards *shards, MtjGroup group, int64_t shard, Error *err)
{
    for (int64_t leaf = 0; leaf < shards->leaves.count; leaf++) {
        int64_t array = mtj_array_of(shards, group, leaf, shard);
        const TensorInfo *found = &shards->arrays.items[array].info;
        TensorInfo wanted = mtj_array_info(&shards->leaves.items[leaf], shards->shape.shards);
        if (tensor_shapes_equal(found, &wanted) && !is_integer(found->stored_type))
            continue;
        AUTO_FREE char *path = path_of_array(shards, array);
        return refuse(err, "%s: its part of %s%s has %sthe shape %s, but the first arrays of shard_0 call for %s", path,
                      group == MTJ_PARAMETERS ? "" : "a moment of ", shards->leaves.items[leaf].name,
                      is_integer(found->stored_type) ? "integers in " : "", shape_text(found).text,
                      shape_text(&wanted).text);
    }
    return true;
}

static bool read_count(const MtjShards *shards, int64_t array, int64_t *count, Error *err)
{
    const TensorInfo *info = &shards->arrays.items[array].info;
    bool is_count = is_integer(info->stored_type) && tensor_elements(info) == 1;
    *count = 0;
    if (is_count && !mtj_read_array(shards, array, count, err))
        return false;
    AUTO_FREE char *path = path_of_array(shards, array);
    return (is_count && *count >= 0 && *count <= INT32_MAX) ||
           refuse(err, "%s: arr_%d is not the count of steps that the optimizer keeps there", path,
                  shards->arrays.items[array].number);
}

static bool list_and_check(MtjShards *shards, Error *err)
{
    if (!list_shard(shards, 0, err) || !find_shape(shards, err))
        return false;
    for (int64_t shard = 0; shard < shards->shape.shards; shard++) {
        if (shard > 0 && !list_shard(shards, shard, err))
            return false;
        for (MtjGroup group = shards->full ? MTJ_FIRST_MOMENTS : MTJ_PARAMETERS; group <= MTJ_PARAMETERS; group++)
            if (!check_leaves(shards, group, shard, err))
                return false;
    }
    return !shards->full ||
           (read_count(shards, 0, &shards->updates, err) &&
            read_count(shards, mtj_array_of(shards, MTJ_PARAMETERS, 0, 0) - 1, &shards->schedule_step, err));
}

MtjShards *mtj_shards_open(const char *folder, Error *err)
{
    AUTO(MtjShards) *shards = NEW(MtjShards);
    shards->folder = string_copy(folder);
    return list_and_check(shards, err) ? TAKE(shards) : NULL;
}

void mtj_shards_close(MtjShards *shards)
{
    free(shards->files.items);
    free(shards->arrays.items);
    free(shards->leaves.items);
    free(shards->folder);
    free(shards);
}

bool mtj_read_array(const MtjShards *shards, int64_t array, void *elements, Error *err)
{
    AUTO_FREE char *path = path_of_array(shards, array);
    return npz_read(path, &shards->arrays.items[array], elements, err);
}
