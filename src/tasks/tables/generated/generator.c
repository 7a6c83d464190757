/* A question is drawn by chance and then checked: one whose answer would be in doubt, such as the largest of two equal
 * values, is thrown away. */
#include "tasks/tables/generated/generator.h"

#include <math.h>

#include "base/words.h"
#include "tasks/tables/columns.h"
#include "tasks/tables/generated/wording.h"

enum {
    MOST_LISTED = 5,        /* cells in an answer that is a list */
    MOST_AGGREGATED = 2000, /* cells in a count, sum or average */
    TRIES = 12,             /* to draw a question of one kind */
    MOST_FAILURES = 24,     /* of kinds in a row, after which the table has no more to give */
};

typedef struct {
    const Table *table;
    const Columns *columns;
    Random *random;
    Strings texts; /* that `slots` points to */
    Slots slots;
    const char *needed[2]; /* names of columns that the wording may not leave out */

    Wording wording;
    Ids rows; /* that are still in question, and in the end those of the answer */
    int64_t column;
    Operator aggregation;
} Draft;

static void draft_free(Draft *draft)
{
    strings_free(&draft->texts);
    free(draft->rows.items);
}

static bool one_in(Draft *draft, uint64_t times)
{
    return random_below(draft->random, times) == 0;
}

static const Column *column_at(const Draft *draft, int64_t column)
{
    return &draft->columns->items[column];
}

/* A column of one of these kinds, other than `taken` and the answer's; or -1. Sets `*name` to its name. */
static int64_t draw_column(Draft *draft, ColumnKind kinds, int64_t taken, const char **name)
{
    int64_t chosen = -1;
    for (int64_t c = 0, seen = 0; c < draft->table->columns; c++)
        if (column_at(draft, c)->kind & kinds && c != taken && c != draft->column && one_in(draft, ++seen))
            chosen = c;
    *name = chosen >= 0 ? column_at(draft, chosen)->name : NULL;
    return chosen;
}

static bool answer_with(Draft *draft, int64_t column)
{
    draft->column = column;
    draft->slots.a = column >= 0 ? column_at(draft, column)->name : NULL;
    return column >= 0;
}

/* People mostly ask for the name of a row. */
static bool answer_with_any(Draft *draft, int64_t taken)
{
    int64_t subject = draft->columns->subject;
    return answer_with(draft, subject >= 0 && subject != taken && !one_in(draft, 3)
                                  ? subject
                                  : draw_column(draft, COLUMN_ANY, taken, &draft->slots.a));
}

static int64_t draw_row(Draft *draft)
{
    return draft->rows.items[random_below(draft->random, draft->rows.count)];
}

static bool quote(Draft *draft, int64_t row, int64_t column, const char **slot)
{
    char *text = column_at(draft, column)->keys[row] ? quotable(table_cell(draft->table, row, column)) : NULL;
    ARRAY_PUSH(&draft->texts, text);
    return (*slot = text);
}

/* Whether the cell can stand for its row. */
static bool quote_unique(Draft *draft, int64_t row, int64_t column, const char **slot)
{
    const uint64_t *keys = column_at(draft, column)->keys;
    for (int64_t other = 0; other < draft->table->rows; other++)
        if (other != row && keys[other] == keys[row])
            return false;
    return quote(draft, row, column, slot);
}

#define KEEP_ROWS(draft, row, condition)                       \
    do {                                                       \
        int64_t kept_ = 0;                                     \
        for (int64_t i_ = 0; i_ < (draft)->rows.count; i_++) { \
            int32_t row = (draft)->rows.items[i_];             \
            if (condition)                                     \
                (draft)->rows.items[kept_++] = row;            \
        }                                                      \
        (draft)->rows.count = kept_;                           \
    } while (0)

/* Whether a value says by itself which column it is from, as "Oslo" may and "12" does not. */
static bool implies_column(const Draft *draft, int64_t column, uint64_t key)
{
    for (int64_t c = 0; c < draft->table->columns; c++)
        for (int64_t row = 0; c != column && column_at(draft, c)->kind && row < draft->table->rows; row++)
            if (column_at(draft, c)->keys[row] == key)
                return false;
    return column_at(draft, column)->kind & (COLUMN_TEXT | COLUMN_DATES);
}

/* Keeps the rows that are like `like` in this column. */
static bool keep_equal(Draft *draft, int64_t column, int64_t like, const char **slot)
{
    if (column < 0 || !quote(draft, like, column, slot))
        return false;
    const uint64_t *keys = column_at(draft, column)->keys;
    KEEP_ROWS(draft, row, keys[row] == keys[like]);
    if (!implies_column(draft, column, keys[like]))
        draft->needed[slot == &draft->slots.w] = column_at(draft, column)->name;
    return true;
}

/* Keeps several rows that share a value, which become $c and $v. */
static bool keep_group(Draft *draft, int64_t taken)
{
    int64_t column = draw_column(draft, COLUMN_ANY & ~COLUMN_AMOUNTS, taken, &draft->slots.c);
    return keep_equal(draft, column, draw_row(draft), &draft->slots.v) && draft->rows.count > 1;
}

/* Keeps two rows, whose names become $v and $w. */
static bool keep_two(Draft *draft)
{
    int64_t subject = draft->columns->subject, first = draw_row(draft), second = draw_row(draft);
    KEEP_ROWS(draft, row, row == first || row == second);
    return subject >= 0 && first != second && quote_unique(draft, first, subject, &draft->slots.v) &&
           quote_unique(draft, second, subject, &draft->slots.w);
}

static void keep_beyond(Draft *draft, int64_t column, double bound, bool or_equal)
{
    const double *values = column_at(draft, column)->values;
    KEEP_ROWS(draft, row,
              (draft->slots.upwards ? values[row] > bound : values[row] < bound) || (or_equal && values[row] == bound));
}

/* Keeps the rows on one side of a bound, which becomes $t. Half of the bounds on amounts are round numbers. */
static bool keep_beyond_bound(Draft *draft)
{
    int64_t column = draw_column(draft, COLUMN_AMOUNTS | COLUMN_DATES, -1, &draft->slots.n), row = draw_row(draft);
    if (column < 0 || !quote(draft, row, column, &draft->slots.v))
        return false;
    bool is_date = column_at(draft, column)->kind == COLUMN_DATES, or_equal = !is_date && one_in(draft, 3);
    double bound = column_at(draft, column)->values[row];
    if (!is_date && bound >= 10 && bound < 1e15 && one_in(draft, 2)) {
        double unit = 1;
        while (bound >= 100 * unit)
            unit *= 10;
        bound = unit * floor(bound / unit);
        ARRAY_PUSH(&draft->texts, string_format("%.0f", bound));
        draft->slots.v = draft->texts.items[draft->texts.count - 1];
    }
    keep_beyond(draft, column, bound, or_equal);
    Wording wording = is_date ? SAY_AFTER : or_equal ? SAY_AT_LEAST : SAY_ABOVE;
    ARRAY_PUSH(&draft->texts, wording_draw(wording, &draft->slots, draft->random));
    draft->slots.t = draft->texts.items[draft->texts.count - 1];
    return true;
}

/* Keeps the rows between two amounts, both included. */
static bool keep_between(Draft *draft)
{
    int64_t column = draw_column(draft, COLUMN_AMOUNTS, -1, &draft->slots.n), low = draw_row(draft),
            high = draw_row(draft);
    if (column < 0 || !quote(draft, low, column, &draft->slots.v) || !quote(draft, high, column, &draft->slots.w))
        return false;
    const double *values = column_at(draft, column)->values;
    KEEP_ROWS(draft, row, values[row] >= values[low] && values[row] <= values[high]);
    ARRAY_PUSH(&draft->texts, wording_draw(SAY_BETWEEN, &draft->slots, draft->random));
    draft->slots.t = draft->texts.items[draft->texts.count - 1];
    return values[low] < values[high];
}

static bool keep_in_range(Draft *draft)
{
    return (one_in(draft, 6) ? keep_between(draft) : keep_beyond_bound(draft)) && draft->rows.count > 0;
}

/* Keeps the first row of the group with the largest total of `values`, or with the most rows if that is NULL. */
static bool keep_extreme_group(Draft *draft, const double *values)
{
    enum { MOST_GROUPS = 64 };
    const uint64_t *keys = column_at(draft, draft->column)->keys;
    int64_t firsts[MOST_GROUPS], groups = 0, best = 0, ties = 0;
    double totals[MOST_GROUPS] = {0};
    for (int64_t row = 0; row < draft->table->rows; row++) {
        int64_t g = 0;
        while (g < groups && keys[firsts[g]] != keys[row])
            g++;
        if (g == MOST_GROUPS || !keys[row] || (values && isnan(values[row])))
            return false;
        if (g == groups)
            firsts[groups++] = row;
        totals[g] += (values ? values[row] : 1) * (draft->slots.upwards ? 1 : -1);
    }
    for (int64_t g = 1; g < groups; g++)
        best = totals[g] > totals[best] ? g : best;
    for (int64_t g = 0; g < groups; g++)
        ties += totals[g] == totals[best];
    KEEP_ROWS(draft, row, groups > 1 && row == firsts[best]);
    return ties == 1 && groups < draft->table->rows;
}

/* Keeps the one row with the largest value, or the smallest. It must have beaten another. */
static bool keep_extreme(Draft *draft, int64_t column)
{
    const double *values = column_at(draft, column)->values;
    KEEP_ROWS(draft, row, !isnan(values[row]));
    if (draft->rows.count < 2)
        return false;
    double extreme = NAN;
    for (int64_t i = 0; i < draft->rows.count; i++)
        extreme = (draft->slots.upwards ? fmax : fmin)(extreme, values[draft->rows.items[i]]);
    keep_beyond(draft, column, extreme, true);
    return draft->rows.count == 1;
}

static bool ask(Draft *draft, Wording wording)
{
    draft->wording = wording;
    return true;
}

/* ---- One function for each form of question ---- */

static bool look_up_by_name(Draft *draft)
{
    int64_t subject = draft->columns->subject;
    if (subject < 0 || !answer_with(draft, draw_column(draft, COLUMN_ANY, subject, &draft->slots.a)))
        return false;
    draft->slots.c = column_at(draft, subject)->name;
    bool is_amount = column_at(draft, draft->column)->kind == COLUMN_AMOUNTS && one_in(draft, 3);
    return keep_equal(draft, subject, draw_row(draft), &draft->slots.v) && draft->rows.count == 1 &&
           ask(draft, is_amount ? ASK_AMOUNT_OF_SUBJECT : ASK_OF_SUBJECT);
}

static bool look_up_by_value(Draft *draft)
{
    int64_t row = draw_row(draft), column = draw_column(draft, COLUMN_ANY, -1, &draft->slots.c);
    if (!keep_equal(draft, column, row, &draft->slots.v) || !answer_with_any(draft, column))
        return false;
    if (draft->rows.count > MOST_LISTED || (draft->rows.count > 1 && one_in(draft, 2)))
        return keep_equal(draft, draw_column(draft, COLUMN_ANY, column, &draft->slots.d), row, &draft->slots.w) &&
               ask(draft, ASK_WHERE_BOTH);
    bool is_amount = column_at(draft, column)->kind == COLUMN_AMOUNTS && !one_in(draft, 3);
    return ask(draft, is_amount ? ASK_WHERE_AMOUNT : ASK_WHERE_EQUAL);
}

static bool look_up_others(Draft *draft)
{
    if (!answer_with(draft, draft->columns->subject))
        return false;
    int64_t known = draw_row(draft);
    if (!keep_equal(draft, draw_column(draft, COLUMN_ANY, -1, &draft->slots.c), known, &draft->slots.v))
        return false;
    KEEP_ROWS(draft, row, row != known);
    return quote_unique(draft, known, draft->column, &draft->slots.w) &&
           ask(draft, one_in(draft, 2) ? ASK_OTHER_THAN : ASK_SAME_AS);
}

static bool compare_two(Draft *draft)
{
    int64_t column = draw_column(draft, COLUMN_AMOUNTS | COLUMN_DATES, -1, &draft->slots.n);
    return column >= 0 && keep_two(draft) && keep_extreme(draft, column) &&
           answer_with(draft, draft->columns->subject) &&
           ask(draft, column_at(draft, column)->kind == COLUMN_DATES ? ASK_EARLIER_OF_TWO : ASK_WHICH_OF_TWO);
}

static bool compare_with_bound(Draft *draft)
{
    return answer_with_any(draft, -1) && keep_beyond_bound(draft) && ask(draft, ASK_BEYOND);
}

static bool compare_with_row(Draft *draft)
{
    int64_t row = draw_row(draft), column = draw_column(draft, COLUMN_AMOUNTS, -1, &draft->slots.n);
    if (column < 0 || !answer_with(draft, draft->columns->subject))
        return false;
    keep_beyond(draft, column, column_at(draft, column)->values[row], false);
    return quote_unique(draft, row, draft->column, &draft->slots.v) && ask(draft, ASK_BEYOND_SUBJECT);
}

static bool find_extreme(Draft *draft)
{
    int64_t column = draw_column(draft, COLUMN_AMOUNTS | COLUMN_DATES, -1, &draft->slots.n);
    if (column < 0 || !keep_extreme(draft, column))
        return false;
    if (column_at(draft, column)->kind == COLUMN_DATES)
        return answer_with_any(draft, column) && ask(draft, ASK_LATEST);
    return one_in(draft, 4) ? answer_with(draft, column) && ask(draft, ASK_LARGEST_VALUE)
                            : answer_with_any(draft, column) && ask(draft, ASK_MOST);
}

static bool find_extreme_in_group(Draft *draft)
{
    int64_t column = draw_column(draft, COLUMN_AMOUNTS, -1, &draft->slots.n);
    return column >= 0 && answer_with_any(draft, column) && keep_group(draft, column) && keep_extreme(draft, column) &&
           ask(draft, ASK_MOST_WHERE);
}

static bool find_extreme_group(Draft *draft)
{
    if (!answer_with(draft, draw_column(draft, COLUMN_TEXT, -1, &draft->slots.a)))
        return false;
    int64_t column = one_in(draft, 2) ? draw_column(draft, COLUMN_AMOUNTS, -1, &draft->slots.n) : -1;
    return keep_extreme_group(draft, column < 0 ? NULL : column_at(draft, column)->values) &&
           ask(draft, column < 0 ? ASK_MOST_COMMON : ASK_MOST_IN_TOTAL);
}

static bool find_first(Draft *draft)
{
    KEEP_ROWS(draft, row, row == (draft->slots.upwards ? draft->table->rows - 1 : 0));
    return answer_with_any(draft, -1) && ask(draft, ASK_FIRST_ROW);
}

/* Among numbers and dates, "after" would be about their values. */
static bool find_next(Draft *draft)
{
    int64_t known = draw_row(draft);
    KEEP_ROWS(draft, row, row == known + (draft->slots.upwards ? 1 : -1));
    return answer_with_any(draft, -1) && column_at(draft, draft->column)->kind == COLUMN_TEXT &&
           quote_unique(draft, known, draft->column, &draft->slots.v) && ask(draft, ASK_NEXT_ROW);
}

/* "How many players" counts rows only if no player has two. Otherwise the question speaks of rows. */
static bool name_rows(Draft *draft)
{
    int64_t subject = draft->columns->subject;
    AUTO_HASH_SET names = {0};
    for (int64_t i = 0; subject >= 0 && i < draft->rows.count; i++)
        hash_set_add(&names, column_at(draft, subject)->keys[draft->rows.items[i]]);
    bool is_named = subject >= 0 && names.count == draft->rows.count && !hash_set_has(&names, 0);
    draft->slots.a = is_named ? column_at(draft, subject)->name : one_in(draft, 2) ? "row" : "record";
    return true;
}

/* A count is of the cells that meet its condition. */
static bool count_in(Draft *draft, const char *name, Wording wording)
{
    while (column_at(draft, ++draft->column)->name != name)
        continue;
    draft->aggregation = OPERATOR_COUNT;
    return name_rows(draft) && ask(draft, wording);
}

static bool count_all(Draft *draft)
{
    int64_t subject = draft->columns->subject;
    return subject >= 0 && count_in(draft, column_at(draft, subject)->name, ASK_COUNT_ALL);
}

static bool count_equal(Draft *draft)
{
    int64_t column = draw_column(draft, COLUMN_ANY, -1, &draft->slots.c);
    return keep_equal(draft, column, draw_row(draft), &draft->slots.v) && (draft->rows.count > 1 || one_in(draft, 8)) &&
           count_in(draft, draft->slots.c, ASK_COUNT_WHERE);
}

static bool count_beyond(Draft *draft)
{
    return keep_in_range(draft) && count_in(draft, draft->slots.n, ASK_COUNT_BEYOND);
}

static bool count_group_beyond(Draft *draft)
{
    if (!keep_in_range(draft))
        return false;
    int64_t column = draw_column(draft, COLUMN_TEXT, -1, &draft->slots.c);
    return keep_equal(draft, column, draw_row(draft), &draft->slots.v) &&
           count_in(draft, draft->slots.c, ASK_COUNT_WHERE_BEYOND);
}

static bool count_unequal(Draft *draft)
{
    int64_t column = draw_column(draft, COLUMN_TEXT, -1, &draft->slots.c), unlike = draw_row(draft);
    if (column < 0 || !quote(draft, unlike, column, &draft->slots.v))
        return false;
    const uint64_t *keys = column_at(draft, column)->keys;
    KEEP_ROWS(draft, row, keys[row] != keys[unlike]);
    return count_in(draft, draft->slots.c, ASK_COUNT_UNEQUAL);
}

/* As in a spreadsheet, missing values are passed over. */
static bool aggregate(Draft *draft, Operator aggregation, Wording wording)
{
    draft->column = draw_column(draft, COLUMN_AMOUNTS, -1, &draft->slots.n);
    if (draft->column < 0)
        return false;
    draft->aggregation = aggregation;
    KEEP_ROWS(draft, row, !isnan(column_at(draft, draft->column)->values[row]));
    return draft->rows.count > 1 && name_rows(draft) && ask(draft, wording);
}

static bool sum_all(Draft *draft)
{
    return aggregate(draft, OPERATOR_SUM, ASK_SUM_ALL);
}

static bool sum_group(Draft *draft)
{
    return keep_group(draft, -1) && aggregate(draft, OPERATOR_SUM, ASK_SUM_WHERE);
}

static bool sum_beyond(Draft *draft)
{
    return keep_in_range(draft) && aggregate(draft, OPERATOR_SUM, ASK_SUM_BEYOND);
}

static bool sum_two(Draft *draft)
{
    return keep_two(draft) && aggregate(draft, OPERATOR_SUM, ASK_SUM_OF_TWO);
}

static bool average(Draft *draft)
{
    return one_in(draft, 3) ? aggregate(draft, OPERATOR_AVERAGE, ASK_AVERAGE_ALL)
                            : keep_group(draft, -1) && aggregate(draft, OPERATOR_AVERAGE, ASK_AVERAGE_WHERE);
}

typedef struct {
    const char *kind;
    bool (*draw)(Draft *draft);
    int percent;
} Form;

static const Form FORMS[] = {
    {"lookup", look_up_by_name, 14},
    {"lookup", look_up_by_value, 12},
    {"lookup", look_up_others, 3},
    {"comparison", compare_two, 4},
    {"comparison", compare_with_bound, 4},
    {"comparison", compare_with_row, 1},
    {"superlative", find_extreme, 9},
    {"superlative", find_extreme_in_group, 4},
    {"superlative", find_extreme_group, 3},
    {"order", find_first, 2},
    {"order", find_next, 3},
    {"count", count_all, 3},
    {"count", count_equal, 8},
    {"count", count_unequal, 2},
    {"count", count_beyond, 6},
    {"count", count_group_beyond, 3},
    {"sum", sum_all, 3},
    {"sum", sum_group, 6},
    {"sum", sum_beyond, 2},
    {"sum", sum_two, 2},
    {"average", average, 6},
};

static const Form *draw_form(Random *random)
{
    const Form *form = FORMS;
    for (int64_t left = (int64_t)random_below(random, 100); left >= form->percent; form++)
        left -= form->percent;
    return form;
}

static bool has_clear_answer(const Draft *draft)
{
    int64_t count = draft->rows.count;
    if (count == 0 || count > (draft->aggregation == OPERATOR_NONE ? MOST_LISTED : MOST_AGGREGATED))
        return false;
    for (int64_t i = 0; i < count; i++)
        if (!column_at(draft, draft->column)->keys[draft->rows.items[i]])
            return false;
    return true;
}

static void set_answer(Question *question, const Draft *draft)
{
    double sum = 0, count = (double)draft->rows.count;
    for (int64_t i = 0; i < draft->rows.count; i++) {
        int32_t row = draft->rows.items[i];
        ARRAY_PUSH(&question->cells, (Coordinate){row, (int32_t)draft->column});
        sum += column_at(draft, draft->column)->values[row];
        if (draft->aggregation == OPERATOR_NONE)
            ARRAY_PUSH(&question->answers, string_copy(table_cell(draft->table, row, draft->column)));
    }
    const double results[OPERATORS] = {NAN, sum, sum / count, count};
    question->labels = (TableLabels){draft->aggregation, -1, results[draft->aggregation]};
    if (draft->aggregation != OPERATOR_NONE) /* 15 digits hide the rounding of 0.1 + 0.2 */
        ARRAY_PUSH(&question->answers, string_format("%.15g", question->labels.number));
}

uint64_t question_hash(const char *text)
{
    AUTO_FREE char *plain = answer_normalised(text);
    return checksum_of(plain, (int64_t)strlen(plain) - ends_with(plain, "?"));
}

static bool draw_question(const Form *form, const Columns *columns, Random *random, HashSet *made,
                          const HashSet *avoided, Question *question)
{
    __attribute__((cleanup(draft_free))) Draft draft = {columns->table, columns, random, .column = -1};
    draft.slots.upwards = random_below(random, 5) < 3;
    ARRAY_RESERVE(&draft.rows, draft.table->rows);
    for (int32_t row = 0; row < draft.table->rows; row++)
        draft.rows.items[draft.rows.count++] = row;
    if (!form->draw(&draft) || !has_clear_answer(&draft))
        return false;
    AUTO_FREE char *text = wording_draw(draft.wording, &draft.slots, random);
    uint64_t hash = question_hash(text);
    for (size_t i = 0; i < COUNT_OF(draft.needed); i++)
        if (draft.needed[i] && !strstr(text, draft.needed[i]))
            return false;
    if (hash_set_has(made, hash) || (avoided && hash_set_has(avoided, hash)))
        return false;
    hash_set_add(made, hash);
    question->text = TAKE(text);
    set_answer(question, &draft);
    return true;
}

int64_t questions_generate(QuestionSet *set, int64_t table, int64_t count, uint64_t key, const HashSet *avoided)
{
    AUTO_COLUMNS columns = columns_of(set->tables.items[table]);
    AUTO_HASH_SET made = {0};
    Random random = {.key = key};
    for (int failures = 0; made.count < count && failures < MOST_FAILURES; failures++) {
        const Form *form = draw_form(&random);
        Question question = {.path = columns.table->path, .table = table, .generated = form->kind};
        for (int tries = 0; tries < TRIES && !question.text; tries++)
            draw_question(form, &columns, &random, &made, avoided, &question);
        if (!question.text)
            continue;
        question.id = string_format("generated-%s-%" PRId64, form->kind, set->questions.count);
        ARRAY_PUSH(&set->questions, question);
        failures = 0;
    }
    return made.count;
}
