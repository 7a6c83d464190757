/* Generated questions depend on the tables' text alone, so every start of a run makes the same ones.
 *
 * Real questions are the better test, so generated ones are held out only if no real one is. They are then about other
 * tables than those trained on or, if there are few tables, about other rows. */
#include "tasks/tables/generated/splits.h"

#include "base/disk.h"
#include "base/files.h"
#include "base/random.h"
#include "base/words.h"
#include "data/pipeline/held_out.h"
#include "formats/records/row_writer.h"
#include "tasks/tables/derivation.h"
#include "tasks/tables/generated/generator.h"
#include "tasks/tables/prediction.h"
#include "tasks/tables/question_file.h"

enum {
    USUAL_COUNT = 4000,
    TRAINED_PER_HELD_OUT = 20,
    MOST_HELD_OUT = 100, /* each takes as long to score as four take to train on */
    FEWEST_ROWS_TO_SPLIT = 16,
    FEWEST_ROWS = 4, /* of an excerpt */
    MOST_ROWS_OF_SHORT_EXCERPT = 40,
    MOST_ROWS_OF_LONG_EXCERPT = 2000,
    QUESTIONS_PER_EXCERPT = 8,
    FEWEST_EXCERPTS_TO_FAIL = 8,
};

/* A table to ask about, and the rows of it that may be used. */
typedef struct {
    int64_t table;
    uint64_t hash;
    Ids rows;
} Subject;
typedef ARRAY(Subject) Subjects;

static void subjects_free(Subjects *subjects)
{
    for (int64_t i = 0; i < subjects->count; i++)
        free(subjects->items[i].rows.items);
    free(subjects->items);
}
#define AUTO_SUBJECTS __attribute__((cleanup(subjects_free))) Subjects

/* What the real questions have settled, in all sources together. */
typedef struct {
    HashSet trained_tables, held_out_tables;
    HashSet held_out_questions;
    bool classifies;
} Settled;

static void settled_free(Settled *settled)
{
    hash_set_free(&settled->trained_tables);
    hash_set_free(&settled->held_out_tables);
    hash_set_free(&settled->held_out_questions);
}

static int64_t wanted_count(const Settings *settings)
{
    return settings->data.generated_questions > 0 ? settings->data.generated_questions : USUAL_COUNT;
}

static int64_t held_out_count(const Settings *settings)
{
    return min64(ceil_div(wanted_count(settings), TRAINED_PER_HELD_OUT), MOST_HELD_OUT);
}

/* The tables that the source lists, and those that its questions name if `all`. Copies count once. */
static Subjects subjects_of(const QuestionSet *set, bool all)
{
    Subjects subjects = {0};
    AUTO_HASH_SET seen = {0};
    for (int64_t t = all ? 0 : set->named_tables; t < set->named_tables + set->listed_tables; t++) {
        Subject subject = {t, .hash = table_hash(set->tables.items[t])};
        if (hash_set_has(&seen, subject.hash))
            continue;
        hash_set_add(&seen, subject.hash);
        for (int32_t row = 0; row < set->tables.items[t]->rows; row++)
            ARRAY_PUSH(&subject.rows, row);
        ARRAY_PUSH(&subjects, subject);
    }
    return subjects;
}

static void settle(Settled *settled, const Source *source, bool is_validation)
{
    const QuestionSet *set = source->dataset.records;
    AUTO_FREE uint64_t *hashes = NEW_ARRAY(uint64_t, set->tables.count + 1);
    for (int64_t t = 0; t < set->tables.count; t++) {
        hashes[t] = table_hash(set->tables.items[t]);
        if (is_validation)
            hash_set_add(&settled->held_out_tables, hashes[t]);
    }
    for (int64_t q = 0; q < set->questions.count; q++) {
        const Question *question = &set->questions.items[q];
        bool held_out = is_validation || (source->dataset.held_out && source->dataset.held_out[q]);
        if (question->problem)
            continue;
        settled->classifies |= question->labels.class_index >= 0;
        hash_set_add(held_out ? &settled->held_out_tables : &settled->trained_tables, hashes[question->table]);
        if (held_out)
            hash_set_add(&settled->held_out_questions, question_hash(question->text));
    }
}

/* The number in the set of a table with about `wanted` of the subject's rows, in their order. */
static int64_t add_excerpt(QuestionSet *set, const Subject *subject, int64_t wanted, Random *random)
{
    const Table *table = set->tables.items[subject->table];
    if (min64(wanted, subject->rows.count) == table->rows)
        return subject->table;
    AUTO_FREE Ids rows = {0};
    /* A run of rows keeps a sorted table's groups, and a sample its variety. */
    int64_t span = min64(subject->rows.count, random_below(random, 2) ? wanted : 16 * wanted);
    int64_t first = (int64_t)random_below(random, subject->rows.count - span + 1);
    for (int64_t i = 0; i < span; i++)
        if ((int64_t)random_below(random, span - i) < wanted - rows.count)
            ARRAY_PUSH(&rows, subject->rows.items[first + i]);
    ARRAY_PUSH(&set->tables, table_excerpt(table, &rows, NULL));
    return set->tables.count - 1;
}

/* One table has only one largest value, which a model would learn by heart. So most questions are about short excerpts,
 * which are also cheaper to train on. */
static void generate_for_training(QuestionSet *set, const Subject *subject, int64_t count, const HashSet *avoided)
{
    Random random = {.key = random_fold_name(subject->hash, "training")};
    int64_t most = min64(subject->rows.count - 1, MOST_ROWS_OF_SHORT_EXCERPT);
    int64_t on_all = most < FEWEST_ROWS ? count : max64(count / 4, min64(count, QUESTIONS_PER_EXCERPT));
    count -= questions_generate(set, add_excerpt(set, subject, MOST_ROWS_OF_LONG_EXCERPT, &random), on_all,
                                random_next(&random), avoided);
    for (int failures = 0; count > 0 && most >= FEWEST_ROWS && failures < FEWEST_EXCERPTS_TO_FAIL;) {
        uint64_t limit = 1 + random_below(&random, most - FEWEST_ROWS + 1);
        int64_t excerpt = add_excerpt(set, subject, FEWEST_ROWS + (int64_t)random_below(&random, limit), &random);
        int64_t made =
            questions_generate(set, excerpt, min64(count, QUESTIONS_PER_EXCERPT), random_next(&random), avoided);
        failures = made > 0 ? 0 : failures + 1;
        count -= made;
    }
}

/* Shares `count` questions evenly among the subjects. `avoided` is NULL for questions to score on. */
static void generate(QuestionSet *set, const Subjects *subjects, int64_t count, const HashSet *avoided)
{
    for (int64_t s = 0, end = set->questions.count + count; s < subjects->count; s++) {
        const Subject *subject = &subjects->items[s];
        Random random = {.key = random_fold_name(subject->hash, "scoring")};
        int64_t share = count * (s + 1) / subjects->count - (count - (end - set->questions.count));
        if (share > 0 && avoided)
            generate_for_training(set, subject, share, avoided);
        else if (share > 0)
            questions_generate(set, add_excerpt(set, subject, subject->rows.count, &random), share, random.key, NULL);
    }
}

/* Moves the subjects whose tables are in `chosen` to `others`. */
static void move_subjects(Subjects *subjects, const HashSet *chosen, Subjects *others)
{
    int64_t kept = 0;
    for (int64_t s = 0; s < subjects->count; s++) {
        if (hash_set_has(chosen, subjects->items[s].hash))
            ARRAY_PUSH(others, subjects->items[s]);
        else
            subjects->items[kept++] = subjects->items[s];
    }
    subjects->count = kept;
}

/* Someone who tests on most of their tables, or has only a few, wants a model for those very tables. */
static void leave_out_tested(Subjects *subjects, const HashSet *tested)
{
    int64_t count = 0;
    for (int64_t s = 0; s < subjects->count; s++)
        count += hash_set_has(tested, subjects->items[s].hash);
    AUTO_SUBJECTS left_out = {0};
    if (subjects->count >= FEWEST_UNITS && 2 * count <= subjects->count)
        move_subjects(subjects, tested, &left_out);
}

/* Adds the tables that the source's rule holds out to `chosen`. */
static bool choose_tables(const Source *source, const Subjects *subjects, const Settled *settled, HashSet *chosen,
                          Error *err)
{
    Source tables = {.name = source->name, .hold_out = source->hold_out, .dataset.count = subjects->count};
    AUTO_FREE uint64_t *hashes = NEW_ARRAY(uint64_t, subjects->count);
    for (int64_t s = 0; s < subjects->count; s++)
        hashes[s] = hash_set_has(&settled->trained_tables, subjects->items[s].hash) ? 0 : subjects->items[s].hash;
    if (!hold_out_groups(&tables, hashes, "tables", err))
        return false;
    for (int64_t s = 0; s < subjects->count; s++)
        if (tables.dataset.held_out[s])
            hash_set_add(chosen, hashes[s]);
    free(tables.dataset.held_out);
    return true;
}

static int by_value(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
    return (first > second) - (first < second);
}

/* Takes the rows with the smallest hashes, so that copies of a row lie on one side. */
static Subject take_rows(Subject *subject, const Table *table, double share)
{
    AUTO_FREE uint64_t *hashes = NEW_ARRAY(uint64_t, 2 * table->rows);
    uint64_t *sorted = hashes + table->rows;
    for (int64_t row = 0; row < table->rows; row++) {
        for (int64_t c = 0; c < table->columns; c++)
            hashes[row] = random_fold_name(hashes[row], table_cell(table, row, c));
        sorted[row] = hashes[row];
    }
    qsort(sorted, table->rows, sizeof *sorted, by_value);
    uint64_t limit = sorted[max64((int64_t)(share * (double)table->rows), FEWEST_ROWS)];
    Subject taken = {subject->table, .hash = subject->hash};
    subject->rows.count = 0;
    for (int32_t row = 0; row < table->rows; row++)
        ARRAY_PUSH(hashes[row] < limit ? &taken.rows : &subject->rows, row);
    return taken;
}

static void hold_out_rows(const Source *source, Subjects *subjects, Subjects *held_out)
{
    const QuestionSet *set = source->dataset.records;
    double share = source->hold_out.kind == HOLD_OUT_SHARE ? source->hold_out.amount : 0.1;
    for (Subject *subject = subjects->items; subject && subject < subjects->items + subjects->count; subject++) {
        if (subject->rows.count < FEWEST_ROWS_TO_SPLIT)
            continue;
        Subject taken = take_rows(subject, set->tables.items[subject->table], share);
        if (taken.rows.count > 0)
            ARRAY_PUSH(held_out, taken);
    }
}

/* With its table's size, which stands for the excerpt. */
static uint64_t fold_question(uint64_t checksum, const Question *question, const QuestionSet *set)
{
    checksum = random_fold(random_fold_name(checksum, question->text), set->tables.items[question->table]->text.count);
    for (int64_t i = 0; i < question->cells.count; i++)
        checksum = random_fold(random_fold(checksum, question->cells.items[i].row), question->cells.items[i].column);
    return random_fold(checksum, question->labels.aggregation);
}

/* Makes the questions from `first` on the source's records. */
static void adopt(Source *source, int64_t first, bool held_out)
{
    Dataset *dataset = &source->dataset;
    const QuestionSet *set = dataset->records;
    dataset->count = set->questions.count;
    dataset->generated += dataset->count - first;
    for (int64_t q = first; q < dataset->count; q++)
        dataset->generated_checksum = fold_question(dataset->generated_checksum, &set->questions.items[q], set);
    if (dataset->held_out)
        dataset->held_out = reallocate(dataset->held_out, dataset->count + 1, sizeof(bool));
    for (int64_t q = first; dataset->held_out && q < dataset->count; q++)
        dataset->held_out[q] = held_out;
}

static void add_questions(Source *source, const Subjects *subjects, int64_t count, const HashSet *avoided)
{
    int64_t first = source->dataset.count;
    generate(source->dataset.records, subjects, count, avoided);
    adopt(source, first, !avoided);
}

static bool may_be_count(const Question *question, const Table *table)
{
    double number = question->labels.number;
    return number == floor(number) && number <= (double)table->rows && asks_how_many(question->text);
}

/* Generated questions teach operators, so a real one whose answer is its cells needs to say that it has none. */
static void label_lookups(Sources *sources)
{
    for (int64_t s = 0; s < sources->count; s++) {
        QuestionSet *set = sources->items[s].dataset.records;
        for (int64_t q = 0; set && q < set->questions.count; q++) {
            Question *question = &set->questions.items[q];
            if (!question->problem && question->labels.aggregation < 0 && question->cells.count > 0 &&
                !may_be_count(question, set->tables.items[question->table]))
                question->labels.aggregation = OPERATOR_NONE;
        }
    }
}

static bool holds_out_generated(const Source *source, const Settled *settled)
{
    return source->hold_out.kind != HOLD_OUT_NONE && settled->held_out_questions.count == 0;
}

static Subjects training_subjects(const Source *source, const Settled *settled, const Settings *settings)
{
    Subjects subjects = subjects_of(source->dataset.records, settings->data.generated_questions > 0);
    leave_out_tested(&subjects, &settled->held_out_tables);
    return subjects;
}

static bool generate_for_sources(Sources *train, const Settled *settled, const Settings *settings, Error *err)
{
    AUTO_HASH_SET chosen = {0}; /* by any source, since two may list the same table */
    for (int64_t s = 0; s < train->count; s++) {
        AUTO_SUBJECTS subjects = training_subjects(&train->items[s], settled, settings);
        if (holds_out_generated(&train->items[s], settled) && subjects.count >= FEWEST_UNITS &&
            !choose_tables(&train->items[s], &subjects, settled, &chosen, err))
            return false;
    }
    for (int64_t s = 0; s < train->count; s++) {
        Source *source = &train->items[s];
        AUTO_SUBJECTS subjects = training_subjects(source, settled, settings), held_out = {0};
        if (subjects.count == 0)
            continue;
        move_subjects(&subjects, &chosen, &held_out);
        if (held_out.count == 0 && holds_out_generated(source, settled))
            hold_out_rows(source, &subjects, &held_out);
        add_questions(source, &subjects, wanted_count(settings), &settled->held_out_questions);
        if (holds_out_generated(source, settled))
            add_questions(source, &held_out, held_out_count(settings), NULL);
        if (source->dataset.count == 0)
            return refuse(err, "no question can be generated from %s: a table needs named columns and a few rows",
                          source->name);
    }
    return true;
}

static bool asks_for_generation(const Sources *sources, const Settings *settings)
{
    bool asks = settings->data.generated_questions > 0;
    for (int64_t s = 0; s < sources->count; s++)
        asks |= ((const QuestionSet *)sources->items[s].dataset.records)->listed_tables > 0;
    return asks;
}

bool generate_for_splits(Sources *train, Sources *valid, const Settings *settings, Error *err)
{
    if (!asks_for_generation(train, settings) && !asks_for_generation(valid, settings))
        return true;
    __attribute__((cleanup(settled_free))) Settled settled = {0};
    for (int64_t s = 0; s < train->count; s++)
        settle(&settled, &train->items[s], false);
    for (int64_t s = 0; s < valid->count; s++) {
        Source *source = &valid->items[s];
        settle(&settled, source, true);
        AUTO_SUBJECTS subjects = subjects_of(source->dataset.records, false);
        if (source->dataset.count == 0) /* real questions are not diluted */
            add_questions(source, &subjects, held_out_count(settings), NULL);
    }
    if (settled.classifies || !asks_for_generation(train, settings))
        return true;
    label_lookups(train);
    label_lookups(valid);
    return generate_for_sources(train, &settled, settings, err);
}

/* ---- As a file ---- */

static Json *row_of(const Question *question, const Table *table, const char *table_file)
{
    Json *row = json_new_object();
    json_set(row, "id", json_new_string(question->id));
    json_set(row, "kind", json_new_string(question->generated));
    json_set(row, "table_file", json_new_string(table_file));
    json_set(row, "question", json_new_string(question->text));
    Json *answers = json_set(row, "answer_text", json_new_array());
    for (int64_t i = 0; i < question->answers.count; i++)
        json_push(answers, json_new_string(question->answers.items[i]));
    AUTO_FREE Coordinates cells = {0};
    for (int64_t i = 0; i < question->cells.count; i++)
        ARRAY_PUSH(&cells, table_file_coordinate(table, question->cells.items[i]));
    json_set(row, "answer_coordinates", coordinates_json(&cells));
    json_set(row, "aggregation", json_new_string(operator_names[question->labels.aggregation]));
    json_set(row, "float_answer", json_new_real(question->labels.number));
    return row;
}

/* The way to a table from `folder`. A sheet is no file of its own, so only the existing part of a path is resolved. */
static char *table_from(const char *folder, const char *path)
{
    AUTO_FREE char *parent = path_parent(path), *name = path_name(path);
    AUTO_FREE char *from = realpath(folder, NULL), *to = realpath(parent, NULL);
    AUTO_FREE char *between = from && to ? path_between(from, to) : NULL;
    return between ? string_format("%s%s", between, name) : string_copy(path);
}

static void add_rows(Json *rows, const QuestionSet *set, const char *folder, const Settings *settings)
{
    QuestionSet made = {.tables.items = set->tables.items}; /* whole tables need no excerpts */
    AUTO_SUBJECTS subjects = subjects_of(set, true);
    generate(&made, &subjects, wanted_count(settings), NULL);
    for (int64_t q = 0; q < made.questions.count; q++) {
        const Table *table = set->tables.items[made.questions.items[q].table];
        AUTO_FREE char *table_file = table_from(folder, table->path);
        json_push(rows, row_of(&made.questions.items[q], table, table_file));
        question_free(&made.questions.items[q]);
    }
    free(made.questions.items);
}

bool write_generated_questions(const Sources *sources, const Settings *settings, int64_t *count, Error *err)
{
    AUTO_FREE char *out = path_with_home(settings->out), *folder = path_parent(out);
    RowFormat format;
    if (path_exists(out))
        return refuse(err, "out=%s exists; name a new file for the generated questions", out);
    if (!row_format_of(out, &format, err) || !check_local_destination(out, err) ||
        !disk_make_path(disk_system(), folder, err))
        return false;
    AUTO(Json) *rows = json_new_array();
    for (int64_t s = 0; s < sources->count; s++)
        add_rows(rows, sources->items[s].dataset.records, folder, settings);
    *count = json_length(rows);
    AUTO_FREE Buffer text = {0};
    rows_write(rows, format, &text);
    return disk_replace(disk_system(), out, text.items, text.count, err) &&
           disk_sync_folder(disk_system(), folder, err);
}
