/* CSV and TSV: a header, then one record in each row. */
#include "base/words.h"
#include "data/readers/header.h"

typedef struct {
    Header header;
    int64_t named;  /* columns up to the last that has a name */
    int64_t column; /* of the text */
    Strings keys;   /* of a whole row */
    Cells cells;
} Table;

/* Columns that share a name are told apart by number, so that neither passes for the other. */
static void choose_keys(Table *table)
{
    char *const *names = table->header.names.items;
    AUTO(Json) *shared = json_new_object();
    for (int64_t i = 0; i < table->named; i++)
        json_set(shared, names[i], json_new_bool(json_has(shared, names[i])));
    for (int64_t i = 0; i < table->named; i++)
        ARRAY_PUSH(&table->keys, json_as_bool(json_get(shared, names[i]), false)
                                     ? string_format("%s (column %" PRId64 ")", names[i], i + 1)
                                     : string_copy(names[i]));
}

static bool table_open(RecordReader *reader, char usual, Error *err)
{
    Table *table = reader->state = NEW(Table);
    if (!header_read(reader, usual, &table->header, err))
        return false;
    const Strings *names = &table->header.names;
    for (int64_t i = 0; i < names->count; i++)
        if (!is_blank(names->items[i], strlen(names->items[i])))
            table->named = i + 1;
    if (reader->whole_rows)
        choose_keys(table);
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
    strings_free(&table->header.names);
    strings_free(&table->keys);
    cells_free(&table->cells);
}

static CellsStatus split_row(Window *window, Dialect dialect, Cells *cells)
{
    CellsStatus status;
    do
        status = cells_split(cells, dialect, window->bytes, window->count, window_complete(window));
    while (status == CELLS_UNFINISHED && window_grow(window));
    return status;
}

static bool fits_header(const Table *table)
{
    int64_t width = cells_width(&table->cells);
    return width == 0 || (table->cells.ends.count >= table->named && width <= table->header.names.count);
}

/* Files that were joined end to end keep their headers. With one column, that could as well be a document. */
static bool repeats_header(const Table *table)
{
    for (int64_t i = 0; i < table->named; i++)
        if (!equal(cell_text(&table->cells, i), table->header.names.items[i]))
            return false;
    return table->named > 1;
}

static bool use_row(RecordReader *reader, const Table *table, Error *err)
{
    const Cells *cells = &table->cells;
    const Strings *names = &table->header.names;
    if (reader->skipping)
        return true;
    if (!check_encoding(&reader->window, reader->window.bytes, cells->length, err))
        return false;
    if (!fits_header(table))
        return refuse_record(reader, err,
                             "the row has %" PRId64 " field%s but the header has %" PRId64
                             "; a field that holds the separator or a line break must be in quotes",
                             cells->ends.count, cells->ends.count == 1 ? "" : "s", names->count);
    if (cells_width(cells) == 0 || repeats_header(table))
        return true;
    if (!reader->whole_rows) {
        if (table->column < cells->ends.count)
            buffer_append(&reader->text, cell_text(cells, table->column), cell_length(cells, table->column));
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
    error_in(err, "%s, line %" PRId64, reader->name, reader->line);
    return RECORD_BAD;
}

static RecordStatus table_next(RecordReader *reader, Error *err)
{
    Table *table = reader->state;
    Window *window = &reader->window;
    Dialect dialect = table->header.dialect;
    reader->line = window->line;
    CellsStatus status = split_row(window, dialect, &table->cells);
    if (table->header.quotes_unknown && (status != CELLS_OK || !fits_header(table) || table->cells.bare_quote)) {
        dialect.quoted = false;
        status = split_row(window, dialect, &table->cells);
    }
    if (status != CELLS_OK)
        return malformed_row(reader, status, err);
    if (table->cells.length == 0)
        return RECORD_END;
    bool sound = use_row(reader, table, err);
    window_take(window, table->cells.length);
    return sound ? RECORD_OK : RECORD_BAD;
}

const RecordFormat csv_format = {.open = csv_open, .next = table_next, .close = table_close};
const RecordFormat tsv_format = {.open = tsv_open, .next = table_next, .close = table_close};
