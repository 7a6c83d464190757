/* Scores the answers to held-out questions. A follow-up question is given the cells that the model itself chose for
 * the question before it. */
#include <math.h>
#include <string.h>

#include "base/machine.h"
#include "eval/heads.h"
#include "tasks/tables/answering.h"
#include "tasks/tables/hooks.h"
#include "tasks/tables/metrics.h"

static AskedQuestions scored_questions(const Scorer *scorer)
{
    AskedQuestions asked = stream_questions(scorer->held_out);
    asked.count = min64(asked.count, scorer->most_examples);
    return asked;
}

static TableReader *reader_for(const Scorer *scorer, Backend *backend)
{
    AUTO_FREE AskedQuestions asked = scored_questions(scorer);
    int64_t longest = 1;
    for (int64_t i = 0; i < asked.count; i++)
        longest = max64(longest, index_longest(asked.items[i].index, asked.items[i].question->text));
    return table_reader_new(backend, scorer->stored->model, scorer->split.sharding, longest);
}

static bool fit_arena(const Scorer *scorer, Backend *backend, int64_t held, int64_t *arena_bytes, Error *err)
{
    (void)held, (void)err;
    AUTO(TableReader) *reader = reader_for(scorer, backend);
    *arena_bytes = max64(*arena_bytes, program_arena_bytes(reader->program));
    return true;
}

/* A long table takes a full window, and a count or a list a shorter one besides. */
static double expected_tokens(const Scorer *scorer)
{
    enum { BYTES_PER_TOKEN = 3 };
    AUTO_FREE AskedQuestions asked = scored_questions(scorer);
    double tokens = 0;
    for (int64_t i = 0; i < asked.count; i++) {
        const TableIndex *index = asked.items[i].index;
        int64_t bytes = index->table->text.count + (int64_t)strlen(asked.items[i].question->text);
        tokens += fmin((double)bytes / BYTES_PER_TOKEN, 1.1 * (double)index->rules.encoding.max_length);
    }
    return tokens;
}

/* Returns false if it was interrupted, or the device broke. */
static bool answer_all(Answerer *answerer, TablePredictions *predictions, Reporter *reporter)
{
    for (int64_t i = 0; i < predictions->count && !answerer->has_stopped; i++) {
        TablePrediction *prediction = &predictions->items[i];
        const Coordinates *previous = prediction->turn > 0 ? &prediction[-1].answer.cells : NULL;
        prediction->answered = table_answer(answerer, prediction->asked->index, prediction->asked->question->text,
                                            previous, &prediction->answer, &(Error){0});
        free(TAKE(prediction->answer.probabilities.items));
        report_progress(reporter, (Progress){"answering", i + 1, predictions->count, NULL});
    }
    return !answerer->has_stopped;
}

static bool answer_and_score(const Scorer *scorer, const DeviceTensors *weights, const DeviceBlock *arena,
                             Interrupt *interrupt, Reporter *reporter, Evaluation *result, Error *err)
{
    double started = machine_seconds();
    Backend *backend = weights->block->backend;
    AUTO(TableReader) *reader = reader_for(scorer, backend);
    AUTO(DeviceBlock) *allocated = NULL;
    GeneratorSetup setup = {.weights = weights, .shared_arena = arena, .split = scorer->split};
    if (!heads_start(reader->program, &reader->inputs, setup, &allocated, err))
        return false;

    AUTO_FREE AskedQuestions questions = scored_questions(scorer);
    const AskedQuestion *asked = questions.items;
    AUTO_TABLE_PREDICTIONS predictions = {0};
    for (int64_t i = 0; i < questions.count; i++) {
        bool follows = i > 0 && asked[i].question->position > 0 && asked[i].table == asked[i - 1].table;
        ARRAY_PUSH(&predictions, (TablePrediction){&asked[i], .turn = follows ? predictions.items[i - 1].turn + 1 : 0});
    }
    Answerer answerer = {reader, .interrupt = interrupt_or_cancel(interrupt, reporter)};
    result->interrupted = !answer_all(&answerer, &predictions, reporter);
    if (result->interrupted)
        return backend_check(backend, err) && report_goes_on(reporter, err);
    result->scores = table_metrics_score(&predictions, table_traits(scorer->stored->model), &result->predictions);
    result->metric = table_traits(scorer->stored->model)->classes > 0 ? "class_accuracy" : "denotation_accuracy";
    if (!json_has(result->scores, result->metric))
        result->metric = NULL;
    result->examples = predictions.count;
    result->seconds += machine_seconds() - started;
    return true;
}

bool tables_choose_scorer(Scorer *scorer, const Settings *settings, Error *err)
{
    static const ScorerType answering = {fit_arena, answer_and_score, expected_tokens};
    if (scorer->metrics.named)
        return refuse(err, "under task=tables, eval.metrics is auto or none: the model's heads decide the metrics");
    if (scorer->metrics.automatic && table_traits(scorer->stored->model)->head->goal != GOAL_MASKED_LM)
        scorer->type = &answering;
    return check_no_generation_keys(settings, "task=tables generates no text", err);
}
