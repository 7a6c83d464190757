/* T5 in llama.cpp, which tells the activation from the presence of a gate, and never scales the head's input. */
#include "models/gguf.h"

#include <math.h>

#include "base/words.h"
#include "models/t5/t5.h"

#define ATTENTION(ours, module, theirs)                                                                 \
    {ours "layer_norm", theirs "norm"}, {ours module ".q", theirs "q"}, {ours module ".k", theirs "k"}, \
        {ours module ".v", theirs "v"}, {ours module ".o", theirs "o"},                                 \
    {                                                                                                   \
        ours module ".relative_attention_bias", theirs "rel_b"                                          \
    }
#define FEED_FORWARD(ours, theirs)                                                              \
    {ours "layer_norm", theirs "norm"}, {ours "DenseReluDense.wi", theirs "up"},                \
        {ours "DenseReluDense.wi_0", theirs "gate"}, {ours "DenseReluDense.wi_1", theirs "up"}, \
    {                                                                                           \
        ours "DenseReluDense.wo", theirs "down"                                                 \
    }

static const GgufName names[] = {
    ATTENTION("encoder.block.%d.layer.0.", "SelfAttention", "enc.blk.%d.attn_"),
    FEED_FORWARD("encoder.block.%d.layer.1.", "enc.blk.%d.ffn_"),
    ATTENTION("decoder.block.%d.layer.0.", "SelfAttention", "dec.blk.%d.attn_"),
    ATTENTION("decoder.block.%d.layer.1.", "EncDecAttention", "dec.blk.%d.cross_attn_"),
    FEED_FORWARD("decoder.block.%d.layer.2.", "dec.blk.%d.ffn_"),
    {"shared", "token_embd"},
    {"encoder.final_layer_norm", "enc.output_norm"},
    {"decoder.final_layer_norm", "dec.output_norm"},
    {"lm_head", "output"},
    {0},
};

void t5_describe_gguf(GgufModel *gguf, const Model *model, ConfigReader *reader)
{
    enum { USUAL_CONTEXT = 512 };
    const T5Shape *c = model->shape;
    config_require(reader, "model_type", c->reach == T5_FULL, "t5, mt5 or umt5");
    config_require(reader, "feed_forward_proj", c->activation == (c->gated ? ACTIVATION_GELU_TANH : ACTIVATION_RELU),
                   "relu or gated-gelu");
    config_require(reader, "relative_attention_max_distance", c->max_distance == 128, "128");
    config_require(reader, "num_decoder_layers", c->decoder_layers <= c->encoder_layers, "at most num_layers");

    gguf_model_begin(gguf, model, "t5", names,
                     (GgufSizes){USUAL_CONTEXT, c->d_model, c->d_ff, c->encoder_layers, c->heads, c->heads, c->d_kv});
    Json *keys = gguf->hyperparameters;
    json_set(keys, "decoder_block_count", json_new_integer(c->decoder_layers));
    json_set(keys, "decoder_start_token_id", json_new_integer(model->generation_start));
    json_set(keys, "attention.layer_norm_rms_epsilon", json_new_real(c->epsilon));
    json_set(keys, "attention.relative_buckets_count", json_new_integer(c->buckets));
    for (GgufTensor *tensor = gguf->tensors; tensor < gguf->tensors + model->params.count; tensor++) {
        tensor->stays_f32 = ends_with(tensor->name, "rel_b.weight");
        if (c->scaled && equal(tensor->name, "dec.output_norm.weight"))
            tensor->scale = 1 / sqrtf((float)c->d_model);
    }
}
