/* Joins the rows of question files to their tables, to their answers' cells and to each other. */
#include "tasks/tables/questions.h"

#include <math.h>

#include "base/checksum.h"
#include "base/files.h"
#include "base/words.h"
#include "formats/xlsx/xlsx.h"
#include "tasks/tables/fields.h"
#include "tasks/tables/question_file.h"

typedef struct {
    QuestionSet *set;
    TableReading reading;
    QuestionRows rows;
    Json *tables;              /* by path: a table's number, or why it cannot be read */
    ARRAY(CellFinder) finders; /* one for each table */
} Joining;

static void joining_free(Joining *joining)
{
    question_rows_free(&joining->rows);
    json_free(joining->tables);
    for (int64_t t = 0; t < joining->finders.count; t++)
        cell_finder_free(&joining->finders.items[t]);
    free(joining->finders.items);
}

void question_set_free(QuestionSet *set)
{
    for (int64_t i = 0; i < set->questions.count; i++)
        question_free(&set->questions.items[i]);
    for (int64_t t = 0; t < set->tables.count; t++)
        table_free(set->tables.items[t]);
    free(set->questions.items);
    free(set->tables.items);
    strings_free(&set->paths);
    strings_free(&set->unread);
    free(set);
}

static bool may_be_table(const char *path)
{
    return is_file(path) || is_sheet_path(path);
}

/* From the folder of the questions, or else from the one above it, as in WikiTableQuestions. Questions in one sheet of
 * a workbook may also name another. */
static char *table_path(const char *questions_path, const char *name)
{
    if (*name == '/')
        return string_copy(name);
    AUTO_FREE char *book = is_sheet_path(questions_path) ? path_parent(questions_path) : NULL;
    AUTO_FREE char *folder = path_parent(book ? book : questions_path);
    AUTO_FREE char *beside = path_join(folder, name);
    AUTO_FREE char *other = book ? path_join(book, name) : string_format("%s/../%s", folder, name);
    return !may_be_table(beside) && may_be_table(other) ? TAKE(other) : TAKE(beside);
}

static bool find_table(Joining *joining, QuestionRow *row, Error *err)
{
    AUTO_FREE char *path = table_path(row->question.path, row->table_file);
    const Json *known = json_get(joining->tables, path);
    if (!known) {
        Table *table = NULL;
        if (!may_be_table(path))
            refuse(err, "there is no table file %s", path);
        else
            table = table_read(path, joining->reading, err);
        known = json_set(joining->tables, path,
                         table ? json_new_integer(joining->set->tables.count) : json_new_string(err->message));
        if (table) {
            ARRAY_PUSH(&joining->set->tables, table);
            ARRAY_PUSH(&joining->finders, (CellFinder){.table = table});
        }
    }
    row->question.table = json_as_integer(known, -1);
    return row->question.table >= 0 || refuse(err, "%s", json_as_string(known, ""));
}

static bool is_inside(const Table *table, Coordinate cell)
{
    return cell.row >= 0 && cell.row < table->rows && cell.column >= 0 && cell.column < table->columns;
}

/* The cell that is meant if the file's skipped rows and columns were counted. */
static Coordinate less_skipped(const Table *table, Coordinate cell)
{
    int32_t above = 0;
    while (above < table->skipped_rows.count && table->skipped_rows.items[above] < cell.row)
        above++;
    bool skipped = above < table->skipped_rows.count && table->skipped_rows.items[above] == cell.row;
    return (Coordinate){skipped ? -1 : cell.row - above, (int32_t)max64(cell.column - table->skipped_columns, -1)};
}

static bool holds_an_answer(const Table *table, Coordinate cell, const Strings *answers)
{
    AUTO_FREE char *text = is_inside(table, cell) ? answer_normalised(table_cell(table, cell.row, cell.column)) : NULL;
    for (int64_t i = 0; text && i < answers->count; i++) {
        AUTO_FREE char *answer = answer_normalised(answers->items[i]);
        if (equal(text, answer))
            return true;
    }
    return false;
}

static bool is_every_cell_kept(const Table *table, const Coordinates *cells)
{
    for (int64_t i = 0; i < cells->count; i++)
        if (!is_inside(table, less_skipped(table, cells->items[i])))
            return false;
    return true;
}

/* Coordinates may or may not count what the reader skipped, so the answer's text decides. */
static void infer_counting(const Table *table, Question *question)
{
    bool differ = false, as_given = true, as_in_file = true;
    Coordinates *cells = &question->cells;
    for (int64_t i = 0; i < cells->count; i++) {
        Coordinate given = cells->items[i], other = less_skipped(table, given);
        differ |= given.row != other.row || given.column != other.column;
    }
    for (int64_t i = 0; i < cells->count && differ; i++) {
        as_given &= holds_an_answer(table, cells->items[i], &question->answers);
        as_in_file &= holds_an_answer(table, less_skipped(table, cells->items[i]), &question->answers);
    }
    if (question->labels.aggregation > OPERATOR_NONE && !as_given) /* a computed answer is in no cell */
        as_in_file = is_every_cell_kept(table, cells);
    if (!differ || (as_given && !as_in_file))
        return;
    if (!as_in_file) {
        cells->count = 0;
        question->unlocated =
            "the table has empty rows or columns or a repeated header, and the answer's text is not at "
            "its coordinates, whether they count those or not";
    }
    for (int64_t i = 0; i < cells->count; i++)
        cells->items[i] = less_skipped(table, cells->items[i]);
}

static bool check_coordinates(const Table *table, Question *question, Error *err)
{
    for (int64_t i = 0; i < question->cells.count; i++) {
        Coordinate cell = question->cells.items[i];
        if (cell.row < 0 || cell.row >= table->rows + table->skipped_rows.count || cell.column < 0 ||
            cell.column >= table->columns + table->skipped_columns)
            return refuse(err,
                          "the coordinates (%d, %d) lie outside %s, whose last cell is (%" PRId64 ", %" PRId64
                          "); they count from 0, below the header",
                          cell.row, cell.column, table->path, table->rows - 1, table->columns - 1);
    }
    infer_counting(table, question);
    return true;
}

static const char NO_CELL[] = "the answer is no cell of the table";
static const char SEVERAL_CELLS[] = "the answer equals several cells, so it needs answer_coordinates";

/* Gives a cell for each answer, or none and the reason. */
static const char *locate_all(CellFinder *finder, const Strings *answers, Coordinates *cells)
{
    const char *why = NULL;
    for (int64_t i = 0; i < answers->count && why != NO_CELL; i++) {
        Coordinate cell = {0};
        int64_t matches = find_cell(finder, answers->items[i], &cell);
        why = matches == 0 ? NO_CELL : matches > 1 ? SEVERAL_CELLS : why;
        ARRAY_PUSH(cells, cell);
    }
    cells->count = why ? 0 : cells->count;
    return why;
}

/* "Ann, Bob" is one answer if a cell says so, and two if two cells do. */
static void locate(CellFinder *finder, QuestionRow *row)
{
    Question *question = &row->question;
    question->unlocated = locate_all(finder, &question->answers, &question->cells);
    bool may_split = row->is_plain_text && isnan(question->labels.number);
    for (const char *separator = "|;,"; may_split && *separator && question->unlocated == NO_CELL; separator++) {
        AUTO_STRINGS parts = {0};
        split_items(question->answers.items[0], *separator, &parts);
        if (parts.count < 2 || (question->unlocated = locate_all(finder, &parts, &question->cells)) == NO_CELL)
            continue;
        Strings whole = question->answers;
        question->answers = parts;
        parts = whole;
    }
}

/* Only a warning, since a count may happen to equal some cell. */
static bool is_misplaced(CellFinder *finder, const Question *question)
{
    const Strings *answers = &question->answers;
    if (answers->count != question->cells.count || question->labels.aggregation > OPERATOR_NONE)
        return false;
    for (int64_t i = 0; i < answers->count; i++)
        if (holds_an_answer(finder->table, question->cells.items[i], answers) ||
            find_cell(finder, answers->items[i], &(Coordinate){0}) == 0)
            return false;
    return answers->count > 0;
}

static bool loses_coordinates(const Table *table, const Question *question)
{
    Question trial = *question;
    AUTO_FREE Coordinates cells = {0};
    for (int64_t i = 0; i < question->cells.count; i++)
        ARRAY_PUSH(&cells, question->cells.items[i]);
    trial.cells = cells;
    return check_coordinates(table, &trial, &(Error){0}) && trial.unlocated;
}

/* Coordinates that point at a total or a repeated header show that their author takes such rows for data. */
static void open_table(Joining *joining, QuestionRow *row)
{
    Error problem;
    if (!find_table(joining, row, &problem)) {
        row->question.problem = string_copy(problem.message);
        return;
    }
    Table **table = &joining->set->tables.items[row->question.table];
    TableReading whole = joining->reading;
    if (whole.keeps_summary_rows || whole.version_1 || (*table)->repeated_headers + (*table)->summary_rows == 0 ||
        !loses_coordinates(*table, &row->question))
        return;
    whole.keeps_summary_rows = whole.keeps_repeated_headers = true;
    Table *again = table_read((*table)->path, whole, &problem);
    if (again) {
        again->usual_hash = table_hash(*table);
        table_free(*table);
        joining->finders.items[row->question.table].table = *table = again;
    }
}

static void find_answer(Joining *joining, QuestionRow *row)
{
    Question *question = &row->question;
    Error problem;
    if (!check_coordinates(joining->set->tables.items[question->table], question, &problem))
        question->problem = string_copy(problem.message);
    else if (row->seeks_cells)
        locate(&joining->finders.items[question->table], row);
    else
        question->is_misplaced = is_misplaced(&joining->finders.items[question->table], question);
}

typedef struct {
    int64_t conversation; /* the number of its first row */
    int64_t position, row;
} Turn;

static int by_turn(const void *a, const void *b)
{
    const Turn *first = a, *second = b;
    return first->conversation != second->conversation ? (first->conversation > second->conversation ? 1 : -1)
                                                       : (int)(first->position - second->position);
}

/* A position that its speaker's conversation already has begins another. */
static Turn *sorted_turns(const QuestionRows *rows)
{
    AUTO(Json) *latest = json_new_object();
    AUTO(Json) *taken = json_new_object();
    Turn *turns = NEW_ARRAY(Turn, rows->count);
    for (int64_t r = 0; r < rows->count; r++) {
        const QuestionRow *row = &rows->items[r];
        turns[r] = (Turn){r, row->question.position, r};
        if (!row->speaker)
            continue;
        int64_t conversation = json_as_integer(json_get(latest, row->speaker), r);
        AUTO_FREE char *turn = string_format("%s\n%" PRId64, row->speaker, row->question.position);
        if (json_as_integer(json_get(taken, turn), -1) != conversation)
            turns[r].conversation = conversation;
        json_set(latest, row->speaker, json_new_integer(turns[r].conversation));
        json_set(taken, turn, json_new_integer(turns[r].conversation));
    }
    qsort(turns, rows->count, sizeof *turns, by_turn);
    return turns;
}

static void join_conversations(Joining *joining)
{
    AUTO_FREE Turn *turns = sorted_turns(&joining->rows);
    for (int64_t i = 0; i < joining->rows.count; i++) {
        Question *stored = &joining->rows.items[turns[i].row].question, question = *stored;
        *stored = (Question){0};
        bool follows = i > 0 && turns[i - 1].conversation == turns[i].conversation &&
                       turns[i - 1].position == question.position - 1;
        if (!question.problem && question.position > 0 && !follows)
            question.problem =
                string_format("its conversation has no question at position %" PRId64 "; positions count from 0",
                              question.position - 1);
        else if (!question.problem && question.position > 0 && joining->set->questions.items[i - 1].problem)
            question.problem = string_copy("it follows a question that cannot be asked");
        ARRAY_PUSH(&joining->set->questions, question);
    }
}

static uint64_t tables_checksum(const QuestionSet *set)
{
    AUTO(Checksum) *checksum = checksum_new();
    for (int64_t t = 0; t < set->tables.count; t++) {
        const Table *table = set->tables.items[t];
        const int64_t shape[] = {table->rows, table->columns};
        checksum_add(checksum, shape, sizeof shape);
        checksum_add(checksum, table->text.items, table->text.count);
    }
    return checksum_value(checksum);
}

QuestionSet *questions_read(const char *const *paths, int64_t count, TableReading reading, Error *err)
{
    AUTO(QuestionSet) *set = NEW(QuestionSet);
    __attribute__((cleanup(joining_free)))
    Joining joining = {.set = set, .reading = reading, .tables = json_new_object()};
    RecordOptions options = {.encoding = reading.encoding, .version_1 = reading.version_1};
    set->has_coordinates = true;
    for (int64_t i = 0; i < count; i++) {
        ARRAY_PUSH(&set->paths, string_copy(paths[i]));
        if (!question_file_read(set->paths.items[i], options, &joining.rows, &set->has_coordinates, err))
            return NULL;
    }
    for (int64_t r = 0; r < joining.rows.count; r++)
        if (!joining.rows.items[r].question.problem)
            open_table(&joining, &joining.rows.items[r]);
    for (int64_t r = 0; r < joining.rows.count; r++)
        if (!joining.rows.items[r].question.problem)
            find_answer(&joining, &joining.rows.items[r]);
    join_conversations(&joining);
    set->named_tables = set->tables.count;
    set->tables_checksum = tables_checksum(set);
    return TAKE(set);
}
