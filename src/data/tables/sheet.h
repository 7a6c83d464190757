/* Every row of a delimited file, titles and empty ones included. Unlike a corpus, a table has no known column to look
 * for and may be ragged, so its separator and header are told from the shape of its rows. */
#pragma once

#include "data/readers/window.h"

typedef struct {
    int64_t line;
    int64_t first, cells;  /* in the sheet's `starts` */
    int64_t filled;        /* cells that are not blank */
    int64_t indent, width; /* the blank cells before the first of those; all up to the last */
} SheetRow;

typedef struct {
    Buffer text; /* the cells, without space around them, each followed by a NUL */
    ARRAY(int64_t) starts;
    ARRAY(SheetRow) rows; /* a run of empty lines is one row */
} Sheet;

void sheet_free(Sheet *sheet);
#define AUTO_SHEET __attribute__((cleanup(sheet_free))) Sheet

/* `window` holds the whole file. */
bool sheet_split(Sheet *sheet, const Window *window, Error *err);

/* The first row that is neither empty nor a title. */
const SheetRow *sheet_header(const Sheet *sheet, const char *path, Error *err);

static inline const char *sheet_cell(const Sheet *sheet, const SheetRow *row, int64_t column)
{
    return column < row->cells ? sheet->text.items + sheet->starts.items[row->first + column] : "";
}
