#include "infer/evaluator.h"

#include "base/machine.h"
#include "graph/passes.h"

/* Enough to keep any device's products large. */
enum { MOST_TOKENS_AT_ONCE = 1 << 14 };

Evaluator *evaluator_new(Backend *backend, const Model *model, ExampleLimits limits, int64_t examples, int64_t room)
{
    Evaluator *evaluator = NEW(Evaluator);
    evaluator->model = model;
    evaluator->capacity = min64(examples, ceil_div(MOST_TOKENS_AT_ONCE, limits.source + limits.target));
    for (;; evaluator->capacity /= 2) {
        Graph *g = graph_new();
        ModelInputs inputs = evaluator->inputs = inputs_through_model(g, model, evaluator->capacity, limits, false);
        evaluator->totals = inputs_loss(g, model, &inputs, (LossTerms){0});
        graph_keep(g, evaluator->totals);
        graph_fuse(g);
        evaluator->program = program_new(g, backend);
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

int64_t most_held_out_examples(const Settings *settings)
{
    int64_t batches = settings->eval.steps < 0 ? INT32_MAX : min64(settings->eval.steps, INT32_MAX);
    return batches * settings->optim.batch_size;
}

bool evaluator_run(Evaluator *evaluator, Stream *stream, int64_t most_examples, Interrupt *interrupt,
                   Reporter *reporter, Evaluation *result, Error *err)
{
    double started = machine_seconds(), loss = 0, correct = 0;
    AUTO_BATCH batch = {0};
    stream_rewind(stream);
    while (result->examples < most_examples) {
        AUTO_FREE char *detail = string_format("%" PRId64 " examples", result->examples);
        report_progress(reporter, (Progress){.label = "evaluating", .detail = detail});
        if (!stream_next(stream, min64(evaluator->capacity, most_examples - result->examples), &batch, err))
            return false;
        if (batch.examples == 0)
            break;
        inputs_write(evaluator->program, &evaluator->inputs, evaluator->model,
                     (Slice){&batch, .count = batch.examples});
        result->interrupted = !program_run(evaluator->program, 0, interrupt);
        if (result->interrupted)
            break;
        float totals[STAT_COUNT];
        program_read(evaluator->program, evaluator->totals, totals);
        loss += totals[STAT_LOSS];
        correct += totals[STAT_CORRECT];
        result->tokens += (int64_t)totals[STAT_COUNTED];
        result->examples += batch.examples;
    }
    result->loss = loss / (double)max64(result->tokens, 1);
    result->accuracy = correct / (double)max64(result->tokens, 1);
    result->seconds += machine_seconds() - started;
    return true;
}
