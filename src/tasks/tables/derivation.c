#include "tasks/tables/derivation.h"

#include <math.h>

#include "base/words.h"
#include "tasks/tables/selection.h"

enum { LIKELY_ROWS = 10 }; /* a cell in a later one of rows_by_priority() may well equal the answer by chance */

/* The rows that a computed answer may be over, in the order in which they are tried: the candidates, or those that
 * match at least so well. */
enum { CANDIDATES = -1 };
static const int FILTERS[] = {CANDIDATES, ROW_BEST, ROW_STRONG, ROW_UNMATCHED, ROW_MATCHED};

static Coordinates cells_passing(const Query *query, int filter, int64_t column)
{
    Coordinates cells = {0};
    for (int64_t row = 0; row < query->index->table->rows; row++)
        if (filter == CANDIDATES ? query->is_candidate[row] : query->rows[row] >= filter)
            ARRAY_PUSH(&cells, (Coordinate){(int32_t)row, (int32_t)column});
    return cells;
}

static bool find_count(const Query *query, double number, Derivation *found)
{
    for (const int *filter = FILTERS; filter < FILTERS + COUNT_OF(FILTERS); filter++) {
        Coordinates cells = cells_passing(query, *filter, query->asked);
        if ((double)cells.count == number) {
            *found = (Derivation){cells, OPERATOR_COUNT};
            return true;
        }
        free(cells.items);
    }
    return false;
}

/* SUM or AVERAGE if that gives the number, and otherwise NONE. */
static Operator arithmetic_giving(TableIndex *index, const Coordinates *cells, double number)
{
    double sum = 0;
    for (int64_t i = 0; i < cells->count; i++) {
        const ColumnValues *values = index_values(index, cells->items[i].column);
        sum += values->fields == IS_NUMBER ? values->keys[cells->items[i].row] : NAN;
    }
    if (cells->count < 2 || number == 0)
        return OPERATOR_NONE;
    if (fabs(sum / number - 1) < 1e-6)
        return OPERATOR_SUM;
    return fabs(sum / (double)cells->count / number - 1) < 1e-3 ? OPERATOR_AVERAGE : OPERATOR_NONE;
}

/* Only in the columns that the question names. */
static bool find_arithmetic(const Query *query, double number, Derivation *found)
{
    for (int64_t c = 0; c < query->index->table->columns; c++)
        for (const int *filter = FILTERS; query->columns[c].header && filter < FILTERS + COUNT_OF(FILTERS); filter++) {
            Coordinates cells = cells_passing(query, *filter, c);
            Operator aggregation = arithmetic_giving(query->index, &cells, number);
            if (aggregation != OPERATOR_NONE) {
                *found = (Derivation){cells, aggregation};
                return true;
            }
            free(cells.items);
        }
    return false;
}

/* A number that might be a count is taken for a cell only in a named column, or in the one row that matches best. */
static bool is_credible(const Query *query, Coordinate cell, bool might_count)
{
    return !might_count || query->columns[cell.column].header ||
           (query->best_rows == 1 && query->first_best == cell.row);
}

static bool find_cell_in_likely_rows(const Query *query, const char *answer, bool might_count, Derivation *found)
{
    AUTO_FREE Ids rows = rows_by_priority(query), columns = columns_by_priority(query, false);
    AUTO_FREE char *wanted = answer_normalised(answer);
    for (int64_t r = 0; r < min64(rows.count, LIKELY_ROWS) && *wanted; r++)
        for (int64_t c = 0; c < columns.count; c++) {
            Coordinate cell = {rows.items[r], columns.items[c]};
            AUTO_FREE char *text = answer_normalised(table_cell(query->index->table, cell.row, cell.column));
            if (equal(text, wanted) && is_credible(query, cell, might_count)) {
                ARRAY_PUSH(&found->cells, cell);
                return true;
            }
        }
    return false;
}

bool asks_how_many(const char *question)
{
    return strcasestr(question, "how many") || strcasestr(question, "number of");
}

static Derivation as_given(const Question *question, Operator aggregation)
{
    Derivation given = {.aggregation = aggregation};
    for (int64_t i = 0; i < question->cells.count; i++)
        ARRAY_PUSH(&given.cells, question->cells.items[i]);
    return given;
}

Derivation derive_answer(const Query *query, const Question *question, bool aggregates)
{
    const Coordinates *given = &question->cells;
    double number = aggregates ? question->labels.number : NAN;
    Derivation found = {0};
    if (question->labels.aggregation > OPERATOR_NONE)
        return aggregates ? as_given(question, question->labels.aggregation) : found;
    if (given->count > 0 && (isnan(number) || question->labels.aggregation == OPERATOR_NONE))
        return as_given(question, OPERATOR_NONE);
    if (given->count > 1) {
        Operator aggregation =
            (double)given->count == number ? OPERATOR_COUNT : arithmetic_giving(query->index, given, number);
        return aggregation == OPERATOR_NONE ? found : as_given(question, aggregation);
    }

    bool is_whole = number >= 0 && number <= (double)query->index->table->rows && number == floor(number);
    bool might_count = is_whole && asks_how_many(question->text);
    if (might_count && number > 1 && find_count(query, number, &found)) /* many a filter passes one row by chance */
        return found;
    if (given->count == 1 && is_credible(query, given->items[0], might_count))
        return as_given(question, OPERATOR_NONE);
    bool is_sought = given->count == 0 && question->answers.count == 1;
    if (is_sought && find_cell_in_likely_rows(query, question->answers.items[0], might_count, &found))
        return found;
    if (!isnan(number) && !find_arithmetic(query, number, &found) && is_whole && number > 0)
        find_count(query, number, &found);
    return found;
}
