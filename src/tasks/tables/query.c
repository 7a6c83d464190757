#include "tasks/tables/query.h"

#include <math.h>

#include "tasks/tables/tokenized.h"

#define FOR_EACH_TERM(t, set) \
    for (TermSet left_ = (set), t; left_ && (t = __builtin_ctzll(left_), true); left_ &= left_ - 1) /* NOLINT */

/* What a term adds to a row's fit, beside 1 for one of a whole cell that is spelt exactly. */
static const float OTHER_ENDING = 0.9F, PARTIAL = 0.5F, STOP_WORD = 0.2F, WEAK = 0.1F;
/* And more if the cell's header is named nearby, which tells "order 57" from a quantity of 57. */
static const float BESIDE_HEADER = 0.6F;
static const float STRONG_SHARE = 0.3F, TIE = 0.999F;

typedef struct {
    TermSet shared;
    TermSet spelt, exactly; /* runs of the question that are the whole cell, by stems and by terms */
    int64_t length;
} CellOverlap;

static inline bool may_be_asked(const Query *query, Term term)
{
    uint32_t bit = term_stem(term) % (64 * COUNT_OF(query->stems));
    return query->stems[bit / 64] >> bit % 64 & 1;
}

/* Moves `*cell` on to the next. */
static inline CellOverlap overlap_of(const Query *query, const Term **cell)
{
    const Term *terms = *cell, *asked = query->terms.items;
    CellOverlap overlap = {0};
    TermSet spelt_to = ~(TermSet)0, exactly_to = spelt_to; /* where a run that spells the cell so far may go on */
    for (Term term; (term = terms[overlap.length]); overlap.length++) {
        TermSet same_stem = 0, same = 0;
        for (int64_t t = may_be_asked(query, term) ? query->terms.count : 0; t-- > 0;) {
            same_stem |= (TermSet)(term_stem(asked[t]) == term_stem(term)) << t;
            same |= (TermSet)(asked[t] == term) << t;
        }
        overlap.shared |= same_stem;
        overlap.spelt = spelt_to & same_stem;
        overlap.exactly = exactly_to & same;
        spelt_to = overlap.spelt << 1;
        exactly_to = overlap.exactly << 1;
    }
    for (int64_t i = 1; overlap.spelt && i < overlap.length; i++) { /* from each run's last term to all of them */
        overlap.spelt |= overlap.spelt >> 1;
        overlap.exactly |= overlap.exactly >> 1;
    }
    *cell += overlap.length + 1;
    return overlap;
}

/* Sets the terms by which it matches. The cell "12" does not match whole in "store 12", if that is a cell too. */
static Match match_of(const Query *query, CellOverlap overlap, TermSet *terms)
{
    *terms = overlap.spelt;
    FOR_EACH_TERM(t, overlap.spelt)
    *terms &= ~((TermSet)(query->longest[t] > overlap.length) << t);
    if (*terms)
        return MATCH_WHOLE;
    if ((*terms = overlap.shared & ~query->stop_words & ~query->claimed))
        return MATCH_PARTIAL;
    return (*terms = overlap.shared & ~query->stop_words) ? MATCH_WEAK : MATCH_NONE;
}

static CellOverlap overlap_at(const Query *query, int64_t row, int64_t column)
{
    const Term *cell = index_row(query->index, row);
    for (int64_t passed = 0; passed < column; cell++)
        passed += *cell == 0;
    return overlap_of(query, &cell);
}

Match query_cell(const Query *query, int64_t row, int64_t column)
{
    return match_of(query, overlap_at(query, row, column), &(TermSet){0});
}

/* Finds what the question spells out, and each term's inverse document frequency. */
static void claim_terms(Query *query, float *rarity)
{
    const Table *table = query->index->table;
    int64_t rows_with[MOST_QUESTION_TERMS] = {0};
    const Term *cell = index_row(query->index, HEADER_ROW);
    for (int64_t row = HEADER_ROW; row < table->rows; row++) {
        TermSet shared = 0;
        for (int64_t column = 0; column < table->columns; column++) {
            CellOverlap overlap = overlap_of(query, &cell);
            shared |= overlap.shared;
            query->claimed |= overlap.spelt;
            FOR_EACH_TERM(t, overlap.spelt)
            query->longest[t] = (uint8_t)max64(query->longest[t], overlap.length);
        }
        FOR_EACH_TERM(t, shared)
        rows_with[t]++;
    }
    for (int64_t t = 0; t < query->terms.count; t++)
        rarity[t] = (float)(64 - __builtin_clzll(16 * (table->rows + 1) / max64(rows_with[t], 1)) - 4);
}

static void match_headers(Query *query)
{
    const Term *cell = index_row(query->index, HEADER_ROW);
    int64_t earliest = INT64_MAX;
    for (int64_t column = 0; column < query->index->table->columns; column++) {
        TermSet terms;
        Match match = match_of(query, overlap_of(query, &cell), &terms);
        if (match < MATCH_PARTIAL)
            continue;
        bool says_little = !(terms & ~query->stop_words); /* as the header "For" does */
        query->columns[column] = (ColumnMatch){says_little ? MATCH_PARTIAL : match, .naming = terms};
        int64_t place = 2 * __builtin_ctzll(terms) + (match != MATCH_WHOLE);
        if (!says_little && place < earliest) {
            earliest = place;
            query->first_named = column;
        }
    }
}

/* How far apart the nearest two are, from 1. */
static int64_t distance(TermSet some, TermSet others)
{
    int64_t apart = 1;
    while (apart < MOST_QUESTION_TERMS && !((some << apart | some >> apart) & others))
        apart++;
    return apart;
}

static RowScore score_row(Query *query, const Term **cell, const float *rarity)
{
    RowScore score = {0};
    TermSet weak = 0;
    float weights[MOST_QUESTION_TERMS];
    for (int64_t c = 0; c < query->index->table->columns; c++) {
        CellOverlap overlap = overlap_of(query, cell);
        TermSet terms = 0;
        Match match = overlap.shared ? match_of(query, overlap, &terms) : MATCH_NONE;
        weak |= terms;
        if (match < MATCH_PARTIAL)
            continue;
        ColumnMatch *column = &query->columns[c];
        column->holds_a_match = true;
        float nearness = column->naming ? BESIDE_HEADER / (float)distance(terms, column->naming) : 0;
        FOR_EACH_TERM(t, terms)
        {
            float weight = match == MATCH_PARTIAL ? PARTIAL : overlap.exactly >> t & 1 ? 1 : OTHER_ENDING;
            weight *= (1 + nearness) * (query->stop_words >> t & 1 ? STOP_WORD : 1);
            weights[t] = score.terms >> t & 1 ? fmaxf(weights[t], weight) : weight;
            score.terms |= (TermSet)1 << t;
        }
    }
    FOR_EACH_TERM(t, weak)
    {
        bool counts = score.terms >> t & 1;
        score.fit += counts ? weights[t] : 0;
        score.relevance += (counts ? weights[t] : WEAK) * rarity[t];
    }
    return score;
}

static void match_rows(Query *query, const float *rarity)
{
    int64_t rows = query->index->table->rows;
    float best = 0, best_with[MOST_QUESTION_TERMS] = {0};
    const Term *cell = index_row(query->index, 0);
    for (int64_t row = 0; row < rows; row++) {
        RowScore score = query->scores[row] = score_row(query, &cell, rarity);
        best = score.fit > best ? score.fit : best;
        FOR_EACH_TERM(t, score.terms)
        best_with[t] = fmaxf(best_with[t], score.fit);
    }
    for (int64_t row = 0; row < rows; row++) {
        RowScore score = query->scores[row];
        RowMatch match = score.terms ? ROW_MATCHED : ROW_UNMATCHED;
        FOR_EACH_TERM(t, score.terms)
        if (score.fit >= TIE * best_with[t] && score.fit >= STRONG_SHARE * best)
            match = score.fit >= TIE * best ? ROW_BEST : ROW_STRONG;
        query->rows[row] = match;
        query->strong_rows += match >= ROW_STRONG;
        if (match == ROW_BEST) {
            query->first_best = query->best_rows++ ? query->first_best : row;
            query->last_best = row;
        }
    }
    cell = index_row(query->index, query->first_best);
    for (int64_t column = 0; query->best_rows > 0 && column < query->index->table->columns; column++)
        query->columns[column].is_key = match_of(query, overlap_of(query, &cell), &(TermSet){0}) >= MATCH_PARTIAL;
}

Query *query_new(TableIndex *index, const char *text, const Coordinates *previous, Error *err)
{
    const Table *table = index->table;
    AUTO(Query) *query = NEW(Query);
    *query = (Query){index,
                     text,
                     previous,
                     .scores = NEW_ARRAY(RowScore, table->rows),
                     .rows = NEW_ARRAY(uint8_t, table->rows),
                     .columns = NEW_ARRAY(ColumnMatch, table->columns),
                     .first_best = -1,
                     .last_best = -1,
                     .first_named = -1,
                     .compared = -1};
    if (!tokenize_text(index->top, text, &query->tokens, err))
        return NULL;
    terms_find(text, &query->terms);
    query->terms.count = min64(query->terms.count, MOST_QUESTION_TERMS);
    for (int64_t t = 0; t < query->terms.count; t++) {
        uint32_t bit = term_stem(query->terms.items[t]) % (64 * COUNT_OF(query->stems));
        query->stems[bit / 64] |= (uint64_t)1 << bit % 64;
        query->stop_words |= (TermSet)term_is_stop_word(query->terms.items[t]) << t;
    }
    float rarity[MOST_QUESTION_TERMS] = {0};
    claim_terms(query, rarity);
    match_headers(query);
    match_rows(query, rarity);
    return TAKE(query);
}

void query_free(Query *query)
{
    free(query->tokens.items);
    free(query->terms.items);
    free(query->scores);
    free(query->rows);
    free(query->columns);
    free(query);
}

/* The named column with values that is nearest to one of `numbers`, or else is named last, as in "which year had the
 * most goals". A question that has a date and names no such column is about the first column of dates. */
static int64_t compared_column(const Query *query, TermSet numbers, bool has_date)
{
    int64_t columns = query->index->table->columns, chosen = -1, best = INT64_MIN;
    for (int64_t c = 0; c < columns; c++) {
        const ColumnMatch *column = &query->columns[c];
        TermSet naming = column->naming & ~query->stop_words;
        if (!naming || !index_values(query->index, c)->fields)
            continue;
        int64_t place = numbers ? -distance(naming, numbers) : -__builtin_clzll(naming);
        int64_t merit = 2 * (place + 2 * (int64_t)__builtin_popcountll(naming)) + 5 * (column->header == MATCH_WHOLE);
        if (merit > best) {
            best = merit;
            chosen = c;
        }
    }
    for (int64_t c = 0; c < columns && chosen < 0 && has_date; c++)
        if (index_values(query->index, c)->fields & ~IS_NUMBER)
            chosen = c;
    return chosen;
}

/* The last of the question's quantities that the column can be compared with, preferably one within its range. */
static void choose_threshold(Query *query)
{
    const ColumnValues *values = index_values(query->index, query->compared);
    AUTO_FREE Quantities asked = {0};
    quantities_find(query->text, query->index->rules.encoding.lineage, values->notation, &asked);
    unsigned fields = values->fields;
    bool found_within = false;
    for (int64_t i = 0; i < asked.count; i++) {
        unsigned shared = asked.items[i].fields & fields;
        if (!shared || (fields & HAS_YEAR) > (shared & HAS_YEAR))
            continue;
        double key = quantity_key(asked.items[i], shared);
        double unit = shared & (IS_NUMBER | HAS_DAY) ? 0 : shared & HAS_MONTH ? 100 : 10000;
        bool is_within = key + unit >= query->least[0] && key <= query->most[0];
        if (is_within >= found_within) {
            found_within = is_within;
            query->threshold = key;
            query->unit = unit;
        }
    }
}

void query_compare(Query *query)
{
    AUTO_FREE Quantities asked = {0};
    quantities_find(query->text, query->index->rules.encoding.lineage, (Notation){0}, &asked);
    bool has_date = false;
    for (int64_t i = 0; i < asked.count; i++)
        has_date |= asked.items[i].fields != IS_NUMBER;
    TermSet numbers = 0; /* other than those in names, such as "store 12" */
    for (int64_t t = 0; t < query->terms.count; t++)
        numbers |= (TermSet)(term_is_number(query->terms.items[t]) && query->longest[t] <= 1) << t;
    if ((query->compared = compared_column(query, numbers, has_date)) < 0)
        return;

    query->least[0] = query->least[1] = query->most[0] = query->most[1] = query->threshold = NAN;
    for (int64_t row = 0; row < query->index->table->rows; row++)
        for (int among = 0; among <= (query->strong_rows > 1 && query->rows[row] >= ROW_STRONG); among++) {
            query->least[among] = fmin(query->least[among], query_value(query, row));
            query->most[among] = fmax(query->most[among], query_value(query, row));
        }
    if (query->best_rows == 1 && !numbers) /* "who has more wins than Ann" */
        query->threshold = query_value(query, query->first_best);
    else
        choose_threshold(query);
}

double query_value(const Query *query, int64_t row)
{
    return query->compared < 0 ? NAN : query->index->values[query->compared].keys[row];
}

Comparison query_comparison(const Query *query, int64_t row)
{
    double value = query_value(query, row);
    if (isnan(value) || isnan(query->threshold))
        return NOT_COMPARED;
    if (value < query->threshold)
        return IS_LESS;
    return value == query->threshold || value < query->threshold + query->unit ? IS_EQUAL : IS_GREATER;
}
