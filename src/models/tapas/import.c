/* TAPAS starts from TAPAS or from BERT, as transformers or as TensorFlow stored them. The encoder must be all there.
 * Heads are taken where they fit, and otherwise start fresh. */
#include <fnmatch.h>

#include "base/words.h"
#include "formats/tensors/view.h"
#include "models/tapas/tapas.h"

#define TYPE_PREFIX "tapas.embeddings.token_type_embeddings_"
#define SEGMENTS TYPE_PREFIX "0.weight"
#define BERT_SEGMENTS "tapas.embeddings.token_type_embeddings.weight"

static bool fits_any_pattern(const char *name, const char *const *patterns)
{
    for (; *patterns; patterns++)
        if (fnmatch(*patterns, name, 0) == 0)
            return true;
    return false;
}

/* The optimizer's state, buffers, and heads that no TAPAS has. */
static bool is_never_used(const char *stored)
{
    static const char *const patterns[] = {"*/adam_[mv]",           "*/accum",      "*/Adam",      "*/Adam_1",
                                           "beta[12]_power",        "counter",      "global_step", "*.position_ids",
                                           "cls?seq_relationship*", "qa_outputs.*", NULL};
    return fits_any_pattern(stored, patterns);
}

static bool is_head(const char *name)
{
    return !starts_with(name, "tapas.embeddings.") && !starts_with(name, "tapas.encoder.");
}

static bool is_known_head(const char *name)
{
    static const char *const patterns[] = {"tapas.pooler.*",  "cls.predictions.*", "*classifier.*",
                                           "*output_weights", "*output_bias",      NULL};
    return fits_any_pattern(name, patterns);
}

static const char *replacement(const char *name, const char *const (*pairs)[2])
{
    for (; (*pairs)[0]; pairs++)
        if (equal(name, (*pairs)[0]))
            return (*pairs)[1];
    return name;
}

/* transformers' TAPAS's name for a tensor of any of the four kinds of checkpoint. */
static char *usual_name(const char *stored)
{
    static const char *const wholes[][2] = {
        {"output_weights_agg", "aggregation_classifier.weight"},
        {"output_bias_agg", "aggregation_classifier.bias"},
        {"output_weights_cls", "classifier.weight"},
        {"output_bias_cls", "classifier.bias"},
        {"cls/predictions/output_bias", "cls.predictions.bias"},
        {NULL},
    };
    static const char *const parts[][2] = {
        {"bert", "tapas"}, {"kernel", "weight"}, {"gamma", "weight"}, {"beta", "bias"}, {NULL}};
    AUTO_FREE char *path = string_copy(replacement(stored, wholes));
    bool bare = starts_with(path, "embeddings.") || starts_with(path, "encoder.") || starts_with(path, "pooler.");
    Buffer name = {0};
    buffer_printf(&name, "%s", bare ? "tapas" : "");
    for (char *rest = path, *part; (part = strsep(&rest, "/."));) {
        if (starts_with(part, "layer_"))
            part[strlen("layer")] = '.';
        buffer_printf(&name, "%s%s", name.count ? "." : "", replacement(part, parts));
    }
    if (starts_with(stored, "bert/embeddings/") && !strstr(stored, "LayerNorm"))
        buffer_printf(&name, ".weight");
    return name.items;
}

/* The stored tensors that might be of use, as {usual name: index}. */
static Json *usual_names(const TensorSet *stored)
{
    Json *names = json_new_object();
    for (int i = 0; i < stored->count; i++) {
        AUTO_FREE char *name = usual_name(stored->infos[i].name);
        if (!is_never_used(stored->infos[i].name))
            json_set(names, name, json_new_integer(i));
    }
    return names;
}

static void rename_member(Json *names, const char *from, const char *to)
{
    if (json_has(names, from) && !json_has(names, to))
        json_set(names, to, json_clone(json_get(names, from)));
    json_remove(names, from);
}

/* TensorFlow's dense layers multiply from the other side. */
static void add_stored(TensorSet *view, const char *name, TensorSet *stored, int index)
{
    if (ends_with(stored->infos[index].name, "/kernel") && stored->infos[index].rank == 2)
        tensor_view_add_transposed(view, name, stored, index);
    else
        tensor_view_add(view, name, stored, index);
}

static void list_name(Buffer *list, const char *name)
{
    buffer_printf(list, "%s%s", list->count ? ", " : "", name);
}

/* A BERT's own task is not TAPAS's, whatever its head is called. */
static bool starts_fresh(const TensorInfo *wanted, const TensorInfo *stored, bool from_bert)
{
    if (!is_head(wanted->name))
        return !stored && from_bert && starts_with(wanted->name, TYPE_PREFIX);
    bool own_task = !starts_with(wanted->name, "tapas.") && !starts_with(wanted->name, "cls.");
    return !stored || (own_task && (from_bert || !tensor_shapes_equal(wanted, stored)));
}

/* A model's initial weights, with token types that leave BERT's input as it was until they have something to say. */
typedef struct {
    TensorSet set;
    TensorSet *initial;
} FreshWeights;

/* Type 0 adds nothing. A link is plain to see from the first step, and a row's or a rank's number is only a faint mark.
 * The links that point to the answer outweigh any word, or an unusual one could pass for them. */
static bool read_fresh(TensorSet *self, int index, int64_t first, int64_t count, float *out, Error *err)
{
    static const float scales[TOKEN_TYPES] = {1, 0.7F, 0.5F, 1.5F, 0.25F, 0.25F, 0.5F};
    static const float link_scales[LINK_TYPES] = {2.5F, 1.25F, 2.5F, 1.25F, 1.25F, 1.25F, 1.25F, 4};
    TensorSet *initial = ((FreshWeights *)self)->initial;
    const char *name = self->infos[index].name;
    if (!initial->read(initial, index, first, count, out, err))
        return false;
    if (!starts_with(name, TYPE_PREFIX))
        return true;
    int64_t type = strtol(name + strlen(TYPE_PREFIX), NULL, 10), width = self->infos[index].shape[1];
    for (int64_t i = 0; i < count; i++)
        out[i] = first + i < width ? 0 : out[i] * (type < TOKEN_TYPES ? scales[type] : link_scales[type - TOKEN_TYPES]);
    return true;
}

static void close_fresh(TensorSet *self)
{
    tensors_close(((FreshWeights *)self)->initial);
    free(self);
}

/* The same for every seed, so that a model's name stands for one set of weights. */
static TensorSet *fresh_weights(const Model *model)
{
    FreshWeights *fresh = NEW(FreshWeights);
    fresh->initial = model_initial_weights(model, 0);
    fresh->set = (TensorSet){fresh->initial->count, fresh->initial->infos, read_fresh, close_fresh};
    return &fresh->set;
}

static TensorSet *as_parameters(const Model *model, const Import *found)
{
    AUTO(Json) *names = usual_names(found->tensors);
    bool from_bert = json_has(names, BERT_SEGMENTS);
    rename_member(names, BERT_SEGMENTS, SEGMENTS);
    rename_member(names, "cls.predictions.decoder.bias", "cls.predictions.bias");
    TensorSet *view = tensor_view_new(), *fresh = fresh_weights(model);
    tensor_view_own(view, fresh);
    AUTO_FREE Buffer started = {0};
    for (int i = 0; i < fresh->count; i++) {
        const char *name = fresh->infos[i].name;
        int index = (int)json_as_integer(json_get(names, name), -1);
        if (starts_fresh(&fresh->infos[i], index < 0 ? NULL : &found->tensors->infos[index], from_bert)) {
            tensor_view_add(view, name, fresh, i);
            list_name(&started, name);
            json_remove(names, name);
        }
    }
    for (JsonMember m = json_first(names); m.key; m = json_next(m))
        if (!is_known_head(m.key) || params_find(&model->params, m.key) >= 0)
            add_stored(view, m.key, found->tensors, (int)json_as_integer(m.value, -1));
    if (started.count)
        report_note(found->reporter, "%s has nothing that fits these, so they start fresh: %s", found->origin,
                    started.items);
    return view;
}

/* BERT's two segments become the first of the seven token types, and its positions go on meaning what they did. */
static bool read_bert_config(Json *config, Error *err)
{
    const char *positions = json_as_string(json_get(config, "position_embedding_type"), "absolute");
    if (!equal(positions, "absolute"))
        return refuse(err, "position_embedding_type should be absolute, not %.40s", positions);
    Json *sizes = json_new_array();
    const Json *usual = json_get(config, "type_vocab_sizes");
    json_push(sizes, json_new_integer(json_as_integer(json_get(config, "type_vocab_size"), 2)));
    for (int t = 1; t < TOKEN_TYPES; t++)
        json_push(sizes, json_clone(json_at(usual, t)));
    json_set(config, "type_vocab_sizes", sizes);
    json_push(json_set(config, "architectures", json_new_array()), json_new_string("TapasModel"));
    json_set(config, "model_type", json_new_string("tapas"));
    json_set(config, "reset_position_index_per_cell", json_new_bool(false));
    json_set(config, "table_encoding", json_new_string("pawl")); /* it has learned none of TAPAS's quirks */
    json_set(config, "table_links", json_new_bool(true));
    json_remove_all(config, LIST_OF("type_vocab_size", "id2label", "label2id", "num_labels", "problem_type"));
    return true;
}

static bool read_config(const Import *found, Json *config, Error *err)
{
    if (equal(json_as_string(json_get(found->config, "model_type"), ""), "bert"))
        return read_bert_config(config, err) || error_in(err, "%s", found->origin);
    return true;
}

const ImportRules tapas_import_rules = {
    .aliases = (const Alias[]){{0}},
    .read_config = read_config,
    .from_relative = as_parameters,
};
