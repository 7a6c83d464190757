/* A question matched against a whole table: which cells, rows and columns its words and values point to. Windows are
 * chosen by it, and a model's links are read off it. */
#pragma once

#include "tasks/tables/index.h"

typedef enum {
    MATCH_NONE,
    MATCH_WEAK,    /* it shares words with the question, but those spell out another cell or a header */
    MATCH_PARTIAL, /* it shares other words */
    MATCH_WHOLE,   /* the question spells it out */
} Match;

typedef enum {
    ROW_UNMATCHED,
    ROW_MATCHED,
    ROW_STRONG, /* no row matches better among those that have one of its words, like each of "Ann Lee or Bob" */
    ROW_BEST,   /* no row matches better */
} RowMatch;

enum { MOST_QUESTION_TERMS = 64 }; /* any further are not matched */
typedef uint64_t TermSet;          /* a bit for each of the question's terms */

typedef struct {
    TermSet terms;   /* that it matches, other than weakly */
    float fit;       /* how much of the question it spells out */
    float relevance; /* the same with rare terms counting for more, as in TF-IDF */
} RowScore;

typedef struct {
    Match header;
    TermSet naming;     /* the terms that match its header */
    bool holds_a_match; /* in any row */
    bool is_key;        /* in the first best row */
} ColumnMatch;

typedef struct {
    TableIndex *index;
    const char *text;
    const Coordinates *previous; /* the answer to the question before, or NULL */
    Ids tokens;

    Terms terms;
    TermSet stop_words, claimed;          /* a term is claimed by a cell or a header that the question spells out */
    uint8_t longest[MOST_QUESTION_TERMS]; /* the terms of the longest that claims each */
    uint64_t stems[16];                   /* a Bloom filter */

    RowScore *scores;
    uint8_t *rows; /* a RowMatch for each */
    ColumnMatch *columns;
    int64_t best_rows, strong_rows; /* how many there are; a best row is also strong */
    int64_t first_best, last_best;  /* or -1 */
    int64_t first_named;            /* column, or -1 */

    /* The column whose values the question seems to be about, or -1, and then the rest means nothing. */
    int64_t compared;
    double least[2], most[2]; /* of all rows, and of the strong rows if there are several; otherwise NaN */
    double threshold;         /* what the question compares them with, or NaN */
    double unit;              /* of the threshold's last field, such as 10,000 for a year beside whole dates */
} Query;

/* Matches the words. All is borrowed. */
Query *query_new(TableIndex *index, const char *text, const Coordinates *previous, Error *err);
/* Matches the values too, which the first time means parsing whole columns. */
void query_compare(Query *query);
void query_free(Query *query);
DEFINE_AUTO(Query, query_free)

/* The row may be HEADER_ROW. */
Match query_cell(const Query *query, int64_t row, int64_t column);

typedef enum { NOT_COMPARED, IS_EQUAL, IS_LESS, IS_GREATER } Comparison;
/* The row's compared value, beside the threshold. */
Comparison query_comparison(const Query *query, int64_t row);

/* NaN if it has none. */
double query_value(const Query *query, int64_t row);
