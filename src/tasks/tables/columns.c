#include "tasks/tables/columns.h"

#include <math.h>

#include "base/checksum.h"
#include "base/json.h"
#include "base/words.h"
#include "tasks/tables/answers.h"
#include "tasks/tables/quantities.h"
#include "tokenizer/characters.h"

enum { LONGEST_QUOTE = 60 }; /* bytes */

void columns_free(Columns *columns)
{
    for (int64_t c = 0; c < columns->table->columns; c++) {
        free(columns->items[c].name);
        free(columns->items[c].keys);
        free(columns->items[c].values);
    }
    free(columns->items);
}

char *quotable(const char *text)
{
    AUTO_FREE Buffer line = {0};
    for (size_t length; *(text += strspn(text, " \t\r\n")) && line.count <= LONGEST_QUOTE; text += length) {
        length = strcspn(text, " \t\r\n");
        buffer_append(&line, " ", line.count > 0);
        buffer_append(&line, text, (int64_t)length);
    }
    return line.count <= LONGEST_QUOTE ? TAKE(line.items) : NULL;
}

/* "Unit_Price (USD)" is asked for as "unit price". */
static char *spoken_name(const char *header, bool whole)
{
    AUTO_FREE char *name = whole ? text_folded(header) : answer_normalised(header);
    for (char *mark = name; (mark = strchr(mark, '_'));)
        *mark = ' ';
    return cell_is_missing(name) ? NULL : quotable(name);
}

bool column_is_called(const Column *column, const char *words)
{
    const char *name = column->name ? column->name : "";
    for (size_t length; *(name += strspn(name, " .#")); name += length) {
        length = strcspn(name, " .#");
        if (word_is_among(name, length, words))
            return true;
    }
    return false;
}

static bool read_numbers(Column *column, const Table *table, int64_t c, Notation notation)
{
    for (int64_t row = 0; row < table->rows; row++) {
        column->values[row] = column->keys[row] ? cell_number(table_cell(table, row, c), notation) : NAN;
        if (column->keys[row] && isnan(column->values[row]))
            return false;
    }
    for (int64_t row = 0; row < table->rows; row++) /* 5 equals 5.0 */
        if (column->keys[row])
            column->keys[row] = checksum_of(&(double){column->values[row] + 0.0}, sizeof(double)) | 1;
    return true;
}

/* Each cell must be one date with a year, and all as precise as each other. */
static bool read_dates(Column *column, const Table *table, int64_t c, Notation notation)
{
    AUTO_FREE Quantities found = {0};
    unsigned fields = 0;
    for (int64_t row = 0; row < table->rows; row++) {
        column->values[row] = NAN;
        if (!column->keys[row])
            continue;
        found.count = 0;
        quantities_find(table_cell(table, row, c), LINEAGE_PAWL, notation, &found);
        if (found.count != 1 || !(found.items[0].fields & HAS_YEAR) || (fields && found.items[0].fields != fields))
            return false;
        fields = found.items[0].fields;
        column->values[row] = quantity_key(found.items[0], fields);
    }
    return true;
}

static ColumnKind kind_of_numbers(const Column *column, const Table *table, int64_t c)
{
    bool years = true, padded = false;
    for (int64_t row = 0; row < table->rows; row++) {
        const char *cell = table_cell(table, row, c);
        years &= !column->keys[row] || (strlen(cell) == 4 && column->values[row] >= 1700 && column->values[row] < 2100);
        padded |= cell[0] == '0' && cell[1] >= '0' && cell[1] <= '9';
    }
    bool names_rows = !strstr(column->name, " of ") &&
                      column_is_called(column, "id no nr number code zip postcode phone sku isbn index rank "
                                               "ranking pos position place seed pick round week game episode");
    return padded || names_rows ? COLUMN_CODES : years ? COLUMN_DATES : COLUMN_AMOUNTS;
}

static void read_column(Column *column, const Table *table, int64_t c)
{
    column->keys = NEW_ARRAY(uint64_t, table->rows);
    column->values = NEW_ARRAY(double, table->rows);
    int64_t filled = 0;
    for (int64_t row = 0; row < table->rows; row++) {
        const char *cell = table_cell(table, row, c);
        AUTO_FREE char *plain = cell_is_missing(cell) ? NULL : text_folded(cell);
        column->keys[row] = plain ? checksum_of(plain, (int64_t)strlen(plain)) | 1 : 0;
        filled += plain != NULL;
    }
    Notation notation = column_notation(table, c);
    if (filled > 0)
        column->kind = read_numbers(column, table, c, notation) ? kind_of_numbers(column, table, c)
                       : read_dates(column, table, c, notation) ? COLUMN_DATES
                                                                : COLUMN_TEXT;
}

/* Columns that differ only in their brackets keep them. Those that still share a name lose it. */
static void name_columns(Columns *columns)
{
    const Table *table = columns->table;
    for (int whole = 0; whole < 2; whole++) {
        AUTO(Json) *uses = json_new_object();
        AUTO_STRINGS names = {0};
        for (int64_t c = 0; c < table->columns; c++) {
            ARRAY_PUSH(&names, spoken_name(table_cell(table, HEADER_ROW, c), whole));
            if (names.items[c])
                json_set(uses, names.items[c], json_new_bool(json_has(uses, names.items[c])));
        }
        for (int64_t c = 0; c < table->columns; c++)
            if (!columns->items[c].name && names.items[c] && !json_as_bool(json_get(uses, names.items[c]), true))
                columns->items[c].name = TAKE(names.items[c]);
    }
}

/* How many different values of the column are words that a question could quote. */
static int64_t count_names(const Column *column, const Table *table, int64_t c)
{
    AUTO_HASH_SET distinct = {0};
    for (int64_t row = 0; row < table->rows; row++) {
        const char *cell = table_cell(table, row, c);
        if (column->keys[row] && strlen(cell) <= LONGEST_QUOTE && (*cell < '0' || *cell > '9'))
            hash_set_add(&distinct, column->keys[row]);
    }
    return distinct.count;
}

Columns columns_of(const Table *table)
{
    Columns columns = {table, NEW_ARRAY(Column, table->columns), .subject = -1};
    name_columns(&columns);
    int64_t most = 1;
    for (int64_t c = 0; c < table->columns; c++) {
        Column *column = &columns.items[c];
        if (column->name)
            read_column(column, table, c);
        int64_t names = column->kind == COLUMN_TEXT ? count_names(column, table, c) : 0;
        if (4 * names > 5 * most) { /* the leftmost wins a near tie */
            columns.subject = c;
            most = names;
        }
    }
    return columns;
}
