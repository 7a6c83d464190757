/* A model with links is trained on short windows, drawn afresh in each epoch. The links say of each row what it would
 * otherwise take the whole table to see, so a few rows teach as much as all of them, at a fraction of the cost. */
#include "tasks/tables/lesson.h"

#include <math.h>

#include "base/random.h"
#include "tasks/tables/derivation.h"
#include "tasks/tables/selection.h"

enum { SHORT_WINDOW = 80 /* tokens besides the question's */, DRAWN_ROWS = 48 };

void lesson_free(Lesson *lesson)
{
    free(lesson->cells.items);
}

bool check_labels(const Question *question, TableGoal goal, int64_t classes, Error *err)
{
    const TableLabels *labels = &question->labels;
    const char *no_cells = question->unlocated ? question->unlocated
                           : question->answers.count
                               ? "the answer is computed, and no answer_coordinates give its cells"
                               : "there is no answer";
    switch (goal) {
    case GOAL_CELLS:
        return question->cells.count > 0 || refuse(err, "%s", no_cells);
    case GOAL_WEAK:
        return question->cells.count > 0 || !isnan(labels->number) || refuse(err, "%s", no_cells);
    case GOAL_OPERATORS:
        if (labels->aggregation < 0)
            return refuse(err, "there is no aggregation, which this model learns from");
        return question->cells.count > 0 ||
               (!question->unlocated && labels->aggregation != OPERATOR_NONE && labels->number == 0) ||
               refuse(err, "%s", no_cells);
    case GOAL_CLASSES:
        if (labels->class_index < 0)
            return refuse(err, "there is no class_index, which this model learns from");
        return labels->class_index < classes ||
               refuse(err, "class_index is beyond the model's %" PRId64 " classes", classes);
    case GOAL_MASKED_LM:
        break;
    }
    return true;
}

static Query *query_of(const Question *question, TableIndex *index, Error *err)
{
    return query_new(index, question->text, question->position > 0 ? &question[-1].cells : NULL, err);
}

static int64_t short_length(const Query *query)
{
    return min64(query->index->rules.encoding.max_length, query->tokens.count + 2 + SHORT_WINDOW);
}

/* The two likeliest rows, and then likely and arbitrary ones in turn. */
static Ids draw_rows(const Query *query, Random *random)
{
    AUTO_FREE Ids likely = rows_by_priority(query);
    Ids rows = {0};
    for (int64_t i = 0, next = 0; next < likely.count; i++) {
        bool is_arbitrary = i >= 2 && i < DRAWN_ROWS && random_below(random, 2);
        ids_add_once(&rows,
                     is_arbitrary ? (int64_t)random_below(random, query->index->table->rows) : likely.items[next++]);
    }
    return rows;
}

/* As when the question is asked, except that the answer comes first. */
static void choose_with_answer(const Lesson *lesson, const Query *query, Random *random, TableWindow *window,
                               int64_t length)
{
    AUTO_FREE Ids rows = lesson->longest ? draw_rows(query, random) : rows_by_priority(query);
    bool is_narrow = lesson->longest && lesson->labels.aggregation > OPERATOR_NONE && random_below(random, 2);
    AUTO_FREE Ids columns = columns_by_priority(query, is_narrow);
    if (lesson->cells.count > 0) {
        Coordinate cell = lesson->cells.items[random_below(random, lesson->cells.count)];
        ids_put_first(&rows, cell.row);
        ids_put_first(&columns, cell.column);
    }
    window_choose(window, query, &rows, &columns, length);
}

/* Under truncation, a question is of no use if it loses any of these. */
static bool check_kept(const Coordinates *cells, const TableWindow *window, const TableIndex *index, const char *whose,
                       Error *err)
{
    for (int64_t i = cells->count - 1; i >= 0; i--) {
        if (cells->items[i].row >= window->rows.count)
            return refuse(err, "%s row was cut to fit the table in %" PRId64 " tokens", whose,
                          index->rules.encoding.max_length);
    }
    return true;
}

/* Questions are asked in far longer windows. So the rows are spread over the row numbers and the positions of a long
 * one, as in PoSE (Zhu et al., 2024). */
static void spread_rows(Encoding *encoding, const ReadingRules *rules, Random *random)
{
    int64_t spare_rows = (int64_t)random_below(random, max64(rules->rows - encoding->rows, 0) + 1);
    int64_t spare_positions = min64(max64(rules->encoding.max_length - encoding->ids.count, 0), INT16_MAX);
    int64_t row = 0, rows_skipped = 0, skipped = 0;
    for (TableToken *token = encoding->tokens.items; token < encoding->tokens.items + encoding->tokens.count; token++) {
        if (token->types[TOKEN_ROW] != row) {
            row = token->types[TOKEN_ROW];
            int64_t shares = encoding->rows - row + 2; /* the gaps that are left, with one after the last row */
            rows_skipped += (int64_t)random_below(random, 2 * (spare_rows - rows_skipped) / shares + 1);
            skipped += (int64_t)random_below(random, 2 * (spare_positions - skipped) / shares + 1);
        }
        token->types[TOKEN_ROW] += (int32_t)rows_skipped;
        token->skipped = (int16_t)skipped;
    }
}

static bool encode_window(const Lesson *lesson, const Query *query, uint64_t key, TableWindow *window, Error *err)
{
    Random random = {.key = key};
    int64_t length = lesson->longest ? lesson->longest : query->index->rules.encoding.max_length;
    choose_with_answer(lesson, query, &random, window, length);
    if (!window_encode(window, query, length, err))
        return false;
    AUTO_FREE Coordinates places = window_places(window, &lesson->cells);
    if (encoding_mark_answer(&window->encoding, &places))
        return refuse(err, "the answer's cell is blank");
    if (lesson->longest && random_below(&random, 4) > 0)
        spread_rows(&window->encoding, &query->index->rules, &random);
    return places.count > 0 || lesson->cells.count == 0 ||
           refuse(err, "the answer's row was cut to fit the table in %" PRId64 " tokens", length);
}

static void take_as_given(Lesson *lesson, TableGoal goal, bool truncates)
{
    const Question *question = lesson->question;
    for (int64_t i = 0; i < question->cells.count && goal != GOAL_CLASSES; i++)
        ARRAY_PUSH(&lesson->cells, question->cells.items[i]);
    if (goal != GOAL_WEAK)
        return;
    /* Weak supervision is only for want of the operator or the cells. The original never looks at them. */
    if (question->labels.aggregation >= 0 && question->cells.count > 0 && (!truncates || question->generated))
        lesson->labels.number = NAN;
    else
        lesson->labels.aggregation = -1;
}

static bool fits_whole(const Query *query, int64_t length, TableWindow *window)
{
    AUTO_FREE Ids rows = rows_by_priority(query), columns = columns_by_priority(query, false);
    window_choose(window, query, &rows, &columns, length);
    return window_is_whole(window, query->index->table);
}

/* The cells and the labels. */
static bool find_targets(Lesson *lesson, const Query *query, TableGoal goal, int64_t classes, TableWindow *window,
                         Error *err)
{
    const ReadingRules *rules = &query->index->rules;
    bool is_labelled = check_labels(lesson->question, goal, classes, err);
    bool derives = goal != GOAL_CLASSES && !rules->truncates && (rules->has_links || (!lesson->fits && is_labelled));
    Derivation derived = derives ? derive_answer(query, lesson->question, goal != GOAL_CELLS) : (Derivation){0};
    lesson->cells = derived.cells;
    if (derived.cells.count > 0) {
        lesson->labels = (TableLabels){derived.aggregation, -1, NAN};
        lesson->longest = rules->has_links ? short_length(query) : 0;
        for (int64_t i = 0; rules->has_links && derived.aggregation == OPERATOR_COUNT && i < derived.cells.count; i++)
            lesson->cells.items[i].column = (int32_t)query->asked; /* any column would do, so it is taught one rule */
        return true;
    }
    if (!is_labelled)
        return false;
    take_as_given(lesson, goal, rules->truncates);
    if (goal != GOAL_WEAK || isnan(lesson->labels.number) || rules->truncates)
        return true;
    return (rules->has_links ? fits_whole(query, short_length(query), window) : lesson->fits) ||
           refuse(err, "the answer is computed from cells that no answer_coordinates give, in a table that is too long "
                       "to be learned from whole");
}

bool lesson_prepare(Lesson *lesson, TableIndex *index, TableGoal goal, int64_t classes, TableWindow *window, Error *err)
{
    const Question *question = lesson->question;
    AUTO(Query) *query = query_of(question, index, err);
    if (!query)
        return false;
    lesson->fits = fits_whole(query, index->rules.encoding.max_length, window);
    AUTO_FREE Coordinates found = window_places(window, &question->cells);
    lesson->is_found = found.count == question->cells.count;
    if (!find_targets(lesson, query, goal, classes, window, err) || !encode_window(lesson, query, 0, window, err))
        return false;
    lesson->cells_cut = !lesson->longest && window->encoding.cells_cut;
    if (!index->rules.truncates)
        return true;
    if (!check_kept(&lesson->cells, window, index, "the answer's", err) ||
        (query->previous && !check_kept(query->previous, window, index, "the previous answer's", err)))
        return false;
    return !query->previous || !encoding_mark_previous_answer(&window->encoding, query->previous) ||
           refuse(err, "the previous answer's cell is blank");
}

bool lesson_encode(const Lesson *lesson, TableIndex *index, uint64_t key, TableWindow *window, Error *err)
{
    AUTO(Query) *query = query_of(lesson->question, index, err);
    if (!query)
        return false;
    /* Key 0 is known to work, as another may not where a single word fills a window. */
    return (lesson->longest && encode_window(lesson, query, key, window, err)) ||
           encode_window(lesson, query, 0, window, err);
}
