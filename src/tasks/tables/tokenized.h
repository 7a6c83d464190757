/* Inside a TokenizedTable: for the code that lays one out as an example. */
#pragma once

#include "tasks/tables/quantities.h"

typedef struct {
    int32_t first, count; /* in the table's `pieces` */
    int32_t rank, inverse_rank;
    Quantity quantity;
} TokenizedCell;

typedef struct {
    int32_t id;
    int32_t word_start; /* where in its cell its word begins: cells are cut between words */
} CellPiece;

typedef struct {
    int32_t start, separator, mask, empty;
} Markers;

struct TokenizedTable {
    const Tokenizer *tokenizer;
    EncodingRules rules;
    Markers markers;
    int64_t rows, columns; /* no more than could ever fit */
    TokenizedCell *cells;  /* the header's, then each row's */
    ARRAY(CellPiece) pieces;
    int64_t longest_cell;
    uint8_t *fields;   /* for each column, those that all its quantities have */
    Notation notation; /* in which questions are read: what any column shows */
};

static inline const TokenizedCell *tokenized_cell(const TokenizedTable *table, int64_t row, int64_t column)
{
    return &table->cells[(row + 1) * table->columns + column];
}

/* Appends the ids of a cell's or a question's text. */
bool tokenize_text(const TokenizedTable *table, const char *text, Ids *ids, Error *err);

bool continues_word(const Tokenizer *tokenizer, int32_t id);

/* Each cell's first quantity of the kind that more cells have; dates win a tie. NULL if too few have either. */
Quantity *column_quantities(const Table *table, int64_t column, Lineage lineage, Notation notation);
/* The fields that all of those have, leaving out the cells without one; 0 for NULL. */
uint8_t shared_fields(const Quantity *quantities, int64_t count);

/* The top left of a table: the header and `rows` rows, each cell with the words that begin in its first `pieces`. */
typedef struct {
    int64_t rows, columns, pieces;
} Corner;

/* Replaces `encoding`. Cells are related to the text's `quantities`. */
void encode_corner(const TokenizedTable *table, const int32_t *text, int64_t length, const Quantities *quantities,
                   Corner corner, Encoding *encoding);

/* How many of a cell's pieces belong to the words that begin in its first `pieces`. */
static inline int64_t pieces_kept(const TokenizedTable *table, const TokenizedCell *cell, int64_t pieces)
{
    int64_t kept = min64(pieces, cell->count);
    while (kept < cell->count && table->pieces.items[cell->first + kept].word_start < pieces)
        kept++;
    return kept;
}

int64_t corner_length(const TokenizedTable *table, Corner corner);

/* As many rows as fit with one word in each cell, and then as many pieces of each cell as fit. */
Corner largest_corner(const TokenizedTable *table, int64_t room);

/* masked.c: makes a masked LM example. Replaces `encoding`, and `labels` with one per token, from `key`. */
void table_mask(const TokenizedTable *table, const Ids *text, uint64_t key, Encoding *encoding, Ids *labels);
