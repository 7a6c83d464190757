/* The part of a table that a model reads at once. It is encoded as a table of its own, with its rows, columns and ranks
 * numbered afresh, so a window of the whole table is encoded just as in transformers. */
#pragma once

#include "tasks/tables/query.h"

/* {0} is empty. */
typedef struct {
    Ids rows, columns; /* the table's, in its order */
    Encoding encoding;
} TableWindow;

void table_window_free(TableWindow *window);

/* Takes as many of the first `rows` and `columns` as fit in `length` tokens, and at least one of each. Columns are left
 * out only where few rows would fit. Under ReadingRules.truncates it takes the top of the table instead. */
void window_choose(TableWindow *window, const Query *query, const Ids *rows, const Ids *columns, int64_t length);

/* Fills in the encoding, with the previous answer and the links. Refuses if not even one row fits. */
bool window_encode(TableWindow *window, const Query *query, int64_t length, Error *err);

/* Those of the table's `cells` that the window has, by their places in it. */
Coordinates window_places(const TableWindow *window, const Coordinates *cells);

static inline bool window_is_whole(const TableWindow *window, const Table *table)
{
    return window->rows.count == table->rows && window->columns.count == table->columns;
}

/* links.c */
void window_add_links(TableWindow *window, const Query *query);
