/* One array is in memory at a time. The embedding's bias stays in its rows, so its own leaf is 0. */
#include "base/floats.h"
#include "compat/mtj/mtj.h"
#include "formats/tensors/npz.h"
#include "store/checkpoint/tensor_files.h"

typedef struct {
    TensorSet *weights;
    MtjLeaves leaves;
    int64_t shards;
    DType type;
    Error *err;
} Splitter;

static bool check_tensors(const Splitter *s)
{
    for (int64_t leaf = MTJ_EMBEDDING; leaf < s->leaves.count; leaf++) {
        TensorInfo wanted = mtj_tensor_info(&s->leaves.items[leaf]);
        int index = tensors_find(s->weights, wanted.name);
        if (index < 0)
            return refuse(s->err, "mesh-transformer-jax needs the tensor %s, which this model lacks", wanted.name);
        if (!tensor_shapes_equal(&s->weights->infos[index], &wanted))
            return refuse(s->err, "the tensor %s has the shape %s, but mesh-transformer-jax needs %s", wanted.name,
                          shape_text(&s->weights->infos[index]).text, shape_text(&wanted).text);
    }
    return true;
}

static bool read_row(const Splitter *s, const MtjLeaf *leaf, int index, int64_t shard, int64_t row, float *out)
{
    Region held = mtj_region(leaf, shard, s->shards);
    bool idle = index < 0 || (leaf->merge == FIRST_SHARD && shard > 0);
    if (!idle && !s->weights->read(s->weights, index, (held.row + row) * leaf->cols + held.col, held.cols, out, s->err))
        return false;
    for (int64_t c = 0; c < held.cols && (idle || leaf->merge == SUM_SHARDS); c++)
        out[c] = idle ? leaf->idle_value : out[c] / (float)s->shards;
    return true;
}

static bool write_leaf(const Splitter *s, ZipWriter *zip, int number, const MtjLeaf *leaf, int64_t shard)
{
    TensorInfo info = mtj_array_info(leaf, s->shards);
    info.stored_type = s->type;
    Region held = mtj_region(leaf, shard, s->shards);
    AUTO_FREE float *row = NEW_ARRAY(float, held.cols);
    AUTO_FREE void *elements = malloc(npz_bytes(&info));
    if (!elements)
        return failure(s->err, "there is not enough memory to split the tensor %s", leaf->name);
    int index = tensors_find(s->weights, leaf->name);
    for (int64_t r = 0; r < held.rows; r++) {
        if (!read_row(s, leaf, index, shard, r, row))
            return false;
        for (int64_t c = 0; c < held.cols; c++) {
            int64_t at = leaf->transposed ? c * held.rows + r : r * held.cols + c;
            if (s->type == TYPE_BF16)
                ((uint16_t *)elements)[at] = bf16_of_float(row[c]);
            else
                ((float *)elements)[at] = row[c];
        }
    }
    return npz_write(zip, number, &info, elements, s->err);
}

/* The first files take one array more than the rest. The last array of all is the step. */
static bool write_archive(const Splitter *s, ByteSink sink, int64_t shard, int file)
{
    int64_t each = (s->leaves.count + 1) / MTJ_FILES, longer = (s->leaves.count + 1) % MTJ_FILES;
    int64_t leaf = file * each + min64(file, longer);
    AUTO(ZipWriter) *zip = zip_writer_new(sink);
    for (int number = 0; number < each + (file < longer); number++, leaf++) {
        bool written = leaf < s->leaves.count
                           ? write_leaf(s, zip, number, &s->leaves.items[leaf], shard)
                           : npz_write(zip, number, &(TensorInfo){.stored_type = TYPE_I32}, &(int32_t){0}, s->err);
        if (!written)
            return false;
    }
    return zip_finish(zip, s->err);
}

bool mtj_write(Staging *staging, const Json *config, TensorSet *weights, int64_t shards, DType type, Error *err)
{
    MtjShape shape;
    AUTO(Json) *theirs = mtj_config_of_model(config, shards, &shape, err);
    if (!theirs)
        return false;
    AUTO_FREE MtjLeaves leaves = mtj_leaves(shape);
    Splitter s = {weights, leaves, shards, type, err};
    if (!check_tensors(&s))
        return false;
    for (int64_t shard = 0; shard < shards; shard++) {
        for (int file = 0; file < MTJ_FILES; file++) {
            AUTO_FREE char *name = string_format("shard_%" PRId64 "/%d.npz", shard, file);
            if (!staging_begin_file(staging, name, err) || !write_archive(&s, staging_sink(staging), shard, file) ||
                !staging_end_file(staging, err))
                return false;
        }
    }
    return add_json_file(staging, "config.json", theirs, err);
}
