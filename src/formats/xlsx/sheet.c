/*     <row r="7">                                   rows and cells without values may be left out
 *       <c r="B7" t="s"><v>12</v></c>               shared string 12
 *       <c r="C7" s="3"><f>A7*2</f><v>0.5</v></c>   a number in style 3, which a formula last gave
 *     </row> ...
 *     <mergeCells><mergeCell ref="B7:B9"/></mergeCells>
 *
 * Merged cells are listed after the rows, so a first quick pass fetches them. It also checks the sheet's CRC and size
 * before any row is given. */
#include <math.h>

#include "base/words.h"
#include "formats/xlsx/number_format.h"
#include "formats/xlsx/workbook.h"
#include "formats/xlsx/xlsx.h"

enum { MOST_ROWS = 1 << 20, MOST_COLUMNS = 1 << 14, MOST_MERGES = 1 << 22, LONGEST_ROW = 64 * MIB, BLOCK = 256 * KIB };

typedef struct {
    int32_t first_row, last_row, column;
} Merge;

typedef struct {
    Buffer text;   /* in the row being read */
    Buffer merged; /* of a merged cell that began above */
    int32_t merged_until;
} Column;

typedef enum { CELL_NUMBER, CELL_SHARED, CELL_TEXT, CELL_BOOLEAN, CELL_ISO_DATE } CellType;

struct SheetReader {
    Workbook *book;
    char *name;
    Part *part;
    int64_t xml_bytes;
    bool ended;
    ARRAY(Merge) merges; /* that span rows, by their first */
    int64_t next_merge;

    Buffer *out;
    int64_t bytes_given, rows_given;

    /* The row and the cell being read. Rows count from 1, and columns from 0. */
    ARRAY(Column) columns;
    int32_t row, column, width, merged_width;
    int64_t row_bytes;
    CellType type;
    const char *format;
    Buffer value;
    RichText inline_text;
    bool in_value, has_formula;
};

void sheet_close(SheetReader *sheet)
{
    RELEASE(part_close, sheet->part);
    for (int64_t c = 0; c < sheet->columns.count; c++) {
        free(sheet->columns.items[c].text.items);
        free(sheet->columns.items[c].merged.items);
    }
    free(sheet->columns.items);
    free(sheet->merges.items);
    free(sheet->value.items);
    free(sheet->name);
    workbook_close(sheet->book);
    free(sheet);
}

/* Reads "B7", and returns what follows. A part that is missing or too large becomes -1. */
static const char *read_reference(const char *text, int32_t *row, int32_t *column)
{
    int64_t letters = 0;
    for (; *text >= 'A' && *text <= 'Z'; text++)
        letters = min64(26 * letters + *text - 'A' + 1, MOST_COLUMNS + 1);
    char *end;
    int64_t digits = strtoll(text, &end, 10);
    *column = letters <= MOST_COLUMNS ? (int32_t)letters - 1 : -1;
    *row = digits >= 1 && digits <= MOST_ROWS ? (int32_t)digits : -1;
    return end;
}

static void refuse_cell(SheetReader *sheet, const char *why)
{
    char letters[4] = "", *first = letters + 3;
    for (int32_t rest = sheet->column + 1; rest > 0; rest = (rest - 1) / 26)
        *--first = (char)('A' + (rest - 1) % 26);
    refuse(&sheet->book->problem, "%s, cell %s%d: %s", sheet->name, first, sheet->row, why);
}

/* ---- Merged cells ---- */

static void read_merge(void *context, const char *element, const char **attributes)
{
    SheetReader *sheet = context;
    const char *range = equal(element, "mergeCell") ? xml_attribute(attributes, "ref") : NULL;
    Merge merge;
    if (!range || *(range = read_reference(range, &merge.first_row, &merge.column)) != ':')
        return;
    read_reference(range + 1, &merge.last_row, &(int32_t){0});
    if (sheet->merges.count == MOST_MERGES)
        refuse(&sheet->book->problem, "%s has more than %d merged cells, the limit", sheet->name, MOST_MERGES);
    else if (merge.column >= 0 && merge.first_row > 0 && merge.last_row > merge.first_row)
        ARRAY_PUSH(&sheet->merges, merge);
}

static int by_place(const void *a, const void *b)
{
    const Merge *first = a, *second = b;
    return first->first_row != second->first_row ? first->first_row - second->first_row
                                                 : first->last_row - second->last_row;
}

static bool find_merges(SheetReader *sheet, const char *member)
{
    Workbook *book = sheet->book;
    AUTO(Part) *part = part_open(&book->package, member, (XmlHandlers){.start = read_merge}, sheet, &book->problem);
    if (!part || !part_parse_element(part, "mergeCells"))
        return false;
    sheet->xml_bytes = part_bytes_read(part);
    if (sheet->merges.count > 0)
        qsort(sheet->merges.items, sheet->merges.count, sizeof(Merge), by_place);
    return true;
}

static void begin_merges(SheetReader *sheet)
{
    for (; sheet->next_merge < sheet->merges.count; sheet->next_merge++) {
        Merge merge = sheet->merges.items[sheet->next_merge];
        if (merge.first_row > sheet->row)
            return;
        Column *column = merge.column < sheet->width ? &sheet->columns.items[merge.column] : NULL;
        if (merge.first_row < sheet->row || !column || column->text.count == 0 || column->merged_until > sheet->row)
            continue;
        column->merged.count = 0;
        buffer_append(&column->merged, column->text.items, column->text.count);
        column->merged_until = merge.last_row;
        sheet->merged_width = (int32_t)max64(sheet->merged_width, merge.column + 1);
    }
}

/* ---- Rows ---- */

static void write_field(Buffer *out, const Buffer *text)
{
    if (text->count == 0)
        return;
    if (!strpbrk(text->items, ",\"\n")) {
        buffer_append(out, text->items, text->count);
        return;
    }
    buffer_append(out, "\"", 1);
    for (const char *at = text->items; *at;) {
        size_t length = strcspn(at, "\"");
        bool is_quote = at[length] == '"';
        buffer_append(out, at, (int64_t)length);
        buffer_append(out, "\"\"", is_quote ? 2 : 0);
        at += length + is_quote;
    }
    buffer_append(out, "\"", 1);
}

/* A cell that is merged down a column belongs to each of those rows that has a value of its own. */
static void end_row(SheetReader *sheet)
{
    if (sheet->width == 0)
        return;
    Buffer *out = sheet->out;
    int64_t before = out->count;
    for (; sheet->rows_given + 1 < sheet->row; sheet->rows_given++)
        buffer_append(out, &(char){SHEET_ROW_END}, 1);
    begin_merges(sheet);
    for (int32_t c = 0; c < max64(sheet->width, sheet->merged_width); c++) {
        Column *column = &sheet->columns.items[c];
        buffer_append(out, ",", c > 0);
        write_field(out, column->merged_until >= sheet->row ? &column->merged : &column->text);
        column->text.count = 0;
    }
    buffer_append(out, &(char){SHEET_ROW_END}, 1);
    sheet->rows_given++;
    sheet->width = 0;
    sheet->row_bytes = 0;
    sheet->bytes_given += out->count - before;
    if (sheet->bytes_given > sheet->book->package.limit)
        refuse_expansion(&sheet->book->package, &sheet->book->problem);
}

static void start_row(SheetReader *sheet, const char *number)
{
    end_row(sheet);
    int32_t row = sheet->row + 1;
    if (number)
        read_reference(number, &row, &(int32_t){0});
    if (row <= sheet->row || row > MOST_ROWS)
        refuse(&sheet->book->problem, "%s is damaged: the row after row %d is out of order or beyond Excel's last",
               sheet->name, sheet->row);
    sheet->row = row;
    sheet->column = -1;
}

/* ---- Cells ---- */

static void start_cell(SheetReader *sheet, const char **attributes)
{
    const char *place = xml_attribute(attributes, "r"), *type = xml_attribute(attributes, "t");
    const char *style = xml_attribute(attributes, "s");
    int32_t column = sheet->column + 1;
    if (place)
        read_reference(place, &(int32_t){0}, &column);
    if (column < 0 || column >= MOST_COLUMNS || sheet->row == 0) {
        refuse(&sheet->book->problem, "%s is damaged: a cell of row %d lies outside the sheet", sheet->name,
               sheet->row);
        return;
    }
    sheet->column = column;
    sheet->type = !type || equal(type, "n") ? CELL_NUMBER
                  : equal(type, "s")        ? CELL_SHARED
                  : equal(type, "b")        ? CELL_BOOLEAN
                  : equal(type, "d")        ? CELL_ISO_DATE
                                            : CELL_TEXT;
    int64_t number = style ? strtoll(style, NULL, 10) : 0;
    sheet->format = number >= 0 && number < sheet->book->formats.count ? sheet->book->formats.items[number] : "General";
    sheet->value.count = 0;
    buffer_append(&sheet->value, "", 0);
    sheet->has_formula = false;
}

/* Appends what the cell shows, or returns why it cannot. */
static const char *append_shown(SheetReader *sheet, Buffer *text)
{
    const Workbook *book = sheet->book;
    const char *value = sheet->value.items;
    /* Libraries cannot calculate, and store nothing or 0. */
    if (sheet->has_formula && sheet->type == CELL_NUMBER && (!*value || (book->is_uncalculated && equal(value, "0"))))
        return "its formula has never been calculated; open the workbook in a spreadsheet program, and save it";
    if (!*value)
        return NULL;
    char *end = NULL;
    double number = sheet->type == CELL_ISO_DATE ? iso_date_serial(value, book->counts_from_1904) : strtod(value, &end);
    if (sheet->type == CELL_SHARED) {
        if (!(number >= 0 && number < (double)book->string_starts.count) || end == value)
            return "the workbook is damaged, and lacks this cell's text";
        const char *shared = book->strings.items + book->string_starts.items[(int64_t)number];
        buffer_append(text, shared, (int64_t)strlen(shared));
    } else if (sheet->type == CELL_BOOLEAN) {
        buffer_printf(text, "%s", equal(value, "1") || equal(value, "true") ? "TRUE" : "FALSE");
    } else if (isfinite(number) && (sheet->type == CELL_NUMBER     ? !*end
                                    : sheet->type == CELL_ISO_DATE ? !equal(sheet->format, "General")
                                                                   : false)) {
        format_number(text, number, sheet->format, book->counts_from_1904);
    } else {
        unescape_text(&sheet->value, 0);
        buffer_append(text, sheet->value.items, sheet->value.count);
    }
    return NULL;
}

static void end_cell(SheetReader *sheet)
{
    if (sheet->column < 0 || (sheet->value.count == 0 && !sheet->has_formula))
        return;
    while (sheet->columns.count <= sheet->column)
        ARRAY_PUSH(&sheet->columns, (Column){0});
    Buffer *text = &sheet->columns.items[sheet->column].text;
    text->count = 0;
    const char *why = append_shown(sheet, text);
    sheet->row_bytes += text->count;
    if (why || sheet->row_bytes > LONGEST_ROW)
        refuse_cell(sheet, why ? why : "the row is longer than 64 MiB, the limit");
    if (text->count > 0)
        sheet->width = (int32_t)max64(sheet->width, sheet->column + 1);
}

static void on_start(void *context, const char *element, const char **attributes)
{
    SheetReader *sheet = context;
    if (sheet->ended)
        return;
    if (equal(element, "c"))
        start_cell(sheet, attributes);
    else if (equal(element, "v"))
        sheet->in_value = true;
    else if (equal(element, "f"))
        sheet->has_formula = true;
    else if (equal(element, "row"))
        start_row(sheet, xml_attribute(attributes, "r"));
    else
        rich_text_event(&sheet->inline_text, element, true);
}

static void on_end(void *context, const char *element)
{
    SheetReader *sheet = context;
    if (sheet->ended)
        return;
    sheet->in_value = false;
    if (equal(element, "c"))
        end_cell(sheet);
    else if (equal(element, "row"))
        end_row(sheet);
    else if (equal(element, "sheetData"))
        sheet->ended = true;
    else
        rich_text_event(&sheet->inline_text, element, false);
}

static void on_text(void *context, const char *text, int length)
{
    SheetReader *sheet = context;
    if (sheet->in_value || sheet->inline_text.in_text)
        buffer_append(&sheet->value, text, length);
}

SheetReader *sheet_open(const char *path, const char *name, Error *err)
{
    AUTO(SheetReader) *sheet = NEW(SheetReader);
    Workbook *book = workbook_open(path, name);
    *sheet = (SheetReader){book, string_copy(name), .column = -1};
    const SheetEntry *entry = workbook_choose_sheet(book, name);
    if (entry && find_merges(sheet, entry->member) && workbook_load_shared(book))
        sheet->part =
            part_open(&book->package, entry->member, (XmlHandlers){on_start, on_end, on_text}, sheet, &book->problem);
    if (!sheet->part)
        *err = book->problem;
    return sheet->part ? TAKE(sheet) : NULL;
}

bool sheet_block(SheetReader *sheet, Buffer *out, Error *err)
{
    sheet->out = out;
    buffer_append(out, "", 0);
    for (int64_t goal = out->count + BLOCK; !sheet->ended && out->count < goal;)
        if (!part_parse_block(sheet->part))
            sheet->ended = true;
    if (sheet->book->problem.kind != ERROR_NONE)
        *err = sheet->book->problem;
    return sheet->book->problem.kind == ERROR_NONE;
}

int64_t sheet_estimate(const SheetReader *sheet, int64_t so_far)
{
    return (int64_t)((double)so_far * (double)sheet->xml_bytes / (double)max64(part_bytes_read(sheet->part), 1));
}
