/* A table of any size, ready for questions: the terms of its cells, and what has been needed so far of their values and
 * their lengths. It fills in as it is used, so one thread uses it at a time. */
#pragma once

#include "tasks/tables/columns.h"
#include "tasks/tables/quantities.h"
#include "tasks/tables/terms.h"

/* How a model reads tables. */
typedef struct {
    EncodingRules encoding;
    int64_t rows, columns; /* the most in a window */
    bool has_links;
    bool truncates; /* it reads the top of a table whatever the question, as the original does */
} ReadingRules;

typedef struct {
    bool is_known;
    Notation notation;
    uint8_t fields; /* that all its quantities have; 0 for a column without values */
    double *keys;   /* then each row's quantity_key(), or NaN */
} ColumnValues;

typedef struct {
    const Table *table;
    ReadingRules rules;
    TokenizedTable *top; /* if it truncates, the rows that could fit; otherwise only the header */
    Terms terms;         /* the header's cells and then each row's, with a 0 after each */
    Ids row_starts;      /* in `terms` */
    ColumnValues *values;
    uint8_t *lengths; /* one more than each cell's, or 0 */
    Table *sample;    /* of its rows, or NULL until `columns` is needed */
    Columns columns;
} TableIndex;

/* The table and the tokenizer must outlive the result. */
TableIndex *table_index_new(const Table *table, const Tokenizer *tokenizer, ReadingRules rules, Error *err);
void table_index_free(TableIndex *index);
DEFINE_AUTO(TableIndex, table_index_free)

/* The terms of a row's first cell, which those of the others follow. */
static inline const Term *index_row(const TableIndex *index, int64_t row)
{
    return index->terms.items + index->row_starts.items[row + 1];
}

static inline const Term *index_cell(const TableIndex *index, int64_t row, int64_t column)
{
    const Term *cell = index_row(index, row);
    for (int64_t passed = 0; passed < column; cell++)
        passed += *cell == 0;
    return cell;
}

/* The columns' names and kinds, judged by a sample of the rows. */
const Columns *index_columns(TableIndex *index);

/* In a table with more rows, parsing a column takes longer than reading a window, so it is done only where needed. */
enum { LONG_TABLE = 20000 };

const ColumnValues *index_values(TableIndex *index, int64_t column);

/* The tokens that a cell needs in a window: those of its first few words. */
int64_t index_length(TableIndex *index, int64_t row, int64_t column);

/* No window for this question has more tokens. */
int64_t index_longest(const TableIndex *index, const char *question);
