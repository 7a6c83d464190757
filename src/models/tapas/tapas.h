/* TAPAS (Herzig et al., 2020): BERT with seven embeddings that place each token in a table, and heads that select
 * cells, choose an operator over them, or judge a statement. */
#pragma once

#include "graph/formula.h"
#include "models/inputs.h"
#include "models/tables.h"

typedef enum { TAPAS_BARE, TAPAS_MASKED_LM, TAPAS_ANSWERS, TAPAS_CLASSIFIER } TapasArchitecture;
typedef enum { AVERAGE_RATIO, AVERAGE_FIRST_ORDER, AVERAGE_SECOND_ORDER } AverageForm;

/* How cells are selected. */
typedef struct {
    int max_rows, max_columns; /* those beyond count as the last */
    float temperature, positive_weight;
    bool one_column, allows_no_column, averages_cells, starts_at_zero, has_loss;
} TapasSelection;

/* How an operator is learned from an answer alone. */
typedef struct {
    bool on;
    float preference; /* a number that is also a cell is taken for the cell, up to this probability of an operator */
    float temperature, weight;
    float huber_delta, cutoff;
    bool normalised;
    AverageForm average;
} TapasWeakSupervision;

typedef struct {
    TapasArchitecture architecture;
    int vocab_size, width, layers, heads, inner_width, positions;
    int types, type_sizes[TOKEN_TYPES + LINK_TYPES]; /* with or without the links */
    bool resets_positions, tied;
    Activation activation;
    float epsilon, init_std, dropout, attention_dropout;

    TapasSelection selection;
    int operators, classes;
    float operator_weight;
    TapasWeakSupervision weak;
    TableTraits traits;
} TapasShape;

/* The inputs besides the token ids, as ModelInputs.extra numbers them. A cell here is all the tokens of one row and
 * column, so the question is a cell too, in column 0. */
typedef enum {
    /* For each token: */
    IN_TYPES,
    IN_POSITIONS = IN_TYPES + TOKEN_TYPES + LINK_TYPES,
    IN_CELL,
    IN_EXAMPLE,
    IN_IS_ANSWER,
    IN_SHARE, /* of a data cell that it is; 0 elsewhere */
    IN_VALUE, /* its cell's number, or 0 */
    /* For each cell: */
    IN_CELL_EXAMPLE,
    IN_CELL_COLUMN,
    /* For each example: */
    IN_FIRST_TOKEN,
    IN_LABEL, /* its operator or class */
    IN_HAS_NUMBER,
    IN_NUMBER, /* or 0 */
    IN_COUNT
} TapasInput;

/* The rows that an input groups, by what they are grouped into. */
Segments tapas_segments(const Graph *g, const ModelInputs *inputs, TapasInput ids);

/* presets.c */
const char *tapas_preset_name(int index);
Json *tapas_preset(int index);
extern const TableHead tapas_heads[];

/* inputs.c, import.c */
extern const InputRules tapas_input_rules;
extern const ImportRules tapas_import_rules;

/* forward.c: fills in the head or the logits. */
void tapas_forward(Graph *g, const TapasShape *c, ModelInputs *inputs);

/* losses.c */
Value tapas_loss(Graph *g, const Model *model, const ModelInputs *inputs, LossTerms terms);

/* Stands for log 0 in the logits of what cannot be selected. */
static const float TAPAS_EXCLUDED = -10000;
/* Keeps a divisor from 0. */
static const float TAPAS_TINY = 1e-10F;
