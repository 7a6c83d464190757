#include "data/tables/table.h"

#include "base/files.h"
#include "base/words.h"
#include "data/readers/header.h"
#include "data/tables/sheet.h"

void table_free(Table *table)
{
    free(table->path);
    free(table->text.items);
    free(table->starts.items);
    free(table->skipped_rows.items);
    free(table);
}

static bool read_whole(RecordReader *reader, Error *err)
{
    Window *window = &reader->window;
    if (is_folder(reader->name))
        return refuse(err, "%s is a folder, not a table", reader->name);
    if (!window_open(window, reader->name, err) || !check_is_text(window, err))
        return false;
    while (window_grow(window))
        continue;
    if (window->damage.kind != ERROR_NONE)
        return window_explain(window, "the table", err);
    if (!window->ended)
        return refuse(err, "%s is larger than %s, the limit for a table", reader->name, human_bytes(RECORD_LIMIT).text);
    if (rows_end_in_cr(window->bytes))
        window->newline = '\r';
    return check_encoding(window, window->bytes, window->count, err);
}

static bool repeats_header(const Sheet *sheet, const SheetRow *row, const SheetRow *header)
{
    for (int64_t c = 0; c < header->width; c++)
        if (!equal(sheet_cell(sheet, row, c), sheet_cell(sheet, header, c)))
            return false;
    return header->filled > 1 && row->width == header->width;
}

/* As Markdown draws below a header. */
static bool is_rule(const Sheet *sheet, const SheetRow *row)
{
    for (int64_t c = row->indent; c < row->width; c++) {
        const char *cell = sheet_cell(sheet, row, c);
        if (strlen(cell) < 3 || cell[strspn(cell, "-:")])
            return false;
    }
    return true;
}

static void add_row(Table *table, const Sheet *sheet, const SheetRow *row)
{
    for (int64_t c = 0; c < table->columns; c++) {
        const char *cell = sheet_cell(sheet, row, table->skipped_columns + c);
        ARRAY_PUSH(&table->starts, table->text.count);
        buffer_append(&table->text, cell, strlen(cell) + 1);
    }
}

static bool measure(Table *table, const Sheet *sheet, const SheetRow *header, Error *err)
{
    int64_t first = header->indent, last = 0, rows = 0;
    for (const SheetRow *row = header; row < sheet->rows.items + sheet->rows.count; row++) {
        if (row->width > header->cells)
            return refuse(err,
                          "%s, line %" PRId64 ": the row has %" PRId64 " fields but the header, on line %" PRId64
                          ", has %" PRId64 "; name every column, and put a field that holds the separator in quotes",
                          table->path, row->line, row->width, header->line, header->cells);
        first = row->filled ? min64(first, row->indent) : first;
        last = max64(last, row->width);
        rows += row->filled > 0;
    }
    table->skipped_columns = first;
    table->columns = last - first;
    return rows * table->columns <= MOST_TABLE_CELLS ||
           refuse(err, "%s has %" PRId64 " rows of %" PRId64 " cells; the limit for a table is %d cells", table->path,
                  rows, table->columns, MOST_TABLE_CELLS);
}

static bool fill(Table *table, const Sheet *sheet, const SheetRow *header, Error *err)
{
    for (const SheetRow *row = sheet->rows.items; row < header; row++)
        table->header_line = row->filled > 0 ? header->line : table->header_line;
    add_row(table, sheet, header);
    for (const SheetRow *row = header + 1; row < sheet->rows.items + sheet->rows.count; row++) {
        if (row->filled > 0 && !repeats_header(sheet, row, header) && !(row == header + 1 && is_rule(sheet, row))) {
            add_row(table, sheet, row);
            table->rows++;
        } else if (row->cells > 1) { /* no reader counts an empty line as a row */
            ARRAY_PUSH(&table->skipped_rows, (int32_t)(table->rows + table->skipped_rows.count));
        }
    }
    return table->rows > 0 ||
           refuse(err, "%s has a header, on line %" PRId64 ", but no rows", table->path, header->line);
}

Table *table_read(const char *path, Error *err)
{
    AUTO(Table) *table = NEW(Table);
    table->path = string_copy(path);
    RecordReader file = {.name = table->path, .line = 1};
    AUTO_SHEET sheet = {0};
    bool split = read_whole(&file, err) && sheet_split(&sheet, &file.window, err);
    window_close(&file.window);
    const SheetRow *header = split ? sheet_header(&sheet, path, err) : NULL;
    return header && measure(table, &sheet, header, err) && fill(table, &sheet, header, err) ? TAKE(table) : NULL;
}
