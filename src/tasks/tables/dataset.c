#include "tasks/tables/dataset.h"

#include <math.h>

#include "base/random.h"
#include "data/dataset.h"
#include "data/pipeline/held_out.h"
#include "data/pipeline/indexer.h"
#include "tasks/tables/generated/splits.h"
#include "tasks/tables/question_file.h"

/* A workbook often has a cover or notes beside its tables. */
static bool add_listed_table(QuestionSet *set, const DataFile *file, bool is_one_of_many_sheets,
                             const Settings *settings, Error *err)
{
    TableReading reading = table_reading(settings);
    reading.name = file->path;
    Table *table = table_read(data_file_local(file), reading, err);
    bool may_skip = settings->data.on_error == ON_ERROR_SKIP || is_one_of_many_sheets;
    if (table)
        ARRAY_PUSH(&set->tables, table);
    else if (may_skip)
        ARRAY_PUSH(&set->unread, string_copy(err->message));
    else
        advise_on_bad_record(err);
    set->listed_tables += table != NULL;
    return table || may_skip;
}

static bool read_questions(Source *source, const Settings *settings, Error *err)
{
    if (source->cap > 0)
        return refuse(err, "cap has no effect on %s under task=tables", source->name);
    if (data_files_are_remote(&source->files))
        return refuse(err, "task=tables reads tables from beside the questions, so download %s first", source->name);
    AUTO_FREE ARRAY(const char *) paths = {0};
    AUTO_FREE ARRAY(const DataFile *) tables = {0};
    for (int64_t i = 0; i < source->files.count; i++) {
        const DataFile *file = &source->files.items[i];
        if (file_is_table(data_file_local(file), file->path, settings->data.encoding))
            ARRAY_PUSH(&tables, file);
        else if (file->archive && !is_sheet_path(file->path))
            return refuse(err, "task=tables reads tables from beside the questions, so unpack %s first", file->archive);
        else
            ARRAY_PUSH(&paths, file->path);
    }
    TableReading reading = table_reading(settings);
    reading.version_1 = source->version_1;
    QuestionSet *set = source->dataset.records = questions_read(paths.items, paths.count, reading, err);
    for (int64_t i = 0; set && i < tables.count; i++)
        if (!add_listed_table(set, tables.items[i], data_file_sheet(tables.items[i]) && source->files.count > 1,
                              settings, err))
            return false;
    return set;
}

/* For each question, the hash of its table or of its conversation, or 0 if it cannot be asked. */
static uint64_t *hash_questions(const QuestionSet *set, bool by_table)
{
    AUTO_FREE uint64_t *tables = NEW_ARRAY(uint64_t, set->tables.count + 1);
    for (int64_t t = 0; t < set->tables.count; t++)
        tables[t] = table_hash(set->tables.items[t]);
    uint64_t *hashes = NEW_ARRAY(uint64_t, set->questions.count + 1);
    for (int64_t q = 0; q < set->questions.count; q++) {
        const Question *question = &set->questions.items[q];
        if (question->problem)
            continue;
        hashes[q] = by_table                 ? tables[question->table]
                    : question->position > 0 ? hashes[q - 1]
                                             : random_fold_name(tables[question->table], question->text) | 1;
    }
    return hashes;
}

/* Holds out the questions about some of the tables or, if there are few tables, some of the conversations. */
static bool hold_out_questions(Source *source, Error *err)
{
    const QuestionSet *set = source_questions(source);
    bool by_table = set->named_tables >= FEWEST_UNITS;
    AUTO_FREE uint64_t *hashes = hash_questions(set, by_table);
    if (source->hold_out.kind != HOLD_OUT_EVERY_50TH && set->questions.count > 0)
        return hold_out_groups(source, hashes, by_table ? "tables" : "conversations", err);
    source->dataset.held_out = NEW_ARRAY(bool, set->questions.count + 1);
    for (int64_t q = 0; q < set->questions.count; q++) {
        int64_t table = set->questions.items[q].table;
        source->dataset.held_out[q] = hashes[q] && table < V1_HELD_OUT_AMONG && (table + 1) % V1_HELD_OUT_EVERY == 0;
    }
    return true;
}

static bool load(Source *source, const Settings *settings, Error *err)
{
    if (!read_questions(source, settings, err))
        return false;
    const QuestionSet *set = source_questions(source);
    source->dataset.count = set->questions.count;
    source->dataset.linked_count = set->named_tables;
    source->dataset.linked_checksum = set->tables_checksum;
    return source->hold_out.kind == HOLD_OUT_NONE || hold_out_questions(source, err);
}

static void unload(void *records)
{
    question_set_free(records);
}

static bool check_usable(const DatasetOptions *options, const QuestionTally *tally, Error *err)
{
    const Source *source = options->reading->source;
    const char *key = split_key(options->split);
    if (tally->bad > 0 && options->stops_at_bad_record) {
        *err = tally->first_bad;
        advise_on_bad_record(err);
        return false;
    }
    if (tally->questions == 0 && !source->whole)
        return refuse(err, "%s: %s is empty: it holds no questions", key, source->name);
    return tally->usable > 0 || options->split != SPLIT_TRAIN ||
           refuse(err, "%s: no question of %s can be learned from: %s", key, source->name,
                  tally->left_out.count > 0 ? tally->left_out.items[0] : "the generated ones do not suit the model");
}

static void *open_examples(const DatasetOptions *options, SourceStats *stats, Error *err)
{
    const ReadOptions *reading = options->reading;
    const InputSpec *model = &reading->input_spec;
    if (!model->tokenizer) {
        refuse(err, "tables need a tokenizer: name a WordPiece vocabulary with model.tokenizer=");
        return NULL;
    }
    if (!check_tokenizer_fits(model->tokenizer, model->vocabulary, err))
        return NULL;
    TableOptions wanted = table_options(reading->settings, options->model_traits, model->max_positions);
    AUTO(TableExamples) *examples = table_examples_new(reading->source, model->tokenizer, wanted, err);
    if (!examples)
        return NULL;
    const Strings *unread = &source_questions(reading->source)->unread;
    for (int64_t i = 0; i < unread->count && !reading->source->whole; i++)
        report_warning(reading->reporter, "not used: %s", unread->items[i]);
    table_examples_report(examples, reading->source->whole ? "held out" : split_key(options->split),
                          options->split != SPLIT_TRAIN, reading->reporter);
    const QuestionTally *tally = table_examples_tally(examples);
    stats->documents = tally->usable;
    stats->bad = tally->bad;
    stats->longest = tally->longest;
    return check_usable(options, tally, err) ? TAKE(examples) : NULL;
}

static bool add_example(void *examples, int64_t number, uint64_t key, Batch *batch, Error *err)
{
    return table_examples_add(examples, number, key, batch, err);
}

static void close_examples(void *examples)
{
    table_examples_free(examples);
}

const DatasetType questions_dataset = {
    .file_hint = "with the columns table_file, question and answer_text, or a table to generate questions from",
    .linked_file = "table",
    .linked_files = "tables",
    .load = load,
    .complete = generate_for_splits,
    .unload = unload,
    .open = open_examples,
    .add_example = add_example,
    .close = close_examples,
};

/* Answers that happen to be in no cell are no reason to learn counting, unless they are a fair share of all. */
TableGoal corpus_table_goal(const Corpus *corpus, int64_t *classes)
{
    bool trains = corpus_sources(corpus, SPLIT_TRAIN)->count > 0;
    const Sources *sources = corpus_sources(corpus, trains ? SPLIT_TRAIN : SPLIT_VALID);
    int64_t with_cells = 0, computed = 0;
    bool has_operators = false;
    *classes = 0;
    for (int64_t s = 0; s < sources->count; s++) {
        const Source *source = &sources->items[s];
        for (int64_t i = 0; i < source->dataset.count; i++) {
            const Question *question = &source_questions(source)->questions.items[i];
            if (question->problem)
                continue;
            if (question->labels.class_index >= 0)
                *classes = max64(*classes, max64(question->labels.class_index + 1, 2));
            has_operators |= question->labels.aggregation > OPERATOR_NONE;
            with_cells += question->cells.count > 0;
            computed += question->cells.count == 0 && !isnan(question->labels.number);
        }
    }
    return *classes > 0                 ? GOAL_CLASSES
           : has_operators              ? GOAL_OPERATORS
           : 10 * computed > with_cells ? GOAL_WEAK
                                        : GOAL_CELLS;
}

AskedQuestions stream_questions(const Stream *stream)
{
    AskedQuestions asked = {0};
    for (int64_t s = 0; stream_dataset_examples(stream, s); s++)
        table_examples_list(stream_dataset_examples(stream, s), &asked);
    return asked;
}
