/* GPT-2 (Radford et al., 2019): pre-norm blocks with biases, and a learned table of positions. Its matrices are stored
 * [in, out], and one of them makes the queries, keys and values together. */
#include <math.h>

#include "base/words.h"
#include "models/gguf.h"
#include "models/gpt/gpt.h"

typedef struct {
    GptShape gpt;
    bool scores_over_head_size, scores_over_depth;
} Gpt2Shape;

static Value project(Graph *g, Value x, const char *module, int width, float std, TpSplit tp)
{
    Value y = linear_in_out(g, x, gpt_matrix(g, module, shape_of(g, x).cols, width, std, tp));
    return add_bias(g, y, gpt_bias(g, module, width, tp == TP_COLS ? TP_COLS : TP_REPLICATED));
}

static Value block(Graph *g, const GptShape *c, Value x, float score_scale)
{
    int d = c->width;
    float out_std = c->init_std / sqrtf(2.0f * (float)c->layers); /* so many branches add to the residual */

    Value h = project(g, gpt_norm(g, c, x, "ln_1"), "attn.c_attn", 3 * d, c->init_std, TP_COLS);
    Value qkv[3];
    split_columns(g, h, COUNT_OF(qkv), qkv);
    Attention options = {.heads = c->heads, .scale = score_scale, .causal = true, .dropout = c->attention_dropout};
    h = attention(g, qkv[0], qkv[1], qkv[2], options);
    h = project(g, h, "attn.c_proj", d, out_std, TP_ROWS);
    x = add(g, x, dropout(g, h, c->residual_dropout, "attention_out"));

    h = project(g, gpt_norm(g, c, x, "ln_2"), "mlp.c_fc", c->inner_width, c->init_std, TP_COLS);
    h = project(g, activation(g, c->activation, h, NO_VALUE), "mlp.c_proj", d, out_std, TP_ROWS);
    return add(g, x, dropout(g, h, c->residual_dropout, "mlp_out"));
}

static Head forward(Graph *g, const void *shape, Value source_ids, Value ids)
{
    (void)source_ids;
    const Gpt2Shape *own = shape;
    const GptShape *c = &own->gpt;
    enter_scope(g, "transformer");
    Value tokens = gpt_token_table(g, c, "wte");
    Value positions = gpt_position_table(g, c, "wpe");
    Value x = hook(g, HOOK_DECODER_EMBEDDINGS, embedding(g, tokens, ids));
    x = add(g, x, embedding(g, positions, token_positions(g, x)));
    x = dropout(g, x, c->embedding_dropout, "embedding");

    float scale = own->scores_over_head_size ? sqrtf((float)c->heads / (float)c->width) : 1;
    for (int layer = 0; layer < c->layers; layer++) {
        enter_scope(g, "transformer.h.%d", layer);
        x = block(g, c, x, own->scores_over_depth ? scale / (float)(layer + 1) : scale);
    }
    return gpt_head(g, c, x, tokens);
}

static void complete(Json *config)
{
    gpt_complete(config, "{\"vocab_size\": 50257, \"n_positions\": 1024, \"n_embd\": 768, \"n_layer\": 12,"
                         " \"n_head\": 12, \"embd_pdrop\": 0.1, \"attn_pdrop\": 0.1, \"resid_pdrop\": 0.1,"
                         " \"scale_attn_weights\": true, \"scale_attn_by_inverse_layer_idx\": false,"
                         " \"add_cross_attention\": false, \"tie_word_embeddings\": true}");
}

static bool configure(Model *model, HeadInit head_init, Error *err)
{
    (void)head_init;
    ConfigReader reader = {.config = model->config, .err = err};
    Gpt2Shape *c = model->shape = NEW(Gpt2Shape);
    c->gpt = gpt_configure(model, "GPT2LMHeadModel", &reader);
    c->scores_over_head_size = config_bool(&reader, "scale_attn_weights");
    c->scores_over_depth = config_bool(&reader, "scale_attn_by_inverse_layer_idx");
    config_require(&reader, "add_cross_attention", !config_bool(&reader, "add_cross_attention"), "false");
    return !reader.failed;
}

static void describe_gguf(GgufModel *gguf, const Model *model, ConfigReader *reader)
{
    static const GgufName names[] = {
        {"transformer.h.%d.ln_1", "blk.%d.attn_norm"},
        {"transformer.h.%d.attn.c_attn", "blk.%d.attn_qkv"},
        {"transformer.h.%d.attn.c_proj", "blk.%d.attn_output"},
        {"transformer.h.%d.ln_2", "blk.%d.ffn_norm"},
        {"transformer.h.%d.mlp.c_fc", "blk.%d.ffn_up"},
        {"transformer.h.%d.mlp.c_proj", "blk.%d.ffn_down"},
        {"transformer.wte", "token_embd"},
        {"transformer.wpe", "position_embd"},
        {"transformer.ln_f", "output_norm"},
        {"lm_head", "output"},
        {0},
    };
    const Gpt2Shape *own = model->shape;
    const GptShape *c = &own->gpt;
    config_require(reader, "activation_function", c->activation == ACTIVATION_GELU_TANH, "gelu_new");
    config_require(reader, "scale_attn_weights", own->scores_over_head_size, "true");
    config_require(reader, "scale_attn_by_inverse_layer_idx", !own->scores_over_depth, "false");
    gguf_model_begin(
        gguf, model, "gpt2", names,
        (GgufSizes){c->positions, c->width, c->inner_width, c->layers, c->heads, c->heads, c->width / c->heads});
    json_set(gguf->hyperparameters, "attention.layer_norm_epsilon", json_new_real(c->epsilon));
    for (int64_t p = 0; p < model->params.count; p++) {
        gguf->tensors[p].transposed = model->params.items[p].hidden;
        gguf->tensors[p].stays_f32 = starts_with(gguf->tensors[p].name, "position_embd");
    }
}

/* Named by size, because gpt2 and gpt2-medium have weights. */
static const GptPreset presets[] = {
    {"gpt2-tiny", 96, 3, 2, 256},      {"gpt2-124m", 768, 12, 12, 1024},   {"gpt2-355m", 1024, 16, 24, 1024},
    {"gpt2-774m", 1280, 20, 36, 1024}, {"gpt2-1558m", 1600, 25, 48, 1024},
};

static const char *preset_name(int index)
{
    return index < (int)COUNT_OF(presets) ? presets[index].name : NULL;
}

static Json *preset(int index)
{
    return gpt_preset("gpt2", &presets[index]);
}

const Family gpt2_family = {
    .model_types = LIST_OF("gpt2"),
    .dropout_keys = gpt_dropout_keys,
    .depth_keys = LIST_OF("n_layer"),
    .preset_name = preset_name,
    .preset = preset,
    .complete = complete,
    .configure = configure,
    .inputs = &text_input_rules,
    .forward = forward,
    .lora_targets = "c_attn",
    .import = &gpt_import_rules,
    .describe_gguf = describe_gguf,
};
