/* The published sizes, and tiny ones. No name is also a hub model's: T5 1.0's small is t5-v1_0-small here, because
 * t5-small has weights. */
#include "models/t5/t5.h"

static const struct {
    const char *name;
    bool original; /* 1.0: ReLU and a tied head, where 1.1 has gated GELU and a head of its own */
    int d_model, d_ff, d_kv, heads, layers;
    const char *long_attention;
} presets[] = {
    {"t5-tiny", false, 96, 256, 32, 3, 2, NULL},
    {"t5-v1_1-small", false, 512, 1024, 64, 6, 8, NULL},
    {"t5-v1_1-base", false, 768, 2048, 64, 12, 12, NULL},
    {"t5-v1_1-large", false, 1024, 2816, 64, 16, 24, NULL},
    {"t5-v1_1-xl", false, 2048, 5120, 64, 32, 24, NULL},
    {"t5-v1_1-xxl", false, 4096, 10240, 64, 64, 24, NULL},
    {"t5-v1_0-small", true, 512, 2048, 64, 8, 6, NULL},
    {"t5-v1_0-base", true, 768, 3072, 64, 12, 12, NULL},
    {"t5-v1_0-large", true, 1024, 4096, 64, 16, 24, NULL},
    {"t5-v1_0-3b", true, 1024, 16384, 128, 32, 24, NULL},
    {"t5-v1_0-11b", true, 1024, 65536, 128, 128, 24, NULL},
    {"long-t5-local-tiny", false, 96, 256, 32, 3, 2, "local"},
    {"long-t5-local-base", false, 768, 2048, 64, 12, 12, "local"},
    {"long-t5-local-large", false, 1024, 2816, 64, 16, 24, "local"},
    {"long-t5-tglobal-tiny", false, 96, 256, 32, 3, 2, "transient-global"},
    {"long-t5-tglobal-base", false, 768, 2048, 64, 12, 12, "transient-global"},
    {"long-t5-tglobal-large", false, 1024, 2816, 64, 16, 24, "transient-global"},
    {"long-t5-tglobal-xl", false, 2048, 5120, 64, 32, 24, "transient-global"},
};

const char *t5_preset_name(int index)
{
    return index < (int)COUNT_OF(presets) ? presets[index].name : NULL;
}

Json *t5_preset(int index)
{
    Json *config = json_new_object();
    json_set(config, "model_type", json_new_string(presets[index].long_attention ? "longt5" : "t5"));
    if (presets[index].long_attention)
        json_set(config, "encoder_attention_type", json_new_string(presets[index].long_attention));
    json_set(config, "d_model", json_new_integer(presets[index].d_model));
    json_set(config, "d_ff", json_new_integer(presets[index].d_ff));
    json_set(config, "d_kv", json_new_integer(presets[index].d_kv));
    json_set(config, "num_heads", json_new_integer(presets[index].heads));
    json_set(config, "num_layers", json_new_integer(presets[index].layers));
    json_set(config, "feed_forward_proj", json_new_string(presets[index].original ? "relu" : "gated-gelu"));
    json_set(config, "tie_word_embeddings", json_new_bool(presets[index].original));
    return config;
}
