/* Llama (Touvron et al., 2023): pre-norm blocks of grouped-query attention with RoPE, and a gated MLP. Mistral adds a
 * sliding window, Qwen2 biases, Qwen3 QK-norm, and Gemma 3 a norm after each branch. */
#include <math.h>

#include "graph/formula.h"
#include "models/llama/llama.h"

static Value declare(Graph *g, const char *module, const char *part, Param param)
{
    AUTO_FREE char *name = string_format("%s.%s", module, part);
    return parameter(g, name, param);
}

static Param matrix(const LlamaShape *c, int64_t rows, int64_t cols, TpSplit tp)
{
    return (Param){.rank = 2, .rows = rows, .cols = cols, .init.std = c->init_std, .tp = tp, .decays = true};
}

static Value token_table(Graph *g, const LlamaShape *c, const char *module)
{
    Param table = matrix(c, c->vocab_size, c->width, TP_ROWS);
    table.row_is_token = true;
    return declare(g, module, "weight", table);
}

static Value project(Graph *g, const LlamaShape *c, Value x, const char *module, int width, TpSplit tp, bool bias)
{
    Param weight = matrix(c, width, shape_of(g, x).cols, tp);
    weight.hidden = true;
    Value y = linear(g, x, declare(g, module, "weight", weight));
    return bias ? add_bias(g, y, declare(g, module, "bias", (Param){.rank = 1, .rows = 1, .cols = width})) : y;
}

static Value norm_weight(Graph *g, const LlamaShape *c, const char *module, int width)
{
    Value weight = declare(g, module, "weight", (Param){.rank = 1, .rows = 1, .cols = width, .init.mean = !c->gemma});
    return c->gemma ? plus_number(g, weight, 1) : weight;
}

static Value norm(Graph *g, const LlamaShape *c, Value x, const char *module)
{
    return rms_norm(g, x, norm_weight(g, c, module, c->width), c->epsilon);
}

static Value qk_norm(Graph *g, const LlamaShape *c, Value x, const char *module)
{
    return c->qk_norm ? rms_norm_per_head(g, x, norm_weight(g, c, module, c->head_dim), c->epsilon) : x;
}

static Value self_attention(Graph *g, const LlamaShape *c, Value x, LayerType type, Value frequencies)
{
    Value q = project(g, c, x, "self_attn.q_proj", c->heads * c->head_dim, TP_ROWS, c->qkv_bias);
    Value k = project(g, c, x, "self_attn.k_proj", c->kv_heads * c->head_dim, TP_ROWS, c->qkv_bias);
    Value v = project(g, c, x, "self_attn.v_proj", c->kv_heads * c->head_dim, TP_ROWS, c->qkv_bias);
    q = rotary_halves(g, qk_norm(g, c, q, "self_attn.q_norm"), frequencies, c->rope[type].scale);
    k = rotary_halves(g, qk_norm(g, c, k, "self_attn.k_norm"), frequencies, c->rope[type].scale);
    Attention options = {
        .heads = c->heads,
        .scale = c->attention_scale,
        .causal = true,
        .window = type == SLIDING_ATTENTION ? c->sliding_window - 1 : 0,
        .dropout = c->attention_dropout,
    };
    return project(g, c, attention(g, q, k, v, options), "self_attn.o_proj", c->width, TP_COLS, c->out_bias);
}

static Value mlp(Graph *g, const LlamaShape *c, Value x)
{
    Value gate = project(g, c, x, "mlp.gate_proj", c->inner_width, TP_ROWS, c->mlp_bias);
    Value up = project(g, c, x, "mlp.up_proj", c->inner_width, TP_ROWS, c->mlp_bias);
    return project(g, c, activation(g, c->activation, gate, up), "mlp.down_proj", c->width, TP_COLS, c->mlp_bias);
}

static Value block(Graph *g, const LlamaShape *c, Value x, LayerType type, Value frequencies)
{
    Value h = self_attention(g, c, norm(g, c, x, "input_layernorm"), type, frequencies);
    x = add(g, x, c->gemma ? norm(g, c, h, "post_attention_layernorm") : h);

    h = mlp(g, c, norm(g, c, x, c->gemma ? "pre_feedforward_layernorm" : "post_attention_layernorm"));
    return add(g, x, c->gemma ? norm(g, c, h, "post_feedforward_layernorm") : h);
}

Head llama_forward(Graph *g, const void *shape, Value source_ids, Value ids)
{
    (void)source_ids;
    const LlamaShape *c = shape;
    enter_scope(g, "model");
    Value tokens = token_table(g, c, "embed_tokens");
    Value x = embedding_with_padding(g, tokens, ids, c->padding_idx);
    x = hook(g, HOOK_DECODER_EMBEDDINGS, c->gemma ? scaled(g, x, sqrtf((float)c->width)) : x);

    Value frequencies[LAYER_TYPE_COUNT];
    for (LayerType type = 0; type < LAYER_TYPE_COUNT; type++)
        frequencies[type] = row_constant(g, c->rope[type].frequencies, c->head_dim / 2);
    for (int layer = 0; layer < c->layers; layer++) {
        enter_scope(g, "model.layers.%d", layer);
        x = block(g, c, x, c->layer_types[layer], frequencies[c->layer_types[layer]]);
    }

    enter_scope(g, "model");
    Value hidden = hook(g, HOOK_DECODER_STATES, norm(g, c, x, "norm"));
    leave_scope(g);
    return (Head){hidden, .weight = c->tied ? tokens : token_table(g, c, "lm_head")};
}
