/* A label alone proves nothing, since a company may be called Total. The row's numbers must bear it out. */
#include "tasks/tables/summary_rows.h"

#include <math.h>

#include "base/words.h"
#include "tasks/tables/notation.h"

enum { ROWS_SAMPLED = 32, LONGEST_UNIT = 24, LONGEST_LABEL = 60 };

typedef enum { ROW_DATA, ROW_MAYBE_SUMMARY, ROW_SUMMARY } RowRole;

/* ---- Below the header ---- */

static bool is_bracketed(const char *cell)
{
    return (*cell == '(' && ends_with(cell, ")")) || (*cell == '[' && ends_with(cell, "]"));
}

/* Unlike cell_is_missing(), this takes % and $ for text. */
static bool says_nothing(const char *cell)
{
    return !*cell || word_is_among(cell, strlen(cell), "- – — ? n/a na nan none null #n/a");
}

/* Whether the cells below the first row are numbers or dates, with at least two to show it. */
static bool has_values(const Table *table, int64_t column)
{
    int64_t values = 0;
    for (int64_t row = 1; row < min64(table->rows, ROWS_SAMPLED); row++) {
        const char *cell = table_cell(table, row, column);
        if (!cell_is_missing(cell) && !(*cell >= '0' && *cell <= '9') && isnan(cell_number(cell, (Notation){0})))
            return false;
        values += !cell_is_missing(cell);
    }
    return values >= 2;
}

/* Whether the first row has short words above values, and nothing of its own above text. */
static bool starts_with_units(const Table *table)
{
    int64_t units = 0;
    for (int64_t c = 0; c < table->columns; c++) {
        const char *cell = table_cell(table, 0, c);
        if (says_nothing(cell) || equal(cell, table_cell(table, HEADER_ROW, c)))
            continue;
        bool is_word = !(*cell >= '0' && *cell <= '9') && isnan(cell_number(cell, (Notation){0}));
        if (is_word && strlen(cell) <= LONGEST_UNIT && has_values(table, c))
            units++;
        else if (!(is_word && is_bracketed(cell)) && !word_is_among(cell, strlen(cell), "unit units text"))
            return false;
    }
    return units > 0 && table->columns > 1;
}

/* Whether a name spans several columns, which the first row tells apart, as "Sales" may span 2023 and 2024. */
static bool starts_with_subheader(const Table *table)
{
    int64_t spanned = 0, alone = 0;
    for (int64_t c = 0; c < table->columns; c++) {
        const char *name = table_cell(table, HEADER_ROW, c), *cell = table_cell(table, 0, c);
        bool spans = *name && c + 1 < table->columns && !*table_cell(table, HEADER_ROW, c + 1);
        bool is_alone = !*cell || equal(cell, name);
        if (!*table_cell(table, 1, c) || (c > 0 && !*name ? is_alone : !spans && !is_alone))
            return false;
        spanned += c > 0 && !*name;
        alone += is_alone;
    }
    return spanned > 0 && alone > 0;
}

/* The header's cells, each with a NUL after it, joined with those of the first row. */
static Buffer joined_header(const Table *table)
{
    Buffer header = {0};
    const char *group = "";
    for (int64_t c = 0; c < table->columns; c++) {
        const char *name = table_cell(table, HEADER_ROW, c), *cell = table_cell(table, 0, c);
        group = *name ? name : group;
        cell = equal(cell, name) ? "" : cell;
        buffer_printf(&header, "%s%s%s", group, *group && *cell ? " " : "", cell);
        buffer_append(&header, "", 1);
    }
    return header;
}

/* ---- Totals ---- */

static const char LABELS[] = "total totals subtotal sub-total sum overall average mean avg gesamt summe insgesamt "
                             "totaal totale somme suma totalt razem Итого Всего 合计 总计 合計";

/* "Total", "Grand total:" or "North Total". */
static bool is_label(const char *cell)
{
    size_t first = strcspn(cell, " :"), end = strnlen(cell, LONGEST_LABEL + 1);
    if (first < 3 || end > LONGEST_LABEL || (*cell >= '0' && *cell <= '9' && first == end))
        return false;
    end -= cell[end - 1] == ':';
    const char *space = memrchr(cell, ' ', end);
    return (strchr("TtSsOoAaMmGgIiRr\xd0\xe5\xe6", *cell) && word_is_among(cell, first, LABELS)) ||
           (space && (space[1] | 0x20) == 't' && word_is_among(space + 1, cell + end - space - 1, LABELS));
}

/* Only the last row may lack a label, and then it has no other words either. */
static bool may_be_summary(const Table *table, int64_t row)
{
    int64_t first = 0;
    while (first + 1 < table->columns && !*table_cell(table, row, first))
        first++;
    if (is_label(table_cell(table, row, first)))
        return true;
    for (int64_t c = first; row == table->rows - 1 && c < table->columns; c++)
        if (*table_cell(table, row, c) && isnan(cell_number(table_cell(table, row, c), (Notation){0})))
            return false;
    return row == table->rows - 1 && row >= 3 && first > 0;
}

typedef struct {
    double sum, count;
} Tally;

/* Half of the last digit that the cell shows, if it has decimals. */
static double rounding_of(const char *cell, Notation notation)
{
    const char *point = strrchr(cell, notation.decimal_comma ? ',' : '.');
    return point ? 0.5 * pow(10, -(double)strspn(point + 1, "0123456789")) : 0;
}

/* Each number that was added may have been rounded for show. */
static bool summarises(const char *cell, Notation notation, Tally tally, bool may_be_mean)
{
    double value = cell_number(cell, notation), rounding = rounding_of(cell, notation);
    if (tally.count == 0 || value == 0)
        return false;
    if (may_be_mean)
        return tally.count > 1 && fabs(value - tally.sum / tally.count) <= (rounding ? 2 * rounding : 0.5);
    return fabs(value - tally.sum) <= rounding * (1 + tally.count) + 1e-9 * fabs(value);
}

static bool names_mean(const Table *table, int64_t row)
{
    const char *label = table_cell(table, row, 0);
    return word_is_among(label, strcspn(label, " :"), "average mean avg");
}

/* Confirms the rows that summarise this column: all of it, or the rows since the summary before. */
static void check_column(const Table *table, int64_t column, RowRole *roles, const Ids *suspects)
{
    Notation notation = column_notation(table, column);
    AUTO_FREE Tally *above = NEW_ARRAY(Tally, suspects->count + 1);
    Tally all = {0};
    for (int64_t row = 0, next = 0; row < table->rows; row++) {
        next += next < suspects->count && suspects->items[next] == row;
        double value = roles[row] == ROW_DATA ? cell_number(table_cell(table, row, column), notation) : NAN;
        if (isnan(value))
            continue;
        above[next] = (Tally){above[next].sum + value, above[next].count + 1};
        all = (Tally){all.sum + value, all.count + 1};
    }
    for (int64_t i = 0; i < suspects->count; i++) {
        int64_t row = suspects->items[i];
        const char *cell = table_cell(table, row, column), *label = table_cell(table, row, 0);
        bool is_mean = names_mean(table, row);
        int fewest = word_is_among(label, strcspn(label, " :"), LABELS) ? 2 : 1; /* a group may be one row */
        /* A last row called Total may also count rows that are not listed. */
        bool exceeds_all = row == table->rows - 1 && all.count > 2 && word_is_among(label, strlen(label), "total") &&
                           all.sum > 0 && cell_number(cell, notation) > all.sum;
        if (exceeds_all || (all.count > 1 && summarises(cell, notation, all, is_mean)) ||
            (above[i].count >= fewest && summarises(cell, notation, above[i], is_mean)))
            roles[row] = ROW_SUMMARY;
    }
}

static bool has_only_label(const Table *table, int64_t row)
{
    for (int64_t c = 1; c < table->columns; c++)
        if (*table_cell(table, row, c))
            return false;
    const char *label = table_cell(table, row, 0);
    return table->columns > 1 && word_is_among(label, strcspn(label, ":"), "total totals");
}

static void find_totals(const Table *table, RowRole *roles)
{
    AUTO_FREE Ids suspects = {0};
    for (int32_t row = 0; row < table->rows; row++) {
        if (roles[row] == ROW_DATA && may_be_summary(table, row)) {
            roles[row] = row == table->rows - 1 && has_only_label(table, row) ? ROW_SUMMARY : ROW_MAYBE_SUMMARY;
            ARRAY_PUSH(&suspects, row);
        }
    }
    for (int64_t c = 0; c < table->columns; c++) {
        bool has_number = false;
        for (int64_t i = 0; i < suspects.count && !has_number; i++)
            has_number = roles[suspects.items[i]] == ROW_MAYBE_SUMMARY &&
                         !isnan(cell_number(table_cell(table, suspects.items[i], c), (Notation){0}));
        if (has_number)
            check_column(table, c, roles, &suspects);
    }
}

/* ---- Dropping them ---- */

static int by_number(const void *a, const void *b)
{
    return *(const int32_t *)a - *(const int32_t *)b;
}

/* Leaves the text that a file without those rows would give. `text` has the header, and is taken. */
static void keep_data(Table *table, const RowRole *roles, Buffer text)
{
    AUTO_FREE Ids dropped = {0};
    ARRAY_RESERVE(&text, table->text.count);
    int64_t kept = 0;
    for (int64_t at = 0; kept < table->columns; at += (int64_t)strlen(text.items + at) + 1)
        table->starts.items[kept++] = (int32_t)at;
    for (int32_t row = 0; row < table->rows; row++) {
        if (roles[row] == ROW_SUMMARY)
            ARRAY_PUSH(&dropped, table_file_coordinate(table, (Coordinate){row, 0}).row);
        for (int64_t c = 0; roles[row] != ROW_SUMMARY && c < table->columns; c++) {
            const char *cell = table_cell(table, row, c);
            table->starts.items[kept++] = (int32_t)text.count;
            buffer_append(&text, cell, (int64_t)strlen(cell) + 1);
        }
    }
    free(table->text.items);
    table->text = text;
    table->starts.count = kept;
    table->rows -= table->summary_rows = dropped.count;
    ids_append(&table->skipped_rows, dropped.items, dropped.count);
    qsort(table->skipped_rows.items, table->skipped_rows.count, sizeof(int32_t), by_number);
}

void drop_summary_rows(Table *table)
{
    if (table->rows < 2)
        return;
    AUTO_FREE RowRole *roles = NEW_ARRAY(RowRole, table->rows);
    bool has_subheader = starts_with_subheader(table);
    roles[0] = has_subheader || starts_with_units(table) ? ROW_SUMMARY : ROW_DATA;
    find_totals(table, roles);
    int64_t count = 0;
    for (int64_t row = 0; row < table->rows; row++)
        count += roles[row] == ROW_SUMMARY;
    if (count == 0 || count == table->rows)
        return;
    Buffer header = has_subheader ? joined_header(table) : (Buffer){0};
    buffer_append(&header, table->text.items, has_subheader ? 0 : table->starts.items[table->columns]);
    keep_data(table, roles, header);
}
