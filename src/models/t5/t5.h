/* T5 and its relatives: 1.0, 1.1, Flan, mT5, umT5, ByT5, CodeT5 and LongT5. */
#pragma once

#include "models/family.h"

/* What an encoder's token sees: all others; its neighbours; or those and a summary of each block. */
typedef enum { T5_FULL, T5_LOCAL, T5_TRANSIENT_GLOBAL, T5_REACH_COUNT } T5Reach;

/* transformers' name for each kind of self-attention. */
extern const char *const t5_attention_modules[T5_REACH_COUNT];

typedef struct {
    int vocab_size, d_model, d_kv, d_ff, heads, encoder_layers, decoder_layers;
    int buckets, max_distance;
    T5Reach reach;
    int local_radius, block_size; /* 0 where they do not apply */
    bool bias_in_every_layer;     /* umT5; the others keep one table a stack, in its first layer */
    Activation activation;
    bool gated;
    bool tied, scaled; /* the head is the embedding; its input is multiplied by d_model^-0.5 */
    float epsilon, dropout;
    float init_factor, head_std;
} T5Shape;

const char *t5_preset_name(int index);
Json *t5_preset(int index);
Head t5_forward(Graph *g, const void *shape, Value source_ids, Value target_ids);
void t5_describe_gguf(GgufModel *gguf, const Model *model, ConfigReader *reader);
extern const ImportRules t5_import_rules;
TensorSet *t5_lengthened(const Model *model, const Import *found);

/* By the names of the encoder's tensors; T5_REACH_COUNT if they are no T5's. */
T5Reach t5_stored_reach(const TensorSet *tensors);

/* The row of the bias table for a key `distance` places after its query. */
int t5_bucket(int distance, bool causal, int buckets, int max_distance);
