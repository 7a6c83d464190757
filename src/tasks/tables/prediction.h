/* An answer: the cells, the operator, what that makes of them, and how much of the table it rests on. */
#pragma once

#include "tasks/tables/examples.h"

typedef struct {
    Coordinate cell;
    double probability; /* the mean over its tokens */
} CellProbability;
typedef ARRAY(CellProbability) CellProbabilities;

/* {0} is no answer. */
typedef struct {
    Operator aggregation;
    Coordinates cells;   /* by row, and then by column */
    Strings items;       /* the cells' texts, or else one number, or the name of a class */
    bool lacks_numbers;  /* so the items are the cells, in spite of the operator */
    int32_t class_index; /* of a model that classifies */
    char *doubt;         /* why it may be wrong, or NULL */

    CellProbabilities probabilities; /* of the cells that were read, in no order */
    int64_t rows_read, columns_read;
    int64_t rows_inferred; /* not read, but judged like the rows read that have the same links */
    bool is_partial;       /* some row or column was never read */
} TableAnswer;

void table_answer_free(TableAnswer *answer);
#define AUTO_TABLE_ANSWER __attribute__((cleanup(table_answer_free))) TableAnswer

/* Fills in the items from the cells and the operator. */
void table_answer_compute(TableAnswer *answer, const Table *table);

/* The items, with commas between them. */
char *table_answer_text(const TableAnswer *answer);

/* A sentence on how much of the table a partial answer rests on. */
char *table_answer_basis(const TableAnswer *answer, const Table *table);

/* {"answer": TEXT, "operator": NAME, "coordinates": [[ROW, COLUMN]...], "doubt": TEXT or null, "partial": BOOL,
 * "rows_read": N} */
Json *table_answer_json(const TableAnswer *answer);

Json *coordinates_json(const Coordinates *cells);

extern const char *const operator_names[OPERATORS];
