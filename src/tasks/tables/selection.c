#include "tasks/tables/selection.h"

#include <math.h>
#include <string.h>

static int64_t place_of(const Ids *ids, int64_t id)
{
    int64_t place = 0;
    while (place < ids->count && ids->items[place] != id)
        place++;
    return place;
}

void ids_add_once(Ids *ids, int64_t id)
{
    if (place_of(ids, id) == ids->count)
        ARRAY_PUSH(ids, (int32_t)id);
}

void ids_put_first(Ids *ids, int64_t id)
{
    ids_add_once(ids, id);
    memmove(ids->items + 1, ids->items, place_of(ids, id) * sizeof *ids->items);
    ids->items[0] = (int32_t)id;
}

/* The ids with the largest keys so far, in order. The earlier wins a tie. */
typedef struct {
    struct {
        double key;
        int64_t id;
    } * items;
    int64_t count, capacity;
} TopK;

static TopK top_k(int64_t k)
{
    TopK top = {.capacity = k};
    top.items = allocate(k + 1, sizeof *top.items);
    return top;
}

static inline void offer(TopK *top, int64_t id, double key)
{
    if (isnan(key))
        return;
    int64_t place = top->count;
    for (; place > 0 && top->items[place - 1].key < key; place--)
        top->items[place] = top->items[place - 1];
    top->items[place].key = key;
    top->items[place].id = id;
    top->count += top->count < top->capacity;
}

typedef struct {
    const Query *query;
    Ids rows;
} Choice;

static void want(Choice *choice, int64_t row)
{
    const TableIndex *index = choice->query->index;
    if (row >= 0 && row < index->table->rows && choice->rows.count < index->rules.rows)
        ids_add_once(&choice->rows, row);
}

static void want_top(Choice *choice, const TopK *top, int64_t count)
{
    for (int64_t i = 0; i < min64(count, top->count); i++)
        want(choice, top->items[i].id);
}

/* The rows with the `count` largest and smallest values of a column, among those that match at least so well. */
static void want_extremes(Choice *choice, int64_t column, RowMatch least, int64_t count)
{
    const Query *query = choice->query;
    const double *keys = column < 0 ? NULL : index_values(query->index, column)->keys;
    AUTO_FREE TopK largest = top_k(count), smallest = top_k(count);
    for (int64_t row = 0; keys && row < query->index->table->rows; row++)
        if (query->rows[row] >= least) {
            offer(&largest, row, keys[row]);
            offer(&smallest, row, -keys[row]);
        }
    want_top(choice, &largest, count);
    want_top(choice, &smallest, count);
}

static void want_neighbours(Choice *choice, const TopK *matching, int64_t count)
{
    for (int64_t i = 0; i < min64(count, matching->count); i++)
        if (choice->query->rows[matching->items[i].id] >= ROW_STRONG) {
            want(choice, matching->items[i].id + 1);
            want(choice, matching->items[i].id - 1);
        }
}

static void want_previous(Choice *choice, int64_t count)
{
    const Coordinates *previous = choice->query->previous;
    for (int64_t i = 0; previous && i < min64(count, previous->count); i++)
        want(choice, previous->items[i].row);
}

/* Each kind of row has a turn before any has many, so that even a short window has a candidate for each kind of
 * question. Where the answer is a list, the window has at least two of its rows. */
Ids rows_by_priority(const Query *query)
{
    const Table *table = query->index->table;
    int64_t most = query->index->rules.rows;
    Choice choice = {.query = query};
    AUTO_FREE TopK matching = top_k(most), candidates = top_k(most);
    for (int64_t row = 0; row < table->rows; row++) {
        offer(&matching, row, query->scores[row].relevance > 0 ? query->scores[row].relevance : NAN);
        offer(&candidates, row, query->is_narrowed && query->is_candidate[row] ? query->scores[row].relevance : NAN);
    }
    want_top(&choice, &candidates, 2);
    want(&choice, query->first_best);
    want_top(&choice, &matching, 2);
    want_previous(&choice, 2);
    want_extremes(&choice, query->compared, ROW_STRONG, 1);
    want_extremes(&choice, query->compared, ROW_UNMATCHED, 1);
    want_neighbours(&choice, &matching, 1);
    want(&choice, 0);
    want(&choice, table->rows - 1);
    want(&choice, query->last_best);
    want(&choice, query->reference);
    want_top(&choice, &candidates, 4);

    want_top(&choice, &matching, 6);
    want_previous(&choice, 8);
    want_neighbours(&choice, &matching, 2);
    want_extremes(&choice, query->compared, ROW_STRONG, 2);
    want_extremes(&choice, query->compared, ROW_UNMATCHED, 2);
    want(&choice, 1);
    AUTO_FREE Ids columns = columns_by_priority(query, false);
    for (int64_t i = 0; i < columns.count; i++)
        if (table->rows <= LONG_TABLE || query->index->values[columns.items[i]].is_known)
            want_extremes(&choice, columns.items[i], ROW_UNMATCHED, 1);

    want(&choice, table->rows - 2);
    want_previous(&choice, most);
    want_top(&choice, &matching, 12);
    want_neighbours(&choice, &matching, 4);
    want_top(&choice, &candidates, 12);
    want_top(&choice, &matching, most);
    for (int64_t row = 0; row < most; row++)
        want(&choice, row);
    return choice.rows;
}

Ids columns_by_priority(const Query *query, bool only_linked)
{
    const Coordinates *previous = query->previous;
    AUTO_FREE TopK top = top_k(query->index->rules.columns);
    for (int64_t c = 0; c < query->index->table->columns; c++) {
        const ColumnMatch *column = &query->columns[c];
        bool answered = previous && previous->count > 0 && previous->items[0].column == c;
        int merit = 2 * (int)column->header + 5 * (column->is_key + (c == query->compared) + answered) +
                    12 * (c == query->asked) + (column->cells || column->parts);
        if (merit > 0 || !only_linked)
            offer(&top, c, merit + 2 * (c < 2)); /* the first columns often hold the names that "who" asks for */
    }
    Ids columns = {0};
    for (int64_t i = 0; i < top.count; i++)
        ARRAY_PUSH(&columns, (int32_t)top.items[i].id);
    return columns;
}
