/* The first window has the rows that the question points to, and decides the operator and the column. A count, a sum or
 * a list may have cells anywhere, so the other rows are then read in further windows. Each of those also has the first
 * window's likeliest row, because a model expects every table to hold an answer. */
#include "tasks/tables/answering.h"

#include <math.h>

#include "base/random.h"
#include "tasks/tables/selection.h"
#include "tasks/tables/window.h"

/* Once so many rows are read, rows with the same links share the verdict that nearly all of a sample got. */
enum { ROWS_BEFORE_INFERRING = 2000, SAMPLE = 100, DISSENT_ONE_IN = 100, MOST_GROUPS = 64 };
/* In a longer table, a model with links counts and adds without the columns that have none, and its rows vote. */
enum { ROWS_BEFORE_NARROWING = 200 };

typedef struct {
    uint64_t links;
    int64_t read, selected;
} Group;

typedef struct {
    Answerer *answerer;
    const Query *query;
    TableAnswer *answer;
    TableWindow window;
    CellProbabilities latest; /* of that window, row by row */
    Batch batch;

    bool *is_done;  /* for each row */
    int64_t column; /* that the whole answer lies in, or -1 */
    Group groups[MOST_GROUPS];
} Reading;

static void reading_free(Reading *reading)
{
    table_window_free(&reading->window);
    free(reading->latest.items);
    batch_free(&reading->batch);
    free(reading->is_done);
}

static void average_over_cells(Reading *reading)
{
    const TableWindow *window = &reading->window;
    const LogitList *logits = &reading->answerer->reader->tokens;
    CellProbabilities *cells = &reading->latest;
    cells->count = 0;
    for (int64_t r = 0; r < window->rows.count && logits->count > 0; r++)
        for (int64_t c = 0; c < window->columns.count; c++)
            ARRAY_PUSH(cells, (CellProbability){{window->rows.items[r], window->columns.items[c]}, 0});
    for (int64_t t = 0; t < logits->count; t++) {
        const TableToken *token = &window->encoding.tokens.items[t];
        int64_t row = token->types[TOKEN_ROW] - 1, column = token->types[TOKEN_COLUMN] - 1;
        if (row >= 0)
            cells->items[row * window->columns.count + column].probability +=
                1 / (1 + exp(-(double)logits->items[t])) / token->scale;
    }
}

static bool read_window(Reading *reading, const Ids *rows, const Ids *columns, Error *err)
{
    Answerer *answerer = reading->answerer;
    int64_t length = reading->query->index->rules.encoding.max_length;
    window_choose(&reading->window, reading->query, rows, columns, length);
    if (!window_encode(&reading->window, reading->query, length, err))
        return false;
    batch_clear(&reading->batch);
    batch_add_encoding(&reading->batch, &reading->window.encoding, NULL);
    Interrupt *interrupt = interrupt_or_cancel(answerer->interrupt, answerer->reporter);
    answerer->has_stopped = !table_reader_run(answerer->reader, &reading->batch, interrupt);
    if (!answerer->has_stopped)
        average_over_cells(reading);
    return !answerer->has_stopped;
}

/* How the row's words and values meet the question's. */
static uint64_t matches_of(const Query *query, int64_t row)
{
    uint64_t links = random_fold(query->scores[row].terms, (uint64_t)(query->scores[row].fit * 1024));
    return random_fold(links, 2 * query_comparison(query, row) + isnan(query_value(query, row)));
}

/* NULL if there are too many groups to keep count of. */
static Group *find_group(Group groups[MOST_GROUPS], uint64_t links)
{
    for (Group *group = groups; group < groups + MOST_GROUPS; group++)
        if (group->read == 0 || group->links == links) {
            group->links = links;
            return group;
        }
    return NULL;
}

static Group *group_of(Reading *reading, int64_t row)
{
    const Query *query = reading->query;
    double value = query_value(query, row);
    uint64_t links = random_fold(matches_of(query, row), row == 0 || row == query->index->table->rows - 1);
    for (int among = 0; among < 2; among++)
        links = random_fold(links, 2 * (value == query->most[among]) + (value == query->least[among]));
    return find_group(reading->groups, links);
}

/* Takes the latest window's verdict on each row that has had none. */
static void take_verdicts(Reading *reading)
{
    TableAnswer *answer = reading->answer;
    int64_t columns = reading->window.columns.count;
    for (int64_t r = 0; r < reading->window.rows.count; r++) {
        int32_t row = reading->window.rows.items[r];
        if (reading->is_done[row])
            continue;
        reading->is_done[row] = true;
        answer->rows_read++;
        bool is_selected = false;
        for (int64_t i = r * columns; i < min64((r + 1) * columns, reading->latest.count); i++) {
            CellProbability cell = reading->latest.items[i];
            ARRAY_PUSH(&answer->probabilities, cell);
            if (cell.probability > 0.5 && (reading->column < 0 || !is_selected))
                ARRAY_PUSH(&answer->cells,
                           (Coordinate){row, reading->column < 0 ? cell.cell.column : (int32_t)reading->column});
            is_selected |= cell.probability > 0.5;
        }
        Group *group = group_of(reading, row);
        if (group) {
            group->read++;
            group->selected += is_selected;
        }
    }
}

/* To a model with links, a row is on a list because of its links. So a list passes over the rows that have only the
 * links of rows that were left off it. */
static bool has_verdict(const Reading *reading, const Group *group)
{
    const TableAnswer *answer = reading->answer;
    if (reading->query->index->rules.has_links && answer->aggregation == OPERATOR_NONE && group->read > 0 &&
        group->selected == 0)
        return true;
    return answer->rows_read >= ROWS_BEFORE_INFERRING && group->read >= SAMPLE &&
           DISSENT_ONE_IN * min64(group->selected, group->read - group->selected) <= group->read;
}

/* Gives the row its group's verdict, if there is one. */
static bool infer_verdict(Reading *reading, int32_t row)
{
    TableAnswer *answer = reading->answer;
    const Group *group = reading->column >= 0 ? group_of(reading, row) : NULL;
    if (!group || !has_verdict(reading, group))
        return false;
    if (2 * group->selected > group->read)
        ARRAY_PUSH(&answer->cells, (Coordinate){row, (int32_t)reading->column});
    answer->rows_inferred++;
    return reading->is_done[row] = true;
}

static CellProbability likeliest(const CellProbabilities *cells)
{
    CellProbability best = cells->items[0];
    for (int64_t i = 1; i < cells->count; i++)
        best = cells->items[i].probability > best.probability ? cells->items[i] : best;
    return best;
}

static void drop_done(Ids *rows, const bool *is_done)
{
    int64_t kept = 0;
    for (int64_t i = 0; i < rows->count; i++)
        if (!is_done[rows->items[i]])
            rows->items[kept++] = rows->items[i];
    rows->count = kept;
}

static bool read_other_rows(Reading *reading, Error *err)
{
    static const int64_t stride = 2654435761; /* a prime, so the first rows to be read are a fair sample of all */
    const TableIndex *index = reading->query->index;
    TableAnswer *answer = reading->answer;
    int64_t rows = index->table->rows;
    Coordinate anchor = likeliest(&reading->latest).cell;
    reading->column = anchor.column;
    for (int64_t i = 0; i < answer->cells.count; i++)
        reading->column = answer->cells.items[i].column == anchor.column ? reading->column : -1;
    bool is_narrow = index->rules.has_links && answer->aggregation != OPERATOR_NONE && rows > ROWS_BEFORE_NARROWING;
    AUTO_FREE Ids columns = columns_by_priority(reading->query, is_narrow);
    ids_put_first(&columns, anchor.column);

    AUTO_FREE Ids waiting = {0};
    bool has_room = true; /* for the anchor beside a new row */
    for (int64_t next = 0; answer->rows_read + answer->rows_inferred < rows;) {
        for (; next < rows && waiting.count < index->rules.rows; next++) {
            int32_t row = (int32_t)(next * stride % rows);
            if (!reading->is_done[row] && !infer_verdict(reading, row))
                ARRAY_PUSH(&waiting, row);
        }
        if (waiting.count > 0) {
            int64_t before = answer->rows_read;
            if (has_room)
                ids_put_first(&waiting, anchor.row);
            if (!read_window(reading, &waiting, &columns, err))
                return false;
            take_verdicts(reading);
            drop_done(&waiting, reading->is_done);
            has_room = answer->rows_read > before;
        }
        report_progress(reading->answerer->reporter,
                        (Progress){"reading the table", answer->rows_read + answer->rows_inferred, rows, NULL});
    }
    return true;
}

static bool is_outvoted(const Group *group, int64_t votes)
{
    enum { MINORITY_ONE_IN = 4 };
    return MINORITY_ONE_IN * votes <= group->read;
}

/* Over hundreds of rows, even a good model slips on a few. If it has chosen a group of rows by their matches, then rows
 * that match alike belong together, and a small minority in any group follows the rest. */
static void take_majorities(Reading *reading)
{
    const Query *query = reading->query;
    Coordinates *cells = &reading->answer->cells;
    int64_t rows = query->index->table->rows;
    AUTO_FREE bool *selected = NEW_ARRAY(bool, rows);
    for (int64_t i = 0; i < cells->count; i++)
        selected[cells->items[i].row] = true;
    Group groups[MOST_GROUPS] = {0};
    for (int64_t row = 0; row < rows; row++) {
        Group *group = find_group(groups, matches_of(query, row));
        if (!group)
            return;
        group->read++;
        group->selected += selected[row];
    }
    bool chose_by_matches = false;
    for (const Group *group = groups; group < groups + MOST_GROUPS; group++)
        chose_by_matches |= group->selected > 0 && is_outvoted(group, group->read - group->selected);
    if (!chose_by_matches)
        return;
    cells->count = 0;
    for (int32_t row = 0; row < rows; row++) {
        const Group *group = find_group(groups, matches_of(query, row));
        if (selected[row] != is_outvoted(group, selected[row] ? group->selected : group->read - group->selected))
            ARRAY_PUSH(cells, (Coordinate){row, (int32_t)reading->column});
    }
}

static int32_t largest(const LogitList *logits)
{
    int32_t best = 0;
    for (int32_t i = 1; i < logits->count; i++)
        best = logits->items[i] > logits->items[best] ? i : best;
    return best;
}

static int by_place(const void *a, const void *b)
{
    const Coordinate *first = a, *second = b;
    return first->row != second->row ? first->row - second->row : first->column - second->column;
}

static bool may_span_the_table(const TableAnswer *answer)
{
    return answer->aggregation != OPERATOR_NONE || answer->cells.count > 1;
}

static bool read_table(Answerer *answerer, const Query *query, bool only_first, TableAnswer *answer, Error *err)
{
    const TableIndex *index = query->index;
    const TableReader *reader = answerer->reader;
    __attribute__((cleanup(reading_free)))
    Reading reading = {answerer, query, answer, .is_done = NEW_ARRAY(bool, index->table->rows), .column = -1};
    AUTO_FREE Ids rows = rows_by_priority(query), columns = columns_by_priority(query, false);
    if (!read_window(&reading, &rows, &columns, err))
        return false;
    take_verdicts(&reading);
    answer->columns_read = reading.window.columns.count;
    answer->aggregation = (Operator)largest(&reader->operators);
    answer->class_index = largest(&reader->classes);
    /* A released TAPAS answers as it does in transformers, with no cell at all. */
    if (index->rules.has_links && reading.latest.count > 0 && answer->cells.count == 0 && !may_span_the_table(answer)) {
        ARRAY_PUSH(&answer->cells, likeliest(&reading.latest).cell);
        answer->is_guess = true;
    }
    bool goes_on = !only_first && !index->rules.truncates && may_span_the_table(answer);
    if (goes_on && !read_other_rows(&reading, err))
        return false;
    if (reading.column >= 0 && index->rules.has_links && index->table->rows > ROWS_BEFORE_NARROWING)
        take_majorities(&reading);
    return true;
}

/* Parsing a column of a long table takes seconds, which a plain lookup can do without. */
static bool try_plain_lookup(Answerer *answerer, const Query *query, TableAnswer *answer)
{
    if (query->index->table->rows <= LONG_TABLE || query->best_rows != 1)
        return false;
    if (read_table(answerer, query, true, answer, &(Error){0}) && answer->aggregation == OPERATOR_NONE &&
        answer->cells.count == 1 && answer->cells.items[0].row == query->first_best)
        return true;
    table_answer_free(answer);
    *answer = (TableAnswer){0};
    return false;
}

bool table_answer(Answerer *answerer, TableIndex *index, const char *question, const Coordinates *previous,
                  TableAnswer *answer, Error *err)
{
    AUTO(Query) *query = query_new(index, question, previous, err);
    if (!query)
        return false;
    if (!try_plain_lookup(answerer, query, answer)) {
        query_compare(query);
        if (answerer->has_stopped || !read_table(answerer, query, false, answer, err))
            return false;
    }
    answer->is_partial = answer->rows_read < index->table->rows || answer->columns_read < index->table->columns;
    int64_t classes = answerer->reader->classes.count;
    if (classes > 0) {
        ARRAY_PUSH(&answer->items, classes == 2 ? string_copy(answer->class_index ? "true" : "false")
                                                : string_format("%d", answer->class_index));
        return true;
    }
    if (answer->cells.count > 1)
        qsort(answer->cells.items, answer->cells.count, sizeof *answer->cells.items, by_place);
    table_answer_compute(answer, index->table);
    return true;
}
