/* Tells from the start of delimited text how it is written and where its header is, for corpora and tables alike. */
#pragma once

#include "formats/records/cells.h"
#include "formats/records/window.h"

typedef struct {
    char usual;         /* the separator that the file's name suggests */
    const char *column; /* a name that the header is expected to have, or NULL */
    bool no_header;
    bool whole_table; /* the window holds a whole table, which may be one of WikiTableQuestions' */
} SniffHints;

typedef struct {
    Dialect dialect;
    bool quotes_unknown;  /* the sample did not show whether quotes are special */
    bool has_line_breaks; /* the sample has a cell that clearly runs over several lines */
    int64_t header_at;    /* in the window */
    int64_t columns;      /* 0 if the file has no cell with any text */
    bool is_sheet;        /* rows stop at their last value, and quotes are never in doubt */
    bool has_title, names_column;
} CsvLayout;

/* Excel for Mac ends rows with CR, and lines inside a cell with LF. */
char row_ending(const Window *window);

/* WikiTableQuestions quotes every cell, and has no backslash that does not escape something. Runs of format version 1
 * read their tables by this rule too. */
bool seems_escaped(const char *text);

/* Takes nothing from the window, but may correct its `newline`. */
bool sniff_layout(Window *window, SniffHints hints, CsvLayout *layout, Error *err);

/* Whether plain text is a table: most rows have the same number of tabs, or nearly all that of semicolons or bars. */
bool sniff_table(const Window *window);

/* cells_split(), which also decides for this row whether quotes are special, if the sample left that open. */
CellsStatus layout_split(const CsvLayout *layout, Cells *cells, const char *bytes, int64_t count, bool last);

/* Whether a row of `length` bytes is more likely several rows that two stray quotes have joined. */
bool quotes_join_rows(const CsvLayout *layout, const char *row, int64_t length);

/* Counts the lines of a row that are not blank, and returns how many of them would be whole rows if quotes were
 * ordinary. */
int64_t count_whole_lines(const CsvLayout *layout, const char *row, int64_t length, int64_t *lines);
