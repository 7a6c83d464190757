/* The released sizes, and the heads of the five published tasks and of pre-training. */
#include "models/tapas/tapas.h"

/* Named by depth and width, because tapas-base and its like have weights. */
static const struct {
    const char *name;
    int layers, width;
} sizes[] = {
    {"tapas-2x128", 2, 128}, {"tapas-4x256", 4, 256},   {"tapas-4x512", 4, 512},
    {"tapas-8x512", 8, 512}, {"tapas-12x768", 12, 768}, {"tapas-24x1024", 24, 1024},
};

const char *tapas_preset_name(int index)
{
    return index < (int)COUNT_OF(sizes) ? sizes[index].name : NULL;
}

Json *tapas_preset(int index)
{
    int64_t width = sizes[index].width;
    Json *config = json_new_object();
    json_set(config, "model_type", json_new_string("tapas"));
    json_set(config, "num_hidden_layers", json_new_integer(sizes[index].layers));
    json_set(config, "hidden_size", json_new_integer(width));
    json_set(config, "num_attention_heads", json_new_integer(width / 64));
    json_set(config, "intermediate_size", json_new_integer(4 * width));
    return config;
}

// clang-format off
/* Each sets every key that another does, so that nothing of a checkpoint's earlier task lingers. */
#define ANSWERS(operators, weak, heat, delta, cutoff, preference, one_column, no_column, zero)            \
    "{\"architectures\": [\"TapasForQuestionAnswering\"], \"num_aggregation_labels\": " #operators        \
    ", \"use_answer_as_supervision\": " #weak ", \"temperature\": " #heat                                 \
    ", \"huber_loss_delta\": " #delta ", \"answer_loss_cutoff\": " #cutoff                                \
    ", \"cell_selection_preference\": " #preference ", \"select_one_column\": " #one_column               \
    ", \"allow_empty_column_selection\": " #no_column ", \"init_cell_selection_weights_to_zero\": " #zero \
    ", \"disable_per_token_loss\": false, \"average_logits_per_cell\": false"                             \
    ", \"positive_label_weight\": 10.0, \"aggregation_loss_weight\": 1.0"                                 \
    ", \"answer_loss_importance\": 1.0, \"aggregation_temperature\": 1.0"                                 \
    ", \"use_normalized_answer_loss\": false, \"average_approximation_function\": \"ratio\""              \
    ", \"use_gumbel_for_cells\": false, \"use_gumbel_for_aggregation\": false}"

const TableHead tapas_heads[] = {
    {"sqa", GOAL_CELLS,
     ANSWERS(0, false, 1.0, null, null, null, true, false, false), 1.25e-5, 0.01, 128},
    {"wtq", GOAL_WEAK,
     ANSWERS(4, true, 0.0352513, 0.121194, 0.664694, 0.207951, true, false, true), 1.93581e-5, 0.12896, 512},
    {"wikisql", GOAL_WEAK,
     ANSWERS(4, true, 0.107515, 1265.74, 0.185567, 0.611754, false, false, false), 6.17164e-5, 0.1424, 512},
    {"wikisql_supervised", GOAL_OPERATORS,
     ANSWERS(4, false, 0.763141, null, null, null, true, true, true), 4.12331e-5, 0.168479, 512},
    {"tabfact", GOAL_CLASSES,
     "{\"architectures\": [\"TapasForSequenceClassification\"], \"num_aggregation_labels\": 0}", 2e-5, 0.05, 512},
    {"masked_lm", GOAL_MASKED_LM,
     "{\"architectures\": [\"TapasForMaskedLM\"], \"num_aggregation_labels\": 0}", 5e-5, 0.01, 512},
    {0},
};
// clang-format on
