/* A model's parameters, as its forward pass declares them. Files and optimizers see exactly these tensors. */
#pragma once

#include "base/dtype.h"
#include "base/memory.h"

/* The axis along which a tensor-parallel mesh may cut a parameter. */
typedef enum { CUT_NONE, CUT_ROWS, CUT_COLS } Cut;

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
    Cut cut;
    bool decays;       /* takes weight decay */
    bool frozen;       /* gets no gradient and no optimizer state */
    bool summed_bias;  /* it is, or each of its rows includes, a bias that mesh-transformer-jax adds on every shard */
    bool row_is_token; /* an embedding or a head: its rows follow the vocabulary */
} Param;

typedef ARRAY(Param) Params;

int64_t params_elements(const Params *params);

/* Those that are not frozen. The caller frees them. */
Params params_trained(const Params *params);

/* The index of `name`, or -1. */
int64_t params_find(const Params *params, const char *name);
