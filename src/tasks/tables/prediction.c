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

void table_answer_compute(TableAnswer *answer, const Table *table)
{
    int64_t count = answer->cells.count;
    bool adds = answer->aggregation == OPERATOR_SUM || answer->aggregation == OPERATOR_AVERAGE;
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

static int32_t largest(const float *logits, int32_t count)
{
    int32_t best = 0;
    for (int32_t i = 1; i < count; i++)
        best = logits[i] > logits[best] ? i : best;
    return best;
}

/* The tokens come cell by cell, so the last one has the last row. */
static void select_cells(TableAnswer *answer, int64_t columns, const TableToken *tokens, const float *logits,
                         int64_t count)
{
    int64_t cells = tokens[count - 1].types[TOKEN_ROW] * columns;
    AUTO_FREE int32_t *sizes = NEW_ARRAY(int32_t, cells + 1);
    double *means = answer->probabilities.items = NEW_ARRAY(double, cells + 1);
    answer->probabilities.count = answer->probabilities.capacity = cells;
    for (int64_t i = 0; i < count; i++) {
        int64_t row = tokens[i].types[TOKEN_ROW] - 1, cell = row * columns + tokens[i].types[TOKEN_COLUMN] - 1;
        if (row >= 0)
            means[cell] += (1 / (1 + exp(-(double)logits[i])) - means[cell]) / ++sizes[cell];
    }
    for (int64_t cell = 0; cell < cells; cell++)
        if (means[cell] > 0.5)
            ARRAY_PUSH(&answer->cells, (Coordinate){(int32_t)(cell / columns), (int32_t)(cell % columns)});
}

TableAnswer table_answer_of(const Model *model, const Table *table, const Batch *batch, const TableLogits *logits,
                            int64_t e)
{
    TableAnswer answer = {0};
    int32_t classes = table_traits(model)->classes, operators = table_traits(model)->operators;
    if (classes > 0) {
        answer.class_index = largest(logits->classes.items + e * classes, classes);
        ARRAY_PUSH(&answer.items, classes == 2 ? string_copy(answer.class_index ? "true" : "false")
                                               : string_format("%d", answer.class_index));
        return answer;
    }
    int64_t first = batch->source_offsets.items[e], count = batch->source_offsets.items[e + 1] - first;
    select_cells(&answer, table->columns, batch_table_tokens(batch) + first, logits->tokens.items + first, count);
    if (operators > 0)
        answer.aggregation = (Operator)largest(logits->operators.items + e * operators, operators);
    table_answer_compute(&answer, table);
    return answer;
}

char *table_answer_text(const TableAnswer *answer)
{
    Buffer text = {0};
    buffer_append(&text, "", 0);
    for (int64_t i = 0; i < answer->items.count; i++)
        buffer_printf(&text, "%s%s", i ? ", " : "", answer->items.items[i]);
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
    return object;
}
