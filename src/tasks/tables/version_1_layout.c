#include "tasks/tables/version_1_layout.h"

#include <math.h>
#include <string.h>

#include "formats/records/characters.h"
#include "formats/records/sniffer.h"
#include "tasks/tables/answers.h"
#include "tasks/tables/table.h"

enum { SAMPLE_ROWS = 64, MOST_TITLES = 16 };

enum { MOST_V1_CELLS = 1 << 22 };

typedef struct {
    int64_t line, offset;
    int64_t first, cells;  /* in the sheet's `starts` */
    int64_t filled;        /* cells that are not blank */
    int64_t indent, width; /* the blank cells before the first of those; all up to the last */
} SheetRow;

typedef struct {
    Buffer text; /* the cells, without space around them, each followed by a NUL */
    ARRAY(int64_t) starts;
    ARRAY(SheetRow) rows; /* a run of empty lines is one row */
    Dialect dialect;
} Sheet;

static const char *sheet_cell(const Sheet *sheet, const SheetRow *row, int64_t column)
{
    return column < row->cells ? sheet->text.items + sheet->starts.items[row->first + column] : "";
}

static void sheet_free(Sheet *sheet)
{
    free(sheet->text.items);
    free(sheet->starts.items);
    free(sheet->rows.items);
}

/* Returns whether it has any text. */
static bool add_cell(Sheet *sheet, const char *text, int64_t length)
{
    while (length > 0 && is_blank(text + length - 1, 1))
        length--;
    ARRAY_PUSH(&sheet->starts, sheet->text.count);
    ARRAY_RESERVE(&sheet->text, length + 1);
    for (int64_t i = leading_space(text, length); i < length; i++)
        if (text[i] != '\r' || text[i + 1] != '\n')
            sheet->text.items[sheet->text.count++] = text[i];
    sheet->text.items[sheet->text.count++] = '\0';
    return length > 0;
}

static void add_row(Sheet *sheet, const Cells *cells, int64_t line, int64_t offset)
{
    if (cells_are_fence(cells))
        return;
    if (cells->ends.count == 1 && cells_width(cells) == 0 && sheet->rows.count > 0 &&
        sheet->rows.items[sheet->rows.count - 1].filled == 0)
        return;
    SheetRow row = {.line = line, .offset = offset, .first = sheet->starts.count, .cells = cells->ends.count};
    for (int64_t c = 0; c < row.cells; c++) {
        if (!add_cell(sheet, cell_text(cells, c), cell_length(cells, c)))
            continue;
        row.indent = row.filled++ ? row.indent : c;
        row.width = c + 1;
    }
    ARRAY_PUSH(&sheet->rows, row);
}

/* Keeps the rows that came before a fault. */
static bool split_as(Sheet *sheet, const Window *window, Dialect dialect, int64_t most_rows, Error *err)
{
    AUTO_CELLS cells = {0};
    sheet->text.count = sheet->starts.count = sheet->rows.count = 0;
    sheet->dialect = dialect;
    for (int64_t at = 0, line = 1; at < window->count && sheet->rows.count < most_rows; at += cells.length) {
        CellsStatus status = cells_split(&cells, dialect, window->bytes + at, window->count - at, true);
        if (status != CELLS_OK) {
            cells_explain(status, err);
            return error_in(err, "%s, line %" PRId64, window->name, line);
        }
        add_row(sheet, &cells, line, at);
        if (sheet->starts.count > MOST_V1_CELLS)
            return refuse(err, "%s, line %" PRId64 ": the table has more than %d cells, the limit", window->name, line,
                          MOST_V1_CELLS);
        line += count_byte(window->bytes + at, cells.length, dialect.newline);
    }
    return true;
}

/* Tries each way of quoting that the file may have been written in. A failure is that of the usual way. */
static bool split_at(Sheet *sheet, const Window *window, char separator, int64_t most_rows, Error *err)
{
    Dialect usual = {.separator = separator, .newline = window->newline, .quoted = true}, escaped = usual, bare = usual;
    Dialect padded = usual;
    escaped.escaped = padded.padded = true;
    bare.quoted = false;
    const char padded_quote[] = {separator, ' ', '"', '\0'};
    Error ignored;
    return (seems_escaped(window->bytes) && split_as(sheet, window, escaped, most_rows, &ignored)) ||
           (strstr(window->bytes, padded_quote) && split_as(sheet, window, padded, most_rows, &ignored)) ||
           split_as(sheet, window, usual, most_rows, &ignored) ||
           (strstr(window->bytes, "\\\"") && split_as(sheet, window, escaped, most_rows, &ignored)) ||
           (separator == '\t' && split_as(sheet, window, bare, most_rows, &ignored)) ||
           split_as(sheet, window, usual, most_rows, err);
}

/* Higher for more rows that are split at all, then for more that are split alike, then for parting cells rather than
 * ending lines. 0 unless it splits most. */
static int64_t fitness(const Sheet *sample)
{
    const SheetRow *rows = sample->rows.items;
    int64_t filled = 0, split = 0, best = 0;
    for (int64_t r = 0; r < sample->rows.count; r++) {
        filled += rows[r].filled > 0;
        if (rows[r].filled == 0 || rows[r].cells == 1)
            continue;
        split++;
        int64_t alike = 0;
        for (int64_t other = 0; other < sample->rows.count; other++)
            alike += rows[other].filled > 0 && rows[other].cells == rows[r].cells;
        best = max64(best, 2 * alike + (rows[r].width > 1));
    }
    return 2 * split > filled ? split << 32 | best : 0;
}

static bool sheet_split(Sheet *sheet, const Window *window, Error *err)
{
    char chosen = strcasestr(window->name, ".tsv") ? '\t' : ',';
    int64_t best = 0;
    /* The first wins a tie, so the comma, which cells hold most often, is last. */
    for (const char *separator = "\t;|,"; *separator; separator++) {
        if (!strchr(window->bytes, *separator))
            continue;
        split_at(sheet, window, *separator, SAMPLE_ROWS, &(Error){0});
        int64_t fit = fitness(sheet);
        if (fit > best)
            chosen = *separator;
        best = max64(best, fit);
    }
    return split_at(sheet, window, chosen, INT64_MAX, err);
}

static const SheetRow *filled_from(const Sheet *sheet, const SheetRow *row)
{
    for (; row < sheet->rows.items + sheet->rows.count; row++)
        if (row->filled > 0)
            return row;
    return NULL;
}

/* Whether most of the next rows reach further right than `width`. */
static bool most_are_wider(const Sheet *sheet, const SheetRow *row, int64_t width)
{
    int64_t seen = 0, wider = 0;
    while (seen < SAMPLE_ROWS && (row = filled_from(sheet, row + 1))) {
        seen++;
        wider += row->width > width;
    }
    return 2 * wider > seen;
}

static int64_t count_numbers(const Sheet *sheet, const SheetRow *row)
{
    int64_t count = 0;
    for (int64_t c = 0; c < row->width; c++)
        count += !isnan(answer_number(sheet_cell(sheet, row, c)));
    return count;
}

/* A header may lack one name, as it does above an index, so a title is narrower still unless it is set off. */
static bool may_be_title(const Sheet *sheet, const SheetRow *row, bool set_off)
{
    return most_are_wider(sheet, row, row->width + (row->filled > 1 && !set_off));
}

/* A title that is centred, or has a date at its right, reaches as far as the names below it but leaves gaps. */
static bool is_sparse_title(const Sheet *sheet, const SheetRow *row, const SheetRow *next)
{
    bool stands_out = row->filled == 1 || next > row + 1;
    return stands_out && next->filled >= row->filled + 2 && next->filled >= row->width &&
           count_numbers(sheet, next) == 0 && filled_from(sheet, next + 1);
}

/* Whether `row` is all words, and one of them stands directly above a column of nothing but numbers. */
static bool heads_numbers(const Sheet *sheet, const SheetRow *row)
{
    if (row->filled < row->width - row->indent || count_numbers(sheet, row) > 0)
        return false;
    int64_t below = min64(SAMPLE_ROWS, sheet->rows.items + sheet->rows.count - row - 1);
    for (int64_t c = row->indent; c < row->width; c++) {
        int64_t r = 1;
        while (r <= below && !isnan(answer_number(sheet_cell(sheet, row + r, c))))
            r++;
        if (r > 1 && (r > below || row[r].filled == 0))
            return true;
    }
    return false;
}

/* The first row that is neither empty nor a title. */
static const SheetRow *sheet_header(const Sheet *sheet, const char *path, Error *err)
{
    const SheetRow *row = sheet->rows.count > 0 ? filled_from(sheet, sheet->rows.items) : NULL;
    if (!row) {
        refuse(err, "%s is empty: it holds no table", path);
        return NULL;
    }
    for (int titles = 0; titles < MOST_TITLES; titles++) {
        const SheetRow *next = filled_from(sheet, row + 1);
        bool set_off = next && next > row + 1;
        if (!next || !(may_be_title(sheet, row, set_off) || is_sparse_title(sheet, row, next))) {
            if (!set_off || !heads_numbers(sheet, next))
                break;
            refuse(err,
                   "%s, line %" PRId64 ": this could be a title, or the header; if the header is on line %" PRId64
                   ", remove the title, and otherwise the empty row",
                   path, row->line, next->line);
            return NULL;
        }
        int64_t numbers = count_numbers(sheet, next);
        bool names_nothing = row->filled > 1 ? numbers > 0 : numbers == next->filled;
        if (!set_off && names_nothing && !may_be_title(sheet, next, true)) {
            refuse(err,
                   "%s, line %" PRId64 ": this could be a title, or a header with fewer fields than the rows; put an "
                   "empty row below a title, or name every column and put a field that holds the separator in quotes",
                   path, row->line);
            return NULL;
        }
        row = next;
    }
    return row;
}

bool version_1_table_layout(Window *window, CsvLayout *layout, Error *err)
{
    __attribute__((cleanup(sheet_free))) Sheet sheet = {0};
    window->newline = row_ending(window);
    const SheetRow *header = sheet_split(&sheet, window, err) ? sheet_header(&sheet, window->name, err) : NULL;
    if (!header)
        return false;
    *layout = (CsvLayout){.dialect = sheet.dialect,
                          .header_at = header->offset,
                          .columns = header->cells,
                          .has_title = header != filled_from(&sheet, sheet.rows.items)};
    return true;
}
