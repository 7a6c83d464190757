/* A model's parameters, as its forward pass declares them. Files and optimizers see exactly these tensors. */
#pragma once

#include "base/dtype.h"
#include "base/memory.h"
#include "dist/grid.h"

/* The dimension of the stored tensor that tensor parallelism splits. For a weight stored [out, in], TP_ROWS is
 * Megatron's column-parallel layer, and TP_COLS its row-parallel one. */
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
    bool decays;        /* takes weight decay */
    bool frozen;        /* gets no gradient and no optimizer state */
    bool with_adapters; /* is trained and saved whole beside them, as PEFT's modules_to_save */
    bool hidden;        /* the weight of a hidden layer: not an embedding, and not a head */
    bool is_adapter;    /* one of LoRA's factors */
    bool summed_bias;   /* it is, or each of its rows includes, a bias that optim.bias_copies applies to */
    bool row_is_token;  /* an embedding, a head or its bias: the first dimension is the vocabulary */
    bool position_bias; /* a table of relative position biases */

    /* The graph fills in the rest. */
    int layer;
    bool is_head;     /* the LM head's weight, which may be the embedding too */
    int tp_groups;    /* equal groups that are each split alike, as in a fused QKV weight */
    int64_t tp_unit;  /* the smallest unit of a split: a head's width, or 1 */
    int owner_offset; /* rotates which data-parallel rank owns which bands, to balance memory */
    bool sharded;     /* FSDP: a rank holds only the bands that it owns */
} Param;

typedef ARRAY(Param) Params;

int64_t params_elements(const Params *params);

/* Those that are not frozen. The caller frees them. */
Params params_trained(const Params *params);

/* The index of `name`, or -1. */
int64_t params_find(const Params *params, const char *name);

/* An optimizer's tensor of the same shape, NAME.suffix. */
Param param_state(const Param *param, const char *suffix, bool sharded);

/* Tensor parallelism gives each rank a block of a tensor. The block's rows form at most BANDS bands, however many ranks
 * there are. Each band is owned by one data-parallel rank, which sums its gradient and updates it. */
enum { BANDS = 64 };

typedef struct {
    Range tp_range;     /* of each group, along the split dimension */
    int64_t rows, cols; /* of the block */
    Division bands;
    Range owned; /* rows of the block */
    Range held;  /* the same under FSDP, and otherwise all */
} ParamShard;

ParamShard param_shard(const Param *param, Grid grid);

/* With this rank's local shapes. The caller frees them. */
Params params_held(const Params *params, Grid grid);

/* Whether two ranks hold parts of the same replica, of which each element is held once. */
bool param_is_same_copy(const Param *param, Grid a, Grid b);

/* The rank that updates an element of the whole tensor; of tensor-parallel ranks that all do, that of `grid`. */
Grid param_owner(const Param *param, Grid grid, int64_t element);

/* The part of a range of a global tensor's elements that one rank holds. In the local tensor it is contiguous. */
typedef struct {
    ARRAY(Range) runs; /* counted from the first of those elements */
    Range held;        /* in the local tensor */
} Overlap;

/* AUTO_FREE releases it. */
Overlap param_overlap(const Param *param, Grid grid, Range elements);
