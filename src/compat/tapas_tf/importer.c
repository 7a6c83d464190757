/* The original TensorFlow releases of TAPAS and BERT. bert_config.json describes the encoder, and tapas_config.json the
 * rest. models/tapas/import.c maps the tensors' names, together with those of the other kinds of BERT checkpoint. */
#include "store/model/importer.h"
#include "base/files.h"
#include "base/words.h"
#include "formats/tensors/tf_bundle.h"
#include "models/tapas/tapas.h"
#include "store/model/folder.h"

static const char *const encoder_keys[] = {
    "vocab_size",
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "intermediate_size",
    "hidden_act",
    "hidden_dropout_prob",
    "attention_probs_dropout_prob",
    "max_position_embeddings",
    "initializer_range",
};

/* The original's name, and transformers' where that differs. */
static const char *const head_keys[][2] = {
    {"num_aggregation_labels"},
    {"use_answer_as_supervision"},
    {"positive_weight", "positive_label_weight"},
    {"aggregation_loss_importance", "aggregation_loss_weight"},
    {"answer_loss_importance"},
    {"huber_loss_delta"},
    {"answer_loss_cutoff"},
    {"cell_select_pref", "cell_selection_preference"},
    {"use_normalized_answer_loss"},
    {"temperature"},
    {"agg_temperature", "aggregation_temperature"},
    {"use_gumbel_for_cells"},
    {"use_gumbel_for_agg", "use_gumbel_for_aggregation"},
    {"average_approximation_function"},
    {"max_num_rows"},
    {"max_num_columns"},
    {"select_one_column"},
    {"allow_empty_column_selection"},
    {"average_logits_per_cell"},
    {"init_cell_selection_weights_to_zero"},
    {"disable_per_token_loss"},
};

static void copy_member(const Json *from, const char *key, Json *to, const char *as)
{
    if (json_get(from, key))
        json_set(to, as ? as : key, json_clone(json_get(from, key)));
}

/* These change what the model computes, and transformers' TAPAS has none of them. */
static bool check_unused(const Json *config, Error *err)
{
    static const char *const keys[] = {"disabled_features",
                                       "disable_position_embeddings",
                                       "span_prediction",
                                       "mask_examples_without_labels",
                                       "classification_label_weight",
                                       "proj_value_length",
                                       "table_pruning_config_file",
                                       "restrict_attention_mode"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const Json *value = json_get(config, keys[i]);
        const char *word = json_as_string(value, "");
        bool is_off = equal(word, "none") || equal(word, "full");
        if (!is_off && (json_as_bool(value, false) || json_length(value) || json_as_real(value, 0) != 0))
            return refuse(err, "pawl does not implement %s", keys[i]);
    }
    return json_as_real(json_get(config, "softmax_temperature"), 1) == 1 ||
           refuse(err, "pawl does not implement a softmax_temperature other than 1");
}

static void translate_encoder(const Json *encoder, Json *config)
{
    const Json *types = json_get(encoder, "type_vocab_size");
    bool is_bert = json_kind(types) != JSON_ARRAY;
    json_set(config, "model_type", json_new_string(is_bert ? "bert" : "tapas"));
    for (size_t i = 0; i < COUNT_OF(encoder_keys); i++)
        copy_member(encoder, encoder_keys[i], config, NULL);
    copy_member(encoder, "type_vocab_size", config, is_bert ? NULL : "type_vocab_sizes");
    if (equal(json_as_string(json_get(encoder, "hidden_act"), "gelu"), "gelu")) /* there it is the tanh form */
        json_set(config, "hidden_act", json_new_string("gelu_new"));
    if (!is_bert)
        json_set(config, "table_encoding", json_new_string("original"));
}

static void translate_heads(const Json *original, Json *config)
{
    for (size_t i = 0; i < COUNT_OF(head_keys); i++)
        copy_member(original, head_keys[i][0], config, head_keys[i][1]);
    bool resets = json_as_bool(json_get(original, "reset_position_index_per_cell"), false);
    json_set(config, "reset_position_index_per_cell", json_new_bool(resets));
    bool classifies = json_as_integer(json_get(original, "num_classification_labels"), 0) > 0;
    if (classifies)
        copy_member(original, "num_classification_labels", config, "num_labels");
    json_push(json_set(config, "architectures", json_new_array()),
              json_new_string(classifies ? "TapasForSequenceClassification" : "TapasForQuestionAnswering"));
}

static bool has_heads(const Json *file)
{
    return json_kind(json_get(file, "bert_config")) == JSON_OBJECT;
}

static bool is_config(const Json *file)
{
    return !json_has(file, "model_type") &&
           (has_heads(file) || (json_has(file, "type_vocab_size") && json_has(file, "num_hidden_layers")));
}

static Json *translate_config(const Json *file, const char *path, Error *err)
{
    const Json *encoder = has_heads(file) ? json_get(file, "bert_config") : file;
    if (!check_unused(file, err) || !check_unused(encoder, err)) {
        error_prepend(err, "%s", path);
        return NULL;
    }
    Json *config = json_new_object();
    translate_encoder(encoder, config);
    if (has_heads(file))
        translate_heads(file, config);
    return config;
}

/* Weak and supervised training leave the same tensors, so there the release's name decides. */
static const char *stored_head(const TensorSet *tensors, const char *release)
{
    if (tensors_find(tensors, "output_weights_cls") >= 0)
        return "tabfact";
    if (tensors_find(tensors, "output_weights_agg") >= 0)
        return tensors_find(tensors, "column_output_weights") < 0 ? "wikisql"
               : strstr(release, "supervised")                    ? "wikisql_supervised"
                                                                  : "wtq";
    if (tensors_find(tensors, "output_weights") >= 0)
        return "sqa";
    return tensors_find(tensors, "cls/predictions/output_bias") >= 0 ? "masked_lm" : NULL;
}

static void take_head(const char *name, const TensorSet *tensors, Json *config)
{
    AUTO(Json) *members = json_literal(table_head_named(tapas_heads, name)->config);
    json_update(config, members);
    int classes = tensors_find(tensors, "output_weights_cls");
    if (classes >= 0)
        json_set(config, "num_labels", json_new_integer(tensors->infos[classes].shape[0]));
}

/* A TAPAS's bert_config.json says nothing of heads or positions, so they follow from the tensors and the folder's name.
 */
static bool complete_config(const Import *found, Json *config)
{
    if (!equal(json_as_string(json_get(found->config, "model_type"), ""), "tapas") ||
        !json_has(found->config, "table_encoding") || json_has(found->config, "architectures"))
        return false;
    AUTO_FREE char *folder = path_parent(found->origin), *whole = realpath(folder, NULL);
    AUTO_FREE char *release = path_name(whole ? whole : folder);
    bool resets = strstr(release, "_reset") != NULL;
    json_set(config, "reset_position_index_per_cell", json_new_bool(resets));
    report_note(found->reporter,
                "%s does not say whether positions start again in each cell; its folder's name has %s\"_reset\", so "
                "they do%s (model.overwrite.reset_position_index_per_cell=%s if that is wrong)",
                found->origin, resets ? "" : "no ", resets ? "" : " not", resets ? "false" : "true");
    const char *head = found->tensors ? stored_head(found->tensors, release) : NULL;
    if (head) {
        take_head(head, found->tensors, config);
        report_note(found->reporter, "with no tapas_config.json, its heads are taken for those of model.head=%s", head);
    }
    return true;
}

static bool find_weights(const char *folder, char **weights, Reporter *reporter, Error *err)
{
    (void)reporter, (void)err;
    *weights = tf_bundle_in_folder(folder);
    return true;
}

static bool is_weights(const char *path)
{
    return ends_with(path, ".index");
}

static Json *refuse_without_config(const Import *found, Error *err)
{
    refuse(err,
           "%s has no bert_config.json or tapas_config.json beside it; name one with model.config=", found->origin);
    return NULL;
}

static bool note_weights_only(const Import *found, const char *config_path, Error *err)
{
    (void)config_path, (void)err;
    report_note(found->reporter, "taking the weights of %s, without its step or its optimizer's state", found->origin);
    return true;
}

static char *find_index(const char *path)
{
    return is_folder(path) ? tf_bundle_in_folder(path) : tf_bundle_named(path);
}

static bool recognises(const char *path)
{
    AUTO_FREE char *index = find_index(path);
    return index && !is_model_folder(path);
}

/* A release's folder is opened as a model too; a lone checkpoint has its variables listed. */
static bool describe(const char *path, const Settings *settings, Json *json, Buffer *text, ForeignContents *contents,
                     Reporter *reporter, Error *err)
{
    (void)settings, (void)reporter;
    contents->path = find_index(path);
    buffer_printf(text, "a TensorFlow checkpoint");
    json_set(json, "index", json_new_string(contents->path));
    if (!(contents->weights = tf_bundle_open(contents->path, err)))
        return false;
    int64_t step = tf_bundle_step(contents->weights);
    json_set(json, "global_step", step < 0 ? NULL : json_new_integer(step));
    if (step >= 0)
        buffer_printf(text, " with global_step %" PRId64 "; a fine-tune starts at 0 all the same", step);
    contents->list_weights = !is_folder(path);
    contents->model = is_folder(path) ? string_copy(path) : NULL;
    return true;
}

const Importer tapas_tf_importer = {
    .name = "tensorflow",
    .config_files = {"tapas_config.json", "bert_config.json"},
    .is_config = is_config,
    .translate_config = translate_config,
    .complete_config = complete_config,
    .find_weights = find_weights,
    .is_weights = is_weights,
    .open_weights = tf_bundle_open,
    .config_needs_weights = true, /* they tell its heads */
    .infer_config = refuse_without_config,
    .check_weights = note_weights_only,
    .recognises = recognises,
    .describe = describe,
};
