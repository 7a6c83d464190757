/* Splits one row of delimited text into cells. */
#pragma once

#include "base/error.h"
#include "base/memory.h"

typedef struct {
    char separator, newline;
    bool quoted;  /* a cell that starts with a quote runs to the next single one, as in RFC 4180 */
    bool padded;  /* a space follows each separator */
    bool escaped; /* within quotes, a backslash comes before a quote or a backslash, as in WikiTableQuestions */
} Dialect;

enum { MOST_CELLS = 16384 }; /* as in a spreadsheet */

typedef struct {
    Buffer text; /* the cells, each followed by a NUL */
    ARRAY(int64_t) ends;
    ARRAY(int64_t) origins; /* where in the row each cell's text starts */
    int64_t length;         /* of the row in the file, with its ending */

    /* What tells a writer that quotes from one that does not. */
    bool bare_quote;   /* a quote stood in a cell that did not start with one */
    bool needed_quote; /* a quoted cell held a quote, a separator or a line break */
} Cells;
void cells_free(Cells *cells);
#define AUTO_CELLS __attribute__((cleanup(cells_free))) Cells

typedef enum {
    CELLS_OK,
    CELLS_UNFINISHED,  /* the row goes on past the bytes given; if they are the `last`, a quote is never closed */
    CELLS_STRAY_QUOTE, /* something other than a separator follows a closing quote */
    CELLS_TOO_MANY,
    CELLS_JOINED_ROWS, /* only a caller that knows the header can tell this */
} CellsStatus;

CellsStatus cells_split(Cells *cells, Dialect dialect, const char *bytes, int64_t count, bool last);

/* Appends empty cells until there are `count`. */
void cells_pad(Cells *cells, int64_t count);

/* What is wrong with a row, but not where. */
void cells_explain(CellsStatus status, Error *err);

static inline const char *cell_text(const Cells *cells, int64_t index)
{
    assert(index < cells->ends.count && cells->ends.items);
    return cells->text.items + (index > 0 ? cells->ends.items[index - 1] + 1 : 0);
}

static inline int64_t cell_length(const Cells *cells, int64_t index)
{
    return cells->text.items + cells->ends.items[index] - cell_text(cells, index);
}

/* Whether the row is a line such as Markdown puts around a block. */
bool cells_are_fence(const Cells *cells);

/* The number of cells, less any blank ones at the end. */
int64_t cells_width(const Cells *cells);
