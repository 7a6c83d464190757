/* config.json for each model type, with transformers' defaults, and the presets. */
#include <math.h>

#include "base/words.h"
#include "models/llama/llama.h"

typedef enum { LLAMA, MISTRAL, QWEN2, QWEN3, GEMMA3 } ModelType;
static const char *const model_types[] = {"llama", "mistral", "qwen2", "qwen3", "gemma3_text", NULL};

#define QWEN_DEFAULTS                                                                                              \
    "\"vocab_size\": 151936, \"intermediate_size\": 22016, \"num_key_value_heads\": 32, \"hidden_act\": \"silu\"," \
    " \"max_position_embeddings\": 32768, \"use_sliding_window\": false, \"sliding_window\": 4096,"                \
    " \"max_window_layers\": 28, \"layer_types\": null, \"bos_token_id\": null, \"eos_token_id\": null"

static const struct {
    const char *architecture, *defaults;
} types[] = {
    [LLAMA] = {"LlamaForCausalLM",
               "{\"intermediate_size\": 11008, \"hidden_act\": \"silu\","
               " \"max_position_embeddings\": 2048, \"attention_bias\": false, \"mlp_bias\": false}"},
    [MISTRAL] = {"MistralForCausalLM",
                 "{\"intermediate_size\": 14336, \"num_key_value_heads\": 8, \"hidden_act\": \"silu\","
                 " \"max_position_embeddings\": 131072, \"sliding_window\": 4096}"},
    [QWEN2] = {"Qwen2ForCausalLM", "{" QWEN_DEFAULTS "}"},
    [QWEN3] = {"Qwen3ForCausalLM", "{" QWEN_DEFAULTS ", \"head_dim\": 128, \"attention_bias\": false}"},
    [GEMMA3] =
        {"Gemma3ForCausalLM",
         "{\"vocab_size\": 262208, \"hidden_size\": 2304, \"intermediate_size\": 9216, \"num_hidden_layers\": 26,"
         " \"num_attention_heads\": 8, \"num_key_value_heads\": 4, \"head_dim\": 256,"
         " \"hidden_activation\": \"gelu_pytorch_tanh\", \"max_position_embeddings\": 131072,"
         " \"tie_word_embeddings\": true, \"attention_bias\": false, \"query_pre_attn_scalar\": 256,"
         " \"sliding_window\": 4096, \"sliding_window_pattern\": 6, \"layer_types\": null,"
         " \"rope_theta\": 1000000.0, \"rope_local_base_freq\": 10000.0, \"pad_token_id\": 0,"
         " \"bos_token_id\": 2, \"eos_token_id\": 1}"},
};

static const char common_defaults[] =
    "{\"vocab_size\": 32000, \"hidden_size\": 4096, \"num_hidden_layers\": 32, \"num_attention_heads\": 32,"
    " \"num_key_value_heads\": null, \"head_dim\": null, \"rms_norm_eps\": 1e-06, \"rope_theta\": 10000.0,"
    " \"attention_dropout\": 0.0, \"initializer_range\": 0.02, \"tie_word_embeddings\": false, \"bos_token_id\": 1,"
    " \"eos_token_id\": 2}";

static ModelType type_of(const Json *config)
{
    return config_choice(&(ConfigReader){config, &(Error){0}, false}, "model_type", model_types);
}

/* A null is kept: it means that there is no such window or token, or that the value follows from others. */
static void add_missing(Json *config, const char *defaults)
{
    AUTO(Json) *parsed = json_literal(defaults);
    for (JsonMember member = json_first(parsed); member.key; member = json_next(member))
        if (!json_has(config, member.key))
            json_set(config, member.key, json_clone(member.value));
}

static void complete(Json *config)
{
    ModelType type = type_of(config);
    rope_complete(config, type == GEMMA3);
    add_missing(config, types[type].defaults);
    add_missing(config, common_defaults);
}

static void refuse_unimplemented(ConfigReader *reader, ModelType type)
{
    const Json *config = reader->config;
    static const char *const keys[] = {"quantization_config", "per_layer_config", "final_logit_softcapping"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        config_require(reader, keys[i], !json_get(config, keys[i]), "null");
    config_require(reader, "is_causal", json_as_bool(json_get(config, "is_causal"), true), "true");
    config_require(reader, "use_bidirectional_attention",
                   !json_as_bool(json_get(config, "use_bidirectional_attention"), false), "false");
    /* With that key, transformers loads another model, Ministral. */
    config_require(reader, "layer_types", type != MISTRAL || !json_has(config, "layer_types"), "absent from Mistral");
}

/* Not every model type takes a null there, so the value that it stands for is written. */
static int integer_or(Json *config, ConfigReader *reader, const char *key, int most, int otherwise)
{
    if (!json_get(config, key))
        json_set(config, key, json_new_integer(otherwise));
    return config_integer(reader, key, 1, most);
}

static void read_attention(LlamaShape *c, ModelType type, Json *config, ConfigReader *reader)
{
    c->heads = config_integer(reader, "num_attention_heads", 1, MOST_HEADS);
    config_require(reader, "num_attention_heads", c->width % c->heads == 0 || (type != LLAMA && type != GEMMA3),
                   "a divisor of hidden_size");
    c->kv_heads = integer_or(config, reader, "num_key_value_heads", MOST_HEADS, c->heads);
    config_require(reader, "num_key_value_heads", c->heads % c->kv_heads == 0, "a divisor of num_attention_heads");
    c->head_dim = integer_or(config, reader, "head_dim", MOST_HEAD_DIM, c->width / c->heads);
    config_require(reader, "head_dim", c->head_dim % 2 == 0, "even");
    c->out_bias = type != MISTRAL && type != QWEN2 && config_bool(reader, "attention_bias");
    c->qkv_bias = type == QWEN2 || c->out_bias;
    c->qk_norm = type == QWEN3 || type == GEMMA3;
    c->attention_scale =
        (float)pow(c->gemma ? config_real(reader, "query_pre_attn_scalar", 1, 1e9) : c->head_dim, -0.5);
    c->attention_dropout = (float)config_real(reader, "attention_dropout", 0, 0.99);
    c->rope[FULL_ATTENTION] = c->rope[SLIDING_ATTENTION] = rope_configure(reader, c->head_dim, "rope_theta", true);
    if (c->gemma)
        c->rope[SLIDING_ATTENTION] = rope_configure(reader, c->head_dim, "rope_local_base_freq", false);
}

/* A model that has been given fewer layers keeps the first of the list. */
static void read_listed_layer_types(LlamaShape *c, Json *config, ConfigReader *reader)
{
    Json *kept = json_new_array();
    for (int layer = 0; layer < c->layers; layer++) {
        const char *name = json_as_string(json_at(json_get(config, "layer_types"), layer), "");
        c->layer_types[layer] = equal(name, "sliding_attention") ? SLIDING_ATTENTION : FULL_ATTENTION;
        config_require(reader, "layer_types", equal(name, "sliding_attention") || equal(name, "full_attention"),
                       "a list with full_attention or sliding_attention for each layer");
        json_push(kept, json_new_string(name));
    }
    json_set(config, "layer_types", kept);
}

static void read_layer_types(LlamaShape *c, ModelType type, Json *config, ConfigReader *reader)
{
    bool qwen = type == QWEN2 || type == QWEN3;
    bool may_slide = qwen ? config_bool(reader, "use_sliding_window") : type != LLAMA;
    if (may_slide && json_get(config, "sliding_window"))
        c->sliding_window = config_integer(reader, "sliding_window", 2, INT32_MAX);
    if (type != LLAMA && json_get(config, "layer_types")) {
        read_listed_layer_types(c, config, reader);
    } else if (c->gemma) {
        int period = config_integer(reader, "sliding_window_pattern", 1, INT32_MAX);
        for (int layer = 0; layer < c->layers; layer++)
            c->layer_types[layer] = (layer + 1) % period ? SLIDING_ATTENTION : FULL_ATTENTION;
    } else if (c->sliding_window) {
        for (int layer = qwen ? config_integer(reader, "max_window_layers", 0, INT32_MAX) : 0; layer < c->layers;
             layer++)
            c->layer_types[layer] = SLIDING_ATTENTION;
    }
    for (int layer = 0; layer < c->layers && !c->sliding_window; layer++)
        config_require(reader, may_slide ? "sliding_window" : "use_sliding_window",
                       c->layer_types[layer] == FULL_ATTENTION, "set, since some layers slide");
}

static void read_special_ids(Model *model, LlamaShape *c, ConfigReader *reader)
{
    if (json_get(model->config, "eos_token_id"))
        config_ids(reader, "eos_token_id", c->vocab_size, &model->ends);
    model->start = model->ends.count ? model->ends.items[0] : 0; /* one document's end opens the next */
    if (json_get(model->config, "bos_token_id"))
        model->start = config_integer(reader, "bos_token_id", 0, c->vocab_size - 1);
    c->padding_idx = -1;
    if (json_get(model->config, "pad_token_id")) /* as in PyTorch, -1 is the last row */
        c->padding_idx =
            (config_integer(reader, "pad_token_id", -1, c->vocab_size - 1) + c->vocab_size) % c->vocab_size;
    model->pad = c->padding_idx >= 0 ? c->padding_idx : model->start;
}

static bool configure(Model *model, HeadInit head_init, Error *err)
{
    /* These models are pre-trained on rows of about this length, and only then extended. */
    enum { USUAL_CONTEXT = 2048 };
    (void)head_init;
    ConfigReader reader = {.config = model->config, .err = err};
    ModelType type = type_of(model->config);
    json_push(json_set(model->config, "architectures", json_new_array()), json_new_string(types[type].architecture));
    refuse_unimplemented(&reader, type);

    LlamaShape *c = model->shape = NEW(LlamaShape);
    c->gemma = type == GEMMA3;
    c->vocab_size = config_integer(&reader, "vocab_size", 2, MOST_ROWS);
    c->width = config_integer(&reader, "hidden_size", 1, MOST_WIDTH);
    c->inner_width = config_integer(&reader, "intermediate_size", 1, MOST_WIDTH);
    c->layers = config_integer(&reader, "num_hidden_layers", 1, MOST_LAYERS);
    c->activation = config_activation(&reader, c->gemma ? "hidden_activation" : "hidden_act");
    c->mlp_bias = type == LLAMA && config_bool(&reader, "mlp_bias");
    c->tied = config_bool(&reader, "tie_word_embeddings");
    c->epsilon = (float)config_real(&reader, "rms_norm_eps", 0, 1);
    c->init_std = (float)config_real(&reader, "initializer_range", 0, 1);
    int positions = config_integer(&reader, "max_position_embeddings", 1, INT32_MAX);
    read_attention(c, type, model->config, &reader);
    read_layer_types(c, type, model->config, &reader);
    read_special_ids(model, c, &reader);

    model->vocabulary = c->vocab_size;
    model->max_positions = (int64_t)fmin(fmax(positions, c->rope[FULL_ATTENTION].context), MOST_DISTANCE);
    model->text_length = min64(model->max_positions, USUAL_CONTEXT);
    return !reader.failed;
}

#define TINY                                                                                                  \
    "\"hidden_size\": 128, \"intermediate_size\": 256, \"num_hidden_layers\": 2, \"num_attention_heads\": 4," \
    " \"num_key_value_heads\": 2, \"max_position_embeddings\": 256, \"tie_word_embeddings\": true"

static const struct {
    const char *name, *config;
} presets[] = {
    {"llama-tiny", "{\"model_type\": \"llama\", " TINY "}"},
    {"qwen3-tiny", "{\"model_type\": \"qwen3\", " TINY ", \"head_dim\": 32, \"vocab_size\": 32000}"},
    {"gemma3-tiny", "{\"model_type\": \"gemma3_text\", " TINY ", \"head_dim\": 32, \"vocab_size\": 32000,"
                    " \"query_pre_attn_scalar\": 32, \"sliding_window\": 64, \"sliding_window_pattern\": 2,"
                    " \"pad_token_id\": null}"},
    /* SmolLM2-135M */
    {"llama-135m",
     "{\"model_type\": \"llama\", \"vocab_size\": 49152, \"hidden_size\": 576, \"intermediate_size\": 1536,"
     " \"num_hidden_layers\": 30, \"num_attention_heads\": 9, \"num_key_value_heads\": 3,"
     " \"max_position_embeddings\": 8192, \"rope_theta\": 100000.0, \"rms_norm_eps\": 1e-05,"
     " \"initializer_range\": 0.041666666666666664, \"tie_word_embeddings\": true}"},
};

static const char *preset_name(int index)
{
    return index < (int)COUNT_OF(presets) ? presets[index].name : NULL;
}

static Json *preset(int index)
{
    return json_literal(presets[index].config);
}

static const Alias aliases[] = {
    {"lm_head.weight", "model.embed_tokens.weight"},
    {"*.rotary_emb.inv_freq", NULL}, /* old files hold each layer's frequencies */
    {0},
};

const Family llama_family = {
    .model_types = model_types,
    .dropout_keys = LIST_OF("attention_dropout"),
    .depth_keys = LIST_OF("num_hidden_layers"),
    .preset_name = preset_name,
    .preset = preset,
    .complete = complete,
    .configure = configure,
    .inputs = &text_input_rules,
    .surplus_token = "<image_soft_token>", /* Gemma 3's text models share the tokenizer of those that see images */
    .forward = llama_forward,
    .lora_targets = "q_proj,v_proj",
    .import = &(const ImportRules){aliases, .optional_prefix = "model."},
    .describe_gguf = llama_describe_gguf,
};
