/* Scores the answers to held-out questions. A follow-up question is given the cells that the model itself chose for
 * the question before it. */
#include "base/machine.h"
#include "store/model/placement.h"
#include "tasks/tables/hooks.h"
#include "tasks/tables/metrics.h"

enum { QUESTIONS_AT_ONCE = 8 };

static AskedQuestions scored_questions(const Scorer *scorer)
{
    AskedQuestions asked = stream_questions(scorer->held_out);
    asked.count = min64(asked.count, scorer->most_examples);
    return asked;
}

/* The stream's own limit is that of the questions that can be learned from. */
static int64_t longest_question(const Scorer *scorer)
{
    AUTO_FREE AskedQuestions asked = scored_questions(scorer);
    AUTO_ENCODING encoding = {0};
    int64_t longest = 1;
    for (int64_t i = 0; i < asked.count; i++)
        if (table_encode(asked.items[i].tokenized, asked.items[i].question->text, &encoding, &(Error){0}))
            longest = max64(longest, encoding.ids.count);
    return longest;
}

/* Room for one question at a time is enough. */
static bool fit_arena(const Scorer *scorer, Backend *backend, int64_t held, int64_t *arena_bytes, Error *err)
{
    (void)held, (void)err;
    AUTO(TableReader) *reader = table_reader_new(backend, scorer->stored->model, 1, longest_question(scorer));
    *arena_bytes = max64(*arena_bytes, program_arena_bytes(reader->program));
    return true;
}

static TableReader *reader_within(const Scorer *scorer, Backend *backend, int64_t room)
{
    int64_t longest = longest_question(scorer);
    for (int64_t examples = QUESTIONS_AT_ONCE;; examples /= 2) {
        AUTO(TableReader) *reader = table_reader_new(backend, scorer->stored->model, examples, longest);
        if (examples == 1 || program_arena_bytes(reader->program) <= room)
            return TAKE(reader);
    }
}

/* Questions that wait to be asked together. */
typedef struct {
    TableReader *reader;
    Interrupt *interrupt;
    Batch batch;
    TablePrediction *predictions[QUESTIONS_AT_ONCE];
} Waiting;

static void waiting_free(Waiting *waiting)
{
    batch_free(&waiting->batch);
}

/* Returns false if it was interrupted, or the device broke. */
static bool answer_waiting(Waiting *waiting)
{
    AUTO_TABLE_LOGITS logits = {0};
    if (!table_reader_run(waiting->reader, &waiting->batch, waiting->interrupt, &logits))
        return false;
    for (int64_t e = 0; e < waiting->batch.examples; e++) {
        TablePrediction *prediction = waiting->predictions[e];
        prediction->answer =
            table_answer_of(waiting->reader->model, prediction->asked->table, &waiting->batch, &logits, e);
        prediction->answered = true;
        free(TAKE(prediction->answer.probabilities.items));
    }
    batch_clear(&waiting->batch);
    return true;
}

static void add_question(Waiting *waiting, TablePrediction *prediction)
{
    AUTO_ENCODING encoding = {0};
    if (!table_encode(prediction->asked->tokenized, prediction->asked->question->text, &encoding, &(Error){0}))
        return;
    if (prediction->turn > 0)
        encoding_mark_previous_answer(&encoding, &prediction[-1].answer.cells);
    waiting->predictions[waiting->batch.examples] = prediction;
    batch_add_encoding(&waiting->batch, &encoding, NULL);
}

/* Every conversation's first question, then every second one, and so on. */
static bool answer_all(Waiting *waiting, TablePredictions *predictions, Reporter *reporter)
{
    for (int64_t turn = 0, done = 0; done < predictions->count; turn++) {
        for (int64_t i = 0; i < predictions->count; i++) {
            if (predictions->items[i].turn != turn)
                continue;
            add_question(waiting, &predictions->items[i]);
            if (waiting->batch.examples == QUESTIONS_AT_ONCE && !answer_waiting(waiting))
                return false;
            report_progress(reporter, (Progress){"answering", ++done, predictions->count, NULL});
        }
        if (!answer_waiting(waiting))
            return false;
    }
    return true;
}

static bool answer_and_score(const Scorer *scorer, const DeviceTensors *weights, const DeviceBlock *arena,
                             Interrupt *interrupt, Reporter *reporter, Evaluation *result, Error *err)
{
    double started = machine_seconds();
    Backend *backend = weights->block->backend;
    AUTO(TableReader) *reader = reader_within(scorer, backend, arena ? arena->bytes : placement_room(backend));
    AUTO(DeviceBlock) *allocated = NULL;
    if (!arena &&
        !(arena = allocated = device_block_new(backend, program_arena_bytes(reader->program), "the questions", err)))
        return false;
    if (!program_place(reader->program, arena, weights, NULL, err))
        return false;

    AUTO_FREE AskedQuestions questions = scored_questions(scorer);
    const AskedQuestion *asked = questions.items;
    AUTO_TABLE_PREDICTIONS predictions = {0};
    for (int64_t i = 0; i < questions.count; i++) {
        bool follows = i > 0 && asked[i].question->position > 0 && asked[i].table == asked[i - 1].table;
        ARRAY_PUSH(&predictions, (TablePrediction){&asked[i], .turn = follows ? predictions.items[i - 1].turn + 1 : 0});
    }
    __attribute__((cleanup(waiting_free))) Waiting waiting = {reader, .interrupt = interrupt};
    result->interrupted = !answer_all(&waiting, &predictions, reporter);
    if (result->interrupted)
        return backend_check(backend, err);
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
    static const ScorerType answering = {fit_arena, answer_and_score, .takes_split_weights = false};
    if (scorer->metrics.named)
        return refuse(err, "under task=tables, eval.metrics is auto or none: the model's heads decide the metrics");
    if (scorer->metrics.automatic && table_traits(scorer->stored->model)->head->goal != GOAL_MASKED_LM)
        scorer->type = &answering;
    return check_no_generation_keys(settings, "task=tables generates no text", err);
}
