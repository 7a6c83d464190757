#include "base/words.h"
#include "models/config.h"
#include "models/dense/dense.h"

static void complete(Json *config)
{
    config_add_defaults(config, "{\"vocab_size\": 32000, \"d_model\": 8192, \"d_kv\": 128, \"d_ff\": 65536,"
                                " \"num_heads\": 128, \"num_layers\": 4, \"n_positions\": 1024,"
                                " \"feed_forward_proj\": \"gated-gelu\", \"position_encoding\": \"relative\","
                                " \"attention_logit_cap\": 0.0, \"pad_token_id\": 0, \"eos_token_id\": 2}");
}

static bool configure(Model *model, HeadInit head_init, Error *err)
{
    (void)head_init;
    ConfigReader reader = {.config = model->config, .err = err};
    DenseShape *c = model->shape = NEW(DenseShape);
    c->vocab_size = config_integer(&reader, "vocab_size", 2, MOST_ROWS);
    c->d_model = config_integer(&reader, "d_model", 1, MOST_WIDTH);
    c->d_kv = config_integer(&reader, "d_kv", 1, MOST_WIDTH / MOST_HEADS);
    c->d_ff = config_integer(&reader, "d_ff", 1, MOST_WIDTH);
    c->heads = config_integer(&reader, "num_heads", 1, MOST_HEADS);
    c->layers = config_integer(&reader, "num_layers", 1, MOST_LAYERS);
    c->positions = config_integer(&reader, "n_positions", 1, MOST_DISTANCE);
    c->gated = config_choice(&reader, "feed_forward_proj", LIST_OF("relu", "gated-gelu"));
    c->relative = config_choice(&reader, "position_encoding", LIST_OF("learned", "relative"));
    c->cap = (float)config_real(&reader, "attention_logit_cap", 0, 1e6);

    model->vocabulary = c->vocab_size;
    model->text_length = c->positions;
    model->max_positions = c->relative ? 0 : c->positions;
    model->pad = config_integer(&reader, "pad_token_id", 0, c->vocab_size - 1);
    config_ids(&reader, "eos_token_id", c->vocab_size, &model->ends);
    model->start = model->ends.items[0]; /* one document's end opens the next */
    return !reader.failed;
}

const Family dense_family = {
    .model_types = LIST_OF("dense_lm"),
    .packs_documents = true,
    .dropout_keys = (const char *const[]){NULL},
    .depth_keys = LIST_OF("num_layers"),
    .preset_name = dense_preset_name,
    .preset = dense_preset,
    .preset_recipe = dense_preset_recipe,
    .complete = complete,
    .configure = configure,
    .inputs = &text_input_rules,
    .forward = dense_forward,
    .lora_targets = "q,v",
    .import = &(const ImportRules){.aliases = (const Alias[]){{0}}},
};
