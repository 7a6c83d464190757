/* The literal reading of a question: the rows that have the cells that it names and meet its conditions, and the column
 * and the operator that it asks for. A model with links is shown this, and an answer that departs from it is in doubt.
 */
#include <ctype.h>
#include <math.h>

#include "base/files.h"
#include "base/random.h"
#include "tasks/tables/conditions.h"

/* Words that ask, without saying anything about which rows. */
static const char PLAIN_WORDS[] =
    "name give tell show list find get got count add up sum total combined altogether overall average mean number "
    "amount value all any every whole entire across table chart sheet row rows entry entries record records item items "
    "people person listed times often appear appears only exactly also other different distinct unique please if among "
    "between come "
    "comes came can you we our";
/* What no selection of cells can answer. */
static const char UNANSWERABLE[] = "difference percent percentage proportion fraction ratio median range each why";

/* What a row's cell in one column has to be. */
typedef struct {
    TermSet one_of; /* whole cells, as in "Oslo or Lima" */
    TermSet all_of; /* parts of one */
    TermSet none_of;
} CellTest;

/* "Maya" is surely meant to match "Maya Becker". A common word may be in a cell by chance. */
static TermSet meant_parts(const Query *query, TermSet whole)
{
    TermSet parts = 0, names = 0, plain = 0;
    for (int64_t c = 0; c < query->index->table->columns; c++)
        parts |= query->columns[c].parts;
    for (int64_t w = 0; w < query->words.count; w++) {
        names |= query->words.items[w].is_name ? query->words.items[w].terms : 0;
        plain |= query_says(query, w, PLAIN_WORDS) ? query->words.items[w].terms : 0;
    }
    TermSet in_best = whole || query->first_best < 0 ? 0 : query->scores[query->first_best].terms;
    return parts & (names | in_best) & ~plain & ~query->naming;
}

/* Returns the terms that it tests for. */
static TermSet keep_named_rows(Query *query, const Conditions *conditions)
{
    const Table *table = query->index->table;
    TermSet whole = query_named_cells(query) & ~conditions->used, parts = meant_parts(query, whole) & ~conditions->used;
    AUTO_FREE CellTest *tests = NEW_ARRAY(CellTest, table->columns);
    FOR_EACH_TERM(t, whole | parts | (conditions->excluded & query_named_cells(query)))
    {
        CellTest *test = &tests[query_column_of(query, (int64_t)t)];
        *(whole >> t & 1 ? &test->one_of : parts >> t & 1 ? &test->all_of : &test->none_of) |= (TermSet)1 << t;
    }
    for (int64_t c = 0; c < table->columns; c++) {
        CellTest test = tests[c];
        query->columns[c].is_tested = test.one_of || test.all_of;
        for (int64_t row = 0; (test.one_of | test.all_of | test.none_of) && row < table->rows; row++) {
            TermSet terms = query->scores[row].terms ? query_cell_terms(query, row, c) : 0;
            bool is_named = terms & test.one_of || (test.all_of && (terms & test.all_of) == test.all_of);
            query->is_candidate[row] &= (is_named || !query->columns[c].is_tested) && !(terms & test.none_of);
        }
    }
    return whole | parts;
}

/* "And her age?" and "which of those" are about the rows of the previous answer. */
static bool keep_previous_rows(Query *query, TermSet named)
{
    bool refers = !named && query_says(query, 0, "and");
    for (int64_t w = 0; w < query->words.count; w++)
        refers |= query_says(query, w, "he she him his her it its they them their those these ones") &&
                  !query_says(query, w - 1, "as") && !(query->words.items[w].terms & named);
    if (!refers || !query->previous || query->previous->count == 0)
        return false;
    AUTO_FREE bool *answered = NEW_ARRAY(bool, query->index->table->rows);
    for (int64_t i = 0; i < query->previous->count; i++)
        answered[query->previous->items[i].row] = true;
    for (int64_t row = 0; row < query->index->table->rows; row++)
        query->is_candidate[row] &= answered[row];
    return true;
}

static bool is_within(const Bound *bound, double key)
{
    if (bound->fields != IS_NUMBER && !isnan(key)) {
        int date = (int)key;
        key = quantity_key(
            (Quantity){.year = (int16_t)(date / 10000), (int16_t)(date / 100 % 100), (int16_t)(date % 100)},
            bound->fields);
    }
    return bound->sides & (key < bound->value    ? SIDE_BELOW
                           : key > bound->value  ? SIDE_ABOVE
                           : key == bound->value ? SIDE_EQUAL
                                                 : 0);
}

/* The same for cells with the same terms, and 0 for one without any. */
static uint64_t cell_hash(const Query *query, int64_t row, int64_t column)
{
    uint64_t hash = 0;
    for (const Term *term = index_cell(query->index, row, column); *term; term++)
        hash = random_fold(hash, *term);
    return hash;
}

static void keep_meeting(Query *query, const Conditions *conditions)
{
    int64_t reference = conditions->reference, shared = conditions->shared;
    for (int64_t row = 0; row < query->index->table->rows; row++) {
        bool meets = query->is_candidate[row] && row != reference;
        meets = meets && (!conditions->step || row == reference + conditions->step);
        meets = meets && (shared < 0 || cell_hash(query, row, shared) == cell_hash(query, reference, shared));
        meets = meets &&
                (conditions->blank < 0 || cell_is_missing(table_cell(query->index->table, row, conditions->blank)));
        for (int64_t b = 0; meets && b < conditions->bounds.count; b++) {
            const Bound *bound = &conditions->bounds.items[b];
            meets = is_within(bound, query->index->values[bound->column].keys[row]);
        }
        query->is_candidate[row] = meets;
    }
}

/* The word is no cell or header, as a column "Total" would be. */
static bool has_word(const Query *query, const char *words)
{
    for (int64_t w = 0; w < query->words.count; w++)
        if (query_says(query, w, words) && !(query->words.items[w].terms & query->claimed))
            return true;
    return false;
}

static bool asks_for_a_number(const Query *query, const Conditions *conditions)
{
    return has_word(query, conditions->ranking.direction ? "many count" : "many count number often");
}

/* "How many units" and "total units" add amounts, and "how many orders" and "total orders" count rows. */
static Operator asked_operator(const Query *query, const Conditions *conditions)
{
    if (conditions->ranking.grouping != OPERATOR_NONE)
        return OPERATOR_NONE;
    if (has_word(query, "average mean avg"))
        return OPERATOR_AVERAGE;
    bool totals = has_word(query, "total sum add combined altogether together overall");
    bool counts = asks_for_a_number(query, conditions);
    const Columns *columns = index_columns(query->index);
    ColumnKind kind = columns->items[query->asked].kind;
    bool has_amounts =
        kind == COLUMN_AMOUNTS || (totals && !counts && kind == COLUMN_TEXT && query->asked != columns->subject &&
                                   index_values(query->index, query->asked)->fields == IS_NUMBER);
    if (!has_amounts || conditions->distinct)
        return counts || (totals && !conditions->ranking.direction && !has_word(query, "which who")) ? OPERATOR_COUNT
                                                                                                     : OPERATOR_NONE;
    bool adds = totals || (!conditions->ranking.direction && has_word(query, "many much"));
    return adds && query->candidates > 1 ? OPERATOR_SUM : OPERATOR_NONE;
}

/* The column after "which", or else the first that is named for no other purpose, or else the rows' names. */
static int64_t asked_column(const Query *query, const Conditions *conditions)
{
    const Columns *columns = index_columns(query->index);
    TermSet after_which = 0, used = conditions->used;
    bool wants_a_row = has_word(query, "which who whose whom who's many or"),
         asks_who = query_says(query, 0, "who who's");
    TermSet amounts = 0;
    for (int64_t c = 0; c < query->index->table->columns; c++)
        amounts |= columns->items[c].kind == COLUMN_AMOUNTS ? query->columns[c].naming : 0;
    for (int64_t w = 0; w < query->words.count; w++) {
        if (query_says(query, w, "which what"))
            after_which |= query_word(query, w + 1 + query_says(query, w + 1, "other")).terms;
        if (query_says(query, w, "amount number") && query_says(query, w + 1, "of") &&
            query_word(query, w + 2).terms & amounts)
            used |= query_word(query, w).terms;
    }
    int64_t chosen = -1, least = INT64_MAX;
    for (int64_t c = 0; c < query->index->table->columns; c++) {
        const ColumnMatch *column = &query->columns[c];
        TermSet unused = column->naming & ~used & (column->is_implied ? ALL_TERMS : ~query->stop_words);
        bool is_spoken_for = (asks_who && columns->items[c].kind != COLUMN_TEXT) || column->is_tested ||
                             (c == conditions->ranking.column && (wants_a_row || column->is_implied));
        if (!unused || (is_spoken_for && !(unused & after_which)))
            continue;
        int64_t cost = 4 * (unused & after_which ? 0 : 1 + __builtin_ctzll(unused)) - __builtin_popcountll(unused) +
                       2 * (column->header != MATCH_WHOLE);
        if (cost < least) {
            least = cost;
            chosen = c;
        }
    }
    if (chosen >= 0)
        return chosen;
    bool asks_for_compared = !wants_a_row && !asks_for_a_number(query, conditions) && query->compared >= 0 &&
                             query->columns[query->compared].naming && !query->columns[query->compared].is_implied;
    return asks_for_compared && conditions->bounds.count ? query->compared : max64(columns->subject, 0);
}

/* A row, or a group of rows under its first. */
typedef struct {
    uint64_t group;
    int64_t row;
    double value;
} Entry;
typedef ARRAY(Entry) Entries;

static int by_group(const void *a, const void *b)
{
    const Entry *x = a, *y = b;
    return x->group != y->group ? (x->group > y->group) - (x->group < y->group) : (int)(x->row - y->row);
}

static int by_falling_value(const void *a, const void *b)
{
    const Entry *x = a, *y = b;
    return (x->value < y->value) - (x->value > y->value);
}

static void merge_groups(Entries *entries, Operator grouping)
{
    qsort(entries->items, entries->count, sizeof(Entry), by_group);
    int64_t groups = 0;
    for (int64_t first = 0, end; first < entries->count; first = end) {
        Entry merged = entries->items[first];
        for (end = first + 1; end < entries->count && entries->items[end].group == merged.group; end++)
            merged.value += entries->items[end].value;
        merged.value /= grouping == OPERATOR_AVERAGE ? (double)(end - first) : 1;
        entries->items[groups++] = merged;
    }
    entries->count = groups;
}

/* Ties are all kept. */
static void keep_best(Entries *entries, Ranking ranking)
{
    Entry *items = entries->items;
    qsort(items, entries->count, sizeof(Entry), by_falling_value);
    int64_t kept = 0;
    for (int64_t i = 0, skipped = 0; i < entries->count; i++) {
        bool ties = i > 0 && items[i].value == items[i - 1].value;
        skipped += i > 0 && !ties;
        if (kept >= ranking.kept && !ties)
            break;
        if (skipped >= ranking.skipped)
            items[kept++].row = items[i].row;
    }
    entries->count = kept;
}

static void keep_ranked(Query *query, Ranking ranking, bool distinct)
{
    bool groups = (ranking.grouping != OPERATOR_NONE || distinct) && query->asked != ranking.column;
    AUTO_FREE Entries entries = {0};
    for (int64_t row = 0; row < query->index->table->rows; row++) {
        double value = ranking.column >= 0 ? query->index->values[ranking.column].keys[row] : groups ? 1 : (double)row;
        Entry entry = {groups ? cell_hash(query, row, query->asked) : 1, row, value * ranking.direction};
        if (query->is_candidate[row] && !isnan(value) && entry.group)
            ARRAY_PUSH(&entries, entry);
        query->is_candidate[row] = false;
    }
    int64_t rows = entries.count;
    if (groups && rows > 0)
        merge_groups(&entries, ranking.grouping);
    if (ranking.grouping == OPERATOR_COUNT && entries.count == rows)
        query_doubt(query, "the question names no column to compare");
    if (ranking.grouping != OPERATOR_NONE && !groups)
        query_doubt(query, "the question names no column to group the rows by");
    if (ranking.direction && rows > 0)
        keep_best(&entries, ranking);
    for (int64_t i = 0; i < entries.count; i++)
        query->is_candidate[entries.items[i].row] = true;
}

static TermSet terms_in_title(const Query *query)
{
    AUTO_FREE char *name = path_name(query->index->table->path);
    AUTO_FREE Terms title = {0};
    terms_find(name, &title);
    TermSet terms = 0;
    for (int64_t t = 0; t < query->terms.count; t++)
        for (int64_t i = 0; i < title.count; i++)
            terms |= (TermSet)(term_stem(title.items[i]) == term_stem(query->terms.items[t])) << t;
    return terms;
}

/* Doubts a name that is in no cell. Returns whether it is a code such as "WO-125", whose letters match other rows. */
static bool doubt_unknown_names(Query *query, TermSet read)
{
    for (int64_t c = 0; c < query->index->table->columns; c++)
        read |= query->columns[c].cells | query->columns[c].parts;
    read |= query->naming | query->stop_words | query->claimed | terms_in_title(query);
    bool misses_a_code = false;
    for (int64_t w = 0; w < query->words.count; w++) {
        Word word = query->words.items[w];
        if (!word.is_name || !(word.terms & ~read) || query_says(query, w, PLAIN_WORDS))
            continue;
        query_doubt(query, "the table has no \"%.*s\"", word.length, word.text);
        misses_a_code |= isupper((uint8_t)word.text[0]) && isdigit((uint8_t)word.text[word.length - 1]);
    }
    return misses_a_code;
}

/* Doubts a word that may be a condition, and was not taken for one. Returns whether a name matches nothing. */
static bool doubt_unread_words(Query *query, TermSet read)
{
    bool misses_a_name = false;
    read |= query->naming | query->stop_words | terms_in_title(query);
    for (int64_t w = 0; w < query->words.count; w++) {
        Word word = query->words.items[w];
        if (!(word.terms & ~read) || query_says(query, w, PLAIN_WORDS))
            continue;
        bool is_unanswerable =
            query_says(query, w, UNANSWERABLE) || (query_says(query, w, "per") && !query->is_narrowed);
        /* A verb matters less than the "profit" of "the profit", or the "late" of "how many late orders". */
        bool is_in_noun =
            w == 0 || query_says(query, w - 1, "in from the our my his her its their which what much total average") ||
            (query_says(query, w - 1, "many of") && query_word(query, w + 1).terms & ~query->stop_words);
        if (word.is_name || is_unanswerable || is_in_noun || !query->is_narrowed)
            query_doubt_word(query, w);
        misses_a_name |= word.is_name;
    }
    return misses_a_name;
}

/* The rows' names stand in for a column that is not named. They answer "who", unless they are codes, but not "how late
 * was flight 12". */
static bool guesses_column(const Query *query)
{
    const ColumnMatch *asked = &query->columns[query->asked];
    if (query->aggregation == OPERATOR_COUNT)
        return asked->is_tested && !asked->naming && query->candidates == 1;
    if (query->picks_by_place)
        return false;
    const char *first = table_cell(query->index->table, 0, query->asked);
    bool has_codes = strpbrk(first, "0123456789") && !strchr(first, ' ');
    bool takes_names =
        has_word(query, "which list") || (has_word(query, "who whose whom who's everyone") && !has_codes);
    return asked->is_tested || !(asked->naming || takes_names);
}

void query_find_candidates(Query *query)
{
    int64_t rows = query->index->table->rows;
    Conditions conditions = conditions_read(query);
    Ranking ranking = conditions.ranking;
    query->reference = conditions.reference;
    query->compared = ranking.column >= 0       ? ranking.column
                      : conditions.bounds.count ? conditions.bounds.items[0].column
                                                : -1;
    memset(query->is_candidate, true, rows);
    TermSet named = keep_named_rows(query, &conditions);
    bool follows = keep_previous_rows(query, named);
    keep_meeting(query, &conditions);
    query->asked = asked_column(query, &conditions);
    if (ranking.direction || conditions.distinct)
        keep_ranked(query, ranking, conditions.distinct);
    query->picks_by_place = ranking.direction || conditions.step;
    query->is_narrowed = named || follows || conditions.used || conditions.distinct;
    bool misses_a_code = doubt_unknown_names(query, named | conditions.used);
    if ((doubt_unread_words(query, named | conditions.used) && !query->is_narrowed) || misses_a_code) {
        memset(query->is_candidate, false, rows);
        query->is_narrowed = true;
    }
    for (int64_t row = 0; row < rows; row++)
        query->candidates += query->is_candidate[row];
    query->aggregation = asked_operator(query, &conditions);
    if (guesses_column(query))
        query_doubt(query, "the question does not say which column it asks for");
    free(conditions.bounds.items);
}
