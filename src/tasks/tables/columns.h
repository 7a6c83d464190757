/* What a table's columns hold, as far as it takes to write or to read a question about them. */
#pragma once

#include "tasks/tables/table.h"

typedef enum {
    COLUMN_TEXT = 1,
    COLUMN_AMOUNTS = 2, /* numbers that can be compared and added */
    COLUMN_DATES = 4,   /* or years */
    COLUMN_CODES = 8,   /* numbers that only name or rank their rows: "the highest rank" may mean either end */
    COLUMN_ANY = 15,
} ColumnKind;

typedef struct {
    char *name;      /* as a question spells it */
    ColumnKind kind; /* 0 if no question can name the column: it is empty, or its name is blank, long or shared */
    uint64_t *keys;  /* for each row, the same for cells that a reader would call equal; 0 for a missing value */
    double *values;  /* for each row, or NaN; they order amounts and dates */
} Column;

typedef struct {
    const Table *table;
    Column *items;
    int64_t subject; /* the column of text that best tells the rows apart, or -1 */
} Columns;

Columns columns_of(const Table *table);
void columns_free(Columns *columns);
#define AUTO_COLUMNS __attribute__((cleanup(columns_free))) Columns

/* Whether its name has one of the space-separated `words`. */
bool column_is_called(const Column *column, const char *words);

/* `text` on one line, or NULL if it is too long to stand in a question. */
char *quotable(const char *text);
