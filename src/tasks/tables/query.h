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
#define ALL_TERMS (~(TermSet)0)

#define FOR_EACH_TERM(t, set) \
    for (TermSet left_ = (set), t; left_ && (t = __builtin_ctzll(left_), true); left_ &= left_ - 1) /* NOLINT */

/* How far apart the nearest two are, from 1. */
int64_t terms_distance(TermSet some, TermSet others);

/* What stands between spaces in the question, without the punctuation around it. */
typedef struct {
    const char *text;
    int length;
    TermSet terms;
    bool is_name; /* it has a digit, or a capital that does not start the question */
} Word;

typedef struct {
    TermSet terms;   /* that it matches, other than weakly */
    float fit;       /* how much of the question it spells out */
    float relevance; /* the same with rare terms counting for more, as in TF-IDF */
} RowScore;

typedef struct {
    Match header;
    TermSet naming;       /* the terms that match its header */
    bool is_implied;      /* they only suggest it, as "cheapest" does a price */
    TermSet cells, parts; /* the terms that spell out one of its cells, and those that match part of one */
    bool is_key;          /* it holds a match in the first best row */
    bool is_tested;       /* a candidate must have a named cell in it */
} ColumnMatch;

typedef struct {
    TableIndex *index;
    const char *text;
    const Coordinates *previous; /* the answer to the question before, or NULL */
    Ids tokens;

    ARRAY(Word) words;
    Terms terms;
    TermSet naming;                       /* any column */
    TermSet stop_words, claimed;          /* a term is claimed by a cell or a header that the question spells out */
    uint8_t longest[MOST_QUESTION_TERMS]; /* the terms of the longest that claims each */
    uint64_t stems[16];                   /* a Bloom filter */

    RowScore *scores;
    uint8_t *rows; /* a RowMatch for each */
    ColumnMatch *columns;
    int64_t best_rows, strong_rows; /* how many there are; a best row is also strong */
    int64_t first_best, last_best;  /* or -1 */
    int64_t first_named;            /* column, or -1 */

    /* The literal reading; see candidates.c. */
    bool *is_candidate; /* for each row */
    int64_t candidates;
    bool is_narrowed;    /* by anything; otherwise every row is a candidate */
    bool picks_by_place; /* in a ranking or in the table */
    int64_t asked;       /* column */
    Operator aggregation;
    int64_t reference; /* the row that others are compared with, or -1 */
    char *doubt;       /* why the reading may be wrong, or NULL */

    int64_t compared;         /* the column whose values are ranked or bounded, or -1 */
    double least[2], most[2]; /* of those: in all rows, and in the strong rows if there are several; otherwise NaN */
} Query;

/* All is borrowed. */
Query *query_new(TableIndex *index, const char *text, const Coordinates *previous, Error *err);
void query_free(Query *query);
DEFINE_AUTO(Query, query_free)

/* The row may be HEADER_ROW. */
Match query_cell(const Query *query, int64_t row, int64_t column);

/* The terms by which it matches, other than weakly. */
TermSet query_cell_terms(const Query *query, int64_t row, int64_t column);

/* The row's compared value, or NaN. */
double query_value(const Query *query, int64_t row);

/* The rest is for reading the question literally. */

/* An empty one beyond either end. */
Word query_word(const Query *query, int64_t w);
/* Whether that word is one of the space-separated `words`. */
bool query_says(const Query *query, int64_t w, const char *words);

/* The terms that spell out cells, other than by chance. */
TermSet query_named_cells(const Query *query);
/* The column in which a term that matches some cell is most likely meant. */
int64_t query_column_of(const Query *query, int64_t term);

/* These keep the first doubt. */
__attribute__((format(printf, 2, 3))) void query_doubt(Query *query, const char *format, ...);
void query_doubt_word(Query *query, int64_t w);

/* candidates.c */
void query_find_candidates(Query *query);
