/* A quote in the middle of a cell is an ordinary character (5" nails), but a quoted cell must end properly, or one
 * stray quote would swallow rows unnoticed. libcsv is either strict about both or about neither. */
#include "formats/records/cells.h"

#include <string.h>

#include "formats/records/characters.h"

void cells_free(Cells *cells)
{
    free(cells->text.items);
    free(cells->ends.items);
    free(cells->origins.items);
}

/* These three append the cell whose opening quote is at `at`. They return what follows its closing quote, or NULL. */

static const char *read_escaped(Cells *cells, const char *at, const char *end)
{
    buffer_append(&cells->text, "", 0);
    for (at++; at < end && *at != '"'; at++) {
        at += *at == '\\' && at + 1 < end && (at[1] == '"' || at[1] == '\\');
        buffer_append(&cells->text, at, 1);
    }
    return at < end ? at + 1 : NULL;
}

static const char *read_doubled(Cells *cells, const char *at, const char *end)
{
    do {
        const char *quote = memchr(at + 1, '"', end - at - 1);
        if (!quote)
            return NULL;
        bool doubled = quote + 1 < end && quote[1] == '"';
        buffer_append(&cells->text, at + 1, quote - at - 1 + doubled);
        cells->needed_quote |= doubled;
        at = quote + 1;
    } while (at < end && *at == '"');
    return at;
}

static const char *read_quoted(Cells *cells, Dialect dialect, const char *at, const char *end)
{
    int64_t start = cells->text.count;
    at = dialect.escaped ? read_escaped(cells, at, end) : read_doubled(cells, at, end);
    if (!at)
        return NULL;
    char *cell = cells->text.items + start;
    int64_t length = cells->text.count - start;
    cells->needed_quote |= memchr(cell, dialect.separator, length) || memchr(cell, dialect.newline, length);
    for (int64_t i = 0; dialect.newline == '\r' && i < length; i++)
        if (cell[i] == '\r' && cell[i + 1] != '\n')
            cell[i] = '\n';
    while (at < end && *at != dialect.newline && (*at == '\r' || *at == ' '))
        at++;
    return at;
}

static const char *read_bare(Cells *cells, Dialect dialect, const char *at, const char *line_end)
{
    const char *separator = memchr(at, dialect.separator, line_end - at);
    int64_t length = (separator ? separator : line_end) - at;
    assert(length >= 0);
    while (!separator && length > 0 && at[length - 1] == '\r')
        length--;
    buffer_append(&cells->text, at, length);
    cells->bare_quote |= memchr(at, '"', length) != NULL;
    return separator ? separator : line_end;
}

CellsStatus cells_split(Cells *cells, Dialect dialect, const char *bytes, int64_t count, bool last)
{
    cells->text.count = cells->ends.count = cells->origins.count = 0;
    cells->bare_quote = cells->needed_quote = false;
    const char *at = bytes + byte_order_mark_length(bytes, count), *end = bytes + count, *line_end = NULL;
    while (cells->ends.count < MOST_CELLS) {
        if (!line_end || line_end < at) {
            line_end = memchr(at, dialect.newline, end - at);
            line_end = line_end ? line_end : end;
        }
        bool quoted = dialect.quoted && at < end && *at == '"';
        ARRAY_PUSH(&cells->origins, at + quoted - bytes);
        at = quoted ? read_quoted(cells, dialect, at, end) : read_bare(cells, dialect, at, line_end);
        if (!at || (at == end && !last))
            return CELLS_UNFINISHED;
        ARRAY_PUSH(&cells->ends, cells->text.count);
        buffer_append(&cells->text, "", 1);
        if (at == end || *at == dialect.newline) {
            cells->length = at - bytes + (at < end);
            return CELLS_OK;
        }
        if (*at++ != dialect.separator)
            return CELLS_STRAY_QUOTE;
        at += dialect.padded && at < end && *at == ' ';
    }
    return CELLS_TOO_MANY;
}

void cells_pad(Cells *cells, int64_t count)
{
    while (cells->ends.count < count) {
        ARRAY_PUSH(&cells->origins, 0);
        ARRAY_PUSH(&cells->ends, cells->text.count);
        buffer_append(&cells->text, "", 1);
    }
}

void cells_explain(CellsStatus status, Error *err)
{
    if (status == CELLS_TOO_MANY)
        refuse(err, "the row has more than %d fields, the limit", MOST_CELLS);
    else if (status == CELLS_JOINED_ROWS)
        refuse(err, "a quote opens a field and is not closed until a later line, but the lines look like rows of their "
                    "own; if the quote is text, write it as \"\" inside a quoted field, and if the lines are one "
                    "field, save the data as JSON Lines");
    else if (status == CELLS_UNFINISHED)
        refuse(err, "a quote opens a field and is never closed");
    else
        refuse(err, "a quoted field goes on after its closing quote; a quote inside one is written \"\"");
}

bool cells_are_fence(const Cells *cells)
{
    return cells->ends.count == 1 && cell_length(cells, 0) >= 3 && memcmp(cell_text(cells, 0), "```", 3) == 0;
}

int64_t cells_width(const Cells *cells)
{
    int64_t width = cells->ends.count;
    while (width > 0 && is_blank(cell_text(cells, width - 1), cell_length(cells, width - 1)))
        width--;
    return width;
}
