/* A question and a table as TAPAS reads them: [CLS] question [SEP], the header's cells, and then each row's. */
#pragma once

#include "models/tables.h"
#include "tasks/tables/table.h"
#include "tokenizer/tokenizer.h"

typedef struct {
    int64_t max_length; /* in tokens */
    Lineage lineage;
} EncodingRules;

/* A table's tokens, values and ranks, made once for all its questions. It never changes, so threads may share one. */
typedef struct TokenizedTable TokenizedTable;

/* The table and the tokenizer must outlive the result. */
TokenizedTable *table_tokenize(const Table *table, const Tokenizer *tokenizer, EncodingRules rules, Error *err);
void tokenized_table_free(TokenizedTable *tokenized);
DEFINE_AUTO(TokenizedTable, tokenized_table_free)

/* {0} is empty. */
typedef struct {
    Ids ids;
    TableTokens tokens; /* one for each id */
    int64_t rows;       /* that fit; the table's others were cut from the bottom */
    bool cells_cut;     /* the longest cells lost their last words */
} Encoding;

void encoding_free(Encoding *encoding);
#define AUTO_ENCODING __attribute__((cleanup(encoding_free))) Encoding

/* Replaces `encoding`, with no cell marked. Refuses if not even one row fits; the message does not say where. */
bool table_encode(const TokenizedTable *table, const char *question, Encoding *encoding, Error *err);

/* These mark the tokens of `cells` and of no others. They return a cell that has no token, or NULL if each has some. */
const Coordinate *encoding_mark_answer(Encoding *encoding, const Coordinates *cells);
const Coordinate *encoding_mark_previous_answer(Encoding *encoding, const Coordinates *cells);
