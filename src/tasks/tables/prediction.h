/* From a model's logits to its answer: the cells, the operator, and what that makes of them. */
#pragma once

#include "tasks/tables/examples.h"
#include "tasks/tables/logits.h"

/* {0} is no answer. */
typedef struct {
    Operator aggregation;
    Coordinates cells;           /* by row, and then by column */
    Strings items;               /* the cells' texts, or else one number, or the name of a class */
    bool lacks_numbers;          /* so the items are the cells, in spite of the operator */
    int32_t class_index;         /* of a model that classifies */
    ARRAY(double) probabilities; /* each cell's mean over its tokens, row by row as far as rows were read */
} TableAnswer;

void table_answer_free(TableAnswer *answer);
#define AUTO_TABLE_ANSWER __attribute__((cleanup(table_answer_free))) TableAnswer

/* For example `e` of a batch, which asks about `table`. */
TableAnswer table_answer_of(const Model *model, const Table *table, const Batch *batch, const TableLogits *logits,
                            int64_t e);

/* Fills in the items from the cells and the operator. */
void table_answer_compute(TableAnswer *answer, const Table *table);

/* The items, with commas between them. */
char *table_answer_text(const TableAnswer *answer);

/* {"answer": TEXT, "operator": NAME, "coordinates": [[ROW, COLUMN]...]} */
Json *table_answer_json(const TableAnswer *answer);

Json *coordinates_json(const Coordinates *cells);

extern const char *const operator_names[OPERATORS];
