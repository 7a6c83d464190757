/* Shards follow transformers: STEM-00001-of-00003.safetensors..., and STEM.safetensors.index.json, whose "weight_map"
 * gives the file of each tensor. */
#include "store/checkpoint/tensor_files.h"

#include "base/files.h"
#include "base/words.h"
#include "formats/tensors/pytorch.h"
#include "formats/tensors/safetensors.h"
#include "formats/tensors/view.h"

static const int64_t MAX_INDEX = 16 * MIB;

static bool write_file(Staging *staging, const char *name, TensorSet *tensors, int first, int end, DType type,
                       Error *err)
{
    if (!staging_begin_file(staging, name, err))
        return false;
    if (!staging_is_draft(staging))
        return safetensors_write(staging_sink(staging), tensors, first, end, type, err) &&
               staging_end_file(staging, err);
    for (int i = first; i < end; i++) {
        int index = i;
        const TensorSet *origin = tensor_origin(tensors, &index);
        staging_draft_tensor(staging, origin->infos[index].name);
    }
    return safetensors_write_header(staging_sink(staging), tensors, first, end, type, err);
}

/* Shard s holds the tensors [starts[s], starts[s + 1]). Returns the bytes of all. */
static int64_t plan_shards(const TensorSet *tensors, DType type, int64_t shard_bytes, Ids *starts)
{
    int64_t total = 0, filled = 0;
    ARRAY_PUSH(starts, 0);
    for (int i = 0; i < tensors->count; i++) {
        int64_t bytes = tensor_elements(&tensors->infos[i]) * dtype_size(type);
        if (filled > 0 && filled + bytes > shard_bytes) {
            ARRAY_PUSH(starts, i);
            filled = 0;
        }
        filled += bytes;
        total += bytes;
    }
    ARRAY_PUSH(starts, tensors->count);
    return total;
}

bool tensor_files_write_shards(Staging *staging, const char *stem, TensorSet *tensors, DType type, int64_t shard_bytes,
                               Error *err)
{
    AUTO_FREE Ids starts = {0};
    int64_t total = plan_shards(tensors, type, shard_bytes, &starts);
    int shards = (int)starts.count - 1;
    AUTO_FREE char *whole = string_format("%s.safetensors", stem);
    if (shards == 1)
        return write_file(staging, whole, tensors, 0, tensors->count, type, err);

    AUTO(Json) *index = json_new_object();
    json_set(json_set(index, "metadata", json_new_object()), "total_size", json_new_integer(total));
    Json *weight_map = json_set(index, "weight_map", json_new_object());
    for (int shard = 0; shard < shards; shard++) {
        AUTO_FREE char *name = string_format("%s-%05d-of-%05d.safetensors", stem, shard + 1, shards);
        if (!write_file(staging, name, tensors, starts.items[shard], starts.items[shard + 1], type, err))
            return false;
        for (int i = starts.items[shard]; i < starts.items[shard + 1]; i++)
            json_set(weight_map, tensors->infos[i].name, json_new_string(name));
    }
    AUTO_FREE char *name = string_format("%s.index.json", whole);
    return add_json_file(staging, name, index, err);
}

bool tensor_files_write(Staging *staging, const char *stem, TensorSet *tensors, DType type, Error *err)
{
    return tensor_files_write_shards(staging, stem, tensors, type, SHARD_BYTES, err);
}

bool add_json_file(Staging *staging, const char *name, const Json *json, Error *err)
{
    AUTO_FREE char *text = json_indented(json);
    AUTO_FREE char *lines = string_format("%s\n", text);
    return staging_add_file(staging, name, lines, (int64_t)strlen(lines), err);
}

/* What a clone holds in the place of a large file when Git LFS is not installed. */
static bool is_lfs_pointer(const char *path)
{
    AUTO_FREE Buffer contents = {0};
    return is_file(path) && read_file(path, KIB, &contents, &(Error){0}) &&
           starts_with(contents.items, "version https://git-lfs");
}

static TensorSet *open_container(const char *path, Error *err)
{
    if (is_lfs_pointer(path)) {
        refuse(err, "%s is only a Git LFS pointer to the weights; run `git lfs pull` in its folder", path);
        return NULL;
    }
    return ends_with(path, ".safetensors") ? safetensors_open(path, err) : pytorch_open(path, NULL, err);
}

/* Adds a shard's tensors to `view`, and strikes them from `unseen`, the part of the weight map not yet found. */
static bool add_shard(TensorSet *view, const char *index_path, const char *file, Json *unseen, Error *err)
{
    /* A link may still lead elsewhere, as those of the hub's cache do. */
    if (!*file || strchr(file, '/') || equal(file, ".."))
        return refuse(err, "%s names the shard \"%s\", which is not a file of its own folder", index_path, file);
    AUTO_FREE char *folder = path_parent(index_path);
    AUTO_FREE char *path = path_join(folder, file);
    TensorSet *shard = open_container(path, err);
    if (!shard)
        return false;
    tensor_view_own(view, shard);
    for (int i = 0; i < shard->count; i++) {
        const char *name = shard->infos[i].name;
        if (!equal(json_as_string(json_get(unseen, name), ""), file))
            return refuse(err, "%s holds the tensor %s, which %s does not list there", path, name, index_path);
        json_remove(unseen, name);
        tensor_view_add(view, name, shard, i);
    }
    return true;
}

static bool add_shards(TensorSet *view, const char *index_path, Json *unseen, Error *err)
{
    if (json_kind(unseen) != JSON_OBJECT)
        return refuse(err, "%s has no weight_map", index_path);
    AUTO(Json) *opened = json_new_object();
    for (JsonMember next = json_first(unseen); next.key; next = json_first(unseen)) {
        AUTO_FREE char *file = string_copy(json_as_string(next.value, ""));
        if (json_has(opened, file))
            return refuse(err, "%s lists the tensor %s in %s, which does not hold it", index_path, next.key, file);
        json_set(opened, file, NULL);
        if (!add_shard(view, index_path, file, unseen, err))
            return false;
    }
    return true;
}

TensorSet *tensor_file_open(const char *path, Error *err)
{
    if (!ends_with(path, ".index.json"))
        return open_container(path, err);
    AUTO(Json) *index = json_read_object(path, MAX_INDEX, err);
    AUTO(TensorSet) *view = tensor_view_new();
    return index && add_shards(view, path, json_get(index, "weight_map"), err) ? TAKE(view) : NULL;
}

bool tensor_files_exist(const char *folder, const char *stem)
{
    AUTO_FREE char *whole = string_format("%s.safetensors", stem), *index = string_format("%s.index.json", whole);
    return folder_has(folder, whole) || folder_has(folder, index);
}

TensorSet *tensor_files_open(const char *folder, const char *stem, Error *err)
{
    AUTO_FREE char *name = string_format("%s.safetensors", stem);
    AUTO_FREE char *whole = path_join(folder, name);
    AUTO_FREE char *index = string_format("%s.index.json", whole);
    return tensor_file_open(!is_file(whole) && is_file(index) ? index : whole, err);
}
