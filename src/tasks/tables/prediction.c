#include "tasks/tables/prediction.h"

#include <math.h>

#include "base/words.h"
#include "tasks/tables/notation.h"

const char *const operator_names[OPERATORS] = {"NONE", "SUM", "AVERAGE", "COUNT"};

void table_answer_free(TableAnswer *answer)
{
    free(answer->cells.items);
    strings_free(&answer->items);
    free(answer->probabilities.items);
    free(answer->doubt);
}

static double sum_of(const Coordinates *cells, const Table *table)
{
    Notation notation = {0};
    double sum = 0;
    for (int64_t column = 0; column < table->columns; column++)
        for (int64_t i = 0, seen = 0; i < cells->count; i++) {
            if (cells->items[i].column != column)
                continue;
            notation = seen++ ? notation : column_notation(table, column);
            sum += cell_number(table_cell(table, cells->items[i].row, column), notation);
        }
    return sum;
}

/* As a spreadsheet's sums and averages do. */
static void pass_over_blanks(Coordinates *cells, const Table *table)
{
    int64_t kept = 0;
    for (int64_t i = 0; i < cells->count; i++)
        if (!cell_is_missing(table_cell(table, cells->items[i].row, cells->items[i].column)))
            cells->items[kept++] = cells->items[i];
    cells->count = kept;
}

void table_answer_compute(TableAnswer *answer, const Table *table)
{
    bool adds = answer->aggregation == OPERATOR_SUM || answer->aggregation == OPERATOR_AVERAGE;
    if (adds)
        pass_over_blanks(&answer->cells, table);
    int64_t count = answer->cells.count;
    double sum = adds ? sum_of(&answer->cells, table) : 0;
    answer->lacks_numbers = adds && !isfinite(sum);
    if (answer->aggregation == OPERATOR_COUNT)
        ARRAY_PUSH(&answer->items, string_format("%" PRId64, count));
    else if (adds && count > 0 && isfinite(sum)) /* 15 digits hide the rounding of 0.1 + 0.2 */
        ARRAY_PUSH(&answer->items,
                   string_format("%.15g", answer->aggregation == OPERATOR_SUM ? sum : sum / (double)count));
    else
        for (int64_t i = 0; i < count; i++)
            ARRAY_PUSH(&answer->items,
                       string_copy(table_cell(table, answer->cells.items[i].row, answer->cells.items[i].column)));
}

char *table_answer_text(const TableAnswer *answer)
{
    Buffer text = {0};
    buffer_append(&text, "", 0);
    for (int64_t i = 0; i < answer->items.count; i++)
        buffer_printf(&text, "%s%s", i ? ", " : "", answer->items.items[i]);
    return text.items;
}

char *table_answer_basis(const TableAnswer *answer, const Table *table)
{
    Buffer text = {0};
    bool covers_all = answer->rows_inferred > 0 && answer->rows_read + answer->rows_inferred == table->rows;
    buffer_printf(&text, "%s: the model read %" PRId64 " of its %" PRId64 " rows",
                  covers_all ? "this covers the whole table" : "this rests on part of the table", answer->rows_read,
                  table->rows);
    if (answer->columns_read < table->columns)
        buffer_printf(&text, " and %" PRId64 " of its %" PRId64 " columns", answer->columns_read, table->columns);
    if (answer->rows_inferred > 0)
        buffer_printf(&text, ", and its choice was applied to the others that match the question in the same way");
    return text.items;
}

Json *coordinates_json(const Coordinates *cells)
{
    Json *list = json_new_array();
    for (int64_t i = 0; i < cells->count; i++) {
        Json *pair = json_push(list, json_new_array());
        json_push(pair, json_new_integer(cells->items[i].row));
        json_push(pair, json_new_integer(cells->items[i].column));
    }
    return list;
}

Json *table_answer_json(const TableAnswer *answer)
{
    AUTO_FREE char *text = table_answer_text(answer);
    Json *object = json_new_object();
    json_set(object, "answer", json_new_string(text));
    json_set(object, "operator", json_new_string(operator_names[answer->aggregation]));
    json_set(object, "coordinates", coordinates_json(&answer->cells));
    json_set(object, "doubt", answer->doubt ? json_new_string(answer->doubt) : NULL);
    json_set(object, "partial", json_new_bool(answer->is_partial));
    json_set(object, "rows_read", json_new_integer(answer->rows_read));
    return object;
}
