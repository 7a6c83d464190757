/* config.json and the weights' names, with transformers' defaults. */
#include "models/gpt/gpt.h"

enum { END_OF_TEXT = 50256 };

static const char common_defaults[] =
    "{\"n_inner\": null, \"activation_function\": \"gelu_new\", \"layer_norm_epsilon\": 1e-05,"
    " \"initializer_range\": 0.02, \"pad_token_id\": null}";

const char *const gpt_dropout_keys[] = {"embd_pdrop", "attn_pdrop", "resid_pdrop", NULL};

static const Alias aliases[] = {
    {"lm_head.weight", "transformer.wte.weight"},
    {"*.attn.bias", NULL}, /* old files hold each layer's causal mask */
    {"*.attn.masked_bias", NULL},
    {0},
};
const ImportRules gpt_import_rules = {aliases, .optional_prefix = "transformer."};

Json *gpt_preset(const char *model_type, const GptPreset *preset)
{
    Json *config = json_new_object();
    json_set(config, "model_type", json_new_string(model_type));
    json_set(config, "n_embd", json_new_integer(preset->width));
    json_set(config, "n_head", json_new_integer(preset->heads));
    json_set(config, "n_layer", json_new_integer(preset->layers));
    json_set(config, "n_positions", json_new_integer(preset->positions));
    return config;
}

void gpt_complete(Json *config, const char *defaults)
{
    static const struct {
        const char *key, *synonym;
    } sizes[] = {{"n_embd", "hidden_size"},
                 {"n_head", "num_attention_heads"},
                 {"n_layer", "num_hidden_layers"},
                 {"n_positions", "max_position_embeddings"}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        if (json_get(config, sizes[i].synonym))
            json_set(config, sizes[i].key, json_clone(json_get(config, sizes[i].synonym)));
        json_remove(config, sizes[i].synonym);
    }
    config_add_defaults(config, defaults);
    config_add_defaults(config, common_defaults);
    /* Here null means that there is none. */
    static const char *const ids[] = {"bos_token_id", "eos_token_id"};
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        if (!json_has(config, ids[i]))
            json_set(config, ids[i], json_new_integer(END_OF_TEXT));
}

/* A small model often keeps GPT-2's ids, which then lie beyond its vocabulary and mean nothing. */
static int32_t id_or(ConfigReader *reader, const char *key, int vocab_size, int32_t otherwise)
{
    int id = json_get(reader->config, key) ? config_integer(reader, key, -1, INT32_MAX) : -1;
    return id >= 0 && id < vocab_size ? id : otherwise;
}

GptShape gpt_configure(Model *model, const char *architecture, ConfigReader *reader)
{
    json_push(json_set(model->config, "architectures", json_new_array()), json_new_string(architecture));
    GptShape c;
    c.vocab_size = config_integer(reader, "vocab_size", 2, MOST_ROWS);
    c.positions = config_integer(reader, "n_positions", 1, MOST_DISTANCE);
    c.width = config_integer(reader, "n_embd", 1, MOST_WIDTH);
    c.inner_width = json_get(model->config, "n_inner") ? config_integer(reader, "n_inner", 1, MOST_WIDTH) : 4 * c.width;
    c.heads = config_integer(reader, "n_head", 1, MOST_HEADS);
    config_require(reader, "n_head", c.width % c.heads == 0, "a divisor of n_embd");
    c.layers = config_integer(reader, "n_layer", 1, MOST_LAYERS);
    c.activation = config_activation(reader, "activation_function");
    c.tied = config_bool(reader, "tie_word_embeddings");
    c.epsilon = (float)config_real(reader, "layer_norm_epsilon", 0, 1);
    c.init_std = (float)config_real(reader, "initializer_range", 0, 1e6);
    c.embedding_dropout = (float)config_real(reader, "embd_pdrop", 0, 0.99);
    c.attention_dropout = (float)config_real(reader, "attn_pdrop", 0, 0.99);
    c.residual_dropout = (float)config_real(reader, "resid_pdrop", 0, 0.99);

    model->vocabulary = c.vocab_size;
    model->max_positions = model->text_length = c.positions;
    model->start = id_or(reader, "bos_token_id", c.vocab_size, 0);
    model->pad = id_or(reader, "pad_token_id", c.vocab_size, model->start);
    if (json_get(model->config, "eos_token_id"))
        config_ids(reader, "eos_token_id", INT32_MAX, &model->ends);
    return c;
}
