/* A model in llama.cpp's terms. A family names the architecture, its hyperparameters and its tensors, and says where
 * llama.cpp computes otherwise, so that the weights make up for it. */
#pragma once

#include "models/family.h"

/* A module's name here and there. Both may hold one %d, the layer's number. */
typedef struct {
    const char *ours, *theirs;
} GgufName;

typedef struct {
    char name[64];
    bool stays_f32;       /* a matrix that no matmul reads */
    bool transposed;      /* to [out, in] */
    int interleaved_rows; /* in each group of this many, the two halves become pairs, which is how it applies RoPE */
    float shift, scale;   /* a value becomes (value + shift) * scale */
} GgufTensor;

struct GgufModel {
    const char *architecture;
    Json *hyperparameters;      /* keys without the architecture's prefix */
    GgufTensor *tensors;        /* one for each parameter */
    ARRAY(float) rope_divisors; /* of the frequencies, if they are scaled in a way that llama.cpp has no keys for */
};

/* Refuses a model that llama.cpp would compute differently, in a message that names the config's key. */
bool gguf_model_describe(GgufModel *gguf, const Model *model, Error *err);
void gguf_model_free(GgufModel *gguf);
#define AUTO_GGUF_MODEL __attribute__((cleanup(gguf_model_free))) GgufModel

/* A view of `weights` with the file's names, values and types. Matrices are of `type`. Both arguments must outlive it.
 */
TensorSet *gguf_model_tensors(const GgufModel *gguf, TensorSet *weights, DType type);

/* ---- For families ---- */

typedef struct {
    int64_t context, width, inner_width, layers, heads, kv_heads, head_dim;
} GgufSizes;

/* The first of `names` that matches a parameter's module renames it. */
void gguf_model_begin(GgufModel *gguf, const Model *model, const char *architecture, const GgufName *names,
                      GgufSizes sizes);
