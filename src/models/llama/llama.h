/* Llama and its relatives: Mistral, Qwen2, Qwen3 and Gemma 3's text model. */
#pragma once

#include "models/config.h"
#include "models/family.h"

enum { MOST_HEAD_DIM = MOST_WIDTH / MOST_HEADS };

typedef enum { ROPE_UNSCALED, ROPE_LINEAR, ROPE_LLAMA3, ROPE_YARN } RopeScaling;

typedef struct {
    RopeScaling scaling;
    double theta, factor;
    float frequencies[MOST_HEAD_DIM / 2];
    float scale;    /* YaRN's attention factor, or 1 */
    double context; /* the length that a scaling extends the model to, or 0 */
} Rope;

typedef enum { FULL_ATTENTION, SLIDING_ATTENTION, LAYER_TYPE_COUNT } LayerType;

typedef struct {
    int vocab_size, width, inner_width, heads, kv_heads, head_dim, layers;
    int sliding_window; /* the keys that a sliding layer's query sees, with its own */
    int padding_idx;    /* or -1 */
    Activation activation;
    bool tied, qkv_bias, out_bias, mlp_bias, qk_norm;
    bool gemma; /* scales the embeddings, normalizes each branch's output too, and stores a norm's weight less 1 */
    float epsilon, init_std, attention_scale, attention_dropout;
    LayerType layer_types[MOST_LAYERS];
    Rope rope[LAYER_TYPE_COUNT];
} LlamaShape;

Head llama_forward(Graph *g, const void *shape, Value source_ids, Value ids);
void llama_describe_gguf(GgufModel *gguf, const Model *model, ConfigReader *reader);

/* Respells transformers 5's rope_parameters as rope_theta, rope_scaling and, if each type of layer has its own,
 * rope_local_base_freq. Versions 4 and 5 both read those. */
void rope_complete(Json *config, bool by_layer_type);
/* With the base at `theta_key`, and if `with_scaling` as rope_scaling says. */
Rope rope_configure(ConfigReader *reader, int head_dim, const char *theta_key, bool with_scaling);
