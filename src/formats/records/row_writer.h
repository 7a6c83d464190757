/* Writes rows as CSV, TSV or JSON Lines. */
#pragma once

#include "base/json.h"

typedef enum { ROWS_CSV, ROWS_TSV, ROWS_JSON_LINES } RowFormat;

/* By the suffix of `name`. Any other is refused. */
bool row_format_of(const char *name, RowFormat *format, Error *err);

/* Appends a list of objects. A table has a column for every key of any row, and nested values are JSON. A cell that a
 * spreadsheet would take for a formula gets an apostrophe in front. */
void rows_write(const Json *rows, RowFormat format, Buffer *text);
