/* What a question's English asks of the rows, beyond the cells that it names: "over 500", "not in Oslo", "the same city
 * as Ann", "the second highest". */
#pragma once

#include "tasks/tables/query.h"

typedef enum { SIDE_BELOW = 1, SIDE_EQUAL = 2, SIDE_ABOVE = 4, ALL_SIDES = 7 } Side;

typedef struct {
    int64_t column;
    unsigned sides;  /* of `value`, on which a row may lie */
    unsigned fields; /* that are compared, such as only the year of a date */
    double value;    /* a quantity_key() */
} Bound;

typedef struct {
    int direction;     /* 1 for the largest or last, -1 for the smallest or first, or 0 if nothing is ranked */
    int64_t column;    /* or -1 for the rows' order, or for the size of a group */
    Operator grouping; /* unless NONE, rows with the same answer are ranked together, by this */
    int64_t skipped;   /* values: 1 for "the second highest" */
    int64_t kept;      /* rows: 3 for "the top 3" */
} Ranking;

typedef struct {
    ARRAY(Bound) bounds;
    TermSet excluded;  /* cells that a row must not have */
    int64_t blank;     /* the column in which it must have no value, or -1 */
    int64_t reference; /* the row that others are compared with, or -1 */
    int64_t shared;    /* the column in which they equal it, or -1 */
    int step;          /* 1 for the row after it, -1 for the one before, or 0 */
    Ranking ranking;
    bool distinct;

    TermSet used; /* the terms that say all this */
} Conditions;

/* The query's words are matched already. It gets a doubt if a column or a row had to be guessed. The caller frees the
 * bounds. */
Conditions conditions_read(Query *query);
