/* Works out how an answer comes from its table, where the question's file gives only its text. A window can be learned
 * from only if the answer's cells are known: its count or sum is not the whole table's. */
#pragma once

#include "tasks/tables/query.h"
#include "tasks/tables/questions.h"

typedef struct {
    Coordinates cells;
    Operator aggregation;
} Derivation;

/* Tries the rows that the question points to: for a cell that equals the answer and, if `aggregates`, for a count, a
 * sum or an average that does. The cells are empty if none is found. The caller frees them. */
Derivation derive_answer(const Query *query, const Question *question, bool aggregates);

/* In "how many games were won? 3", a cell that says 3 is most likely a coincidence. */
bool asks_how_many(const char *question);
