/* Schema linking: gives each token of a window the LinkTypes of models/tables.h. They describe the whole table, so a
 * row has the same links in any window. */
#include "tasks/tables/window.h"

enum { IN_A_HEADER = MATCH_WHOLE + 1, IN_A_CELL, FIRST_OPERATOR };

static bool is_best(const Query *query, int64_t row)
{
    return row >= 0 && row < query->index->table->rows && query->rows[row] == ROW_BEST;
}

static uint8_t end_link(const Query *query, int64_t row)
{
    if (query->best_rows > 1 && (row == query->first_best || row == query->last_best))
        return row == query->first_best ? 3 : 4;
    return row == 0 ? 1 : row == query->index->table->rows - 1 ? 2 : 0;
}

static uint8_t extreme_link(const Query *query, int64_t row)
{
    double value = query_value(query, row);
    for (int among = query->rows[row] >= ROW_STRONG; among >= 0; among--)
        if (value == query->most[among] || value == query->least[among])
            return (uint8_t)(2 * among + 1 + (value == query->most[among]));
    return 0;
}

static uint8_t role_link(const Query *query, int64_t column)
{
    if (column == query->asked)
        return 3 + (index_columns(query->index)->items[column].kind == COLUMN_AMOUNTS);
    return column == query->compared ? 2 : query->columns[column].is_key;
}

static uint8_t candidate_link(const Query *query)
{
    return query->is_narrowed ? (uint8_t)min64(query->candidates, 2) : 3;
}

static void link_cell(const Query *query, int64_t row, int64_t column, uint8_t *links)
{
    const ColumnMatch *match = &query->columns[column];
    links[LINK_WORDS] = query_cell(query, row, column);
    links[LINK_HEADER] = match->header ? match->header - MATCH_WEAK + 2 * (column == query->first_named) : 0;
    links[LINK_ROLE] = role_link(query, column);
    if (row == HEADER_ROW)
        return;
    links[LINK_ROW] = query->rows[row];
    links[LINK_NEIGHBOUR] = is_best(query, row) ? 0 : is_best(query, row + 1) ? 1 : 2 * is_best(query, row - 1);
    links[LINK_END] = end_link(query, row);
    links[LINK_EXTREME] = extreme_link(query, row);
    links[LINK_CANDIDATE] = query->is_candidate[row] ? candidate_link(query) : 0;
}

void window_add_links(TableWindow *window, const Query *query)
{
    TableToken *tokens = window->encoding.tokens.items;
    const int32_t *ids = window->encoding.ids.items;
    int64_t separator = query->tokens.count + 1;
    tokens[0].links[LINK_WORDS] = (uint8_t)(FIRST_OPERATOR + query->aggregation);
    for (int64_t t = separator + 1; t < window->encoding.ids.count; t++) {
        int32_t row = tokens[t].types[TOKEN_ROW] - 1, column = tokens[t].types[TOKEN_COLUMN] - 1;
        link_cell(query, row == HEADER_ROW ? row : window->rows.items[row], window->columns.items[column],
                  tokens[t].links);
        for (int64_t q = 1; q < separator && tokens[t].links[LINK_WORDS] >= MATCH_PARTIAL; q++)
            if (ids[q] == ids[t])
                tokens[q].links[LINK_WORDS] = row == HEADER_ROW ? IN_A_HEADER : IN_A_CELL;
    }
}
