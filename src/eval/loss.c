#include "eval/loss.h"

#include "base/machine.h"
#include "base/words.h"
#include "graph/collectives.h"
#include "graph/compile.h"

/* Enough to keep the matmuls large on any device. */
enum { MOST_TOKENS_AT_ONCE = 1 << 14 };

static void gather_totals(Graph *g, const Value *gradients, void *context)
{
    (void)gradients;
    Value *totals = context;
    *totals = all_gather_rows(g, *totals);
    graph_keep(g, *totals);
}

Evaluator *evaluator_new(Backend *backend, const Model *model, Sharding sharding, ExampleLimits limits,
                         int64_t examples, int64_t room)
{
    Evaluator *evaluator = NEW(Evaluator);
    evaluator->model = model;
    evaluator->limits = limits;
    evaluator->capacity = min64(examples, ceil_div(MOST_TOKENS_AT_ONCE, limits.source + limits.target));
    for (;; evaluator->capacity /= 2) {
        Graph *g = graph_new();
        ModelInputs inputs = evaluator->inputs = inputs_through_model(g, model, evaluator->capacity, limits, false);
        evaluator->totals = inputs_loss(g, model, &inputs, (LossTerms){0});
        CompileOptions options = {&sharding, .epilogue = gather_totals, .context = &evaluator->totals};
        evaluator->program = graph_compile(g, backend, options);
        if (evaluator->capacity == 1 || program_arena_bytes(evaluator->program) <= room)
            return evaluator;
        program_free(evaluator->program);
    }
}

void evaluator_free(Evaluator *evaluator)
{
    program_free(evaluator->program);
    free(evaluator);
}

void evaluation_free(Evaluation *evaluation)
{
    json_free(evaluation->scores);
    free(evaluation->predictions.items);
}

bool evaluation_is_score(JsonMember field)
{
    return json_is_number(field.value) && !ends_with(field.key, "examples") &&
           !matches_any(equal, field.key, LIST_OF("step", "seconds", "tokens", "trained_on", "compared"));
}

void evaluation_set_examples(Json *record, const char *score, int64_t examples, int64_t all_examples)
{
    AUTO_FREE char *key = string_format("%s_examples", score);
    if (examples != all_examples)
        json_set(record, key, json_new_integer(examples));
}

int64_t evaluation_examples(const Json *record, const char *score)
{
    AUTO_FREE char *key = string_format("%s_examples", score);
    return json_as_integer(json_get(record, json_has(record, key) ? key : "examples"), 0);
}

bool evaluation_is_held_out(const Json *record)
{
    return json_as_integer(json_get(record, "trained_on"), -1) == 0;
}

char *evaluation_basis(const Json *record, const char *score)
{
    int64_t examples = evaluation_examples(record, score ? score : "");
    int64_t trained_on = json_as_integer(json_get(record, "trained_on"), 0);
    int64_t compared = json_as_integer(json_get(record, "compared"), 0);
    const char *noun = examples == 1 ? "example" : "examples";
    if (trained_on <= 0)
        return string_format("%" PRId64 " %s %s", examples, evaluation_is_held_out(record) ? "held-out" : "validation",
                             noun);
    if (trained_on == compared)
        return string_format("%" PRId64 " %s of the training data", examples, noun);
    return string_format("%" PRId64 " validation %s (%" PRId64 " of the %" PRId64 " validation records %s trained on)",
                         examples, noun, trained_on, compared, trained_on == 1 ? "was" : "were");
}

int64_t most_held_out_examples(const Settings *settings)
{
    int64_t batches = settings->eval.steps < 0 ? INT32_MAX : min64(settings->eval.steps, INT32_MAX);
    return batches * settings->optim.batch_size;
}

/* Runs the model on this rank's part of `batch`. Returns false if it was interrupted. */
static bool run_batch(Evaluator *evaluator, const Batch *batch, Interrupt *interrupt, Reporter *reporter)
{
    int place = program_graph(evaluator->program)->grid.index[AXIS_DATA];
    int64_t first = min64(place * evaluator->capacity, batch->examples);
    Slice slice = {batch, first, .count = min64(evaluator->capacity, batch->examples - first)};
    inputs_write(evaluator->program, &evaluator->inputs, evaluator->model, slice);
    if (slice.count == 1 && batch->source.count + batch->target.count > MOST_TOKENS_AT_ONCE)
        program_note_if_slow(evaluator->program, program_cost(evaluator->program, 0).flops, "evaluating one example",
                             reporter);
    return program_run(evaluator->program, 0, interrupt);
}

static int64_t target_bytes(const Tokenizer *tokenizer, const Batch *batch)
{
    AUTO_FREE Buffer bytes = {0};
    for (int64_t i = 0; i < batch->target.count; i++)
        if (batch->target.items[i] != IGNORED_LABEL)
            tokenizer_token_bytes(tokenizer, batch->target.items[i], &bytes);
    return bytes.count;
}

bool evaluator_run(Evaluator *evaluator, Mesh *mesh, Stream *stream, int64_t most_examples, Interrupt *interrupt,
                   Reporter *reporter, Evaluation *result, Error *err)
{
    double started = machine_seconds(), loss = 0, correct = 0;
    int64_t ranks = program_graph(evaluator->program)->grid.size[AXIS_DATA];
    AUTO_FREE float *totals = NEW_ARRAY(float, ranks *STAT_COUNT);
    AUTO_BATCH batch = {0};
    if (stream)
        stream_rewind(stream);
    for (;;) {
        AUTO_FREE char *detail = string_format("%" PRId64 " examples", result->examples);
        report_progress(reporter, (Progress){.label = "evaluating", .detail = detail});
        int64_t wanted = min64(ranks * evaluator->capacity, most_examples - result->examples);
        bool unreadable = stream && wanted > 0 && !stream_next(stream, wanted, &batch, err);
        if (!RANK0_DECIDES(mesh, wanted > 0 && !unreadable && batch.examples > 0)) {
            if (unreadable)
                return false;
            break;
        }
        batch_broadcast(&batch, mesh);
        result->interrupted = !run_batch(evaluator, &batch, interrupt_or_cancel(interrupt, reporter),
                                         result->examples == 0 ? reporter : NULL);
        if (result->interrupted)
            break;
        program_read(evaluator->program, evaluator->totals, totals);
        if (!program_check(evaluator->program, err))
            return false;
        for (const float *row = totals; row < totals + ranks * STAT_COUNT; row += STAT_COUNT) {
            loss += row[STAT_LOSS];
            correct += row[STAT_CORRECT];
            result->tokens += (int64_t)row[STAT_COUNTED];
        }
        result->examples += batch.examples;
        if (evaluator->tokenizer)
            result->bytes += target_bytes(evaluator->tokenizer, &batch);
    }
    result->loss_examples = result->examples;
    result->loss = loss / (double)max64(result->tokens, 1);
    result->accuracy = correct / (double)max64(result->tokens, 1);
    result->seconds += machine_seconds() - started;
    return report_goes_on(reporter, err);
}
