/* The T5 encoder and decoder (Raffel et al., 2020): pre-norm blocks without biases, and position only as a learned bias
 * on attention scores. Scopes and parameter names are transformers'. */
#include <math.h>

#include "models/t5/t5.h"

static Value weight(Graph *g, const char *module, Param param)
{
    AUTO_FREE char *name = string_format("%s.weight", module);
    return parameter(g, name, param);
}

/* x W^T for a new W, whose initial deviation is `fan`^-0.5. */
static Value project(Graph *g, const T5Shape *c, Value x, const char *name, int width, Cut cut, int fan)
{
    Init init = {.std = c->init_factor / sqrtf((float)fan)};
    Param param = {.rank = 2, .rows = width, .cols = shape_of(g, x).cols, .init = init, .cut = cut, .decays = true};
    return linear(g, x, weight(g, name, param));
}

static Value norm(Graph *g, const T5Shape *c, Value x, const char *name)
{
    Param param = {.rank = 1, .rows = 1, .cols = c->d_model, .init.mean = c->init_factor};
    return rms_norm(g, x, weight(g, name, param), c->epsilon);
}

static Value token_table(Graph *g, const T5Shape *c, const char *name, float std)
{
    leave_scope(g);
    Param table = {.rank = 2,
                   .rows = c->vocab_size,
                   .cols = c->d_model,
                   .init.std = c->init_factor * std,
                   .cut = CUT_ROWS,
                   .decays = true,
                   .row_is_token = true};
    return weight(g, name, table);
}

static Value bias_table(Graph *g, const T5Shape *c)
{
    Init init = {.std = c->init_factor / sqrtf((float)c->d_model)};
    Param table = {.rank = 2, .rows = c->buckets, .cols = c->heads, .init = init, .cut = CUT_COLS};
    return weight(g, "SelfAttention.relative_attention_bias", table);
}

static Value distance_buckets(Graph *g, const T5Shape *c, bool causal)
{
    int count = 2 * c->max_distance + 1;
    AUTO_FREE int32_t *buckets = NEW_ARRAY(int32_t, count);
    for (int i = 0; i < count; i++)
        buckets[i] = t5_bucket(i - c->max_distance, causal, c->buckets, c->max_distance);
    return graph_constant(g, shape_fixed(count, 1, TYPE_I32), buckets);
}

/* Attends to `memory`, or without it to x itself. */
static Value attention_layer(Graph *g, const T5Shape *c, Value x, Value memory, Attention options)
{
    bool cross = present(memory);
    int d = c->d_model, inner = c->heads * c->d_kv;
    options.heads = c->heads;
    options.scale = 1; /* T5 puts d_kv^-0.5 in the initial values of q instead. */
    options.dropout = c->dropout;

    Value h = norm(g, c, x, "layer_norm");
    Value seen = cross ? memory : h;
    Value q = project(g, c, h, cross ? "EncDecAttention.q" : "SelfAttention.q", inner, CUT_ROWS, d * c->d_kv);
    Value k = project(g, c, seen, cross ? "EncDecAttention.k" : "SelfAttention.k", inner, CUT_ROWS, d);
    Value v = project(g, c, seen, cross ? "EncDecAttention.v" : "SelfAttention.v", inner, CUT_ROWS, d);
    h = attention(g, q, k, v, options);
    h = project(g, c, h, cross ? "EncDecAttention.o" : "SelfAttention.o", d, CUT_COLS, inner);
    return add(g, x, dropout(g, h, c->dropout, "out"));
}

static Value feed_forward_layer(Graph *g, const T5Shape *c, Value x)
{
    const char *first = c->gated ? "DenseReluDense.wi_0" : "DenseReluDense.wi";
    Value h = norm(g, c, x, "layer_norm");
    Value gate = project(g, c, h, first, c->d_ff, CUT_ROWS, c->d_model);
    Value up = c->gated ? project(g, c, h, "DenseReluDense.wi_1", c->d_ff, CUT_ROWS, c->d_model) : NO_VALUE;
    h = dropout(g, activation(g, c->activation, gate, up), c->dropout, "hidden");
    h = project(g, c, h, "DenseReluDense.wo", c->d_model, CUT_COLS, c->d_ff);
    return add(g, x, dropout(g, h, c->dropout, "out"));
}

/* The decoder if there is a `memory` to attend to, else the encoder. */
static Value stack(Graph *g, const T5Shape *c, Value x, Value memory)
{
    bool decoder = present(memory);
    const char *name = decoder ? "decoder" : "encoder";
    RelativeBias bias = {.buckets = distance_buckets(g, c, decoder)};

    enter_scope(g, "%s", name);
    x = dropout(g, x, c->dropout, "embedding");
    for (int block = 0; block < (decoder ? c->decoder_layers : c->encoder_layers); block++) {
        enter_scope(g, "%s.block.%d.layer.0", name, block);
        if (block == 0 || c->bias_in_every_layer)
            bias.table = bias_table(g, c);
        x = attention_layer(g, c, x, NO_VALUE, (Attention){.causal = decoder, .bias = bias});
        if (decoder) {
            enter_scope(g, "%s.block.%d.layer.1", name, block);
            x = attention_layer(g, c, x, memory, (Attention){0});
        }
        enter_scope(g, "%s.block.%d.layer.%d", name, block, decoder ? 2 : 1);
        x = feed_forward_layer(g, c, x);
    }
    enter_scope(g, "%s", name);
    return dropout(g, norm(g, c, x, "final_layer_norm"), c->dropout, "out");
}

Head t5_forward(Graph *g, const void *shape, Value source_ids, Value target_ids)
{
    const T5Shape *c = shape;
    Value shared = token_table(g, c, "shared", 1);
    Value memory = stack(g, c, embedding(g, shared, source_ids), NO_VALUE);
    Value hidden = stack(g, c, embedding(g, shared, target_ids), memory);
    if (c->scaled)
        hidden = scaled(g, hidden, 1 / sqrtf((float)c->d_model));
    return (Head){hidden, .weight = c->tied ? shared : token_table(g, c, "lm_head", c->head_std)};
}
