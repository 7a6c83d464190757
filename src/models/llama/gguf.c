/* The family in llama.cpp, where Mistral is a Llama, and only Gemma has a sliding window. */
#include "models/gguf.h"

#include <math.h>

#include "base/words.h"
#include "models/llama/llama.h"

#define LAYER "model.layers.%d."

static const GgufName names[] = {
    {LAYER "post_attention_layernorm", "blk.%d.post_attention_norm"}, /* only in Gemma */
    {LAYER "post_attention_layernorm", "blk.%d.ffn_norm"},
    {LAYER "pre_feedforward_layernorm", "blk.%d.ffn_norm"},
    {LAYER "post_feedforward_layernorm", "blk.%d.post_ffw_norm"},
    {LAYER "input_layernorm", "blk.%d.attn_norm"},
    {LAYER "self_attn.q_proj", "blk.%d.attn_q"},
    {LAYER "self_attn.k_proj", "blk.%d.attn_k"},
    {LAYER "self_attn.v_proj", "blk.%d.attn_v"},
    {LAYER "self_attn.o_proj", "blk.%d.attn_output"},
    {LAYER "self_attn.q_norm", "blk.%d.attn_q_norm"},
    {LAYER "self_attn.k_norm", "blk.%d.attn_k_norm"},
    {LAYER "mlp.gate_proj", "blk.%d.ffn_gate"},
    {LAYER "mlp.up_proj", "blk.%d.ffn_up"},
    {LAYER "mlp.down_proj", "blk.%d.ffn_down"},
    {"model.embed_tokens", "token_embd"},
    {"model.norm", "output_norm"},
    {"lm_head", "output"},
    {0},
};

static void describe_rope(GgufModel *gguf, const LlamaShape *c, bool is_llama, ConfigReader *reader)
{
    const Rope *rope = &c->rope[FULL_ATTENTION];
    Json *keys = gguf->hyperparameters;
    json_set(keys, "rope.dimension_count", json_new_integer(c->head_dim));
    json_set(keys, "rope.freq_base", json_new_real(rope->theta));
    if (rope->scaling == ROPE_UNSCALED)
        return;
    if (rope->scaling == ROPE_LLAMA3) {
        config_require(reader, "rope_scaling", is_llama, "linear or yarn outside Llama and Mistral");
        for (int i = 0; i < c->head_dim / 2; i++)
            ARRAY_PUSH(&gguf->rope_divisors, (float)(pow(rope->theta, -2.0 * i / c->head_dim) / rope->frequencies[i]));
        return;
    }
    json_set(keys, "rope.scaling.type", json_new_string(rope->scaling == ROPE_YARN ? "yarn" : "linear"));
    json_set(keys, "rope.scaling.factor", json_new_real(rope->factor));
    if (rope->scaling == ROPE_LINEAR)
        return;
    const Json *yarn = json_get(reader->config, "rope_scaling");
    config_require(reader, "rope_scaling", !c->gemma, "linear in Gemma");
    config_require(reader, "rope_scaling",
                   json_as_real(json_get(yarn, "beta_fast"), 32) == 32 &&
                       json_as_real(json_get(yarn, "beta_slow"), 1) == 1 &&
                       json_as_bool(json_get(yarn, "truncate"), true),
                   "yarn with the usual beta_fast, beta_slow and truncate");
    json_set(keys, "rope.scaling.original_context_length", json_new_integer(llround(rope->context / rope->factor)));
    json_set(keys, "rope.scaling.attn_factor", json_new_real(rope->scale / (0.1 * log(rope->factor) + 1)));
}

static void describe_gemma(GgufModel *gguf, const Model *model, ConfigReader *reader)
{
    const LlamaShape *c = model->shape;
    int period = 1;
    while (period <= c->layers && c->layer_types[period - 1] == SLIDING_ATTENTION)
        period++;
    for (int layer = 0; layer < c->layers; layer++)
        config_require(reader, "layer_types", (c->layer_types[layer] == FULL_ATTENTION) == ((layer + 1) % period == 0),
                       "a repeated run of sliding layers and one full one");
    if (period > 1) {
        json_set(gguf->hyperparameters, "attention.sliding_window", json_new_integer(c->sliding_window));
        json_set(gguf->hyperparameters, "attention.sliding_window_pattern", json_new_integer(period));
        json_set(gguf->hyperparameters, "rope.freq_base_swa", json_new_real(c->rope[SLIDING_ATTENTION].theta));
    }
    /* llama.cpp has no query_pre_attn_scalar, and knows the 27B model's by its depth. */
    enum { LAYERS_OF_27B = 62 };
    int their_scalar = c->layers == LAYERS_OF_27B ? c->width / c->heads : c->head_dim;
    for (GgufTensor *tensor = gguf->tensors; tensor < gguf->tensors + model->params.count; tensor++) {
        if (ends_with(tensor->name, "norm.weight"))
            tensor->shift = 1;
        if (ends_with(tensor->name, "attn_q_norm.weight"))
            tensor->scale = c->attention_scale * sqrtf((float)their_scalar);
    }
}

void llama_describe_gguf(GgufModel *gguf, const Model *model, ConfigReader *reader)
{
    const LlamaShape *c = model->shape;
    const char *type = json_as_string(json_get(model->config, "model_type"), "");
    bool is_llama = equal(type, "llama") || equal(type, "mistral");
    config_require(reader, c->gemma ? "hidden_activation" : "hidden_act",
                   c->activation == (c->gemma ? ACTIVATION_GELU_TANH : ACTIVATION_SILU),
                   c->gemma ? "gelu_pytorch_tanh" : "silu");
    config_require(reader, "attention_bias", is_llama || !c->out_bias, "false");
    config_require(reader, "head_dim", !equal(type, "qwen2") || c->heads * c->head_dim == c->width,
                   "hidden_size / num_attention_heads");

    int64_t context = model->max_positions;
    for (int layer = 0; layer < c->layers && !c->gemma; layer++)
        if (c->layer_types[layer] == SLIDING_ATTENTION) /* within one window, nothing slides */
            context = min64(context, c->sliding_window);
    gguf_model_begin(gguf, model,
                     is_llama   ? "llama"
                     : c->gemma ? "gemma3"
                                : type,
                     names + !c->gemma,
                     (GgufSizes){context, c->width, c->inner_width, c->layers, c->heads, c->kv_heads, c->head_dim});
    json_set(gguf->hyperparameters, "attention.layer_norm_rms_epsilon", json_new_real(c->epsilon));
    describe_rope(gguf, c, is_llama, reader);
    if (c->gemma)
        describe_gemma(gguf, model, reader);
    for (GgufTensor *tensor = gguf->tensors; is_llama && tensor < gguf->tensors + model->params.count; tensor++)
        if (strstr(tensor->name, ".attn_q.") || strstr(tensor->name, ".attn_k."))
            tensor->interleaved_rows = c->head_dim;
}
