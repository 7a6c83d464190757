#include "tasks/tables/table.h"

#include "base/checksum.h"
#include "base/files.h"
#include "base/words.h"
#include "formats/records/reader.h"
#include "formats/records/sniffer.h"
#include "tasks/tables/summary_rows.h"
#include "tasks/tables/version_1_layout.h"

void table_free(Table *table)
{
    free(table->path);
    free(table->text.items);
    free(table->starts.items);
    free(table->skipped_rows.items);
    free(table);
}

/* An object, or a list of objects or of lists. */
static bool starts_as_json(const Window *window)
{
    char marks[3] = "";
    for (int64_t at = 0; at < window->count && !marks[1]; at++)
        if (!is_blank(window->bytes + at, 1))
            marks[marks[0] != 0] = window->bytes[at];
    return equal(marks, "{\"") || equal(marks, "[{") || equal(marks, "[[");
}

/* Its start decides how a table is read. Version 1 looked at all of it. */
static bool open_table(Window *window, const char *path, TableReading reading, CsvLayout *layout, Error *err)
{
    if (is_folder(path))
        return refuse(err, "%s is a folder, not a table", path);
    if (!window_open_as(window, path, reading.name, reading.encoding, err) ||
        (!window->sheet && !check_is_text(window, err)))
        return false;
    while ((reading.version_1 || window->count < 2 * SAMPLE_SIZE) && window_grow(window))
        continue;
    if (window->damage.kind != ERROR_NONE || (reading.version_1 && !window->ended))
        return window_explain(window, "the table", err);
    if (window->ended && !check_encoding(window, window->bytes, window->count, err))
        return false;
    if (!window->sheet && !reading.version_1 && starts_as_json(window))
        return refuse(err, "%s is JSON, and a table must be CSV, TSV or a workbook", reading.name);
    SniffHints hints = {.usual = strcasestr(reading.name, ".tsv") ? '\t' : ',', .whole_table = true};
    if (!(reading.version_1 ? version_1_table_layout(window, layout, err) : sniff_layout(window, hints, layout, err)))
        return false;
    window_take(window, layout->columns > 0 ? layout->header_at : window->count);
    return true;
}

/* Without the space around it. */
static const char *trimmed_cell(const Cells *cells, int64_t column, int64_t *length)
{
    const char *text = column < cells->ends.count ? cell_text(cells, column) : "";
    *length = column < cells->ends.count ? cell_length(cells, column) : 0;
    while (*length > 0 && is_blank(text + *length - 1, 1))
        --*length;
    int64_t space = leading_space(text, *length);
    *length -= space;
    return text + space;
}

static bool repeats_header(const Table *table, const Cells *cells)
{
    int64_t filled = 0;
    for (int64_t c = 0, length; c < table->columns; c++) {
        const char *cell = trimmed_cell(cells, table->skipped_columns + c, &length);
        const char *name = table_cell(table, HEADER_ROW, c);
        if (strncmp(name, cell, length) != 0 || name[length])
            return false;
        filled += length > 0;
    }
    return filled > 1;
}

static int64_t count_indent(const Cells *cells)
{
    int64_t indent = 0;
    while (indent < cells->ends.count && is_blank(cell_text(cells, indent), cell_length(cells, indent)))
        indent++;
    return indent;
}

/* As Markdown draws below a header. */
static bool is_rule(const Cells *cells)
{
    for (int64_t c = count_indent(cells), width = cells_width(cells), length; c < width; c++) {
        const char *cell = trimmed_cell(cells, c, &length);
        if (length < 3 || (int64_t)strspn(cell, "-:") < length)
            return false;
    }
    return true;
}

static void add_row(Table *table, const Cells *cells)
{
    ARRAY_RESERVE(&table->starts, table->columns);
    ARRAY_RESERVE(&table->text, cells->text.count + table->columns);
    char *out = table->text.items + table->text.count;
    for (int64_t c = 0, length; c < table->columns; c++) {
        const char *cell = trimmed_cell(cells, table->skipped_columns + c, &length);
        table->starts.items[table->starts.count++] = (int32_t)(out - table->text.items);
        for (int64_t i = 0; i < length; i++)
            if (cell[i] != '\r' || cell[i + 1] != '\n')
                *out++ = cell[i];
        *out++ = '\0';
    }
    table->text.count = out - table->text.items;
}

/* The columns [first, end) of a file. */
typedef struct {
    int64_t first, end;
} ColumnRange;

/* Splits the row at the start of the window, which is left there. */
static bool split_row(Window *window, const CsvLayout *layout, Cells *cells, int64_t header_line, Error *err)
{
    CellsStatus status;
    do
        status = layout_split(layout, cells, window->bytes, window->count, window_complete(window));
    while (status == CELLS_UNFINISHED && window_grow(window));
    if (status == CELLS_UNFINISHED && !window_complete(window))
        return window_explain(window, "the row", err);
    if (status != CELLS_OK)
        cells_explain(status, err);
    else if (cells->ends.count > layout->columns && cells_width(cells) > layout->columns && !layout->is_sheet)
        refuse(err,
               "the row has %" PRId64 " fields but the header, on line %" PRId64 ", has %" PRId64
               "; name every column, and put a field that holds the separator in quotes",
               cells_width(cells), header_line, layout->columns);
    else
        return check_encoding(window, window->bytes, cells->length, err);
    return error_in(err, "%s, line %" PRId64, window->name, window->line);
}

static bool check_size(const Table *table, const Cells *next, Error *err)
{
    return (table->starts.count + table->columns <= MOST_TABLE_CELLS &&
            table->text.count + next->text.count <= MOST_TABLE_BYTES) ||
           refuse(err, "%s has more than %d cells or %s of text, the limits for a table", table->path, MOST_TABLE_CELLS,
                  human_bytes(MOST_TABLE_BYTES).text);
}

/* Reads the `wanted` columns, or for {0} those up to the header's last. `filled` gets the columns that hold anything.
 * The window starts at the header. */
static bool read_rows(Table *table, Window *window, const CsvLayout *layout, TableReading reading, ColumnRange wanted,
                      ColumnRange *filled, Error *err)
{
    AUTO_CELLS cells = {0};
    int64_t header_line = window->line;
    *filled = (ColumnRange){.first = MOST_CELLS};
    for (int64_t row = 0; window->count > 0 || !window_complete(window); window_take(window, cells.length)) {
        if (!split_row(window, layout, &cells, header_line, err) || !check_size(table, &cells, err))
            return false;
        if (cells_are_fence(&cells))
            continue;
        int64_t width = cells_width(&cells);
        if (width > 0)
            *filled = (ColumnRange){min64(filled->first, count_indent(&cells)), max64(filled->end, width)};
        if (row == 0) {
            table->skipped_columns = wanted.first;
            table->columns = (wanted.end ? wanted.end : width) - wanted.first;
        }
        bool repeats = row > 0 && !reading.keeps_repeated_headers && repeats_header(table, &cells);
        table->repeated_headers += repeats;
        if (row == 0 || (width > 0 && !repeats && !(row == 1 && is_rule(&cells)))) {
            add_row(table, &cells);
            table->rows += row > 0;
        } else if (cells.ends.count > 1) { /* no reader counts an empty line as a row */
            ARRAY_PUSH(&table->skipped_rows, (int32_t)(table->rows + table->skipped_rows.count));
        }
        row++;
    }
    if (filled->end == 0)
        return refuse(err, "%s is empty: it holds no table", table->path);
    return table->rows > 0 ||
           refuse(err, "%s has a header, on line %" PRId64 ", but no rows", table->path, header_line);
}

static Table *read_columns(const char *path, TableReading reading, ColumnRange wanted, ColumnRange *filled, Error *err)
{
    AUTO(Table) *table = NEW(Table);
    table->path = string_copy(reading.name);
    __attribute__((cleanup(window_close))) Window window = {0};
    CsvLayout layout = {0};
    if (!open_table(&window, path, reading, &layout, err))
        return NULL;
    table->header_line = layout.has_title ? window.line : 0;
    return read_rows(table, &window, &layout, reading, wanted, filled, err) ? TAKE(table) : NULL;
}

/* The header nearly always shows which columns are used, so that one pass is enough. */
Table *table_read(const char *path, TableReading reading, Error *err)
{
    reading.name = reading.name ? reading.name : path;
    ColumnRange filled;
    Table *table = read_columns(path, reading, (ColumnRange){0}, &filled, err);
    if (table && (filled.first > 0 || filled.end != table->columns)) {
        table_free(table);
        table = read_columns(path, reading, filled, &filled, err);
    }
    if (table && !reading.keeps_summary_rows && !reading.version_1)
        drop_summary_rows(table);
    return table;
}

Table *table_excerpt(const Table *table, const Ids *rows, const Ids *columns)
{
    Table *excerpt = NEW(Table);
    *excerpt = (Table){string_copy(table->path), rows->count, .columns = columns ? columns->count : table->columns};
    for (int64_t i = HEADER_ROW; i < rows->count; i++)
        for (int64_t c = 0; c < excerpt->columns; c++) {
            const char *cell =
                table_cell(table, i == HEADER_ROW ? HEADER_ROW : rows->items[i], columns ? columns->items[c] : c);
            ARRAY_PUSH(&excerpt->starts, (int32_t)excerpt->text.count);
            buffer_append(&excerpt->text, cell, (int64_t)strlen(cell) + 1);
        }
    return excerpt;
}

uint64_t table_hash(const Table *table)
{
    return table->usual_hash ? table->usual_hash : checksum_of(table->text.items, table->text.count) | 1;
}

Coordinate table_file_coordinate(const Table *table, Coordinate cell)
{
    int32_t above = 0; /* skipped rows. Skipped row i has skipped_rows[i] - i rows of data above it */
    for (int32_t end = (int32_t)table->skipped_rows.count; above < end;) {
        int32_t middle = above + (end - above) / 2;
        if (table->skipped_rows.items[middle] - middle <= cell.row)
            above = middle + 1;
        else
            end = middle;
    }
    return (Coordinate){cell.row + above, cell.column + (int32_t)table->skipped_columns};
}
