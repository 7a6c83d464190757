/* The questions of one source that a model can learn from, as examples. */
#pragma once

#include "base/report.h"
#include "data/batch.h"
#include "data/sources/source.h"
#include "tasks/tables/index.h"
#include "tasks/tables/questions.h"

typedef struct {
    ReadingRules rules;
    TableGoal goal;
    int64_t classes; /* for GOAL_CLASSES */
} TableOptions;

/* `positions` is Model.max_positions. */
TableOptions table_options(const Settings *settings, const TableTraits *traits, int64_t positions);

/* All the questions of a loaded source, or of the source that it is held out of. */
static inline const QuestionSet *source_questions(const Source *source)
{
    return (source->whole ? source->whole : source)->dataset.records;
}

/* Lent by a stream. */
typedef struct {
    const Question *question; /* has no `problem` */
    const Table *table;
    TableIndex *index;
} AskedQuestion;
typedef ARRAY(AskedQuestion) AskedQuestions;

/* `labels` may be NULL, for a question that is only asked. */
void batch_add_encoding(Batch *batch, const Encoding *encoding, const TableLabels *labels);

typedef struct TableExamples TableExamples;

/* Encodes each question of an examined source's portion once, to see which can be learned from. Without a tokenizer
 * it checks only what needs none, and gives no examples. The source and the tokenizer must outlive the result. */
TableExamples *table_examples_new(const Source *source, const Tokenizer *tokenizer, TableOptions options, Error *err);
void table_examples_free(TableExamples *examples);
DEFINE_AUTO(TableExamples, table_examples_free)

typedef struct {
    int64_t questions, tables;
    int64_t generated; /* of the questions */
    int64_t usable;
    int64_t rows_cut, cells_cut;       /* usable questions whose tables do not fit, or lost only words */
    int64_t lookups_cut, lookups_read; /* of the first, those whose answers are cells; and those that a window finds */
    ExampleLimits longest;

    int64_t bad;      /* questions with a `problem` */
    Error first_bad;  /* with its file and line */
    Strings left_out; /* sentences that give the file, the lines and the reason of every question that is not usable */
    Strings doubts;   /* the same for usable ones whose coordinates and text disagree */
} QuestionTally;
const QuestionTally *table_examples_tally(const TableExamples *examples);

/* Tells the tally. */
void table_examples_report(const TableExamples *examples, const char *key, bool is_scored, Reporter *reporter);

/* Appends the questions that can be asked. */
void table_examples_list(const TableExamples *examples, AskedQuestions *asked);

/* Adds the usable question `number`. `key` draws what masked LM hides. */
bool table_examples_add(TableExamples *examples, int64_t number, uint64_t key, Batch *batch, Error *err);
