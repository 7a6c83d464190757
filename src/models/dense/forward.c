/* Pre-norm blocks without biases or dropout, under a tied and scaled head. */
#include <math.h>

#include "models/dense/dense.h"
#include "models/t5/t5.h"

enum { BUCKETS = 32, MAX_DISTANCE = 128 };
static const float EPSILON = 1e-6f;

static Init normal(int fan)
{
    return (Init){.std = 1 / sqrtf((float)fan)};
}

static Init uniform(int fan)
{
    return (Init){.std = 1 / sqrtf((float)fan), .uniform = true};
}

static Value project(Graph *g, Value x, const char *name, int width, TpSplit tp, Init init)
{
    Param param = {
        .rank = 2, .rows = width, .cols = shape_of(g, x).cols, .init = init, .tp = tp, .decays = true, .hidden = true};
    return linear(g, x, parameter(g, name, param));
}

static Value norm(Graph *g, Value x)
{
    Param scale = {.rank = 1, .rows = 1, .cols = shape_of(g, x).cols, .init.mean = 1};
    return rms_norm(g, x, parameter(g, "norm.weight", scale), EPSILON);
}

static Value distance_buckets(Graph *g)
{
    int32_t buckets[2 * MAX_DISTANCE + 1];
    for (int i = 0; i < (int)COUNT_OF(buckets); i++)
        buckets[i] = t5_bucket(i - MAX_DISTANCE, true, BUCKETS, MAX_DISTANCE);
    return graph_constant(g, shape_fixed(COUNT_OF(buckets), 1, TYPE_I32), buckets);
}

static Value attention_layer(Graph *g, const DenseShape *c, Value x, Value buckets)
{
    int d = c->d_model, inner = c->heads * c->d_kv;
    /* d_kv^-0.5 is in the initial values of q, not in the scores. */
    Attention options = {.heads = c->heads, .scale = 1, .causal = true, .cap = c->cap, .extra_logit = true};
    if (c->relative) {
        Param table = {.rank = 2, .rows = BUCKETS, .cols = c->heads, .init = normal(BUCKETS * c->heads), .tp = TP_COLS};
        table.position_bias = true;
        options.bias = (RelativeBias){parameter(g, "relative_bias.weight", table), buckets};
    }
    Value h = norm(g, x);
    Value q = project(g, h, "q.weight", inner, TP_ROWS, normal(d * c->d_kv));
    Value k = project(g, h, "k.weight", inner, TP_ROWS, normal(d));
    Value v = project(g, h, "v.weight", inner, TP_ROWS, normal(d));
    h = attention(g, q, k, v, options);
    return add(g, x, project(g, h, "o.weight", d, TP_COLS, normal(inner)));
}

static Value feed_forward_layer(Graph *g, const DenseShape *c, Value x)
{
    Value h = norm(g, x);
    Value gate = project(g, h, c->gated ? "wi_0.weight" : "wi.weight", c->d_ff, TP_ROWS, uniform(c->d_model));
    Value up = c->gated ? project(g, h, "wi_1.weight", c->d_ff, TP_ROWS, uniform(c->d_model)) : NO_VALUE;
    h = activation(g, c->gated ? ACTIVATION_GELU_TANH : ACTIVATION_RELU, gate, up);
    return add(g, x, project(g, h, "wo.weight", c->d_model, TP_COLS, uniform(c->d_ff)));
}

static Param table_of(const DenseShape *c, int rows, bool row_is_token)
{
    return (Param){.rank = 2,
                   .rows = rows,
                   .cols = c->d_model,
                   .init.std = 1,
                   .tp = row_is_token ? TP_ROWS : TP_REPLICATED,
                   .decays = true,
                   .row_is_token = row_is_token};
}

Head dense_forward(Graph *g, const void *shape, Value source_ids, Value ids)
{
    (void)source_ids;
    const DenseShape *c = shape;
    leave_scope(g);
    Value tokens = parameter(g, "embedding.weight", table_of(c, c->vocab_size, true));
    Value x = hook(g, HOOK_DECODER_EMBEDDINGS, embedding(g, tokens, ids));
    if (!c->relative) {
        Value positions = parameter(g, "positions.weight", table_of(c, c->positions, false));
        x = add(g, x, embedding(g, positions, token_positions(g, x)));
    }
    Value buckets = c->relative ? distance_buckets(g) : NO_VALUE;
    for (int block = 0; block < c->layers; block++) {
        enter_scope(g, "blocks.%d.attention", block);
        x = attention_layer(g, c, x, buckets);
        enter_scope(g, "blocks.%d.feed_forward", block);
        x = feed_forward_layer(g, c, x);
    }
    leave_scope(g);
    x = hook(g, HOOK_DECODER_STATES, norm(g, x));
    return (Head){scaled(g, x, 1 / sqrtf((float)c->d_model)), .weight = tokens};
}
