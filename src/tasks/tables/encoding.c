#include "tasks/tables/encoding.h"

#include <math.h>

#include "tasks/tables/tokenized.h"

enum { RELATION_EQUAL = 1, RELATION_LESS = 2, RELATION_GREATER = 4 };

void encoding_free(Encoding *encoding)
{
    free(encoding->ids.items);
    free(encoding->tokens.items);
}

static int32_t relation_of(const Quantities *asked, Quantity cell, unsigned column_fields)
{
    int32_t relation = 0;
    for (int64_t i = 0; i < asked->count && cell.fields; i++) {
        unsigned shared = asked->items[i].fields & column_fields;
        double key = quantity_key(asked->items[i], shared), other = quantity_key(cell, shared);
        if (shared)
            relation |= key == other ? RELATION_EQUAL : key < other ? RELATION_LESS : RELATION_GREATER;
    }
    return relation;
}

static void add_token(Encoding *encoding, int32_t id, const TableToken *token)
{
    ARRAY_PUSH(&encoding->ids, id);
    ARRAY_PUSH(&encoding->tokens, *token);
}

static void add_cell(const TokenizedTable *table, Coordinate at, int64_t pieces, const Quantities *asked,
                     Encoding *encoding)
{
    const TokenizedCell *cell = tokenized_cell(table, at.row, at.column);
    int64_t kept = pieces_kept(table, cell, pieces);
    float value = (float)cell->quantity.number;
    TableToken token = {.types = {[TOKEN_SEGMENT] = 1,
                                  [TOKEN_COLUMN] = at.column + 1,
                                  [TOKEN_ROW] = at.row + 1,
                                  [TOKEN_RANK] = cell->rank,
                                  [TOKEN_INVERSE_RANK] = cell->inverse_rank,
                                  [TOKEN_RELATION] = relation_of(asked, cell->quantity, table->fields[at.column])},
                        .value = cell->quantity.fields == IS_NUMBER && isfinite(value) ? value : NAN,
                        .scale = at.row == HEADER_ROW ? 1 : (float)kept};
    for (int64_t i = 0; i < kept; i++)
        add_token(encoding, table->pieces.items[cell->first + i].id, &token);
    encoding->cells_cut |= kept < cell->count;
}

void encode_corner(const TokenizedTable *table, const int32_t *text, int64_t length, const Quantities *quantities,
                   Corner corner, Encoding *encoding)
{
    const TableToken outside = {.value = NAN, .scale = 1};
    encoding->ids.count = encoding->tokens.count = 0;
    encoding->rows = corner.rows;
    encoding->cells_cut = false;
    add_token(encoding, table->markers.start, &outside);
    for (int64_t i = 0; i < length; i++)
        add_token(encoding, text[i], &outside);
    add_token(encoding, table->markers.separator, &outside);
    for (int32_t row = HEADER_ROW; row < corner.rows; row++)
        for (int32_t column = 0; column < corner.columns; column++)
            add_cell(table, (Coordinate){row, column}, corner.pieces, quantities, encoding);
}

static int64_t row_length(const TokenizedTable *table, int64_t row, Corner corner)
{
    int64_t length = 0;
    for (int64_t column = 0; column < corner.columns; column++)
        length += pieces_kept(table, tokenized_cell(table, row, column), corner.pieces);
    return length;
}

int64_t corner_length(const TokenizedTable *table, Corner corner)
{
    int64_t length = 0;
    for (int64_t row = HEADER_ROW; row < corner.rows; row++)
        length += row_length(table, row, corner);
    return length;
}

Corner largest_corner(const TokenizedTable *table, int64_t room)
{
    Corner corner = {.columns = table->columns, .pieces = 1};
    int64_t length = row_length(table, HEADER_ROW, corner);
    while (corner.rows < table->rows && (length += row_length(table, corner.rows, corner)) <= room)
        corner.rows++;
    for (int64_t too_many = room + 1; too_many - corner.pieces > 1;) {
        Corner larger = {corner.rows, corner.columns, (corner.pieces + too_many) / 2};
        if (corner_length(table, larger) <= room)
            corner = larger;
        else
            too_many = larger.pieces;
    }
    return corner;
}

bool table_encode(const TokenizedTable *table, const char *question, Encoding *encoding, Error *err)
{
    AUTO_FREE Ids text = {0};
    if (!tokenize_text(table, question, &text, err))
        return false;
    Corner corner = largest_corner(table, table->rules.max_length - text.count - 2);
    if (corner.rows == 0)
        return refuse(err,
                      "the question, the header and one row of %" PRId64 " column%s do not fit in %" PRId64 " tokens",
                      table->columns, table->columns == 1 ? "" : "s", table->rules.max_length);
    AUTO_FREE Quantities asked = {0};
    quantities_find(question, table->rules.lineage, table->notation, &asked);
    encode_corner(table, text.items, text.count, &asked, corner, encoding);
    return true;
}

/* Tokens are in the order of their cells. */
static int64_t first_token_from(const Encoding *encoding, int64_t row, int64_t column)
{
    int64_t low = 0, high = encoding->tokens.count;
    while (low < high) {
        int64_t middle = (low + high) / 2;
        const int32_t *types = encoding->tokens.items[middle].types;
        if (types[TOKEN_ROW] != row + 1 ? types[TOKEN_ROW] < row + 1 : types[TOKEN_COLUMN] < column + 1)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static const Coordinate *mark(Encoding *encoding, const Coordinates *cells, void (*set)(TableToken *, bool))
{
    const Coordinate *missing = NULL;
    for (int64_t t = 0; t < encoding->tokens.count; t++)
        set(&encoding->tokens.items[t], false);
    for (int64_t i = 0; i < cells->count; i++) {
        const Coordinate *cell = &cells->items[i];
        int64_t start = first_token_from(encoding, cell->row, cell->column);
        int64_t end = first_token_from(encoding, cell->row, cell->column + 1);
        missing = start == end ? cell : missing;
        for (int64_t t = start; t < end; t++)
            set(&encoding->tokens.items[t], true);
    }
    return missing;
}

static void set_answer(TableToken *token, bool marked)
{
    token->is_answer = marked;
}

static void set_previous_answer(TableToken *token, bool marked)
{
    token->types[TOKEN_PREVIOUS_ANSWER] = marked;
}

const Coordinate *encoding_mark_answer(Encoding *encoding, const Coordinates *cells)
{
    return mark(encoding, cells, set_answer);
}

const Coordinate *encoding_mark_previous_answer(Encoding *encoding, const Coordinates *cells)
{
    return mark(encoding, cells, set_previous_answer);
}
