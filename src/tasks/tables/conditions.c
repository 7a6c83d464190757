/* A small model takes thousands of steps to learn that "under" goes with the smaller values, and then knows only the
 * words that it was trained on. So the common ways to compare are read here, by rule. */
#include "tasks/tables/conditions.h"

#include <math.h>

#include "base/words.h"

typedef enum { COMPARATIVE, PREPOSITION, SUPERLATIVE } Degree;
typedef enum { OF_SIZE, OF_TIME, OF_AGE /* larger numbers, or earlier dates */, OF_ORDER } Scale;

typedef struct {
    Degree degree;
    Scale scale;
    const char *up, *down;
} Cue;

static const Cue CUES[] = {
    {COMPARATIVE, OF_SIZE, "more greater higher larger bigger longer taller heavier",
     "less fewer lower smaller shorter lighter cheaper"},
    {COMPARATIVE, OF_TIME, "later newer", "earlier sooner"},
    {COMPARATIVE, OF_AGE, "older", "younger"},
    {PREPOSITION, OF_SIZE, "over above exceed exceeds exceeded exceeding beyond > >=", "under below < <="},
    {PREPOSITION, OF_TIME, "after since follows followed following next",
     "before until prior precedes preceded preceding previous"},
    {SUPERLATIVE, OF_SIZE,
     "most highest largest biggest greatest maximum max top best longest tallest heaviest priciest",
     "least fewest lowest smallest minimum min bottom worst shortest lightest cheapest"},
    {SUPERLATIVE, OF_TIME, "latest newest", "earliest"},
    {SUPERLATIVE, OF_AGE, "oldest", "youngest"},
    {SUPERLATIVE, OF_ORDER, "last final", "first"},
};

typedef struct {
    Degree degree;
    Scale scale;
    int direction; /* 0 if the word is no cue */
} Sense;

typedef struct {
    Query *query;
    Conditions found;
} Parser;

static TermSet terms_of(const Parser *p, Range words)
{
    TermSet terms = 0;
    for (int64_t w = words.first; w < words.first + words.count; w++)
        terms |= query_word(p->query, w).terms;
    return terms;
}

static void use(Parser *p, int64_t first, int64_t count)
{
    p->found.used |= terms_of(p, (Range){first, count});
}

static bool says(const Parser *p, int64_t w, const char *words)
{
    return query_says(p->query, w, words);
}

/* The "last" of a header "Last name" is no cue, and no word is one twice. */
static bool is_free(const Parser *p, int64_t w)
{
    return !(query_word(p->query, w).terms & (p->query->claimed | p->found.used));
}

static int64_t find_free(const Parser *p, const char *words)
{
    for (int64_t w = 0; w < p->query->words.count; w++)
        if (is_free(p, w) && says(p, w, words))
            return w;
    return -1;
}

static Sense sense_of(const Parser *p, int64_t w)
{
    for (const Cue *cue = CUES; cue < CUES + COUNT_OF(CUES) && is_free(p, w); cue++) {
        int direction = says(p, w, cue->up) - says(p, w, cue->down);
        if (direction)
            return (Sense){cue->degree, says(p, w + 1, "recent recently") ? OF_TIME : cue->scale, direction};
    }
    return (Sense){0};
}

static bool names_a_column(const Parser *p, int64_t w)
{
    return query_word(p->query, w).terms & p->query->naming;
}

/* ---- Which column is meant ---- */

static ColumnKind kind_of(const Parser *p, int64_t column)
{
    return index_columns(p->query->index)->items[column].kind;
}

static bool has_dates(const Parser *p, int64_t column)
{
    return index_values(p->query->index, column)->fields & ~IS_NUMBER;
}

/* The nearest column that `within` names and whose values have any of `fields`, or -1. "Orders over 500" is not about
 * the column "Order ID". */
static int64_t named_column(const Parser *p, TermSet near, unsigned fields, TermSet within)
{
    const Query *query = p->query;
    int64_t chosen = -1, least = INT64_MAX;
    for (int64_t c = 0; c < query->index->table->columns; c++) {
        TermSet naming = query->columns[c].naming & within & ~query->stop_words;
        bool is_whole = query->columns[c].header == MATCH_WHOLE;
        if (!naming || c == index_columns(query->index)->subject || (kind_of(p, c) == COLUMN_CODES && !is_whole) ||
            !(index_values(query->index, c)->fields & fields))
            continue;
        int64_t cost = terms_distance(naming, near) - __builtin_popcountll(naming) - is_whole;
        if (cost < least) {
            least = cost;
            chosen = c;
        }
    }
    return chosen;
}

/* Whether it has amounts on both sides of `number`. NaN lies in any column. */
static bool spans(const Parser *p, int64_t column, double number)
{
    const Columns *sample = index_columns(p->query->index);
    bool below = isnan(number), above = below;
    for (int64_t row = 0; kind_of(p, column) == COLUMN_AMOUNTS && row < sample->table->rows; row++) {
        below |= sample->items[column].values[row] <= number;
        above |= sample->items[column].values[row] >= number;
    }
    return below && above;
}

/* Where none is named: the first column of dates, or the last of amounts, which is often their total. */
static int64_t implied_column(Parser *p, ColumnKind kind, double number)
{
    TableIndex *index = p->query->index;
    int64_t chosen = -1, count = 0;
    for (int64_t c = 0; c < index->table->columns; c++)
        if (kind_of(p, c) == kind && spans(p, c, number) && (count++ == 0 || kind == COLUMN_AMOUNTS))
            chosen = c;
    if (count > 1)
        query_doubt(p->query, "the question names no column to compare, so \"%s\" was taken",
                    table_cell(index->table, HEADER_ROW, chosen));
    return chosen >= 0 && index_values(index, chosen)->fields ? chosen : -1;
}

/* `number` is what it is compared with, or NaN. In "the salary of people over 50", that points to another column. */
static int64_t column_for(Parser *p, TermSet near, unsigned fields, double number)
{
    int64_t column = named_column(p, near, fields, ALL_TERMS);
    if (column >= 0 && (terms_distance(p->query->columns[column].naming, near) <= 2 ||
                        kind_of(p, column) != COLUMN_AMOUNTS || spans(p, column, number)))
        return column;
    int64_t implied = fields & ~IS_NUMBER ? implied_column(p, COLUMN_DATES, NAN) : -1;
    implied = implied < 0 && fields & IS_NUMBER ? implied_column(p, COLUMN_AMOUNTS, number) : implied;
    return implied >= 0 ? implied : column;
}

static unsigned fields_for(Scale scale)
{
    return scale == OF_TIME ? HAS_YEAR : IS_NUMBER | HAS_YEAR;
}

/* ---- Bounds ---- */

static Quantities quantities_in(const Parser *p, Range words, Notation notation)
{
    Word first = query_word(p->query, words.first), last = query_word(p->query, words.first + words.count - 1);
    Quantities found = {0};
    if (first.length > 0 && last.length > 0) {
        AUTO_FREE char *text = string_format("%.*s", (int)(last.text + last.length - first.text), first.text);
        quantities_find(text, LINEAGE_PAWL, notation, &found);
    }
    return found;
}

static unsigned fields_in(const Parser *p, Range words)
{
    AUTO_FREE Quantities found = quantities_in(p, words, (Notation){0});
    unsigned fields = 0;
    for (int64_t i = 0; i < found.count; i++)
        fields |= found.items[i].fields;
    return fields;
}

static int date_parts(const Parser *p, int64_t first, int64_t count)
{
    return __builtin_popcount(fields_in(p, (Range){first, count}) & ~IS_NUMBER);
}

/* The words of the number or date that starts here, if it is not part of a name such as "store 12". */
static Range value_at(const Parser *p, int64_t w)
{
    Range value = {w, fields_in(p, (Range){w, 1}) != 0};
    for (int count = 2; count <= 3; count++)
        if (date_parts(p, w, count) == count && date_parts(p, w + 1, count - 1) < count &&
            date_parts(p, w, count - 1) < count)
            value.count = count;
    TermSet terms = terms_of(p, value);
    Word word = query_word(p->query, w);
    bool is_code = value.count == 1 && __builtin_popcountll(terms) > 1 && (word.text[0] | 0x20) >= 'a' &&
                   (word.text[0] | 0x20) <= 'z';
    if (!terms || is_code || p->query->longest[__builtin_ctzll(terms)] > __builtin_popcountll(terms))
        value.count = 0;
    return value;
}

/* NaN for a date. It may be spelt "50k" or "2 million". */
static double number_in(const Parser *p, Range value, Notation notation)
{
    AUTO_FREE Quantities readings = quantities_in(p, value, notation);
    Word word = query_word(p->query, value.first);
    int64_t next = value.first + value.count;
    if (readings.count == 0 || readings.items[0].fields != IS_NUMBER)
        return NAN;
    bool in_thousands = (word.text[word.length - 1] | 0x20) == 'k' || says(p, next, "thousand");
    return readings.items[0].number * (in_thousands               ? 1e3
                                       : says(p, next, "million") ? 1e6
                                       : says(p, next, "billion") ? 1e9
                                                                  : 1);
}

static void add_bound(Parser *p, int64_t column, Range value, unsigned sides)
{
    const ColumnValues *values = index_values(p->query->index, column);
    AUTO_FREE Quantities readings = quantities_in(p, value, values->notation);
    for (int64_t i = 0; i < readings.count; i++) {
        unsigned fields = readings.items[i].fields & values->fields;
        if (!fields)
            continue;
        double key =
            fields == IS_NUMBER ? number_in(p, value, values->notation) : quantity_key(readings.items[i], fields);
        ARRAY_PUSH(&p->found.bounds, (Bound){column, sides, fields, key});
        use(p, value.first, value.count + says(p, value.first + value.count, "thousand million billion"));
        return;
    }
}

static unsigned side_of(int direction)
{
    return direction > 0 ? SIDE_ABOVE : SIDE_BELOW;
}

static bool is_negation(const Parser *p, int64_t w)
{
    return says(p, w,
                "not never don't doesn't didn't isn't aren't wasn't weren't except excluding besides outside without");
}

/* The sides that the words before a value ask for, or 0. Widens `phrase` to them. */
static unsigned sides_before(const Parser *p, Range *phrase)
{
    int64_t w = phrase->first - 1;
    bool has_than = false, or_equal = false;
    for (; says(p, w, "than to or equal of the year age") ||
           (has_than && !sense_of(p, w).direction && names_a_column(p, w));
         w--) {
        has_than |= says(p, w, "than");
        or_equal |= says(p, w, "equal");
    }
    has_than |= says(p, w, "expensive");
    w -= says(p, w, "expensive");
    Sense sense = sense_of(p, w);
    unsigned sides = 0;
    if (says(p, w, "least most") && says(p, w - 1, "at"))
        sides = SIDE_EQUAL | side_of(says(p, w--, "least") ? 1 : -1);
    else if (says(p, w, "up") && says(p, w + 1, "to"))
        sides = SIDE_EQUAL | SIDE_BELOW;
    else if (sense.direction && (sense.degree == PREPOSITION || (sense.degree == COMPARATIVE && has_than)))
        sides = side_of(sense.direction) | (or_equal || says(p, w, "since until >= <=") ? SIDE_EQUAL : 0);
    if (!sides)
        return 0;
    if (says(p, w - 1, "or") && says(p, w - 2, "on in at"))
        sides |= SIDE_EQUAL;
    if (says(p, w - 1, "no") || is_negation(p, w - 1)) {
        sides ^= ALL_SIDES;
        w--;
    }
    *phrase = (Range){w, phrase->first + phrase->count - w};
    return sides;
}

/* The same for "5 or more" and "5 goals or more". */
static unsigned sides_after(const Parser *p, Range *phrase)
{
    int64_t w = phrase->first + phrase->count;
    w += names_a_column(p, w);
    Sense sense = sense_of(p, w + 1);
    if (!says(p, w, "or and") || !sense.direction || sense.degree == SUPERLATIVE || says(p, w + 2, "than") ||
        value_at(p, w + 2).count)
        return 0;
    phrase->count = w + 2 - phrase->first;
    return side_of(sense.direction) | SIDE_EQUAL;
}

/* A value that spells out a cell is matched as a word. "In 2021" is about dates, whichever amount happens to equal it.
 */
static int64_t column_to_equal(Parser *p, Range value, unsigned fields)
{
    TermSet terms = terms_of(p, value);
    bool is_cell = !(terms & ~p->query->claimed), follows_in = says(p, value.first - 1, "in during");
    bool is_date = fields & HAS_YEAR || (fields & HAS_MONTH && follows_in);
    if (is_date && (!is_cell || (follows_in && p->query->longest[__builtin_ctzll(terms)] == 1)))
        return column_for(p, terms, fields & ~IS_NUMBER, NAN);
    TermSet beside = terms << 1 | terms >> 1 | terms >> 2;
    return !is_cell && term_is_number(p->query->terms.items[__builtin_ctzll(terms)])
               ? named_column(p, terms, fields, beside)
               : -1;
}

/* A column that is named only to be compared is not what the question asks for. */
static void use_name(Parser *p, int64_t column, TermSet phrase)
{
    for (int step = 0; step < 2; step++)
        phrase |= phrase << 1 | phrase >> 1;
    for (int step = 0; step < 4; step++) /* on through a long header */
        phrase |= (phrase << 1 | phrase >> 1) & p->query->columns[column].naming;
    p->found.used |= phrase & p->query->columns[column].naming;
}

static void read_bound(Parser *p, Range value)
{
    int64_t next = value.first + value.count;
    bool opens_range = (says(p, value.first - 1, "between") && says(p, next, "and")) ||
                       (says(p, value.first - 1, "from") && says(p, next, "to through"));
    Range upper = opens_range ? value_at(p, next + 1) : (Range){0}, phrase = value;
    unsigned sides = upper.count ? SIDE_ABOVE | SIDE_EQUAL : sides_before(p, &phrase);
    sides = sides ? sides : sides_after(p, &phrase);
    if (upper.count)
        phrase = (Range){value.first - 1, upper.first + upper.count - value.first + 1};
    unsigned fields = fields_in(p, value);
    if (fields & HAS_YEAR && sense_of(p, phrase.first).scale == OF_TIME)
        fields &= ~IS_NUMBER;
    int64_t column = sides ? column_for(p, terms_of(p, phrase), fields, number_in(p, value, (Notation){0}))
                           : column_to_equal(p, value, fields);
    if (column < 0)
        return;
    add_bound(p, column, value, sides ? sides : SIDE_EQUAL);
    if (upper.count)
        add_bound(p, column, upper, SIDE_BELOW | SIDE_EQUAL);
    if (terms_of(p, value) & p->found.used) {
        use(p, phrase.first, phrase.count);
        use_name(p, column, terms_of(p, phrase));
    }
}

/* ---- Other rows ---- */

/* The terms of the first cell that the next few words spell out, or 0. */
static TermSet cell_after(const Parser *p, int64_t w)
{
    enum { REACH = 5 };
    TermSet terms = terms_of(p, (Range){w + 1, REACH}) & query_named_cells(p->query) & ~p->found.used;
    if (!terms)
        return 0;
    TermSet first = terms & -terms;
    return (first << min64(p->query->longest[__builtin_ctzll(terms)], MOST_QUESTION_TERMS - 1)) - first;
}

static bool read_reference(Parser *p, int64_t w)
{
    TermSet terms = w < 0 ? 0 : cell_after(p, w);
    if (!terms)
        return false;
    Query *query = p->query;
    int64_t column = query_column_of(query, __builtin_ctzll(terms)), found = 0;
    for (int64_t row = query->index->table->rows - 1; row >= 0; row--)
        if (query->scores[row].terms & terms && query_cell_terms(query, row, column) & terms) {
            p->found.reference = row;
            found++;
        }
    if (found > 1)
        query_doubt(query, "%" PRId64 " rows have \"%s\", and the first was taken", found,
                    table_cell(query->index->table, p->found.reference, column));
    p->found.used |= terms;
    return found > 0;
}

static void read_same(Parser *p, int64_t w)
{
    for (int64_t c = 0; c < p->query->index->table->columns; c++)
        if (p->query->columns[c].naming & query_word(p->query, w + 1).terms && read_reference(p, w + 1)) {
            p->found.shared = c;
            use(p, w, 1);
            use_name(p, c, query_word(p->query, w).terms);
            return;
        }
}

static void read_exclusion(Parser *p, int64_t w)
{
    for (TermSet terms = cell_after(p, w); terms; terms = says(p, w, "or nor and") ? cell_after(p, w) : 0) {
        use(p, w, 1);
        p->found.excluded |= terms;
        p->found.used |= terms;
        while (w < p->query->words.count && query_word(p->query, w).terms <= terms)
            w++;
    }
}

/* "No driver", or "without a date". "No goals" may also mean 0, so a column of amounts has to have blanks. */
static bool read_blank(Parser *p, int64_t w)
{
    const Columns *sample = index_columns(p->query->index);
    TermSet noun = query_word(p->query, w + 1 + says(p, w + 1, "a an any")).terms;
    for (int64_t c = 0; c < sample->table->columns; c++) {
        bool may_be_blank = kind_of(p, c) != COLUMN_AMOUNTS;
        for (int64_t row = 0; !may_be_blank && row < sample->table->rows; row++)
            may_be_blank = !sample->items[c].keys[row];
        if (p->query->columns[c].naming & noun && may_be_blank) {
            p->found.blank = c;
            use(p, w, 1);
            use_name(p, c, noun);
            return true;
        }
    }
    return false;
}

static int direction_in(const Parser *p, Sense sense, int64_t column)
{
    return sense.scale == OF_AGE && has_dates(p, column) ? -sense.direction : sense.direction;
}

/* "More goals than Ann", or "the team after Ann". */
static void read_relation(Parser *p, int64_t w, Sense sense)
{
    if (!read_reference(p, sense.degree == COMPARATIVE ? find_free(p, "than") : w))
        return;
    TermSet cue = query_word(p->query, w).terms;
    bool is_listed =
        sense.degree == PREPOSITION && (sense.scale != OF_TIME || named_column(p, cue, HAS_YEAR, cue >> 1) < 0);
    int64_t column = is_listed ? -1 : column_for(p, cue, fields_for(sense.scale), NAN);
    if (is_listed) {
        p->found.step = sense.scale == OF_TIME ? sense.direction : -sense.direction;
    } else if (column >= 0) {
        const ColumnValues *values = index_values(p->query->index, column);
        ARRAY_PUSH(&p->found.bounds, (Bound){column, side_of(direction_in(p, sense, column)), values->fields,
                                             values->keys[p->found.reference]});
        use_name(p, column, cue);
    }
    use(p, w, is_listed || column >= 0);
}

/* ---- Rankings ---- */

static int64_t small_number(const Parser *p, int64_t w)
{
    enum { MOST = 100 };
    AUTO_FREE Quantities found = quantities_in(p, (Range){w, 1}, (Notation){0});
    double number = found.count == 1 && found.items[0].fields == IS_NUMBER ? found.items[0].number : 0;
    return number >= 1 && number <= MOST && !(query_word(p->query, w).terms & p->found.used) ? (int64_t)number : 0;
}

/* "The top 3", "the 3 highest" and "the third highest". */
static void read_places(Parser *p, int64_t w)
{
    int64_t at = says(p, w, "top bottom first last") && small_number(p, w + 1) ? w + 1 : w - 1;
    if (!small_number(p, at) || (at < w && !says(p, at - 1, "the which what") && at > 0))
        return;
    if (says(p, at, "second third fourth fifth 2nd 3rd 4th 5th"))
        p->found.ranking.skipped = small_number(p, at) - 1;
    else
        p->found.ranking.kept = small_number(p, at);
    use(p, at, 1);
}

/* -1 if the rows' order is meant. */
static int64_t column_for_order(Parser *p, int64_t w)
{
    int64_t named = named_column(p, query_word(p->query, w).terms, HAS_YEAR, ALL_TERMS);
    bool follows_a_verb =
        !says(p, w - 1, "the is was comes came") && !names_a_column(p, w + 1); /* "who joined first" */
    bool names_a_cell = query_named_cells(p->query) & ~p->found.used;
    if (find_free(p, "listed list table chart row") >= 0 || !(follows_a_verb || names_a_cell))
        return -1;
    return named >= 0 ? named : implied_column(p, COLUMN_DATES, NAN);
}

/* "The highest average" and "sold most" rank groups. "The average of the highest three" does not. */
static Operator grouping_for(const Parser *p, int64_t w)
{
    if (find_free(p, "average mean") > w)
        return OPERATOR_AVERAGE;
    bool adds_up = find_free(p, "total combined overall altogether") > w;
    for (int64_t verb = 0; verb < w && says(p, w, "most least fewest more less fewer"); verb++)
        adds_up |= says(p, verb, "sell sells sold spend spends spent buy buys bought ordered");
    return adds_up ? OPERATOR_SUM : OPERATOR_NONE;
}

static void choose_ranked_column(Parser *p, int64_t w, Sense sense)
{
    Ranking *ranking = &p->found.ranking;
    const Query *query = p->query;
    TermSet cue = query_word(query, w).terms;
    unsigned fields = fields_for(sense.scale);
    /* What follows "which" is asked for, and what follows the cue is ranked. */
    int64_t after_which = find_free(p, "which what") + 1;
    TermSet asked = query_word(query, after_which).terms & (cue - 1);
    bool is_verb = after_which > 0 && after_which + 1 + says(p, w - 1, "the") == w && /* as in "which cost more" */
                   named_column(p, cue, IS_NUMBER, asked) >= 0;
    if (is_verb) {
        use(p, after_which, 1);
        asked = 0;
    }
    int64_t column = named_column(p, cue, fields, ~(cue - 1) & ~p->found.used);
    column = column >= 0 ? column : named_column(p, cue, fields, ~asked);
    bool is_codes = column >= 0 && kind_of(p, column) == COLUMN_CODES;
    bool has_noun = w + 1 < query->words.count && !says(p, w + 1, "in overall altogether of");
    bool counts = sense.scale == OF_SIZE && (column < 0 || is_codes) &&
                  (says(p, w + 1, "number") || find_free(p, "appears occurs listed common frequent often") >= 0 ||
                   (says(p, w, "most least fewest more fewer") && has_noun));
    if (counts) {
        ranking->grouping = OPERATOR_COUNT;
        return;
    }
    if (says(p, w, "top bottom") && (column < 0 || says(p, w + 1, "of")) && find_free(p, "list table chart row") >= 0) {
        ranking->direction = -sense.direction;
        return;
    }
    ranking->column =
        column >= 0 ? column : implied_column(p, sense.scale == OF_SIZE ? COLUMN_AMOUNTS : COLUMN_DATES, NAN);
    ranking->direction = ranking->column < 0 ? 0 : direction_in(p, sense, ranking->column);
    ranking->grouping = sense.scale == OF_SIZE ? grouping_for(p, w) : OPERATOR_NONE;
}

static void read_ranking(Parser *p, int64_t w, Sense sense)
{
    p->found.ranking = (Ranking){sense.direction, .column = -1, .kept = 1};
    read_places(p, w);
    if (sense.scale == OF_ORDER)
        p->found.ranking.column = column_for_order(p, w);
    else
        choose_ranked_column(p, w, sense);
    if (says(p, w, "best worst"))
        query_doubt(p->query, "larger values were taken to be better");
    use(p, w, p->found.ranking.direction != 0);
}

static void read_cue(Parser *p, int64_t w)
{
    Sense sense = sense_of(p, w);
    bool has_than = find_free(p, "than") > w;
    if (says(p, w, "no without missing blank empty") && is_free(p, w) && read_blank(p, w))
        return;
    if (says(p, w, "same") && is_free(p, w))
        read_same(p, w);
    else if (is_free(p, w) && (is_negation(p, w) || (says(p, w, "other apart aside") && says(p, w + 1, "than from"))))
        read_exclusion(p, w);
    else if (sense.direction && (sense.degree == PREPOSITION || (sense.degree == COMPARATIVE && has_than)))
        read_relation(p, w, sense);
    else if (sense.direction && !p->found.ranking.direction)
        read_ranking(p, w, sense);
}

Conditions conditions_read(Query *query)
{
    Parser p = {query, {.blank = -1, .reference = -1, .shared = -1, .ranking.column = -1}};
    for (int64_t w = 0; w < query->words.count; w++) {
        Range value = query_word(query, w).terms & p.found.used ? (Range){0} : value_at(&p, w);
        bool is_place = sense_of(&p, w + 1).degree == SUPERLATIVE || says(&p, w - 1, "top bottom first last");
        if (value.count > 0 && !(is_place && small_number(&p, w) && says(&p, w - 1, "the top bottom first last")))
            read_bound(&p, value);
    }
    for (int64_t w = 0; w < query->words.count; w++)
        read_cue(&p, w);
    p.found.distinct = find_free(&p, "different distinct unique") >= 0;
    for (int64_t w = 0; w < query->words.count; w++) {
        bool is_unread =
            query->words.items[w].terms && sense_of(&p, w).direction && !p.found.step && !says(&p, w, "following");
        if (is_unread || (is_free(&p, w) && (is_negation(&p, w) || says(&p, w, "same no"))))
            query_doubt_word(query, w);
    }
    return p.found;
}
