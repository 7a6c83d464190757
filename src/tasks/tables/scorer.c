#include "tasks/tables/scorer.h"

#include "base/machine.h"
#include "store/model/placement.h"
#include "tasks/tables/metrics.h"

enum { QUESTIONS_AT_ONCE = 8 };

static int64_t question_count(const Scorer *scorer)
{
    return min64(stream_questions(scorer->held_out)->count, scorer->most_examples);
}

/* The stream's own limit is that of the questions that can be learned from. */
static int64_t longest_question(const Scorer *scorer)
{
    const AskedQuestion *asked = stream_questions(scorer->held_out)->items;
    AUTO_ENCODING encoding = {0};
    int64_t longest = 1;
    for (int64_t i = 0; i < question_count(scorer); i++)
        if (table_encode(asked[i].tokenized, asked[i].question->text, &encoding, &(Error){0}))
            longest = max64(longest, encoding.ids.count);
    return longest;
}

int64_t table_scorer_least_bytes(const Scorer *scorer, Backend *backend)
{
    AUTO(TableReader) *reader = table_reader_new(backend, scorer->stored->model, 1, longest_question(scorer));
    return program_arena_bytes(reader->program);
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

bool table_scorer_run(const Scorer *scorer, const DeviceTensors *weights, const DeviceBlock *arena,
                      Interrupt *interrupt, Reporter *reporter, Evaluation *result, Error *err)
{
    double started = machine_seconds();
    Backend *backend = weights->block->backend;
    AUTO(TableReader) *reader = reader_within(scorer, backend, arena ? arena->bytes : placement_room(backend));
    AUTO(DeviceBlock) *own = NULL;
    if (!arena &&
        !(arena = own = device_block_new(backend, program_arena_bytes(reader->program), "the questions", err)))
        return false;
    if (!program_place(reader->program, arena, weights, NULL, err))
        return false;

    const AskedQuestion *asked = stream_questions(scorer->held_out)->items;
    AUTO_TABLE_PREDICTIONS predictions = {0};
    for (int64_t i = 0; i < question_count(scorer); i++) {
        bool follows = i > 0 && asked[i].question->position > 0 && asked[i].table == asked[i - 1].table;
        ARRAY_PUSH(&predictions, (TablePrediction){&asked[i], .turn = follows ? predictions.items[i - 1].turn + 1 : 0});
    }
    __attribute__((cleanup(waiting_free))) Waiting waiting = {reader, .interrupt = interrupt};
    result->interrupted = !answer_all(&waiting, &predictions, reporter);
    if (result->interrupted)
        return backend_check(backend, err);
    result->scores = table_metrics_score(&predictions, table_traits(scorer->stored->model), &result->predictions);
    result->examples = predictions.count;
    result->seconds += machine_seconds() - started;
    return true;
}
