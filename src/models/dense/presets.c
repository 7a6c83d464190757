/* Lingvo's named sizes, spelt as it spells them, and a tiny one of each family. Names that differ only in their grid of
 * chips are one model at different batch sizes. */
#include "models/config.h"
#include "models/dense/dense.h"

typedef enum { FAMILY_R, FAMILY_P, FAMILY_P_ADAM } Kind;

static const struct {
    const char *name;
    Kind kind;
    int layers, d_model, d_ff, heads, d_kv, positions, batch_size;
} presets[] = {
    {"DenseLmTinyR", FAMILY_R, 2, 128, 256, 4, 32, 256, 16},
    {"DenseLmTinyP", FAMILY_P, 2, 128, 512, 4, 32, 256, 16},
    {"DenseLm8B2x2", FAMILY_R, 4, 8192, 65536, 128, 128, 1024, 16},
    {"DenseLm128B8x8", FAMILY_R, 64, 8192, 65536, 128, 128, 1024, 16},
    {"DenseLm128B16x16", FAMILY_R, 64, 8192, 65536, 128, 128, 1024, 128},
    {"DenseLm128B32x32", FAMILY_R, 64, 8192, 65536, 128, 128, 1024, 512},
    {"DenseLm1T16x16", FAMILY_R, 128, 16384, 131072, 256, 128, 512, 16},
    {"DenseLM13B32x32", FAMILY_P, 40, 5120, 20480, 40, 128, 2048, 1024},
    {"DenseLm175B32x32", FAMILY_P, 96, 12288, 49152, 96, 128, 2048, 1024},
    {"DenseLm175B1K", FAMILY_P, 96, 12288, 49152, 96, 128, 2048, 1024},
    {"DenseLm175B32x32DP", FAMILY_P, 96, 12288, 49152, 96, 128, 2048, 1024},
    {"DenseLm12kWide41BAdam16x16", FAMILY_P_ADAM, 24, 12288, 49152, 96, 128, 2048, 256},
    {"DenseLm12kWide41BAdam8x8", FAMILY_P_ADAM, 24, 12288, 49152, 96, 128, 2048, 256},
    {"DenseLm12kWide162BAdam16x16", FAMILY_P_ADAM, 96, 12288, 49152, 96, 128, 2048, 64},
    {"DenseLm12kWide162BAdam32x32", FAMILY_P_ADAM, 96, 12288, 49152, 96, 128, 2048, 256},
};

const char *dense_preset_name(int index)
{
    return index < (int)COUNT_OF(presets) ? presets[index].name : NULL;
}

Json *dense_preset(int index)
{
    Kind kind = presets[index].kind;
    Json *config = json_new_object();
    json_set(config, "model_type", json_new_string("dense_lm"));
    json_set(config, "num_layers", json_new_integer(presets[index].layers));
    json_set(config, "d_model", json_new_integer(presets[index].d_model));
    json_set(config, "d_ff", json_new_integer(presets[index].d_ff));
    json_set(config, "num_heads", json_new_integer(presets[index].heads));
    json_set(config, "d_kv", json_new_integer(presets[index].d_kv));
    json_set(config, "n_positions", json_new_integer(presets[index].positions));
    json_set(config, "feed_forward_proj", json_new_string(kind == FAMILY_R ? "gated-gelu" : "relu"));
    json_set(config, "position_encoding", json_new_string(kind == FAMILY_R ? "relative" : "learned"));
    json_set(config, "attention_logit_cap", json_new_real(kind == FAMILY_P ? 50 : 0));
    return config;
}

/* The learning rate is 1 / sqrt(max(step, 10000)). */
Json *dense_preset_recipe(int index)
{
    Json *recipe = json_new_object();
    json_set(recipe, "optim.name", json_new_string(presets[index].kind == FAMILY_P_ADAM ? "adamw" : "adafactor"));
    json_set(recipe, "optim.batch_size", json_new_integer(presets[index].batch_size));
    config_add_defaults(recipe, "{\"optim.min_factored_size\": 128, \"optim.lr_scheduler\": \"inverse_sqrt\","
                                " \"optim.base_lr\": 0.01, \"optim.warmup_steps\": 10000, \"optim.grad_clip\": 0,"
                                " \"optim.total_steps\": 2000000, \"optim.z_loss\": 1e-4}");
    return recipe;
}
