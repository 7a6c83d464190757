/* A model's parameters, as its forward pass declares them. Files and optimizers see exactly these tensors. */
#pragma once

#include "base/dtype.h"
#include "base/memory.h"
#include "dist/grid.h"

/* The side along which mesh.tensor may cut a parameter. */
typedef enum { TP_REPLICATED, TP_ROWS, TP_COLS } TpSplit;

typedef struct {
    float mean, std;
    bool uniform; /* else normal */
} Init;

typedef struct {
    char name[120]; /* transformers' */
    int rank;       /* at most 2; a vector has one row, and a scalar one column too */
    int64_t rows, cols;
    DType type; /* on the device: F32 unless it never trains */
    Init init;
    TpSplit tp;
    bool decays;       /* takes weight decay */
    bool frozen;       /* gets no gradient and no optimizer state */
    bool hidden;       /* a matrix between two layers of activations: not a table, and not a head */
    bool is_adapter;   /* one of LoRA's factors */
    bool summed_bias;  /* it is, or each of its rows includes, a bias that optim.bias_copies applies to */
    bool row_is_token; /* an embedding or a head: its rows follow the vocabulary */

    /* The graph fills in the rest. */
    int layer;
    int tp_groups;    /* equal runs that are each cut alike, as fused queries, keys and values are */
    int64_t tp_unit;  /* that no cut divides: a head's width, or 1 */
    int owner_offset; /* of its bands along mesh.data */
    bool sharded;     /* a rank holds only its own bands */
} Param;

typedef ARRAY(Param) Params;

int64_t params_elements(const Params *params);

/* Those that are not frozen. The caller frees them. */
Params params_trained(const Params *params);

/* The index of `name`, or -1. */
int64_t params_find(const Params *params, const char *name);

/* An optimizer's tensor of the same shape, NAME.suffix. */
Param param_state(const Param *param, const char *suffix, bool sharded);

/* On a mesh, mesh.tensor cuts a tensor into blocks. A block's rows form at most BANDS bands, whatever mesh.data is, and
 * each band is owned by one rank along that axis, which sums its gradient and updates it. */
enum { BANDS = 64 };

typedef struct {
    Range tp_range;     /* of each group, along the side that is cut */
    int64_t rows, cols; /* of the block */
    Division bands;
    Range owned; /* rows of the block */
    Range held;  /* the same, or all */
} ParamShard;

ParamShard param_shard(const Param *param, Grid grid);

/* In the shapes that a rank holds. The caller frees them. */
Params params_held(const Params *params, Grid grid);

/* Whether this rank is the first of those that hold the same elements. */
bool param_is_first_copy(const Param *param, Grid grid);

/* What a rank holds of some neighbouring elements of the whole tensor. It lies in one run there. */
typedef struct {
    ARRAY(Range) runs; /* counted from the first of those elements */
    Range held;        /* in the rank's own tensor */
} Overlap;

/* AUTO_FREE releases it. */
Overlap param_overlap(const Param *param, Grid grid, Range elements);
