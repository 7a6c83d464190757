/* The T5 encoder and decoder (Raffel et al., 2020): pre-norm blocks without biases, and position only as a learned bias
 * on attention scores. LongT5 (Guo et al., 2022) differs only in what the encoder's attention sees. Scopes and
 * parameter names are transformers'. */
#include <math.h>

#include "models/t5/t5.h"

int t5_bucket(int distance, bool causal, int buckets, int max_distance)
{
    /* An encoder gives each direction half of the buckets. Half of those are exact, and the rest grow geometrically. */
    int count = causal ? buckets : buckets / 2, exact = count / 2;
    int first = !causal && distance > 0 ? count : 0;
    int n = causal ? (int)max64(-distance, 0) : abs(distance);
    if (n < exact)
        return first + n;
    /* Some distances lie exactly on an edge, so this rounds where PyTorch does: each operation once, to float. */
    float logarithm = (float)log((double)((float)n / (float)exact));
    float steps = logarithm / (float)log((double)max_distance / exact) * (float)(count - exact);
    return first + (int)min64(exact + (int64_t)steps, count - 1);
}

const char *const t5_attention_modules[] = {"SelfAttention", "LocalSelfAttention", "TransientGlobalSelfAttention"};

static Value weight(Graph *g, const char *module, const char *part, Param param)
{
    AUTO_FREE char *name = string_format("%s%s%s.weight", module, part ? "." : "", part ? part : "");
    return parameter(g, name, param);
}

/* Its initial deviation is `fan`^-0.5. */
static Param matrix(const T5Shape *c, int rows, int cols, TpSplit tp, int fan)
{
    Init init = {.std = c->init_factor / sqrtf((float)fan)};
    return (Param){.rank = 2, .rows = rows, .cols = cols, .init = init, .tp = tp, .decays = true, .hidden = true};
}

static Value norm(Graph *g, const T5Shape *c, Value x, const char *module, const char *part)
{
    Param param = {.rank = 1, .rows = 1, .cols = c->d_model, .init.mean = c->init_factor};
    return rms_norm(g, x, weight(g, module, part, param), c->epsilon);
}

static Value token_table(Graph *g, const T5Shape *c, const char *name, float std)
{
    leave_scope(g);
    Param table = {.rank = 2,
                   .rows = c->vocab_size,
                   .cols = c->d_model,
                   .init.std = c->init_factor * std,
                   .tp = TP_ROWS,
                   .decays = true,
                   .row_is_token = true};
    return weight(g, name, NULL, table);
}

static Value bias_table(Graph *g, const T5Shape *c, const char *module, const char *part)
{
    Init init = {.std = c->init_factor / sqrtf((float)c->d_model)};
    Param table = {.rank = 2, .rows = c->buckets, .cols = c->heads, .init = init, .tp = TP_COLS, .position_bias = true};
    return weight(g, module, part, table);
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
static Value attention_layer(Graph *g, const T5Shape *c, const char *module, Value x, Value memory, Attention options)
{
    int d = c->d_model, inner = c->heads * c->d_kv;
    options.heads = c->heads;
    options.scale = 1; /* T5 puts d_kv^-0.5 in the initial values of q instead. */
    options.dropout = c->dropout;

    Value h = norm(g, c, x, "layer_norm", NULL);
    Value wq = weight(g, module, "q", matrix(c, inner, d, TP_ROWS, d * c->d_kv));
    Value wk = weight(g, module, "k", matrix(c, inner, d, TP_ROWS, d));
    Value wv = weight(g, module, "v", matrix(c, inner, d, TP_ROWS, d));
    Value wo = weight(g, module, "o", matrix(c, d, inner, TP_COLS, inner));
    Value seen = present(memory) ? memory : h;
    Value q = linear(g, h, wq);
    Value k = linear(g, seen, wk);
    Value v = linear(g, seen, wv);
    if (present(options.blocks.bias.table)) {
        Value summaries = norm(g, c, block_sums(g, h, c->block_size), module, "global_input_layer_norm");
        options.blocks.k = linear(g, summaries, wk);
        options.blocks.v = linear(g, summaries, wv);
    }
    h = linear(g, attention(g, q, k, v, options), wo);
    return add(g, x, dropout(g, h, c->dropout, "out"));
}

static Value feed_forward_layer(Graph *g, const T5Shape *c, Value x)
{
    const char *module = "DenseReluDense";
    Param widening = matrix(c, c->d_ff, c->d_model, TP_ROWS, c->d_model);
    Value h = norm(g, c, x, "layer_norm", NULL);
    Value gate = linear(g, h, weight(g, module, c->gated ? "wi_0" : "wi", widening));
    Value up = c->gated ? linear(g, h, weight(g, module, "wi_1", widening)) : NO_VALUE;
    h = dropout(g, activation(g, c->activation, gate, up), c->dropout, "hidden");
    h = linear(g, h, weight(g, module, "wo", matrix(c, c->d_model, c->d_ff, TP_COLS, c->d_ff)));
    return add(g, x, dropout(g, h, c->dropout, "out"));
}

/* The decoder if there is a `memory` to attend to, else the encoder. */
static Value stack(Graph *g, const T5Shape *c, Value x, Value memory)
{
    bool decoder = present(memory);
    T5Reach reach = decoder ? T5_FULL : c->reach;
    const char *name = decoder ? "decoder" : "encoder", *module = t5_attention_modules[reach];
    Value buckets = distance_buckets(g, c, decoder);
    Attention self = {.causal = decoder, .window = decoder ? 0 : c->local_radius};

    enter_scope(g, "%s", name);
    hook(g, decoder ? HOOK_DECODER_EMBEDDINGS : HOOK_ENCODER_EMBEDDINGS, x);
    x = dropout(g, x, c->dropout, "embedding");
    for (int block = 0; block < (decoder ? c->decoder_layers : c->encoder_layers); block++) {
        enter_scope(g, "%s.block.%d.layer.0", name, block);
        if (block == 0 || c->bias_in_every_layer)
            self.bias = (RelativeBias){bias_table(g, c, module, "relative_attention_bias"), buckets};
        if (block == 0 && reach == T5_TRANSIENT_GLOBAL)
            self.blocks.bias = (RelativeBias){bias_table(g, c, module, "global_relative_attention_bias"), buckets};
        x = attention_layer(g, c, module, x, NO_VALUE, self);
        if (decoder) {
            enter_scope(g, "%s.block.%d.layer.1", name, block);
            x = attention_layer(g, c, "EncDecAttention", x, memory, (Attention){0});
        }
        enter_scope(g, "%s.block.%d.layer.%d", name, block, decoder ? 2 : 1);
        x = feed_forward_layer(g, c, x);
    }
    enter_scope(g, "%s", name);
    x = dropout(g, norm(g, c, x, "final_layer_norm", NULL), c->dropout, "out");
    return hook(g, decoder ? HOOK_DECODER_STATES : HOOK_ENCODER_STATES, x);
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
