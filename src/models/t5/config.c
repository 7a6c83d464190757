/* T5's config.json, with transformers' defaults. */
#include "models/config.h"

#include <math.h>

#include "base/words.h"
#include "models/t5/t5.h"

static const char t5_defaults[] =
    "{\"vocab_size\": 32128, \"d_model\": 512, \"d_kv\": 64, \"d_ff\": 2048, \"num_layers\": 6, \"num_heads\": 8,"
    " \"relative_attention_num_buckets\": 32, \"relative_attention_max_distance\": 128, \"layer_norm_epsilon\": 1e-06,"
    " \"dropout_rate\": 0.1, \"initializer_factor\": 1.0, \"feed_forward_proj\": \"relu\","
    " \"tie_word_embeddings\": true, \"pad_token_id\": 0, \"eos_token_id\": 1, \"decoder_start_token_id\": 0,"
    " \"is_encoder_decoder\": true}";
static const char multilingual_defaults[] =
    "{\"vocab_size\": 250112, \"d_ff\": 1024, \"num_layers\": 8, \"num_heads\": 6,"
    " \"feed_forward_proj\": \"gated-gelu\"}";
static const char long_defaults[] =
    "{\"encoder_attention_type\": \"local\", \"local_radius\": 127, \"global_block_size\": 16}";

static bool is_type(const Json *config, const char *type)
{
    return equal(json_as_string(json_get(config, "model_type"), ""), type);
}

/* The keys that follow from others unless a config says otherwise. */
static Json *derived_keys(const Json *config)
{
    const char *projection = json_as_string(json_get(config, "feed_forward_proj"), "");
    bool gated = starts_with(projection, "gated-");
    const char *function = equal(projection, "gated-gelu") ? "gelu_new" : projection + (gated ? strlen("gated-") : 0);
    bool tied = json_as_bool(json_get(config, "tie_word_embeddings"), true);

    Json *derived = json_new_object();
    json_set(derived, "dense_act_fn", json_new_string(function));
    json_set(derived, "is_gated_act", json_new_bool(gated));
    json_set(derived, "scale_decoder_outputs", json_new_bool(tied && !is_type(config, "mt5")));
    return derived;
}

static void t5_complete(Json *config)
{
    if (is_type(config, "mt5"))
        config_add_defaults(config, "{\"tie_word_embeddings\": false}");
    if (is_type(config, "mt5") || is_type(config, "umt5"))
        config_add_defaults(config, multilingual_defaults);
    if (is_type(config, "longt5"))
        config_add_defaults(config, long_defaults);
    config_add_defaults(config, t5_defaults);
    if (!json_get(config, "num_decoder_layers"))
        json_set(config, "num_decoder_layers", json_clone(json_get(config, "num_layers")));

    AUTO(Json) *derived = derived_keys(config);
    for (JsonMember member = json_first(derived); member.key; member = json_next(member))
        if (!json_get(config, member.key) || json_same(json_get(config, member.key), member.value))
            json_set(config, member.key, NULL);
}

static void spell_out(Json *config)
{
    AUTO(Json) *derived = derived_keys(config);
    for (JsonMember member = json_first(derived); member.key; member = json_next(member))
        if (!json_get(config, member.key))
            json_set(config, member.key, json_clone(member.value));

    const char *prefix = is_type(config, "t5")       ? "T5"
                         : is_type(config, "longt5") ? "LongT5"
                         : is_type(config, "mt5")    ? "MT5"
                                                     : "UMT5";
    AUTO_FREE char *architecture = string_format("%sForConditionalGeneration", prefix);
    json_push(json_set(config, "architectures", json_new_array()), json_new_string(architecture));
}

static Activation read_activation(ConfigReader *reader)
{
    bool failed_before = reader->failed;
    Activation function = config_activation(reader, "dense_act_fn");
    if (reader->failed && !failed_before)
        error_append(reader->err, " (it follows feed_forward_proj, as in relu or gated-gelu)");
    return function;
}

static void configure_long(ConfigReader *reader, Model *model)
{
    T5Shape *c = model->shape;
    c->reach = T5_LOCAL + config_choice(reader, "encoder_attention_type", LIST_OF("local", "transient-global"));
    c->local_radius = config_integer(reader, "local_radius", 1, MOST_DISTANCE);
    if (c->reach == T5_TRANSIENT_GLOBAL)
        c->block_size = config_integer(reader, "global_block_size", 1, MOST_DISTANCE);
    /* The paper's for pre-training, and its longest for fine-tuning. */
    model->usual = (UsualLengths){.text = 4096, .source = 16384, .target = 1024};
}

static bool t5_configure(Model *model, HeadInit head_init, Error *err)
{
    spell_out(model->config);
    ConfigReader reader = {.config = model->config, .err = err};
    T5Shape *c = model->shape = NEW(T5Shape);
    c->vocab_size = config_integer(&reader, "vocab_size", 2, MOST_ROWS);
    c->d_model = config_integer(&reader, "d_model", 1, MOST_WIDTH);
    c->d_kv = config_integer(&reader, "d_kv", 1, MOST_WIDTH / MOST_HEADS);
    c->d_ff = config_integer(&reader, "d_ff", 1, MOST_WIDTH);
    c->heads = config_integer(&reader, "num_heads", 1, MOST_HEADS);
    c->encoder_layers = config_integer(&reader, "num_layers", 1, MOST_LAYERS);
    c->decoder_layers = config_integer(&reader, "num_decoder_layers", 1, MOST_LAYERS);
    c->buckets = config_integer(&reader, "relative_attention_num_buckets", 4, 1 << 12);
    c->max_distance = config_integer(&reader, "relative_attention_max_distance", c->buckets / 2 + 1, MOST_DISTANCE);
    if (is_type(model->config, "longt5"))
        configure_long(&reader, model);
    c->bias_in_every_layer = is_type(model->config, "umt5");
    c->activation = read_activation(&reader);
    c->gated = config_bool(&reader, "is_gated_act");
    c->tied = config_bool(&reader, "tie_word_embeddings");
    c->scaled = config_bool(&reader, "scale_decoder_outputs");
    c->epsilon = (float)config_real(&reader, "layer_norm_epsilon", 0, 1);
    c->dropout = (float)config_real(&reader, "dropout_rate", 0, 0.99);
    c->init_factor = (float)config_real(&reader, "initializer_factor", 0, 1e6);
    c->head_std = head_init == HEAD_INIT_UNIT ? 1 : 1 / sqrtf((float)c->d_model);

    model->vocabulary = c->vocab_size;
    model->pad = config_integer(&reader, "pad_token_id", 0, c->vocab_size - 1);
    model->start = config_integer(&reader, "decoder_start_token_id", 0, c->vocab_size - 1);
    config_ids(&reader, "eos_token_id", c->vocab_size, &model->ends);
    return !reader.failed;
}

const Family t5_family = {
    .model_types = LIST_OF("t5", "mt5", "umt5", "longt5"),
    .has_encoder = true,
    .dropout_keys = LIST_OF("dropout_rate"),
    .depth_keys = LIST_OF("num_layers", "num_decoder_layers"),
    .preset_name = t5_preset_name,
    .preset = t5_preset,
    .complete = t5_complete,
    .configure = t5_configure,
    .inputs = &text_input_rules,
    .forward = t5_forward,
    .lora_targets = "q,v",
    .import = &t5_import_rules,
    .describe_gguf = t5_describe_gguf,
};
