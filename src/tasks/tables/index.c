#include "tasks/tables/index.h"

#include <math.h>
#include <string.h>

#include "tasks/tables/tokenized.h"

/* Rows are left out before any cell is cut shorter than the words that begin in this many pieces. */
enum { FEWEST_PIECES = 5 };

TableIndex *table_index_new(const Table *table, const Tokenizer *tokenizer, ReadingRules rules, Error *err)
{
    Table header = *table;
    header.rows = 0;
    TokenizedTable *top = table_tokenize(rules.truncates ? table : &header, tokenizer, rules.encoding, err);
    if (!top)
        return NULL;
    TableIndex *index = NEW(TableIndex);
    *index = (TableIndex){table, rules, top, .values = NEW_ARRAY(ColumnValues, table->columns),
                          .lengths = NEW_ARRAY(uint8_t, (table->rows + 1) * table->columns)};
    for (int64_t row = HEADER_ROW; row < table->rows; row++) {
        ARRAY_PUSH(&index->row_starts, (int32_t)index->terms.count);
        for (int64_t column = 0; column < table->columns; column++) {
            terms_find(table_cell(table, row, column), &index->terms);
            ARRAY_PUSH(&index->terms, 0);
        }
    }
    return index;
}

void table_index_free(TableIndex *index)
{
    for (int64_t column = 0; column < index->top->columns; column++)
        free(index->values[column].keys);
    tokenized_table_free(index->top);
    free(index->terms.items);
    free(index->row_starts.items);
    free(index->values);
    free(index->lengths);
    if (index->sample)
        columns_free(&index->columns);
    RELEASE(table_free, index->sample);
    free(index);
}

static Table *sample_rows(const Table *table, const Ids *columns)
{
    enum { SAMPLE = 500 };
    AUTO_FREE Ids rows = {0};
    for (int64_t i = 0, count = min64(table->rows, SAMPLE); i < count; i++)
        ARRAY_PUSH(&rows, (int32_t)(i * table->rows / count));
    return table_excerpt(table, &rows, columns);
}

const Columns *index_columns(TableIndex *index)
{
    if (!index->sample) {
        index->sample = sample_rows(index->table, NULL);
        index->columns = columns_of(index->sample);
    }
    return &index->columns;
}

/* A sample spares a long column of text from being parsed. */
static bool may_have_values(const TableIndex *index, int32_t column, Notation notation)
{
    if (index->table->rows <= LONG_TABLE)
        return true;
    AUTO(Table) *sample = sample_rows(index->table, &(Ids){&column, .count = 1});
    AUTO_FREE Quantity *quantities = column_quantities(sample, 0, index->rules.encoding.lineage, notation);
    return quantities != NULL;
}

const ColumnValues *index_values(TableIndex *index, int64_t column)
{
    const Table *table = index->table;
    ColumnValues *values = &index->values[column];
    if (values->is_known)
        return values;
    Lineage lineage = index->rules.encoding.lineage;
    Notation notation = lineage == LINEAGE_PAWL ? column_notation(table, column) : (Notation){0};
    AUTO_FREE Quantity *quantities =
        may_have_values(index, (int32_t)column, notation) ? column_quantities(table, column, lineage, notation) : NULL;
    *values = (ColumnValues){true, notation, .fields = shared_fields(quantities, table->rows)};
    if (!quantities || !values->fields)
        return values;
    values->keys = NEW_ARRAY(double, table->rows);
    for (int64_t row = 0; row < table->rows; row++)
        values->keys[row] = quantities[row].fields ? quantity_key(quantities[row], values->fields) : NAN;
    return values;
}

/* A cell that cannot be tokenized is refused when its window is encoded. */
int64_t index_length(TableIndex *index, int64_t row, int64_t column)
{
    uint8_t *known = &index->lengths[(row + 1) * index->table->columns + column];
    if (!*known) {
        AUTO_FREE Ids ids = {0};
        tokenize_text(index->top, table_cell(index->table, row, column), &ids, &(Error){0});
        int64_t length = min64(ids.count, FEWEST_PIECES);
        while (length < ids.count && continues_word(index->top->tokenizer, ids.items[length]))
            length++;
        *known = (uint8_t)min64(length + 1, UINT8_MAX);
    }
    return *known - 1;
}

/* WordPiece makes at most one token of each byte, and of each empty text. */
int64_t index_longest(const TableIndex *index, const char *question)
{
    return min64(index->rules.encoding.max_length, index->table->text.count + (int64_t)strlen(question) + 3);
}
