/* Where mesh-transformer-jax keeps each of GPT-J's tensors. A checkpoint is shard_0/, shard_1/..., each of which splits
 * one list of arrays over 0.npz ... 15.npz. Nothing is named. With the n leaves below, the list is
 *
 *     full   Adam's count, n first moments, n second moments, the schedule's count, n parameters, the step
 *     slim   n parameters, the step */
#pragma once

#include "base/memory.h"
#include "formats/tensors/tensors.h"

enum { MTJ_FILES = 16, MTJ_OUTER_LEAVES = 6, MTJ_LAYER_LEAVES = 10 };

/* The first leaves. transformers has no name for the bias, and adds it into every row of the embedding. */
enum { MTJ_EMBEDDING_BIAS, MTJ_EMBEDDING, MTJ_FIRST_QUERY };

typedef struct {
    int64_t layers, width, vocabulary, shards;
} MtjShape;

/* How the shards' arrays make up transformers' tensor. */
typedef enum {
    JOIN_ROWS,
    JOIN_COLS, /* a vector is one row */
    SUM_SHARDS,
    FIRST_SHARD, /* the other copies are never used or trained */
} MtjMerge;

typedef struct {
    char name[64]; /* transformers', as is the shape */
    int rank;
    int64_t rows, cols;
    MtjMerge merge;
    bool transposed;
    float idle_value; /* what fills the unused copies */
} MtjLeaf;
typedef ARRAY(MtjLeaf) MtjLeaves;

/* In the order in which they are stored. The caller frees them. */
MtjLeaves mtj_leaves(MtjShape shape);

/* A block of a tensor. */
typedef struct {
    int64_t row, rows, col, cols;
} Region;

/* What one shard holds of the tensor, and the shape in which it does. */
Region mtj_region(const MtjLeaf *leaf, int64_t shard, int64_t shards);
TensorInfo mtj_array_info(const MtjLeaf *leaf, int64_t shards);

/* The whole tensor's. It borrows the leaf's name. */
TensorInfo mtj_tensor_info(const MtjLeaf *leaf);
