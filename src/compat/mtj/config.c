#include "models/config.h"
#include "base/words.h"
#include "compat/mtj/mtj.h"
#include "compat/mtj/shards.h"
#include "models/model.h"

enum { GPT2_TOKENS = 50257, MAX_PADDING = 1024 };

static const struct {
    const char *theirs, *ours;
} sizes[] = {
    {"layers", "n_layer"},     {"d_model", "n_embd"},  {"n_heads", "n_head"},
    {"n_vocab", "vocab_size"}, {"seq", "n_positions"},
};

static int64_t size_of(const Json *config, const char *key)
{
    return json_as_integer(json_get(config, key), 0);
}

static int64_t head_size(const Json *config)
{
    return size_of(config, "n_embd") / max64(size_of(config, "n_head"), 1);
}

const char *mtj_default_tokenizer(const Json *config)
{
    int64_t padding = size_of(config, "vocab_size") - GPT2_TOKENS;
    return padding >= 0 && padding <= MAX_PADDING ? "openai-community/gpt2" : NULL;
}

Json *mtj_model_config(const Json *theirs, const char *path, Error *err)
{
    ConfigReader reader = {theirs, .err = err};
    AUTO(Json) *config = json_new_object();
    json_set(config, "model_type", json_new_string("gptj"));
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        json_set(config, sizes[i].ours, json_new_integer(config_integer(&reader, sizes[i].theirs, 1, INT32_MAX)));
    config_choice(&reader, "pe", LIST_OF("rotary"));
    config_choice(&reader, "norm", LIST_OF("layernorm"));
    int head = (int)head_size(config);
    config_require(&reader, "n_heads", head * size_of(config, "n_head") == size_of(config, "n_embd"),
                   "a divisor of d_model");
    int rotary_dim = json_has(theirs, "pe_rotary_dims") ? config_integer(&reader, "pe_rotary_dims", 2, head) : head;
    config_require(&reader, "pe_rotary_dims", rotary_dim % 2 == 0, "even");
    json_set(config, "rotary_dim", json_new_integer(rotary_dim));
    if (!reader.failed)
        return TAKE(config);
    error_prepend(err, "%s", path);
    return NULL;
}

Json *mtj_infer_config(const Import *found, Error *err)
{
    const TensorSet *weights = found->tensors;
    const char *path = found->origin;
    AUTO(Json) *preset = model_preset("gptj-6b");
    AUTO(Json) *config = model_complete_config(preset, path, err);
    const int64_t *embedding = weights->infos[0].shape;
    int64_t layers = weights->count / MTJ_LAYER_LEAVES;
    if (layers == size_of(config, "n_layer") && embedding[0] == size_of(config, "vocab_size") &&
        embedding[1] == size_of(config, "n_embd")) {
        report_note(found->reporter,
                    "%s has the shapes of GPT-J-6B, and is taken for that; model.config= names another config", path);
        return TAKE(config);
    }
    refuse(err,
           "%s has %" PRId64 " layers of width %" PRId64 ", but does not tell its heads; name the run's config, as in "
           "model.config=config.json",
           path, layers, embedding[1]);
    return NULL;
}

bool mtj_check_heads(const Import *found, const char *config_path, Error *err)
{
    AUTO(MtjShards) *shards = mtj_shards_open(found->origin, err);
    int64_t heads = size_of(found->config, "n_head");
    return shards && (heads % shards->shape.shards == 0 ||
                      refuse(err, "%s gives %" PRId64 " heads, which the %" PRId64 " shards of %s cannot have shared",
                             config_path, heads, shards->shape.shards, found->origin));
}

static bool check_model(const Json *config, int64_t shards, Error *err)
{
    const char *type = json_as_string(json_get(config, "model_type"), "");
    if (!equal(type, "gptj"))
        return refuse(err, "mesh-transformer-jax runs only GPT-J, and this is a %s model", type);
    const char *activation = json_as_string(json_get(config, "activation_function"), "");
    if (!equal(activation, "gelu_new") && !equal(activation, "gelu_pytorch_tanh"))
        return refuse(err, "mesh-transformer-jax has only the activation gelu_new, and this model has %s", activation);
    if ((float)json_as_real(json_get(config, "layer_norm_epsilon"), 0) != 1e-5f)
        return refuse(err, "mesh-transformer-jax has only a layer_norm_epsilon of 1e-5, and this model has another");
    int64_t heads = size_of(config, "n_head"), vocabulary = size_of(config, "vocab_size");
    return (heads % shards == 0 && vocabulary % shards == 0) ||
           refuse(err,
                  "cores_per_replica=%" PRId64 " must divide both the %" PRId64 " heads and the vocabulary of %" PRId64,
                  shards, heads, vocabulary);
}

Json *mtj_config_of_model(const Json *config, int64_t shards, MtjShape *shape, Error *err)
{
    if (!check_model(config, shards, err))
        return NULL;
    *shape = (MtjShape){size_of(config, "n_layer"), size_of(config, "n_embd"), size_of(config, "vocab_size"), shards};
    Json *theirs = json_new_object();
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        json_set(theirs, sizes[i].theirs, json_new_integer(size_of(config, sizes[i].ours)));
    json_set(theirs, "norm", json_new_string("layernorm"));
    json_set(theirs, "pe", json_new_string("rotary"));
    json_set(theirs, "pe_rotary_dims",
             json_new_integer(json_as_integer(json_get(config, "rotary_dim"), head_size(config))));
    json_set(theirs, "cores_per_replica", json_new_integer(shards));
    return theirs;
}
