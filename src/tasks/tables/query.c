#include "tasks/tables/query.h"

#include <ctype.h>
#include <math.h>
#include <stdarg.h>

#include "base/utf8.h"
#include "base/words.h"
#include "tasks/tables/tokenized.h"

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
    const Term *cell = index_cell(query->index, row, column);
    return overlap_of(query, &cell);
}

Match query_cell(const Query *query, int64_t row, int64_t column)
{
    return match_of(query, overlap_at(query, row, column), &(TermSet){0});
}

TermSet query_cell_terms(const Query *query, int64_t row, int64_t column)
{
    TermSet terms;
    return match_of(query, overlap_at(query, row, column), &terms) >= MATCH_PARTIAL ? terms : 0;
}

/* A run of "<", ">" and "=" is a word of its own. */
static void split_words(Query *query)
{
    static const char spaces[] = " \t\r\n", signs[] = "<>=", opening[] = "\"'(", closing[] = "\"'),.?!:;";
    for (const char *at = query->text; *(at += strspn(at, spaces)) && query->words.count < MOST_QUESTION_TERMS;) {
        size_t length = strchr(signs, *at) ? strspn(at, signs) : strcspn(at, " \t\r\n<>=");
        AUTO_FREE char *text = string_format("%.*s", (int)length, at);
        int64_t first = query->terms.count, lead = (int64_t)strspn(text, opening);
        terms_find(text, &query->terms);
        query->terms.count = min64(query->terms.count, MOST_QUESTION_TERMS);
        Word word = {at + lead, .length = (int)(length - lead)};
        while (word.length > 0 && strchr(closing, word.text[word.length - 1]))
            word.length--;
        for (int64_t t = first; t < query->terms.count; t++)
            word.terms |= (TermSet)1 << t;
        word.is_name = strpbrk(text, "0123456789") || (first > 0 && isupper((uint8_t)text[lead]) && !equal(text, "I"));
        ARRAY_PUSH(&query->words, word);
        at += length;
    }
}

Word query_word(const Query *query, int64_t w)
{
    return w >= 0 && w < query->words.count ? query->words.items[w] : (Word){.text = ""};
}

bool query_says(const Query *query, int64_t w, const char *words)
{
    Word word = query_word(query, w);
    return word.length > 0 && word_is_among(word.text, word.length, words);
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

/* Names the first column that a word suggests, unless the question names such a column itself. */
static void match_implied_headers(Query *query)
{
    static const char *const meanings[][2] = {
        {"old older oldest young younger youngest aged", "age"},
        {"cheap cheaper cheapest expensive priciest cost costs costing", "price cost"},
        {"earn earns earned earning earner earners paid", "salary wage wages pay income"},
        {"sell sells selling sold", "sales units quantity"},
        {"spend spends spent", "amount total cost"},
        {"tall taller tallest", "height"},
        {"long longer longest shorter shortest", "length duration"},
        {"heavy heavier heaviest lighter lightest weigh weighs", "weight"},
        {"when", "date year"},
        {"where", "city town location place office country region venue address warehouse"},
    };
    for (int64_t w = 0; w < query->words.count; w++)
        for (size_t m = 0; m < COUNT_OF(meanings); m++) {
            bool is_clause =
                query_says(query, w, "when where") && !query_says(query, w + 1, "is are was were do does did");
            if (is_clause || query->words.items[w].terms & query->claimed || !query_says(query, w, meanings[m][0]))
                continue;
            int64_t chosen = -1;
            for (int64_t c = 0; c < query->index->table->columns; c++)
                if (column_is_called(&index_columns(query->index)->items[c], meanings[m][1]) &&
                    (chosen < 0 || query->columns[c].naming))
                    chosen = c;
            if (chosen >= 0 && !query->columns[chosen].naming)
                query->columns[chosen] = (ColumnMatch){MATCH_PARTIAL, query->words.items[w].terms, .is_implied = true};
        }
}

/* "Who drives" names a column "Driver". */
static void match_doers(Query *query)
{
    AUTO_FREE Terms doers = {0};
    terms_find_doers(query->text, &doers);
    TermSet verb = 0;
    for (int64_t w = 1; w < query->words.count && !verb; w++)
        verb = query_says(query, w - 1, "who") ? query->words.items[w].terms & ~query->stop_words : 0;
    for (int64_t c = 0; verb && c < query->index->table->columns; c++)
        for (const Term *term = index_cell(query->index, HEADER_ROW, c); *term; term++)
            for (int64_t i = 0; i < doers.count && !query->columns[c].naming; i++)
                if (term_stem(*term) == term_stem(doers.items[i]))
                    query->columns[c] = (ColumnMatch){MATCH_PARTIAL, verb, .is_implied = true};
}

int64_t terms_distance(TermSet some, TermSet others)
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
        *(match == MATCH_WHOLE ? &column->cells : &column->parts) |= terms;
        float nearness = column->naming ? BESIDE_HEADER / (float)terms_distance(terms, column->naming) : 0;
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

/* "A" and "it" are cells only with capitals. A word that is also a header is a cell in "in Sales". */
TermSet query_named_cells(const Query *query)
{
    TermSet cells = 0, headers = 0, meant = 0;
    for (int64_t c = 0; c < query->index->table->columns; c++) {
        cells |= query->columns[c].cells;
        headers |= query->columns[c].header == MATCH_WHOLE ? query->columns[c].naming : 0;
    }
    for (int64_t w = 0; w < query->words.count; w++) {
        Word word = query->words.items[w];
        meant |= word.terms & (word.is_name && !query_says(query, w, "what's") ? ALL_TERMS : ~query->stop_words) &
                 (query_says(query, w - 1, "in from") ? ALL_TERMS : ~headers);
    }
    return cells & meant;
}

/* The one whose header is named nearby, or else the one that the best row has it in. */
int64_t query_column_of(const Query *query, int64_t term)
{
    enum { NEARBY = 4 };
    TermSet terms = (TermSet)1 << term;
    int64_t chosen = 0, least = INT64_MAX;
    for (int64_t c = 0; c < query->index->table->columns; c++) {
        const ColumnMatch *column = &query->columns[c];
        if (!((column->cells | column->parts) & terms))
            continue;
        int64_t cost = 2 * min64(terms_distance(column->naming, terms), NEARBY) +
                       !(query_cell_terms(query, query->first_best, c) & terms);
        if (cost < least) {
            least = cost;
            chosen = c;
        }
    }
    return chosen;
}

void query_doubt(Query *query, const char *format, ...)
{
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (!query->doubt)
        query->doubt = string_format("%.*s", (int)leading_utf8(text, (int64_t)strlen(text)), text);
}

void query_doubt_word(Query *query, int64_t w)
{
    Word word = query->words.items[w];
    query_doubt(query, "the answer may take no account of \"%.*s\"", word.length, word.text);
}

static void find_extremes(Query *query)
{
    query->least[0] = query->least[1] = query->most[0] = query->most[1] = NAN;
    for (int64_t row = 0; query->compared >= 0 && row < query->index->table->rows; row++)
        for (int among = 0; among <= (query->strong_rows > 1 && query->rows[row] >= ROW_STRONG); among++) {
            query->least[among] = fmin(query->least[among], query_value(query, row));
            query->most[among] = fmax(query->most[among], query_value(query, row));
        }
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
                     .is_candidate = NEW_ARRAY(bool, table->rows)};
    if (!tokenize_text(index->top, text, &query->tokens, err))
        return NULL;
    split_words(query);
    for (int64_t t = 0; t < query->terms.count; t++) {
        uint32_t bit = term_stem(query->terms.items[t]) % (64 * COUNT_OF(query->stems));
        query->stems[bit / 64] |= (uint64_t)1 << bit % 64;
        query->stop_words |= (TermSet)term_is_stop_word(query->terms.items[t]) << t;
    }
    float rarity[MOST_QUESTION_TERMS] = {0};
    claim_terms(query, rarity);
    match_headers(query);
    match_implied_headers(query);
    match_doers(query);
    for (int64_t c = 0; c < table->columns; c++)
        query->naming |= query->columns[c].naming;
    match_rows(query, rarity);
    query_find_candidates(query);
    find_extremes(query);
    return TAKE(query);
}

void query_free(Query *query)
{
    free(query->tokens.items);
    free(query->terms.items);
    free(query->scores);
    free(query->rows);
    free(query->columns);
    free(query->words.items);
    free(query->is_candidate);
    free(query->doubt);
    free(query);
}

double query_value(const Query *query, int64_t row)
{
    return query->compared < 0 ? NAN : query->index->values[query->compared].keys[row];
}
