/* What a model that reads tables and the task that trains it agree on: the extras of a batch, and the traits of the
 * model's heads. */
#pragma once

#include "base/words.h"
#include "data/batch.h"
#include "models/family.h"

/* In the order of TAPAS's embeddings. All are 0 on "[CLS] question [SEP]". */
typedef enum {
    TOKEN_SEGMENT,         /* 1 */
    TOKEN_COLUMN,          /* from 1 */
    TOKEN_ROW,             /* 0 in the header, then from 1 */
    TOKEN_PREVIOUS_ANSWER, /* 1 in the cells that answered the question before */
    TOKEN_RANK,            /* from 1 for the column's smallest value; 0 without a value */
    TOKEN_INVERSE_RANK,    /* from 1 for its largest */
    TOKEN_RELATION,        /* to the question's values: 1 if one is equal, + 2 if one is less, + 4 if one is greater */
    TOKEN_TYPES,
} TokenType;

/* Further token types, which a model has if it started from BERT. They say how the question's words and values link to
 * the table, which TAPAS has to learn from millions of examples. Each is 0 where there is nothing to say. */
typedef enum {
    LINK_WORDS,     /* of a cell: a Match. Of a question's token: 4 if it is in a matching header, or 5 if in a cell.
                     * Of [CLS]: 6 more than the Operator that the words ask for */
    LINK_HEADER,    /* the column's header matches in part (1) or whole (2); 2 more if the question names it first */
    LINK_ROLE,      /* the column holds the best match (1), is compared (2), or is asked for (3; 4 if of amounts) */
    LINK_ROW,       /* a RowMatch */
    LINK_NEIGHBOUR, /* the row is just before (1) or after (2) a best row */
    LINK_END,       /* it is the table's first (1) or last (2), or the first (3) or last (4) of several best rows */
    LINK_EXTREME,   /* its compared value is the smallest (1) or largest (2); 2 more if among the matching rows */
    LINK_CANDIDATE, /* read literally, the question picks out this row alone (1), among others (2), or every row (3) */
    LINK_TYPES,
} LinkType;

typedef struct {
    int32_t types[TOKEN_TYPES]; /* columns, rows and ranks may lie beyond a model's embeddings */
    uint8_t links[LINK_TYPES];
    float value; /* the number in its cell, or NaN */
    float scale; /* how many tokens its cell has; 1 outside the data rows */
    bool is_answer;
    int16_t skipped; /* positions before it that no token has */
} TableToken;
typedef ARRAY(TableToken) TableTokens;

typedef enum { OPERATOR_NONE, OPERATOR_SUM, OPERATOR_AVERAGE, OPERATOR_COUNT, OPERATORS } Operator;

/* What is known of an answer apart from its cells. */
typedef struct {
    int32_t aggregation; /* an Operator, or -1 if none is given */
    int32_t class_index; /* or -1 */
    double number;       /* or NaN */
} TableLabels;

/* A batch has a TableToken for each token of its sources, and TableLabels for each example. Its targets are empty,
 * except in masked LM, where each token has a label. */
static inline const TableToken *batch_table_tokens(const Batch *batch)
{
    return (const TableToken *)batch->token_extras.items;
}

static inline const TableLabels *batch_table_labels(const Batch *batch)
{
    return (const TableLabels *)batch->example_extras.items;
}

/* What a model is taught, and so what a question must come with. */
typedef enum {
    GOAL_CELLS,     /* its answer's cells */
    GOAL_WEAK,      /* cells, a number or both */
    GOAL_OPERATORS, /* cells and an aggregation */
    GOAL_CLASSES,   /* a class_index */
    GOAL_MASKED_LM, /* nothing: tokens of the text and the table are hidden, and are the target */
} TableGoal;

/* Which implementation of TAPAS encoded the model's training data. docs/reference/table-data.md lists the differences.
 */
typedef enum { LINEAGE_TRANSFORMERS, LINEAGE_ORIGINAL, LINEAGE_PAWL } Lineage;

/* Heads that a model for tables can be given, and how they were trained when they were published. */
typedef struct {
    const char *name; /* as model.head spells it */
    TableGoal goal;
    const char *config; /* the members that it sets, as a JSON object */
    double learning_rate, warmup_share;
    int64_t batch_size;
} TableHead;

/* What a model that reads tables can answer, and how it expects them. */
typedef struct {
    const TableHead *heads; /* all that it can be given, up to one without a name */
    const TableHead *head;  /* the nearest to its own, or NULL for a bare encoder */
    int operators, classes; /* logits for each example; 0 without that head */
    Lineage lineage;
    int width;         /* of its layers */
    int rows, columns; /* the most that it tells apart */
    bool has_links;    /* it embeds each LinkType */
} TableTraits;

#define TABLE_INPUTS "tables" /* as Family.input_kind */

/* NULL unless the model reads tables. */
static inline const TableTraits *table_traits(const Model *model)
{
    return model->family->input_kind && equal(model->family->input_kind, TABLE_INPUTS) ? model->traits : NULL;
}

/* NULL if there is none of that name. */
static inline const TableHead *table_head_named(const TableHead *heads, const char *name)
{
    while (heads->name && !equal(heads->name, name))
        heads++;
    return heads->name ? heads : NULL;
}
