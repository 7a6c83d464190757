/* The first window has the rows that the question points to, and decides the operator and the column. A count, a sum or
 * a list may have cells anywhere, so the other rows are then read in further windows. Each of those also has the first
 * window's likeliest row, because a model expects every table to hold an answer. */
#include "tasks/tables/answering.h"

#include <math.h>

#include "base/random.h"
#include "tasks/tables/selection.h"
#include "tasks/tables/window.h"

/* Once so many rows are read, rows that match alike share the verdict that nearly all of a sample got. */
enum { ROWS_BEFORE_INFERRING = 2000, SAMPLE = 100, DISSENT_ONE_IN = 100, MOST_GROUPS = 64 };
/* A model with links judges a row by them, so a few rows speak for their group and outvote the model's slips. */
enum { VOTERS = 8, MINORITY_ONE_IN = 4 };
/* The model is unsure of a choice that it gives less than this probability. */
static const double SURE = 0.8;

typedef struct {
    uint64_t links;
    int64_t waiting, read, selected;
    bool has_voted;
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
    int64_t group_count;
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

/* The rows that match the question as this one does, or NULL if there are too many groups to keep count of. */
static Group *group_of(Reading *reading, int64_t row)
{
    const Query *query = reading->query;
    uint64_t links = query->is_candidate[row];
    if (!query->index->rules.has_links) {
        double value = query_value(query, row);
        links =
            random_fold(random_fold(links, query->scores[row].terms), row == 0 || row == query->index->table->rows - 1);
        for (int among = 0; among < 2; among++)
            links = random_fold(links, 2 * (value == query->most[among]) + (value == query->least[among]));
    }
    for (int64_t g = 0; g < reading->group_count; g++)
        if (reading->groups[g].links == links)
            return &reading->groups[g];
    if (reading->group_count == MOST_GROUPS)
        return NULL;
    reading->groups[reading->group_count].links = links;
    return &reading->groups[reading->group_count++];
}

static bool is_chosen(const Group *group)
{
    return 2 * group->selected > group->read;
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

/* A model that has selected only a minority of every group goes by something other than links, so no vote is held. */
static bool chooses_by_links(const Reading *reading)
{
    bool selects = false;
    for (const Group *group = reading->groups; group < reading->groups + reading->group_count; group++) {
        if (is_chosen(group))
            return true;
        selects |= group->selected > 0;
    }
    return !selects;
}

static bool has_verdict(const Reading *reading, const Group *group)
{
    int64_t dissent = min64(group->selected, group->read - group->selected);
    bool has_read_enough = reading->answer->rows_read >= ROWS_BEFORE_INFERRING;
    if (!reading->query->index->rules.has_links)
        return has_read_enough && group->read >= SAMPLE && DISSENT_ONE_IN * dissent <= group->read;
    return group->read >= VOTERS &&
           (has_read_enough || (MINORITY_ONE_IN * dissent <= group->read && chooses_by_links(reading)));
}

static CellProbability likeliest(const CellProbabilities *cells)
{
    CellProbability best = cells->items[0];
    for (int64_t i = 1; i < cells->count; i++)
        best = cells->items[i].probability > best.probability ? cells->items[i] : best;
    return best;
}

/* Gives each unread row its group's verdict, if there is one, and lists the next of the others. No group gets more of a
 * window than it needs to vote. `first` is how far every row is done, in the order of reading. */
static void find_unread_rows(Reading *reading, int64_t *first, Ids *waiting)
{
    static const int64_t stride = 2654435761; /* a prime, so the first rows to be read are a fair sample of all */
    const TableIndex *index = reading->query->index;
    TableAnswer *answer = reading->answer;
    for (Group *group = reading->groups; group < reading->groups + reading->group_count; group++) {
        group->waiting = 0;
        group->has_voted = has_verdict(reading, group);
    }
    waiting->count = 0;
    for (int64_t next = *first; next < index->table->rows && waiting->count < index->rules.rows; next++) {
        int32_t row = (int32_t)(next * stride % index->table->rows);
        Group *group = reading->is_done[row] || reading->column < 0 ? NULL : group_of(reading, row);
        if (group && group->has_voted) {
            if (is_chosen(group))
                ARRAY_PUSH(&answer->cells, (Coordinate){row, (int32_t)reading->column});
            answer->rows_inferred++;
            reading->is_done[row] = true;
        }
        bool has_enough =
            group && index->rules.has_links && group->read < VOTERS && group->read + group->waiting++ >= VOTERS;
        if (!reading->is_done[row] && !has_enough)
            ARRAY_PUSH(waiting, row);
        *first += next == *first && reading->is_done[row];
    }
}

/* The rows that were read follow their group too. */
static void overrule_minorities(Reading *reading)
{
    Coordinates *cells = &reading->answer->cells;
    int64_t rows = reading->query->index->table->rows;
    AUTO_FREE bool *selected = NEW_ARRAY(bool, rows);
    for (int64_t i = 0; i < cells->count; i++)
        selected[cells->items[i].row] = true;
    cells->count = 0;
    for (int32_t row = 0; row < rows; row++) {
        const Group *group = group_of(reading, row);
        if (has_verdict(reading, group) ? is_chosen(group) : selected[row])
            ARRAY_PUSH(cells, (Coordinate){row, (int32_t)reading->column});
    }
}

static bool read_other_rows(Reading *reading, Error *err)
{
    const TableIndex *index = reading->query->index;
    TableAnswer *answer = reading->answer;
    Coordinate anchor = likeliest(&reading->latest).cell;
    reading->column = anchor.column;
    for (int64_t i = 0; i < answer->cells.count; i++)
        reading->column = answer->cells.items[i].column == anchor.column ? reading->column : -1;
    AUTO_FREE Ids columns =
        columns_by_priority(reading->query, index->rules.has_links && answer->aggregation != OPERATOR_NONE);
    ids_put_first(&columns, anchor.column);

    AUTO_FREE Ids waiting = {0};
    bool has_room = true; /* for the anchor beside a new row */
    for (int64_t first = 0; find_unread_rows(reading, &first, &waiting), waiting.count > 0;) {
        int64_t before = answer->rows_read;
        if (has_room)
            ids_put_first(&waiting, anchor.row);
        if (!read_window(reading, &waiting, &columns, err))
            return false;
        take_verdicts(reading);
        has_room = answer->rows_read > before;
        report_progress(
            reading->answerer->reporter,
            (Progress){"reading the table", answer->rows_read + answer->rows_inferred, index->table->rows, NULL});
    }
    if (index->rules.has_links && reading->column >= 0)
        overrule_minorities(reading);
    return true;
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

/* That of the likeliest, under a softmax. */
static double top_probability(const LogitList *logits)
{
    double total = logits->count == 0;
    for (int64_t i = 0; i < logits->count; i++)
        total += exp((double)logits->items[i] - logits->items[largest(logits)]);
    return 1 / total;
}

static bool wavers(const CellProbabilities *cells)
{
    for (int64_t i = 0; i < cells->count; i++)
        if (cells->items[i].probability > 1 - SURE && cells->items[i].probability < SURE)
            return true;
    return false;
}

/* Where a model with links departs from the literal reading, one of the two is wrong. */
static const char *departure(const Query *query, const TableAnswer *answer)
{
    bool counts = answer->aggregation == OPERATOR_COUNT, same_rows = answer->cells.count == query->candidates;
    for (int64_t i = 0; i < answer->cells.count; i++) {
        same_rows &= query->is_candidate[answer->cells.items[i].row];
        if (!counts && answer->cells.items[i].column != query->asked)
            return "the question's words point to another column";
    }
    if (!same_rows)
        return "the question's words point to other rows";
    if (answer->aggregation != query->aggregation &&
        (counts || query->aggregation == OPERATOR_COUNT || query->candidates > 1))
        return "the question's words point to another operator";
    if (query->candidates == 0)
        return "no row meets all of the question";
    return counts && query->picks_by_place ? "the count is only of the rows that were picked by their place" : NULL;
}

static const char *find_doubt(const Query *query, const TableAnswer *answer, double sureness)
{
    bool is_checked = query->index->rules.has_links;
    if (is_checked && (query->doubt || departure(query, answer)))
        return query->doubt ? query->doubt : departure(query, answer);
    if (sureness < SURE)
        return "the model hesitates between operators";
    return !is_checked && wavers(&answer->probabilities) ? "the model hesitates over some cells" : NULL;
}

static bool read_table(Answerer *answerer, const Query *query, TableAnswer *answer, Error *err)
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
    double sureness = top_probability(&reader->operators);
    /* A released TAPAS answers as it does in transformers, with no cell at all. */
    bool guesses = index->rules.has_links && reading.latest.count > 0 && answer->cells.count == 0 &&
                   !may_span_the_table(answer) && query->candidates > 0;
    if (guesses)
        ARRAY_PUSH(&answer->cells, likeliest(&reading.latest).cell);
    bool goes_on = !index->rules.truncates && may_span_the_table(answer);
    if (goes_on && !read_other_rows(&reading, err))
        return false;
    const char *doubt = guesses                      ? "the model finds no cell likely, and this is the likeliest"
                        : reader->classes.count == 0 ? find_doubt(query, answer, sureness)
                                                     : NULL;
    answer->doubt = doubt ? string_copy(doubt) : NULL;
    return true;
}

bool table_answer(Answerer *answerer, TableIndex *index, const char *question, const Coordinates *previous,
                  TableAnswer *answer, Error *err)
{
    AUTO(Query) *query = query_new(index, question, previous, err);
    if (!query || !read_table(answerer, query, answer, err))
        return false;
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
