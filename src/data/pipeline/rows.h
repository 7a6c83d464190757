/* The rows of one source, shuffled window by window. Stored runs depend on this order.
 *
 * A row is a pair, or a fixed number of tokens cut from the documents laid end to end. A window is the next so many
 * rows, and ends early with its epoch; the tokens left over then begin the next epoch, so none is lost. The shuffle
 * separates the rows of one block of text. A window is all that is kept in memory, and all that a resume tokenises
 * again. Held-out rows are read once and not shuffled. Rows that the caller keeps in memory are one window in each
 * epoch. */
#pragma once

#include "data/pipeline/cursor.h"
#include "data/pipeline/prefetch.h"
#include "data/sources/corpus.h"

typedef struct {
    Corpus *corpus;
    Split split;
    int64_t number;      /* of the source, and of its queue in the prefetcher */
    ReadOptions reading; /* its key also shuffles the rows */
    Prefetcher *prefetcher;
    int64_t row_length; /* 0 for pairs */
    int64_t window_tokens;
    int64_t cuts_reported; /* of sources and targets, before the rows were read */
    bool in_memory;        /* the caller has all `count` rows, and needs only their numbers */
    int64_t count;
} RowsOptions;

/* Lent until the next peek. */
typedef struct {
    const Span *spans; /* its tokens, which other ranks may hold */
    int64_t span_count;
    const Answer *answer; /* of a held-out pair of text */
    int64_t number;       /* of a row in memory */
    bool opens_epoch;
    bool is_end; /* of held-out data: there is no row */
} Row;

/* Of all that has been tokenised for windows. */
typedef struct {
    int64_t bytes, tokens, unknown;
} TokenCounts;

typedef struct SourceRows SourceRows;

SourceRows *rows_new(const RowsOptions *options, Cursor cursor);
void rows_free(SourceRows *rows);

/* The next row. After a failure, rows_move_to() comes before any other peek. */
bool rows_peek(SourceRows *rows, Row *row, Error *err);
void rows_advance(SourceRows *rows);

Cursor rows_cursor(const SourceRows *rows);
void rows_move_to(SourceRows *rows, Cursor cursor);

TokenCounts rows_token_counts(const SourceRows *rows);
