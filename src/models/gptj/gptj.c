/* GPT-J (Wang and Komatsuzaki, 2021): one norm feeds attention and the MLP in parallel, and positions enter through
 * RoPE. */
#include <math.h>

#include "base/words.h"
#include "models/gpt/gpt.h"

typedef struct {
    GptShape gpt;
    int rotary_dim; /* the values of each head that RoPE rotates */
} GptjShape;

static Value project(Graph *g, const GptShape *c, Value x, const char *module, int width, TpSplit tp)
{
    return linear(g, x, gpt_matrix(g, module, width, shape_of(g, x).cols, c->init_std, tp));
}

/* GPT-J's original code trains a copy of these biases on each tensor-parallel rank; see optim.bias_copies. */
static void mark_summed_bias(Graph *g, Value parameter)
{
    g->params.items[info_of(g, parameter)->index].summed_bias = true;
}

static Value project_with_bias(Graph *g, const GptShape *c, Value x, const char *module, int width, TpSplit tp)
{
    Value y = project(g, c, x, module, width, tp);
    Value bias = gpt_bias(g, module, width, tp == TP_ROWS ? TP_COLS : TP_REPLICATED);
    if (tp == TP_COLS)
        mark_summed_bias(g, bias);
    return add_bias(g, y, bias);
}

static Value block(Graph *g, const GptShape *c, Value x, int rotary_dim)
{
    int d = c->width;
    Value h = gpt_norm(g, c, x, "ln_1");

    Value k = rotary(g, project(g, c, h, "attn.k_proj", d, TP_ROWS), c->heads, rotary_dim);
    Value v = project(g, c, h, "attn.v_proj", d, TP_ROWS);
    Value q = rotary(g, project(g, c, h, "attn.q_proj", d, TP_ROWS), c->heads, rotary_dim);
    float scale = sqrtf((float)c->heads / (float)d);
    Attention options = {.heads = c->heads, .scale = scale, .causal = true, .dropout = c->attention_dropout};
    Value a = attention(g, q, k, v, options);
    a = project(g, c, a, "attn.out_proj", d, TP_COLS);
    x = add(g, x, dropout(g, a, c->residual_dropout, "attention_out"));

    h = project_with_bias(g, c, h, "mlp.fc_in", c->inner_width, TP_ROWS);
    h = project_with_bias(g, c, activation(g, c->activation, h, NO_VALUE), "mlp.fc_out", d, TP_COLS);
    return add(g, x, dropout(g, h, c->residual_dropout, "mlp_out"));
}

static Head forward(Graph *g, const void *shape, Value source_ids, Value ids)
{
    (void)source_ids;
    const GptjShape *gptj = shape;
    const GptShape *c = &gptj->gpt;
    enter_scope(g, "transformer");
    Value tokens = gpt_token_table(g, c, "wte");
    if (!c->tied)
        mark_summed_bias(g, tokens);
    Value x = hook(g, HOOK_DECODER_EMBEDDINGS, embedding(g, tokens, ids));
    x = dropout(g, x, c->embedding_dropout, "embedding");

    for (int layer = 0; layer < c->layers; layer++) {
        enter_scope(g, "transformer.h.%d", layer);
        x = block(g, c, x, gptj->rotary_dim);
    }
    Head head = gpt_head(g, c, x, tokens);
    head.bias = gpt_bias(g, "lm_head", c->vocab_size, TP_COLS);
    g->params.items[info_of(g, head.bias)->index].row_is_token = true;
    return head;
}

static void complete(Json *config)
{
    gpt_complete(config, "{\"vocab_size\": 50400, \"n_positions\": 2048, \"n_embd\": 4096, \"n_layer\": 28,"
                         " \"n_head\": 16, \"rotary_dim\": 64, \"embd_pdrop\": 0.0, \"attn_pdrop\": 0.0,"
                         " \"resid_pdrop\": 0.0, \"tie_word_embeddings\": false}");
}

static bool configure(Model *model, HeadInit head_init, Error *err)
{
    (void)head_init;
    ConfigReader reader = {.config = model->config, .err = err};
    GptjShape *c = model->shape = NEW(GptjShape);
    c->gpt = gpt_configure(model, "GPTJForCausalLM", &reader);
    c->rotary_dim = config_integer(&reader, "rotary_dim", 2, MOST_WIDTH);
    config_require(&reader, "rotary_dim", c->rotary_dim % 2 == 0 && c->rotary_dim <= c->gpt.width / c->gpt.heads,
                   "even, and at most n_embd / n_head");
    return !reader.failed;
}

static const GptPreset presets[] = {{"gptj-tiny", 96, 3, 2, 256}, {"gptj-6b", 4096, 16, 28, 2048}};

static const char *preset_name(int index)
{
    return index < (int)COUNT_OF(presets) ? presets[index].name : NULL;
}

static Json *preset(int index)
{
    Json *config = gpt_preset("gptj", &presets[index]);
    json_set(config, "rotary_dim", json_new_integer(presets[index].width / presets[index].heads / 4));
    return config;
}

const Family gptj_family = {
    .model_types = LIST_OF("gptj"),
    .dropout_keys = gpt_dropout_keys,
    .depth_keys = LIST_OF("n_layer"),
    .preset_name = preset_name,
    .preset = preset,
    .complete = complete,
    .configure = configure,
    .inputs = &text_input_rules,
    .forward = forward,
    .lora_targets = "q_proj,v_proj",
    .import = &gpt_import_rules,
};
