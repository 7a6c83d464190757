#include "tasks/tables/table.h"

#include "base/checksum.h"
#include "base/files.h"
#include "base/words.h"
#include "formats/records/reader.h"
#include "formats/records/sniffer.h"
#include "tasks/tables/version_1_layout.h"

void table_free(Table *table)
{
    free(table->path);
    free(table->text.items);
    free(table->starts.items);
    free(table->skipped_rows.items);
    free(table);
}

static bool read_whole(Window *window, const char *path, const char *name, const char *encoding, Error *err)
{
    if (is_folder(path))
        return refuse(err, "%s is a folder, not a table", path);
    if (!window_open_as(window, path, name, encoding, err) || (!window->sheet && !check_is_text(window, err)))
        return false;
    while (window_grow(window))
        continue;
    if (window->damage.kind != ERROR_NONE)
        return window_explain(window, "the table", err);
    if (!window->ended)
        return refuse(err, "%s is larger than %s, the limit for a table", name, human_bytes(RECORD_LIMIT).text);
    return check_encoding(window, window->bytes, window->count, err);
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
    for (int64_t c = 0, length; c < table->columns; c++) {
        const char *cell = trimmed_cell(cells, table->skipped_columns + c, &length);
        ARRAY_PUSH(&table->starts, table->text.count);
        ARRAY_RESERVE(&table->text, length + 1);
        for (int64_t i = 0; i < length; i++)
            if (cell[i] != '\r' || cell[i + 1] != '\n')
                table->text.items[table->text.count++] = cell[i];
        table->text.items[table->text.count++] = '\0';
    }
}

/* Checks every row, and finds the columns that hold anything. The window starts at the header. */
static bool measure(Table *table, const Window *window, const CsvLayout *layout, Error *err)
{
    AUTO_CELLS cells = {0};
    int64_t first = layout->columns, last = 0, rows = 0;
    for (int64_t at = 0; at < window->count; at += cells.length) {
        CellsStatus status = layout_split(layout, &cells, window->bytes + at, window->count - at, true);
        int64_t width = status == CELLS_OK && !cells_are_fence(&cells) ? cells_width(&cells) : 0;
        bool is_too_wide = width > layout->columns && !layout->is_sheet;
        if (status != CELLS_OK)
            cells_explain(status, err);
        else if (is_too_wide)
            refuse(err,
                   "the row has %" PRId64 " fields but the header, on line %" PRId64 ", has %" PRId64
                   "; name every column, and put a field that holds the separator in quotes",
                   width, window->line, layout->columns);
        if (status != CELLS_OK || is_too_wide)
            return error_in(err, "%s, %s", table->path, window_where(window, window->bytes + at).text);
        first = width > 0 ? min64(first, count_indent(&cells)) : first;
        last = max64(last, width);
        rows += width > 0;
    }
    table->skipped_columns = first;
    table->columns = last - first;
    if (rows == 0)
        return refuse(err, "%s is empty: it holds no table", table->path);
    return rows * table->columns <= MOST_TABLE_CELLS ||
           refuse(err, "%s has %" PRId64 " rows of %" PRId64 " cells; the limit for a table is %d cells", table->path,
                  rows, table->columns, MOST_TABLE_CELLS);
}

static bool fill(Table *table, const Window *window, const CsvLayout *layout, Error *err)
{
    AUTO_CELLS cells = {0};
    for (int64_t at = 0, row = 0; at < window->count; at += cells.length) {
        layout_split(layout, &cells, window->bytes + at, window->count - at, true);
        if (cells_are_fence(&cells))
            continue;
        if (row == 0 || (cells_width(&cells) > 0 && !repeats_header(table, &cells) && !(row == 1 && is_rule(&cells)))) {
            add_row(table, &cells);
            table->rows += row > 0;
        } else if (cells.ends.count > 1) { /* no reader counts an empty line as a row */
            ARRAY_PUSH(&table->skipped_rows, (int32_t)(table->rows + table->skipped_rows.count));
        }
        row++;
    }
    return table->rows > 0 ||
           refuse(err, "%s has a header, on line %" PRId64 ", but no rows", table->path, window->line);
}

static Table *read_table(const char *path, const char *name, const char *encoding, bool version_1, Error *err)
{
    AUTO(Table) *table = NEW(Table);
    table->path = string_copy(name);
    __attribute__((cleanup(window_close))) Window window = {0};
    SniffHints hints = {.usual = strcasestr(name, ".tsv") ? '\t' : ',', .whole_table = true};
    CsvLayout layout;
    if (!read_whole(&window, path, name, encoding, err) ||
        !(version_1 ? version_1_table_layout(&window, &layout, err) : sniff_layout(&window, hints, &layout, err)))
        return NULL;
    window_take(&window, layout.columns > 0 ? layout.header_at : window.count);
    table->header_line = layout.has_title ? window.line : 0;
    return measure(table, &window, &layout, err) && fill(table, &window, &layout, err) ? TAKE(table) : NULL;
}

Table *table_read(const char *path, const char *encoding, Error *err)
{
    return read_table(path, path, encoding, false, err);
}

Table *table_read_as(const char *path, const char *name, const char *encoding, Error *err)
{
    return read_table(path, name, encoding, false, err);
}

Table *table_read_as_version_1(const char *path, Error *err)
{
    return read_table(path, path, NULL, true, err);
}

Table *table_excerpt(const Table *table, const Ids *rows, const Ids *columns)
{
    Table *excerpt = NEW(Table);
    *excerpt = (Table){string_copy(table->path), rows->count, .columns = columns ? columns->count : table->columns};
    for (int64_t i = HEADER_ROW; i < rows->count; i++)
        for (int64_t c = 0; c < excerpt->columns; c++) {
            const char *cell =
                table_cell(table, i == HEADER_ROW ? HEADER_ROW : rows->items[i], columns ? columns->items[c] : c);
            ARRAY_PUSH(&excerpt->starts, excerpt->text.count);
            buffer_append(&excerpt->text, cell, (int64_t)strlen(cell) + 1);
        }
    return excerpt;
}

uint64_t table_hash(const Table *table)
{
    return checksum_of(table->text.items, table->text.count) | 1;
}

Coordinate table_file_coordinate(const Table *table, Coordinate cell)
{
    for (int64_t i = 0; i < table->skipped_rows.count && table->skipped_rows.items[i] <= cell.row; i++)
        cell.row++;
    return (Coordinate){cell.row, cell.column + (int32_t)table->skipped_columns};
}
