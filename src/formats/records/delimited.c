/* CSV and TSV: a header, then one record in each row. */
#include "formats/records/reader.h"
#include "formats/records/sniffer.h"
#include "formats/records/version_1.h"

typedef struct {
    CsvLayout layout;
    Strings names;  /* empty if the file is */
    int64_t named;  /* columns up to the last that has a name */
    int64_t column; /* of the text */
    Strings keys;   /* of a whole row */
    Cells cells;
} Table;

static CellsStatus split_row(Window *window, Table *table)
{
    CellsStatus status;
    do
        status = layout_split(&table->layout, &table->cells, window->bytes, window->count, window_complete(window));
    while (status == CELLS_UNFINISHED && window_grow(window));
    return status;
}

/* Whether the first row is data in the columns of reader->headless. */
static bool is_headless(const RecordReader *reader, const Table *table)
{
    int64_t columns = 0;
    while (reader->headless && reader->headless[columns])
        columns++;
    return !table->layout.names_column && cells_width(&table->cells) <= columns && columns <= table->cells.ends.count;
}

/* Takes the header, and any title above it, from the window. */
static bool read_header(RecordReader *reader, Table *table, Error *err)
{
    Window *window = &reader->window;
    Dialect *dialect = &table->layout.dialect;
    Cells *cells = &table->cells;
    window_take(window, table->layout.header_at);
    reader->line = window->line;
    CellsStatus status = split_row(window, table);
    if (status != CELLS_OK) {
        cells_explain(status, err);
        return refuse_record(reader, err, "%s", err->message);
    }
    bool padded = cells_width(cells) > 1 && !table->layout.is_sheet;
    for (int64_t i = 1; i < cells_width(cells); i++)
        padded &= cell_text(cells, i)[0] == ' ';
    dialect->padded = padded;
    split_row(window, table);
    bool headless = is_headless(reader, table);
    for (int64_t i = 0; headless && reader->headless[i]; i++)
        ARRAY_PUSH(&table->names, string_copy(reader->headless[i]));
    for (int64_t i = table->names.count; i < cells->ends.count; i++)
        ARRAY_PUSH(&table->names, string_copy(cell_text(cells, i)));
    if (!check_encoding(window, window->bytes, cells->length, err))
        return false;
    if (!headless) {
        reader->header_line = reader->line;
        window_take(window, cells->length);
    }
    return true;
}

static bool read_layout(RecordReader *reader, char usual, Table *table, Error *err)
{
    CsvLayout *layout = &table->layout;
    SniffHints hints = {usual, reader->no_header ? NULL : reader->text_column, .no_header = reader->no_header};
    if (!sniff_layout(&reader->window, hints, layout, err) ||
        (!reader->no_header && layout->columns > 0 && !read_header(reader, table, err)))
        return false;
    for (int64_t i = 0; reader->no_header && i < layout->columns; i++)
        ARRAY_PUSH(&table->names, string_format("%" PRId64, i + 1));
    if (layout->columns == 1 && layout->dialect.separator != '\t' &&
        !layout->is_sheet) /* nothing to separate: a comma is text */
        layout->dialect.separator = '\0';
    return true;
}

static bool table_open(RecordReader *reader, char usual, Error *err)
{
    Table *table = reader->state = NEW(Table);
    if (reader->version_1 ? !version_1_read_header(reader, usual, &table->layout, &table->names, err)
                          : !read_layout(reader, usual, table, err))
        return false;
    const Strings *names = &table->names;
    for (int64_t i = 0; i < names->count; i++)
        if (!is_blank(names->items[i], strlen(names->items[i])))
            table->named = i + 1;
    if (reader->whole_rows)
        table->keys = distinct_names(names, table->named);
    if (reader->whole_rows || names->count == 0)
        return true;
    table->column = find_text_column(reader, names, err);
    if (table->column >= 0)
        return true;
    if (window_complete(&reader->window) && is_blank(reader->window.bytes, reader->window.count))
        return refuse_record(reader, err, "the file has a header, and no row below it");
    return refuse_record(reader, err, "%s", err->message);
}

static bool csv_open(RecordReader *reader, Error *err)
{
    return table_open(reader, ',', err);
}

static bool tsv_open(RecordReader *reader, Error *err)
{
    return table_open(reader, '\t', err);
}

static void table_close(RecordReader *reader)
{
    Table *table = reader->state;
    strings_free(&table->names);
    strings_free(&table->keys);
    cells_free(&table->cells);
}

static bool fits_header(const Table *table)
{
    int64_t width = cells_width(&table->cells);
    return width == 0 || table->layout.is_sheet ||
           (table->cells.ends.count >= table->named && width <= table->names.count);
}

/* Files that were joined end to end keep their headers. With one column, that could as well be a document. */
static bool repeats_header(const Table *table)
{
    for (int64_t i = 0; i < table->named; i++)
        if (!equal(cell_text(&table->cells, i), table->names.items[i]))
            return false;
    return table->named > 1;
}

static bool use_row(RecordReader *reader, const Table *table, Error *err)
{
    const Cells *cells = &table->cells;
    const Strings *names = &table->names;
    if (!check_encoding(&reader->window, reader->window.bytes, cells->length, err))
        return false;
    if (table->named > 1 && !reader->version_1 && cells_are_fence(cells))
        return true;
    if (!fits_header(table))
        return refuse_record(reader, err,
                             "the row has %" PRId64 " field%s but %s %" PRId64
                             "; a field that holds the separator or a line break must be in quotes",
                             cells->ends.count, cells->ends.count == 1 ? "" : "s",
                             reader->no_header ? "most rows have" : "the header has", names->count);
    if (cells_width(cells) == 0 || ((reader->header_line > 0 || reader->version_1) && repeats_header(table)))
        return true;
    if (!reader->whole_rows && table->column >= cells->ends.count)
        return true;
    if (!reader->whole_rows) {
        const char *text = cell_text(cells, table->column);
        int64_t length = cell_length(cells, table->column), origin = cells->origins.items[table->column];
        buffer_append(&reader->text, text, length);
        if (memcmp(reader->window.bytes + origin, text, length) == 0)
            reader->text_at = reader->window.offset + origin;
        return true;
    }
    reader->row = json_new_object();
    for (int64_t i = 0; i < table->named; i++)
        json_set(reader->row, table->keys.items[i], json_new_text(cell_text(cells, i), cell_length(cells, i)));
    return true;
}

/* Gives up only the row's first line, since a stray quote may have drawn sound rows into it. */
static RecordStatus malformed_row(RecordReader *reader, CellsStatus status, Error *err)
{
    Window *window = &reader->window;
    Line line;
    if (!window_line(window, 0, &line, err))
        return RECORD_BROKEN;
    if (status == CELLS_UNFINISHED && !window_complete(window)) {
        window_explain(window, "the quoted field", err);
        return RECORD_BROKEN;
    }
    window_take(window, line.end);
    cells_explain(status, err);
    error_prepend(err, "%s, line %" PRId64, reader->name, reader->line);
    return RECORD_BAD;
}

/* How many lines of the row, after its first, could be rows of their own. */
static int64_t count_rows_inside(const Window *window, const Table *table, int64_t *lines)
{
    const char *end = window->bytes + table->cells.length;
    const char *first_end = memchr(window->bytes, window->newline, table->cells.length);
    const char *rest = first_end ? first_end + 1 : end;
    return count_whole_lines(&table->layout, rest, end - rest, lines);
}

static CellsStatus split_in_dialect(Window *window, Dialect dialect, Cells *cells)
{
    CellsStatus status;
    do
        status = cells_split(cells, dialect, window->bytes, window->count, window_complete(window));
    while (status == CELLS_UNFINISHED && window_grow(window));
    return status;
}

/* Format version 1 did not look for rows that stray quotes had joined. */
static RecordStatus version_1_next(RecordReader *reader, Error *err)
{
    Table *table = reader->state;
    Window *window = &reader->window;
    Dialect dialect = table->layout.dialect;
    reader->line = window->line;
    CellsStatus status = split_in_dialect(window, dialect, &table->cells);
    if (table->layout.quotes_unknown && (status != CELLS_OK || !fits_header(table) || table->cells.bare_quote)) {
        dialect.quoted = false;
        status = split_in_dialect(window, dialect, &table->cells);
    }
    if (status != CELLS_OK)
        return malformed_row(reader, status, err);
    if (table->cells.length == 0)
        return RECORD_END;
    bool sound = reader->skipping || use_row(reader, table, err);
    window_take(window, table->cells.length);
    return sound ? RECORD_OK : RECORD_BAD;
}

static RecordStatus table_next(RecordReader *reader, Error *err)
{
    if (reader->version_1)
        return version_1_next(reader, err);
    Table *table = reader->state;
    Window *window = &reader->window;
    reader->line = window->line;
    CellsStatus status = split_row(window, table);
    if (status != CELLS_OK)
        return malformed_row(reader, status, err);
    if (table->cells.length == 0)
        return RECORD_END;
    /* Dropping a row of the wrong width must not drop the rows that two stray quotes have joined to it. */
    int64_t lines, inside = fits_header(table) ? 0 : count_rows_inside(window, table, &lines);
    if (inside > 0 ? inside == lines : quotes_join_rows(&table->layout, window->bytes, table->cells.length))
        return malformed_row(reader, CELLS_JOINED_ROWS, err);
    bool sound = (reader->skipping && inside == 0) || use_row(reader, table, err);
    if (inside > 0) {
        error_append(err, "; its quotes span %" PRId64 " lines, some of which may be rows of their own", lines + 1);
        return RECORD_BROKEN;
    }
    window_take(window, table->cells.length);
    return sound ? RECORD_OK : RECORD_BAD;
}

const RecordFormat csv_format = {.open = csv_open, .next = table_next, .close = table_close};
const RecordFormat tsv_format = {.open = tsv_open, .next = table_next, .close = table_close};
