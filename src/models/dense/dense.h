/* Lingvo's GShard dense language model, in its two families: R, with gated GELU and a relative bias in every block, and
 * P, with ReLU and a learned table of positions. transformers has no such class, so the names here are pawl's. */
#pragma once

#include "models/family.h"

typedef struct {
    int vocab_size, d_model, d_kv, d_ff, heads, layers, positions;
    bool gated, relative;
    float cap;
} DenseShape;

const char *dense_preset_name(int index);
Json *dense_preset(int index);
Json *dense_preset_recipe(int index);
Head dense_forward(Graph *g, const void *shape, Value source_ids, Value ids);
