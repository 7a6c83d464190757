#include "tasks/tables/window.h"

#include "tasks/tables/tokenized.h"

/* A window gives up columns until it has a row for each TOKENS_PER_ROW of its length. */
enum { TOKENS_PER_ROW = 40, FEWEST_ROWS = 4 };

void table_window_free(TableWindow *window)
{
    free(window->rows.items);
    free(window->columns.items);
    encoding_free(&window->encoding);
}

static int by_id(const void *a, const void *b)
{
    return *(const int32_t *)a - *(const int32_t *)b;
}

static void take_first(Ids *taken, const Ids *wanted, int64_t count)
{
    taken->count = 0;
    ids_append(taken, wanted->items, count);
    qsort(taken->items, count, sizeof *taken->items, by_id);
}

static void take_range(Ids *taken, int64_t count)
{
    for (taken->count = 0; taken->count < count;)
        ARRAY_PUSH(taken, (int32_t)taken->count);
}

static int64_t columns_that_fit(TableIndex *index, const Ids *rows, int64_t row_count, const Ids *columns, int64_t room)
{
    int64_t count = 0;
    for (; count < min64(columns->count, index->rules.columns); count++) {
        for (int64_t r = HEADER_ROW; r < row_count; r++)
            room -= index_length(index, r == HEADER_ROW ? r : rows->items[r], columns->items[count]);
        if (room < 0)
            break;
    }
    return count;
}

static int64_t rows_that_fit(TableIndex *index, const Ids *rows, const Ids *columns, int64_t room)
{
    int64_t count = HEADER_ROW;
    for (; count < min64(rows->count, index->rules.rows); count++) {
        for (int64_t c = 0; c < columns->count; c++)
            room -= index_length(index, count == HEADER_ROW ? count : rows->items[count], columns->items[c]);
        if (room < 0)
            break;
    }
    return count;
}

void window_choose(TableWindow *window, const Query *query, const Ids *rows, const Ids *columns, int64_t length)
{
    TableIndex *index = query->index;
    int64_t room = length - query->tokens.count - 2;
    if (index->rules.truncates) {
        take_range(&window->columns, index->table->columns);
        take_range(&window->rows, largest_corner(index->top, room).rows);
        return;
    }
    /* The key's column and the answer's matter more than any second row. */
    int64_t enough_rows = min64(rows->count, max64(length / TOKENS_PER_ROW, FEWEST_ROWS));
    int64_t column_count = max64(columns_that_fit(index, rows, enough_rows, columns, room),
                                 min64(columns_that_fit(index, rows, 1, columns, room), 3));
    take_first(&window->columns, columns, max64(column_count, 1));
    take_first(&window->rows, rows, max64(rows_that_fit(index, rows, &window->columns, room), 1));
}

static bool encode_excerpt(TableWindow *window, const Query *query, int64_t length, Error *err)
{
    const TableIndex *index = query->index;
    EncodingRules rules = index->rules.encoding;
    rules.max_length = length;
    AUTO(Table) *excerpt = table_excerpt(index->table, &window->rows, &window->columns);
    AUTO(TokenizedTable) *tokenized = table_tokenize(excerpt, index->top->tokenizer, rules, err);
    return tokenized && table_encode(tokenized, query->text, &window->encoding, err);
}

bool window_encode(TableWindow *window, const Query *query, int64_t length, Error *err)
{
    const TableIndex *index = query->index;
    if (index->rules.truncates ? !table_encode(index->top, query->text, &window->encoding, err)
                               : !encode_excerpt(window, query, length, err))
        return false;
    window->rows.count = window->encoding.rows;
    if (query->previous) {
        AUTO_FREE Coordinates places = window_places(window, query->previous);
        encoding_mark_previous_answer(&window->encoding, &places);
    }
    if (index->rules.has_links)
        window_add_links(window, query);
    return true;
}

static int32_t place_in(const Ids *ids, int32_t id)
{
    const int32_t *found = ids->count ? bsearch(&id, ids->items, ids->count, sizeof id, by_id) : NULL;
    return found ? (int32_t)(found - ids->items) : -1;
}

Coordinates window_places(const TableWindow *window, const Coordinates *cells)
{
    Coordinates places = {0};
    for (int64_t i = 0; i < cells->count; i++) {
        Coordinate cell = cells->items[i];
        Coordinate place = {place_in(&window->rows, cell.row), place_in(&window->columns, cell.column)};
        if (place.row >= 0 && place.column >= 0)
            ARRAY_PUSH(&places, place);
    }
    return places;
}
