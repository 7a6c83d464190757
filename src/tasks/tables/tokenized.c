/* Only the rows that could fit are tokenised, but values are ranked over the whole table. */
#include "tasks/tables/tokenized.h"

#include <strings.h>

#include "tokenizer/characters.h"

static const double TYPED_SHARE = 0.7; /* of a column's cells must hold a number, or a date, for it to have values */

void tokenized_table_free(TokenizedTable *tokenized)
{
    free(tokenized->cells);
    free(tokenized->pieces.items);
    free(tokenized->fields);
    free(tokenized);
}

static bool find_markers(const Tokenizer *tokenizer, Markers *markers, Error *err)
{
    *markers = (Markers){tokenizer_id(tokenizer, "[CLS]"), tokenizer_id(tokenizer, "[SEP]"),
                         tokenizer_id(tokenizer, "[MASK]"), tokenizer_id(tokenizer, "[EMPTY]")};
    if (markers->empty < 0) /* TAPAS's vocabulary is BERT's, with this one renamed */
        markers->empty = tokenizer_id(tokenizer, "[unused0]");
    return (markers->start >= 0 && markers->separator >= 0 && markers->mask >= 0 && markers->empty >= 0) ||
           refuse(err, "tables need a WordPiece vocabulary with [CLS], [SEP], [MASK], and [EMPTY] or [unused0]");
}

static bool spells(StringView text, const char *word)
{
    int64_t start = spaces_after(text, 0), length = strlen(word);
    return spaces_before(text, text.length) - start == length && strncasecmp(text.bytes + start, word, length) == 0;
}

static bool says_nothing(StringView text, Lineage lineage)
{
    for (int64_t at = 0; at < text.length;)
        if (character_is_alphanumeric(character_next(text, &at)))
            return spells(text, "n/a") || (lineage != LINEAGE_ORIGINAL && spells(text, "nan"));
    return text.length > 0 || lineage != LINEAGE_TRANSFORMERS;
}

bool tokenize_text(const TokenizedTable *table, const char *text, Ids *ids, Error *err)
{
    StringView span = view_of(text);
    if (!says_nothing(span, table->rules.lineage))
        return tokenizer_encode_bare(table->tokenizer, span.bytes, span.length, ids, err);
    ARRAY_PUSH(ids, table->markers.empty);
    return true;
}

bool continues_word(const Tokenizer *tokenizer, int32_t id)
{
    int64_t length;
    const char *piece = tokenizer_piece(tokenizer, id, &length);
    return length >= 2 && piece[0] == '#' && piece[1] == '#';
}

static bool tokenize_cells(TokenizedTable *tokenized, const Table *table, Error *err)
{
    AUTO_FREE Ids ids = {0};
    TokenizedCell *cell = tokenized->cells;
    for (int64_t row = HEADER_ROW; row < tokenized->rows; row++)
        for (int64_t column = 0; column < table->columns; column++, cell++) {
            ids.count = 0;
            if (!tokenize_text(tokenized, table_cell(table, row, column), &ids, err))
                return error_in(err, "%s", table->path);
            *cell = (TokenizedCell){.first = (int32_t)tokenized->pieces.count, .count = (int32_t)ids.count};
            tokenized->longest_cell = max64(tokenized->longest_cell, ids.count);
            for (int32_t i = 0, word_start = 0; i < ids.count; i++) {
                word_start = continues_word(tokenized->tokenizer, ids.items[i]) ? word_start : i;
                ARRAY_PUSH(&tokenized->pieces, (CellPiece){ids.items[i], word_start});
            }
        }
    return true;
}

Quantity *column_quantities(const Table *table, int64_t column, Lineage lineage, Notation notation)
{
    AUTO_FREE Quantity *numbers = NEW_ARRAY(Quantity, table->rows);
    AUTO_FREE Quantity *dates = NEW_ARRAY(Quantity, table->rows);
    AUTO_FREE Quantities found = {0};
    int64_t with_number = 0, with_date = 0;
    for (int64_t row = 0; row < table->rows; row++) {
        found.count = 0;
        quantities_find(table_cell(table, row, column), lineage, notation, &found);
        for (int64_t i = found.count - 1; i >= 0; i--)
            (found.items[i].fields == IS_NUMBER ? numbers : dates)[row] = found.items[i];
        with_number += numbers[row].fields != 0;
        with_date += dates[row].fields != 0;
    }
    if (max64(with_number, with_date) < table->rows * TYPED_SHARE)
        return NULL;
    return with_date >= with_number ? TAKE(dates) : TAKE(numbers);
}

uint8_t shared_fields(const Quantity *quantities, int64_t count)
{
    uint8_t fields = quantities ? UINT8_MAX : 0;
    for (int64_t i = 0; i < count && fields; i++)
        fields &= quantities[i].fields ? quantities[i].fields : UINT8_MAX;
    return fields;
}

typedef struct {
    double key;
    int64_t row;
} Ranked;

static int by_key(const void *a, const void *b)
{
    double first = ((const Ranked *)a)->key, second = ((const Ranked *)b)->key;
    return (first > second) - (first < second);
}

static void rank_column(TokenizedTable *tokenized, const Table *table, int64_t column)
{
    Notation notation = tokenized->rules.lineage == LINEAGE_PAWL ? column_notation(table, column) : (Notation){0};
    tokenized->notation.decimal_comma |= notation.decimal_comma;
    tokenized->notation.day_first |= notation.day_first;
    AUTO_FREE Quantity *quantities = column_quantities(table, column, tokenized->rules.lineage, notation);
    uint8_t fields = shared_fields(quantities, table->rows);
    if (!fields)
        return;
    tokenized->fields[column] = fields;

    AUTO_FREE Ranked *sorted = NEW_ARRAY(Ranked, table->rows);
    int64_t count = 0;
    for (int64_t row = 0; row < table->rows; row++)
        if (quantities[row].fields)
            sorted[count++] = (Ranked){quantity_key(quantities[row], fields), row};
    qsort(sorted, count, sizeof *sorted, by_key);
    int32_t distinct = 0, rank = 0;
    for (int64_t i = 0; i < count; i++)
        distinct += i == 0 || sorted[i].key != sorted[i - 1].key;
    for (int64_t i = 0; i < count; i++) {
        rank += i == 0 || sorted[i].key != sorted[i - 1].key;
        if (sorted[i].row >= tokenized->rows)
            continue;
        TokenizedCell *cell = &tokenized->cells[(sorted[i].row + 1) * table->columns + column];
        *cell = (TokenizedCell){cell->first, cell->count, rank, distinct + 1 - rank, quantities[sorted[i].row]};
    }
}

TokenizedTable *table_tokenize(const Table *table, const Tokenizer *tokenizer, EncodingRules rules, Error *err)
{
    AUTO(TokenizedTable) *tokenized = NEW(TokenizedTable);
    int64_t rows = min64(table->rows, rules.max_length);
    *tokenized = (TokenizedTable){tokenizer,
                                  rules,
                                  .rows = rows,
                                  .columns = table->columns,
                                  .cells = NEW_ARRAY(TokenizedCell, (rows + 1) * table->columns),
                                  .fields = NEW_ARRAY(uint8_t, table->columns)};
    if (!find_markers(tokenizer, &tokenized->markers, err) || !tokenize_cells(tokenized, table, err))
        return NULL;
    for (int64_t column = 0; column < table->columns; column++)
        rank_column(tokenized, table, column);
    return TAKE(tokenized);
}
