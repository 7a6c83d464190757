/* T5 and its relatives: 1.0, 1.1, Flan, mT5, umT5, ByT5 and CodeT5. */
#pragma once

#include "models/family.h"

typedef struct {
    int vocab_size, d_model, d_kv, d_ff, heads, encoder_layers, decoder_layers;
    int buckets, max_distance;
    bool bias_in_every_layer; /* umT5; the others keep one table a stack, in its first layer */
    Activation activation;
    bool gated;
    bool tied, scaled; /* the head is the embedding; its input is multiplied by d_model^-0.5 */
    float epsilon, dropout;
    float init_factor, head_std;
} T5Shape;

const char *t5_preset_name(int index);
Json *t5_preset(int index);
void t5_complete(Json *config);
bool t5_configure(Model *model, HeadInit head_init, Error *err);
Head t5_forward(Graph *g, const void *shape, Value source_ids, Value target_ids);
extern const ImportRules t5_import_rules;

/* The row of the bias table for a key `distance` places after its query. */
int t5_bucket(int distance, bool causal, int buckets, int max_distance);
