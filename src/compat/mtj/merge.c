/* Only the arrays that the current rows lie in are held, in their stored type: one shard's where shards hold rows, and
 * otherwise one of each shard. */
#include "base/floats.h"
#include "compat/mtj/mtj.h"
#include "compat/mtj/shards.h"

typedef struct {
    MtjGroup group;
    int64_t leaf;
} Pick;

typedef struct {
    char *elements;
    int64_t capacity;
    const NpzArray *array; /* that they are of, or NULL */
} Held;

typedef struct {
    TensorSet tensors;
    MtjShards *shards;
    ARRAY(TensorInfo) infos;
    ARRAY(Pick) picks;
    Held *held; /* one for each shard */
    float *embedding_bias;
} Merged;

static bool hold(const Merged *merged, Held *held, int64_t index, Error *err)
{
    const NpzArray *array = &merged->shards->arrays.items[index];
    if (held->array == array)
        return true;
    int64_t bytes = npz_bytes(&array->info);
    if (bytes > held->capacity) {
        free(held->elements);
        held->elements = malloc(bytes);
        held->capacity = held->elements ? bytes : 0;
    }
    held->array = NULL;
    if (!held->elements)
        return failure(err, "%s: there is not enough memory to read an array", merged->shards->folder);
    if (!mtj_read_array(merged->shards, index, held->elements, err))
        return false;
    held->array = array;
    return true;
}

/* Element (r, c) of a block is number first + r * row + c * col of its array. */
typedef struct {
    int64_t first, row, col;
} Steps;

/* In strips of columns, so that a transposition reads few cache lines at a time. */
__attribute__((always_inline)) static inline void widen_as(DType type, const void *from, Steps steps, Region block,
                                                           float *to, int64_t stride)
{
    enum { STRIP = 8 };
    for (int64_t strip = 0; strip < block.cols; strip += STRIP)
        for (int64_t r = 0; r < block.rows; r++)
            for (int64_t c = strip; c < min64(strip + STRIP, block.cols); c++)
                to[r * stride + c] = float_at(from, steps.first + r * steps.row + c * steps.col, type);
}

static void widen(const Held *held, Steps steps, Region block, float *to, int64_t stride)
{
    if (held->array->info.stored_type == TYPE_F32)
        widen_as(TYPE_F32, held->elements, steps, block, to, stride);
    else if (held->array->info.stored_type == TYPE_BF16)
        widen_as(TYPE_BF16, held->elements, steps, block, to, stride);
    else
        widen_as(TYPE_F16, held->elements, steps, block, to, stride);
}

static Region overlap(Region a, Region b)
{
    int64_t row = max64(a.row, b.row), col = max64(a.col, b.col);
    return (Region){row, min64(a.row + a.rows, b.row + b.rows) - row, col, min64(a.col + a.cols, b.col + b.cols) - col};
}

/* Writes into `out`, which stands for `wanted`, as much of it as the shard holds. */
static bool copy_from_shard(Merged *merged, Pick pick, int64_t shard, Region wanted, float *out, Error *err)
{
    const MtjLeaf *leaf = &merged->shards->leaves.items[pick.leaf];
    Region stored = mtj_region(leaf, shard, merged->shards->shape.shards), block = overlap(stored, wanted);
    if (block.rows <= 0 || block.cols <= 0)
        return true;
    Held *held = &merged->held[leaf->merge == JOIN_ROWS ? 0 : shard];
    if (!hold(merged, held, mtj_array_of(merged->shards, pick.group, pick.leaf, shard), err))
        return false;
    bool by_columns = leaf->transposed != held->array->column_major;
    Steps steps = {.row = by_columns ? 1 : stored.cols, .col = by_columns ? stored.rows : 1};
    steps.first = (block.row - stored.row) * steps.row + (block.col - stored.col) * steps.col;
    widen(held, steps, block, out + (block.row - wanted.row) * wanted.cols + block.col - wanted.col, wanted.cols);
    return true;
}

static void add_to_rows(float *out, Region region, const float *row)
{
    for (int64_t r = 0; r < region.rows; r++)
        for (int64_t c = 0; c < region.cols; c++)
            out[r * region.cols + c] += row[c];
}

static bool read_region(Merged *merged, Pick pick, Region wanted, float *out, Error *err)
{
    MtjMerge merge = merged->shards->leaves.items[pick.leaf].merge;
    /* Each copy of a summed bias gets the whole gradient, so the moments of any one are those of the sum. */
    if (merge == FIRST_SHARD || (merge == SUM_SHARDS && pick.group != MTJ_PARAMETERS))
        return copy_from_shard(merged, pick, 0, wanted, out, err);
    AUTO_FREE float *term = merge == SUM_SHARDS ? NEW_ARRAY(float, wanted.cols) : NULL;
    for (int64_t shard = 0; shard < merged->shards->shape.shards; shard++) {
        bool adds = term && shard > 0;
        if (!copy_from_shard(merged, pick, shard, wanted, adds ? term : out, err))
            return false;
        if (adds)
            add_to_rows(out, wanted, term);
    }
    if (pick.group == MTJ_PARAMETERS && pick.leaf == MTJ_EMBEDDING)
        add_to_rows(out, wanted, merged->embedding_bias + wanted.col);
    return true;
}

static bool read_merged(TensorSet *self, int index, int64_t first, int64_t count, float *out, Error *err)
{
    Merged *merged = (Merged *)self;
    Pick pick = merged->picks.items[index];
    int64_t cols = merged->shards->leaves.items[pick.leaf].cols;
    for (int64_t done = 0; done < count;) {
        int64_t row = (first + done) / cols, col = (first + done) % cols, left = count - done;
        Region region = {row, col > 0 ? 1 : max64(left / cols, 1), col, min64(cols - col, left)};
        if (!read_region(merged, pick, region, out + done, err))
            return false;
        done += region.rows * region.cols;
    }
    return true;
}

static void close_merged(TensorSet *self)
{
    Merged *merged = (Merged *)self;
    for (int64_t i = 0; i < merged->infos.count; i++)
        free((char *)merged->infos.items[i].name);
    for (int64_t shard = 0; shard < merged->shards->shape.shards; shard++)
        free(merged->held[shard].elements);
    mtj_shards_close(merged->shards);
    free(merged->embedding_bias);
    free(merged->held);
    free(merged->picks.items);
    free(merged->infos.items);
    free(merged);
}

static TensorSet *merged_open(const char *folder, Error *err)
{
    MtjShards *shards = mtj_shards_open(folder, err);
    if (!shards)
        return NULL;
    Merged *merged = NEW(Merged);
    *merged =
        (Merged){{.read = read_merged, .close = close_merged}, shards, .held = NEW_ARRAY(Held, shards->shape.shards)};
    return &merged->tensors;
}

/* The narrowest type that is sure to hold the merged values exactly. */
static DType exact_type(const MtjShards *shards, Pick pick)
{
    DType type = shards->arrays.items[mtj_array_of(shards, pick.group, pick.leaf, 0)].info.stored_type;
    for (int64_t shard = 1; shard < shards->shape.shards; shard++)
        if (shards->arrays.items[mtj_array_of(shards, pick.group, pick.leaf, shard)].info.stored_type != type)
            return TYPE_F32;
    return pick.leaf == MTJ_EMBEDDING || shards->leaves.items[pick.leaf].merge == SUM_SHARDS ? TYPE_F32 : type;
}

static void add_tensor(Merged *merged, Pick pick, const char *suffix)
{
    TensorInfo info = mtj_tensor_info(&merged->shards->leaves.items[pick.leaf]);
    info.name = string_format("%s%s", info.name, suffix);
    info.stored_type = exact_type(merged->shards, pick);
    ARRAY_PUSH(&merged->infos, info);
    ARRAY_PUSH(&merged->picks, pick);
    merged->tensors.infos = merged->infos.items;
    merged->tensors.count++;
}

TensorSet *mtj_weights_open(const char *folder, Error *err)
{
    AUTO(TensorSet) *tensors = merged_open(folder, err);
    if (!tensors)
        return NULL;
    Merged *merged = (Merged *)tensors;
    for (int64_t leaf = MTJ_EMBEDDING; leaf < merged->shards->leaves.count; leaf++)
        add_tensor(merged, (Pick){MTJ_PARAMETERS, leaf}, "");
    Region row = {.rows = 1, .cols = merged->shards->shape.width};
    merged->embedding_bias = NEW_ARRAY(float, row.cols);
    Pick bias = {MTJ_PARAMETERS, MTJ_EMBEDDING_BIAS};
    return read_region(merged, bias, row, merged->embedding_bias, err) ? TAKE(tensors) : NULL;
}

TensorSet *mtj_moments_open(const char *folder, Error *err)
{
    Merged *merged = (Merged *)merged_open(folder, err);
    if (!merged)
        return NULL;
    add_tensor(merged, (Pick){MTJ_PARAMETERS, MTJ_EMBEDDING_BIAS}, "");
    for (int64_t leaf = 0; leaf < merged->shards->leaves.count; leaf++) {
        add_tensor(merged, (Pick){MTJ_FIRST_MOMENTS, leaf}, ".exp_avg");
        add_tensor(merged, (Pick){MTJ_SECOND_MOMENTS, leaf}, ".exp_avg_sq");
    }
    return &merged->tensors;
}
