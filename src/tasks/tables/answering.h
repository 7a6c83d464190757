/* Answers a question about a table of any size, for `ask`, `predict` and `eval` alike. */
#pragma once

#include "tasks/tables/logits.h"
#include "tasks/tables/prediction.h"

typedef struct {
    TableReader *reader;  /* placed, for examples as long as the index's rules allow */
    Interrupt *interrupt; /* or NULL */
    Reporter *reporter;   /* for the progress through a long table, or NULL */
    bool has_stopped;     /* it was interrupted, or the device broke */
} Answerer;

/* Fills in `answer`, which is {0}. `previous` is the answer that the question follows from, or NULL. Refuses a question
 * that leaves no room for a row. If it sets `has_stopped`, it leaves `err` alone. */
bool table_answer(Answerer *answerer, TableIndex *index, const char *question, const Coordinates *previous,
                  TableAnswer *answer, Error *err);
