/* The order is that of JAX's tree of parameters, which sorts by Haiku's names: layer_10 comes before layer_2, and the
 * projections come as they were made, query, value, key. */
#include "compat/mtj/layout.h"

#include <stdio.h>
#include <string.h>

#include "base/words.h"

static void add_leaf(MtjLeaves *leaves, const char *scope, const char *name, MtjLeaf leaf)
{
    snprintf(leaf.name, sizeof leaf.name, "%s%s", scope, name);
    ARRAY_PUSH(leaves, leaf);
}

static MtjLeaf vector(int64_t length, MtjMerge merge)
{
    return (MtjLeaf){.rank = 1, .rows = 1, .cols = length, .merge = merge};
}

static MtjLeaf projection(int64_t out, int64_t in, MtjMerge merge)
{
    return (MtjLeaf){.rank = 2, .rows = out, .cols = in, .merge = merge, .transposed = true};
}

static void add_norm(MtjLeaves *leaves, const char *scope, int64_t width)
{
    MtjLeaf scale = vector(width, FIRST_SHARD);
    scale.idle_value = 1;
    add_leaf(leaves, scope, "bias", vector(width, FIRST_SHARD));
    add_leaf(leaves, scope, "weight", scale);
}

static void add_layer(MtjLeaves *leaves, const char *number, int64_t width)
{
    AUTO_FREE char *scope = string_format("transformer.h.%s.", number), *norm = string_format("%sln_1.", scope);
    add_leaf(leaves, scope, "attn.q_proj.weight", projection(width, width, JOIN_ROWS));
    add_leaf(leaves, scope, "attn.v_proj.weight", projection(width, width, JOIN_ROWS));
    add_leaf(leaves, scope, "attn.k_proj.weight", projection(width, width, JOIN_ROWS));
    add_leaf(leaves, scope, "attn.out_proj.weight", projection(width, width, JOIN_COLS));
    add_leaf(leaves, scope, "mlp.fc_in.bias", vector(4 * width, JOIN_COLS));
    add_leaf(leaves, scope, "mlp.fc_in.weight", projection(4 * width, width, JOIN_ROWS));
    add_leaf(leaves, scope, "mlp.fc_out.bias", vector(width, SUM_SHARDS));
    add_leaf(leaves, scope, "mlp.fc_out.weight", projection(width, 4 * width, JOIN_COLS));
    add_norm(leaves, norm, width);
}

MtjLeaves mtj_leaves(MtjShape shape)
{
    AUTO_STRINGS layers = {0};
    ARRAY_RESERVE(&layers, shape.layers);
    for (int64_t layer = 0; layer < shape.layers; layer++)
        ARRAY_PUSH(&layers, string_format("%" PRId64, layer));
    qsort(layers.items, layers.count, sizeof *layers.items, compare_strings);

    MtjLeaves leaves = {0};
    MtjLeaf embedding = {.rank = 2, .rows = shape.vocabulary, .cols = shape.width, .merge = JOIN_ROWS};
    add_leaf(&leaves, "transformer.wte.", "weight.bias", vector(shape.width, SUM_SHARDS));
    add_leaf(&leaves, "transformer.wte.", "weight", embedding);
    for (int64_t i = 0; i < layers.count; i++)
        add_layer(&leaves, layers.items[i], shape.width);
    add_leaf(&leaves, "lm_head.", "bias", vector(shape.vocabulary, JOIN_COLS));
    add_leaf(&leaves, "lm_head.", "weight", projection(shape.vocabulary, shape.width, JOIN_ROWS));
    add_norm(&leaves, "transformer.ln_f.", shape.width);
    return leaves;
}

Region mtj_region(const MtjLeaf *leaf, int64_t shard, int64_t shards)
{
    if (leaf->merge == JOIN_ROWS)
        return (Region){shard * (leaf->rows / shards), leaf->rows / shards, 0, leaf->cols};
    if (leaf->merge == JOIN_COLS)
        return (Region){0, leaf->rows, shard * (leaf->cols / shards), leaf->cols / shards};
    return (Region){0, leaf->rows, 0, leaf->cols};
}

static TensorInfo info_of_shape(int rank, int64_t rows, int64_t cols)
{
    return rank == 1 ? (TensorInfo){.rank = 1, .shape = {cols}} : (TensorInfo){.rank = 2, .shape = {rows, cols}};
}

TensorInfo mtj_array_info(const MtjLeaf *leaf, int64_t shards)
{
    Region held = mtj_region(leaf, 0, shards);
    return leaf->transposed ? info_of_shape(2, held.cols, held.rows) : info_of_shape(leaf->rank, held.rows, held.cols);
}

TensorInfo mtj_tensor_info(const MtjLeaf *leaf)
{
    TensorInfo info = info_of_shape(leaf->rank, leaf->rows, leaf->cols);
    info.name = leaf->name;
    return info;
}
