/* transformers' TapasConfig. Its first architecture says which heads there are. */
#include <math.h>

#include "base/words.h"
#include "models/config.h"
#include "models/tapas/tapas.h"

enum { MOST_CLASSES = 1 << 12, MOST_TABLE_SIDE = 1 << 10 };

static const char *const ARCHITECTURES[] = {
    [TAPAS_BARE] = "TapasModel",
    [TAPAS_MASKED_LM] = "TapasForMaskedLM",
    [TAPAS_ANSWERS] = "TapasForQuestionAnswering",
    [TAPAS_CLASSIFIER] = "TapasForSequenceClassification",
};

static void tapas_complete(Json *config)
{
    config_add_defaults(
        config,
        "{\"architectures\": [\"TapasModel\"], \"vocab_size\": 30522, \"hidden_size\": 768, \"num_hidden_layers\": 12,"
        " \"num_attention_heads\": 12, \"intermediate_size\": 3072, \"hidden_act\": \"gelu\","
        " \"hidden_dropout_prob\": 0.1, \"attention_probs_dropout_prob\": 0.1, \"max_position_embeddings\": 1024,"
        " \"type_vocab_sizes\": [3, 256, 256, 2, 256, 256, 10], \"initializer_range\": 0.02,"
        " \"layer_norm_eps\": 1e-12, \"pad_token_id\": 0, \"reset_position_index_per_cell\": true,"
        " \"tie_word_embeddings\": true, \"is_decoder\": false, \"table_encoding\": \"transformers\","
        " \"max_num_rows\": 64, \"max_num_columns\": 32, \"temperature\": 1.0, \"positive_label_weight\": 10.0,"
        " \"select_one_column\": true, \"allow_empty_column_selection\": false, \"average_logits_per_cell\": false,"
        " \"init_cell_selection_weights_to_zero\": false, \"disable_per_token_loss\": false,"
        " \"num_aggregation_labels\": 0, \"aggregation_loss_weight\": 1.0, \"use_answer_as_supervision\": false,"
        " \"cell_selection_preference\": null, \"aggregation_temperature\": 1.0, \"answer_loss_importance\": 1.0,"
        " \"huber_loss_delta\": null, \"answer_loss_cutoff\": null, \"use_normalized_answer_loss\": false,"
        " \"average_approximation_function\": \"ratio\", \"use_gumbel_for_cells\": false,"
        " \"use_gumbel_for_aggregation\": false}");
}

static TapasArchitecture read_architecture(ConfigReader *reader)
{
    const char *name = json_as_string(json_at(json_get(reader->config, "architectures"), 0), "");
    for (size_t i = 0; i < COUNT_OF(ARCHITECTURES); i++)
        if (equal(name, ARCHITECTURES[i]))
            return (TapasArchitecture)i;
    config_require(
        reader, "architectures", false,
        "a list of TapasModel, TapasForMaskedLM, TapasForQuestionAnswering or TapasForSequenceClassification");
    return TAPAS_BARE;
}

static void read_type_sizes(ConfigReader *reader, TapasShape *c)
{
    static const int link_sizes[LINK_TYPES] = {10, 5, 5, 4, 3, 5, 5, 4};
    bool has_links = json_get(reader->config, "table_links") && config_bool(reader, "table_links");
    const Json *list = json_get(reader->config, "type_vocab_sizes");
    bool fits = json_kind(list) == JSON_ARRAY &&
                (json_length(list) == TOKEN_TYPES ||
                 (json_has(reader->config, "table_links") && json_length(list) == TOKEN_TYPES + LINK_TYPES));
    c->types = TOKEN_TYPES + (has_links ? LINK_TYPES : 0);
    for (int t = 0; fits && t < c->types; t++) {
        int64_t size = t < TOKEN_TYPES ? json_as_integer(json_at(list, t), 0) : link_sizes[t - TOKEN_TYPES];
        fits = size >= 1 && size <= MOST_ROWS;
        c->type_sizes[t] = (int)size;
    }
    config_require(reader, "type_vocab_sizes", fits, "a list of seven sizes");
}

/* With the links' sizes, so that transformers builds their embeddings too. */
static void write_type_sizes(const TapasShape *c, Json *config)
{
    Json *sizes = json_set(config, "type_vocab_sizes", json_new_array());
    for (int t = 0; t < c->types; t++)
        json_push(sizes, json_new_integer(c->type_sizes[t]));
}

static void require_false(ConfigReader *reader, const char *key)
{
    config_require(reader, key, !config_bool(reader, key), "false");
}

static void read_encoder(ConfigReader *reader, TapasShape *c)
{
    c->vocab_size = config_integer(reader, "vocab_size", 1, MOST_ROWS);
    c->width = config_integer(reader, "hidden_size", 1, MOST_WIDTH);
    c->layers = config_integer(reader, "num_hidden_layers", 1, MOST_LAYERS);
    c->heads = config_integer(reader, "num_attention_heads", 1, MOST_HEADS);
    config_require(reader, "num_attention_heads", c->width % c->heads == 0, "a divisor of hidden_size");
    c->inner_width = config_integer(reader, "intermediate_size", 1, MOST_WIDTH);
    c->positions = config_integer(reader, "max_position_embeddings", 1, MOST_DISTANCE);
    read_type_sizes(reader, c);
    c->resets_positions = config_bool(reader, "reset_position_index_per_cell");
    c->tied = config_bool(reader, "tie_word_embeddings");
    c->activation = config_activation(reader, "hidden_act");
    c->epsilon = (float)config_real(reader, "layer_norm_eps", 0, 1);
    c->init_std = (float)config_real(reader, "initializer_range", 0, 1e3);
    c->dropout = (float)config_real(reader, "hidden_dropout_prob", 0, 0.99);
    c->attention_dropout = (float)config_real(reader, "attention_probs_dropout_prob", 0, 0.99);
    require_false(reader, "is_decoder");
}

static float read_weight(ConfigReader *reader, const char *key)
{
    return (float)config_real(reader, key, 0, 1e30);
}

static float read_temperature(ConfigReader *reader, const char *key)
{
    return (float)config_real(reader, key, 1e-6, 1e6);
}

static void read_selection(ConfigReader *reader, TapasSelection *s)
{
    s->max_rows = config_integer(reader, "max_num_rows", 2, MOST_TABLE_SIDE);
    s->max_columns = config_integer(reader, "max_num_columns", 2, MOST_TABLE_SIDE);
    s->temperature = read_temperature(reader, "temperature");
    s->positive_weight = read_weight(reader, "positive_label_weight");
    s->one_column = config_bool(reader, "select_one_column");
    s->allows_no_column = config_bool(reader, "allow_empty_column_selection");
    s->averages_cells = config_bool(reader, "average_logits_per_cell");
    s->starts_at_zero = config_bool(reader, "init_cell_selection_weights_to_zero");
    s->has_loss = !config_bool(reader, "disable_per_token_loss");
}

static void read_weak_supervision(ConfigReader *reader, TapasWeakSupervision *w)
{
    static const char *const averages[] = {"ratio", "first_order", "second_order", NULL};
    w->on = true;
    w->preference = read_weight(reader, "cell_selection_preference");
    w->temperature = read_temperature(reader, "aggregation_temperature");
    w->weight = read_weight(reader, "answer_loss_importance");
    w->normalised = config_bool(reader, "use_normalized_answer_loss");
    w->huber_delta = w->normalised ? 1 : read_weight(reader, "huber_loss_delta");
    w->cutoff = json_get(reader->config, "answer_loss_cutoff") ? read_weight(reader, "answer_loss_cutoff") : INFINITY;
    w->average = (AverageForm)config_choice(reader, "average_approximation_function", averages);
    require_false(reader, "use_gumbel_for_cells");
    require_false(reader, "use_gumbel_for_aggregation");
}

static void read_answer_heads(ConfigReader *reader, TapasShape *c)
{
    read_selection(reader, &c->selection);
    c->operators = config_integer(reader, "num_aggregation_labels", 0, OPERATORS);
    config_require(reader, "num_aggregation_labels", c->operators % OPERATORS == 0, "0 or 4");
    config_require(reader, "disable_per_token_loss", c->selection.has_loss || c->operators, "false without operators");
    c->operator_weight = read_weight(reader, "aggregation_loss_weight");
    if (c->operators && config_bool(reader, "use_answer_as_supervision"))
        read_weak_supervision(reader, &c->weak);
}

/* transformers counts the labels' names unless it is given their number, and writes only the names. */
static int read_classes(ConfigReader *reader)
{
    if (json_get(reader->config, "num_labels"))
        return config_integer(reader, "num_labels", 2, MOST_CLASSES);
    const Json *names = json_get(reader->config, "id2label");
    int64_t count = names ? json_length(names) : 2;
    config_require(reader, "id2label", count >= 2 && count <= MOST_CLASSES, "the names of at least two classes");
    return (int)count;
}

static const TableHead *nearest_head(const TapasShape *c)
{
    const char *name = c->architecture == TAPAS_MASKED_LM    ? "masked_lm"
                       : c->architecture == TAPAS_CLASSIFIER ? "tabfact"
                       : c->operators == 0                   ? "sqa"
                       : !c->weak.on                         ? "wikisql_supervised"
                       : c->selection.one_column             ? "wtq"
                                                             : "wikisql";
    return c->architecture == TAPAS_BARE ? NULL : table_head_named(tapas_heads, name);
}

static bool tapas_configure(Model *model, HeadInit head_init, Error *err)
{
    (void)head_init;
    static const char *const lineages[] = {
        [LINEAGE_TRANSFORMERS] = "transformers", [LINEAGE_ORIGINAL] = "original", [LINEAGE_PAWL] = "pawl", NULL};
    ConfigReader reader = {.config = model->config, .err = err};
    TapasShape *c = model->shape = NEW(TapasShape);
    c->architecture = read_architecture(&reader);
    read_encoder(&reader, c);
    if (c->architecture == TAPAS_ANSWERS)
        read_answer_heads(&reader, c);
    if (c->architecture == TAPAS_CLASSIFIER)
        c->classes = read_classes(&reader);

    json_set(model->config, "model_type", json_new_string("tapas"));
    if (!reader.failed)
        write_type_sizes(c, model->config);
    model->vocabulary = c->vocab_size;
    model->max_positions = c->resets_positions ? 0 : c->positions;
    Lineage lineage = (Lineage)config_choice(&reader, "table_encoding", lineages);
    model->traits = &c->traits;
    c->traits = (TableTraits){tapas_heads, nearest_head(c), c->operators, c->classes, lineage, .width = c->width};
    c->traits.has_links = c->types > TOKEN_TYPES;
    bool merges = c->selection.one_column || c->selection.averages_cells;
    c->traits.rows = (int)max64(min64(c->type_sizes[TOKEN_ROW], merges ? c->selection.max_rows : INT32_MAX) - 1, 1);
    c->traits.columns =
        (int)max64(min64(c->type_sizes[TOKEN_COLUMN], merges ? c->selection.max_columns : INT32_MAX) - 1, 1);
    return !reader.failed;
}

const Family tapas_family = {
    .model_types = LIST_OF("tapas", "bert"),
    .dropout_keys = LIST_OF("hidden_dropout_prob", "attention_probs_dropout_prob"),
    .depth_keys = LIST_OF("num_hidden_layers"),
    .preset_name = tapas_preset_name,
    .preset = tapas_preset,
    .complete = tapas_complete,
    .configure = tapas_configure,
    .inputs = &tapas_input_rules,
    .input_kind = TABLE_INPUTS,
    .adapt_tokenizer = tokenizer_for_tables,
    .import = &tapas_import_rules,
    .lora_targets = "query,value",
};
