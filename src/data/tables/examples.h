/* The questions of one source that a model can learn from, as examples. */
#pragma once

#include "data/batch.h"
#include "data/tables/encoding.h"
#include "data/tables/questions.h"

/* What a model is taught, and so what a question must come with. */
typedef enum {
    GOAL_CELLS,     /* its answer's cells */
    GOAL_WEAK,      /* cells, a number or both */
    GOAL_OPERATORS, /* cells and an aggregation */
    GOAL_CLASSES,   /* a class_index */
    GOAL_MASKED_LM, /* nothing: tokens of the text and the table are hidden, and are the target */
} TableGoal;

typedef struct {
    EncodingRules rules;
    TableGoal goal;
    int64_t classes; /* for GOAL_CLASSES */
} TableOptions;

/* Lent by a stream. */
typedef struct {
    const Question *question; /* has no `problem` */
    const Table *table;
    const TokenizedTable *tokenized;
} AskedQuestion;
typedef ARRAY(AskedQuestion) AskedQuestions;

/* `labels` may be NULL, for a question that is only asked. */
void batch_add_encoding(Batch *batch, const Encoding *encoding, const TableLabels *labels);
