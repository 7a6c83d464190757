#include "store/checkpoint/shard_reader.h"

#include "base/checksum.h"
#include "base/platform.h"
#include "formats/tensors/map.h"
#include "formats/tensors/view.h"
#include "store/atomic/manifest.h"

static bool identify(const TensorMap *map, int64_t identity[4])
{
    struct stat status;
    if (!map || fstat(map->descriptor, &status) != 0)
        return false;
    struct timespec modified = platform_modified(&status);
    memcpy(identity, (int64_t[]){(int64_t)status.st_ino, status.st_size, modified.tv_sec, modified.tv_nsec},
           4 * sizeof *identity);
    return true;
}

/* Collective. Rank 0's `file`, with no tensors yet; or NULL on every rank. Its name alone would not do, since each host
 * may have a file of its own there. */
static TensorMap *open_everywhere(Mesh *mesh, const TensorMap *file)
{
    int64_t wanted[4] = {0}, found[4];
    AUTO_FREE char *real = identify(file, wanted) ? realpath(file->path, NULL) : NULL;
    AUTO_FREE Buffer path = {0};
    buffer_append(&path, real ? real : "", real ? (int64_t)strlen(real) + 1 : 1);
    BROADCAST_ARRAY(mesh, &path);
    BROADCAST(mesh, wanted);
    AUTO(TensorMap) *own = tensor_map_open(path.items, &(Error){0});
    return mesh->all_reduce_min(mesh, identify(own, found) && memcmp(found, wanted, sizeof found) == 0) ? TAKE(own)
                                                                                                        : NULL;
}

/* Loading */

typedef struct {
    int64_t param, offset;
    DType type;
} Place;

/* The file that holds `param` row by row, or NULL. */
static const TensorMap *find_place(const Param *param, TensorSet *source, Place *place)
{
    int index = tensors_find(source, param->name);
    const TensorMap *map = index >= 0 ? tensor_map_of(tensor_origin(source, &index)) : NULL;
    if (!map || param->type != TYPE_F32)
        return NULL;
    const TensorInfo *info = &map->infos.items[index];
    TensorPlace dense = tensor_place_dense(info, map->places.items[index].offset);
    place->offset = dense.offset;
    place->type = info->stored_type;
    return tensor_elements(info) == param->rows * param->cols &&
                   memcmp(dense.strides, map->places.items[index].strides, info->rank * sizeof *dense.strides) == 0
               ? map
               : NULL;
}

static bool read_shard(TensorMap *file, Place place, Grid grid, ShardedTensors *tensors, float *values, Error *err)
{
    const Param *param = &tensors->params.items[place.param];
    TensorInfo flat = {param->name, 1, {param->rows * param->cols}, place.type};
    tensor_map_add(file, flat, tensor_place_dense(&flat, place.offset));
    for (int64_t first = 0; first < flat.shape[0]; first += TENSOR_PIECE) {
        AUTO_FREE Overlap own = param_overlap(param, grid, (Range){first, min64(TENSOR_PIECE, flat.shape[0] - first)});
        for (int64_t r = 0, at = 0; r < own.runs.count; at += own.runs.items[r++].count)
            if (!file->tensors.read(&file->tensors, file->tensors.count - 1, first + own.runs.items[r].first,
                                    own.runs.items[r].count, values + at, err))
                return false;
        if (own.held.count > 0)
            weights_put(tensors->local, (TensorPiece){place.param, own.held}, values);
    }
    return true;
}

bool shards_load(Mesh *mesh, Grid grid, ShardedTensors *tensors, TensorSet *source, bool *loaded, Error *err)
{
    int64_t count = tensors->params.count;
    AUTO_FREE const TensorMap **files = NEW_ARRAY(const TensorMap *, count + 1); /* of those not yet tried */
    AUTO_FREE Place *places = NEW_ARRAY(Place, count);
    for (int64_t p = 0; p < count && mesh->rank == 0 && mesh->ranks > 1; p++) {
        places[p].param = p;
        files[p] = find_place(&tensors->params.items[p], source, &places[p]);
    }
    AUTO_FREE float *values = NEW_ARRAY(float, TENSOR_PIECE);
    for (int64_t next = 0;;) {
        while (next < count && !files[next])
            next++;
        const TensorMap *file = files[next];
        if (!mesh_decide(mesh, file))
            return true;
        AUTO_FREE ARRAY(Place) in_file = {0};
        ARRAY_RESERVE(&in_file, count);
        for (int64_t p = next; p < count; p++) {
            if (files[p] == file) {
                in_file.items[in_file.count++] = places[p];
                files[p] = NULL;
            }
        }
        BROADCAST_ARRAY(mesh, &in_file);
        AUTO(TensorMap) *own = open_everywhere(mesh, file);
        bool succeeded = true;
        for (int64_t i = 0; own && succeeded && i < in_file.count; i++)
            succeeded = loaded[in_file.items[i].param] = read_shard(own, in_file.items[i], grid, tensors, values, err);
        if (!mesh_all_succeed(mesh, succeeded, err))
            return false;
    }
}

/* Verifying */

/* Collective. Any failure only gives a wrong sum. */
static uint64_t sum_blocks(Mesh *mesh, const TensorMap *file, int64_t block_bytes)
{
    BROADCAST(mesh, block_bytes);
    AUTO(TensorMap) *own = open_everywhere(mesh, file);
    if (!own)
        return 0;
    Range share = division_part((Division){own->size, block_bytes, .parts = mesh->ranks}, mesh->rank);
    AUTO_FREE char *block = reallocate(NULL, block_bytes, 1);
    uint64_t sum = 0;
    for (int64_t at = share.first; at < share.first + share.count; at += block_bytes) {
        int64_t count = min64(block_bytes, own->size - at);
        if (read_at(own->descriptor, own->path, at, block, count, &(Error){0}))
            sum += checksum_of_block(block, count, at / block_bytes);
    }
    mesh->all_reduce_sum(mesh, &sum, 1);
    return sum;
}

void shards_verify(Mesh *mesh, const char *folder, Json *manifest)
{
    Json *files = json_get(manifest, "files");
    for (JsonMember listed = json_first(files), next; listed.key && mesh->ranks > 1; listed = next) {
        next = json_next(listed);
        int64_t block_bytes = manifest_block_bytes(listed.value);
        AUTO_FREE char *path = path_join(folder, listed.key);
        AUTO(TensorMap) *file = block_bytes <= 64 * MIB ? tensor_map_open(path, &(Error){0}) : NULL;
        uint64_t sum = file && mesh_proceed(mesh) ? sum_blocks(mesh, file, block_bytes) : 0;
        AUTO(Json) *found = manifest_new_checksum(sum);
        if (sum != 0 && json_same(found, json_get(listed.value, "xxh3")))
            json_remove(files, listed.key);
    }
}

void shards_finish_verifying(Mesh *mesh)
{
    while (mesh_decide(mesh, false))
        sum_blocks(mesh, NULL, 0);
}
