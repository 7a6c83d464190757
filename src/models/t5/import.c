/* How T5 checkpoints are stored. Whether the head is the embedding, and whether its input is scaled, are separate
 * properties, which config.json spells differently from one writer to the next:
 *
 *     transformers 4   tie_word_embeddings means both
 *     transformers 5   tie_word_embeddings is always true; scale_decoder_outputs is the scale; the files tell the rest
 *     pawl             both keys, except that a tied, unscaled head is written as an untied copy, with HEAD_IS_COPY
 *
 * The last is the only form of such a head that version 4 computes rightly. */
#include "base/words.h"
#include "formats/tensors/view.h"
#include "models/t5/t5.h"

static const char EMBEDDING[] = "shared.weight", HEAD[] = "lm_head.weight";
static const char TIED[] = "tie_word_embeddings", SCALED[] = "scale_decoder_outputs";
static const char HEAD_IS_COPY[] = "lm_head_is_embedding";

#define ENCODER_LAYER "encoder.block.0.layer."

static const Alias aliases[] = {
    {"encoder.embed_tokens.weight", EMBEDDING},
    {"decoder.embed_tokens.weight", EMBEDDING},
    {HEAD, EMBEDDING},
    {"decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight", NULL},
    {0},
};

static int find_embedding(const TensorSet *tensors)
{
    int index = tensors_find(tensors, EMBEDDING);
    for (const Alias *alias = aliases; index < 0 && alias->name != HEAD; alias++)
        index = tensors_find(tensors, alias->name);
    return index;
}

static bool has_separate_head(TensorSet *tensors, bool *separate, Error *err)
{
    int embedding = find_embedding(tensors), head = tensors_find(tensors, HEAD);
    bool same = true;
    if (embedding >= 0 && head >= 0 && !tensors_compare(tensors, embedding, head, &same, err))
        return false;
    *separate = !same;
    return true;
}

/* The major version that saved `config`, or 0. */
static long transformers_version(const Json *config)
{
    return strtol(json_as_string(json_get(config, "transformers_version"), ""), NULL, 10);
}

/* Corrects `*tied`, which is what the config says, by what the tensors show. */
static bool read_tying(const Import *found, bool *tied, Error *err)
{
    if (tensors_find(found->tensors, HEAD) < 0) {
        if (!*tied)
            report_warning(found->reporter, "%s has no %s although its config asks for one, so the head is tied to %s",
                           found->origin, HEAD, EMBEDDING);
        *tied = true;
        return true;
    }
    /* Only pawl writes the scale beside an untied head, and that head stays untied whatever values it has reached. */
    if (find_embedding(found->tensors) < 0 || (!*tied && json_has(found->config, SCALED)))
        return true;
    bool separate;
    if (!has_separate_head(found->tensors, &separate, err))
        return false;
    *tied = !separate;
    return true;
}

static bool read_scale(const Import *found, const Json *config)
{
    /* Version 5 never scales mT5, although it calls it tied. Version 4 scales whatever is tied. */
    long version = transformers_version(found->config);
    bool never = equal(json_as_string(json_get(config, "model_type"), ""), "mt5") && version != 4;
    return json_as_bool(json_get(found->config, SCALED), json_as_bool(json_get(config, TIED), true) && !never);
}

static bool read_config(const Import *found, Json *config, Error *err)
{
    const Json *said = json_get(config, TIED), *said_scale = json_get(config, SCALED);
    if (json_kind(said) != JSON_BOOL || (said_scale && json_kind(said_scale) != JSON_BOOL))
        return refuse(err, "%s: %s and %s must be true or false", found->origin, TIED, SCALED);
    bool scaled = read_scale(found, config), copy = json_has(config, HEAD_IS_COPY);
    bool tied = json_as_bool(said, true) || copy;
    if (found->tensors && !read_tying(found, &tied, err))
        return false;
    /* With no tensors to ask, version 5's "tied" says nothing, and the unscaled T5s are those with their own head. */
    if (!found->tensors && !scaled && transformers_version(found->config) >= 5)
        tied = copy;
    if (scaled && !tied)
        report_warning(found->reporter, "%s scales the input of an untied head, which transformers 4 cannot do",
                       found->origin);
    json_remove(config, HEAD_IS_COPY);
    json_set(config, TIED, json_new_bool(tied));
    json_set(config, SCALED, json_new_bool(scaled));
    return true;
}

static void write_config(Json *config, TensorSet *files, TensorSet *weights)
{
    if (!json_as_bool(json_get(config, TIED), true) || json_as_bool(json_get(config, SCALED), true))
        return;
    json_set(config, TIED, json_new_bool(false));
    json_set(config, HEAD_IS_COPY, json_new_bool(true));
    tensor_view_add(files, HEAD, weights, tensors_find(weights, EMBEDDING));
}

static bool recognises(const TensorSet *tensors)
{
    return t5_stored_reach(tensors) != T5_REACH_COUNT;
}

static const TensorInfo *matrix_named(const Import *found, const char *name, Error *err)
{
    int index = name == EMBEDDING ? find_embedding(found->tensors) : tensors_find(found->tensors, name);
    const TensorInfo *info = index >= 0 ? &found->tensors->infos[index] : NULL;
    if (info && info->rank == 2 && tensor_elements(info) > 0)
        return info;
    refuse(err, "%s lacks the matrix %s", found->origin, name);
    return NULL;
}

/* One more than the highest block number, so that a block that is missing is refused by name later. */
static int64_t count_blocks(const TensorSet *tensors, const char *prefix)
{
    int64_t blocks = 0;
    for (int i = 0; i < tensors->count; i++)
        if (starts_with(tensors->infos[i].name, prefix))
            blocks = max64(blocks, min64(strtol(tensors->infos[i].name + strlen(prefix), NULL, 10), INT32_MAX) + 1);
    return blocks;
}

static bool infer_sizes(const Import *found, Json *config, Error *err)
{
    const char *module = t5_attention_modules[t5_stored_reach(found->tensors)];
    AUTO_FREE char *query_name = string_format(ENCODER_LAYER "0.%s.q.weight", module);
    AUTO_FREE char *bias_name = string_format(ENCODER_LAYER "0.%s.relative_attention_bias.weight", module);
    const TensorInfo *embedding, *query, *bias, *down;
    if (!(embedding = matrix_named(found, EMBEDDING, err)))
        return false;
    if (!(query = matrix_named(found, query_name, err)))
        return false;
    if (!(bias = matrix_named(found, bias_name, err)))
        return false;
    if (!(down = matrix_named(found, ENCODER_LAYER "1.DenseReluDense.wo.weight", err)))
        return false;
    const struct {
        const char *key;
        int64_t value;
    } sizes[] = {
        {"vocab_size", embedding->shape[0]},
        {"d_model", embedding->shape[1]},
        {"d_kv", query->shape[0] / bias->shape[1]},
        {"d_ff", down->shape[1]},
        {"num_heads", bias->shape[1]},
        {"num_layers", count_blocks(found->tensors, "encoder.block.")},
        {"num_decoder_layers", count_blocks(found->tensors, "decoder.block.")},
        {"relative_attention_num_buckets", bias->shape[0]},
    };
    AUTO_FREE Buffer text = {0};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        json_set(config, sizes[i].key, json_new_integer(sizes[i].value));
        buffer_printf(&text, "%s%s %" PRId64, i ? ", " : "", sizes[i].key, sizes[i].value);
    }
    report_note(found->reporter, "%s has no config.json; its tensors give %s", found->origin, text.items);
    return true;
}

/* Gives `key` the value, which it takes over, unless it is already known. */
static void assume(Json *config, const char *key, Json *value, Buffer *assumed)
{
    AUTO(Json) *owned = value;
    if (json_has(config, key))
        return;
    AUTO_FREE char *text = json_line(value);
    buffer_printf(assumed, "%s%s %s", assumed->count ? ", " : "", key, text);
    json_set(config, key, TAKE(owned));
}

static bool infer_config(const Import *found, Json *config, Error *err)
{
    const TensorSet *tensors = found->tensors;
    bool separate_head;
    if (!infer_sizes(found, config, err) || !has_separate_head(found->tensors, &separate_head, err))
        return false;
    bool gated = tensors_find(tensors, ENCODER_LAYER "1.DenseReluDense.wi_0.weight") >= 0;
    bool bias_per_layer =
        tensors_find(tensors, "encoder.block.1.layer.0.SelfAttention.relative_attention_bias.weight") >= 0 ||
        tensors_find(tensors, "decoder.block.1.layer.0.SelfAttention.relative_attention_bias.weight") >= 0;
    T5Reach reach = t5_stored_reach(tensors);
    json_set(config, "model_type", json_new_string(reach != T5_FULL ? "longt5" : bias_per_layer ? "umt5" : "t5"));
    if (reach != T5_FULL)
        json_set(config, "encoder_attention_type", json_new_string(reach == T5_LOCAL ? "local" : "transient-global"));
    json_set(config, TIED, json_new_bool(!separate_head));
    /* nanoT5 overwrites this key after transformers has derived the activation from it, so there it changes nothing. */
    json_remove(config, "feed_forward_proj");

    AUTO_FREE Buffer assumed = {0};
    assume(config, "feed_forward_proj", json_new_string(gated ? "gated-gelu" : "relu"), &assumed);
    assume(config, SCALED, json_new_bool(!separate_head), &assumed);
    assume(config, "relative_attention_max_distance", json_new_integer(128), &assumed);
    assume(config, "layer_norm_epsilon", json_new_real(1e-6), &assumed);
    if (reach != T5_FULL)
        assume(config, "local_radius", json_new_integer(127), &assumed);
    if (reach == T5_TRANSIENT_GLOBAL)
        assume(config, "global_block_size", json_new_integer(16), &assumed);
    report_note(found->reporter, "assumed %s; model.config=NAME or model.overwrite.KEY=VALUE corrects that",
                assumed.items);
    return true;
}

/* The embedding, each stack's blocks and its last norm, and the head. A layer's own norm comes after the rest. */
static int64_t module_rank(const char *parameter)
{
    static const char *const roles[] = {
        ".q.",  ".k.",    ".v.",    ".o.", ".relative_", ".global_relative_", ".global_input_",
        ".wi.", ".wi_0.", ".wi_1.", ".wo."};
    int64_t part = equal(parameter, EMBEDDING) ? 0 : equal(parameter, HEAD) ? 3 : 1 + starts_with(parameter, "decoder");
    const char *block = strstr(parameter, ".block."), *layer = strstr(parameter, ".layer.");
    int64_t role = 0;
    while (role < (int64_t)COUNT_OF(roles) && !strstr(parameter, roles[role]))
        role++;
    if (!block || !layer)
        return part << 32 | UINT32_MAX;
    return part << 32 | strtol(block + strlen(".block."), NULL, 10) << 16 |
           strtol(layer + strlen(".layer."), NULL, 10) << 8 | role;
}

const ImportRules t5_import_rules = {
    .aliases = aliases,
    .recognises = recognises,
    .infer_config = infer_config,
    .read_config = read_config,
    .from_relative = t5_lengthened,
    .write_config = write_config,
    .module_rank = module_rank,
};
