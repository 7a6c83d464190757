#include "eval/inference.h"

#include <string.h>

#include "graph/compile.h"
#include "models/inputs.h"

/* Enough to keep the matmuls large, while the logits of a large vocabulary stay small. */
enum { TOKENS_AT_ONCE = 2048, SCORED_ROWS_AT_ONCE = 256 };

int64_t inference_width(const Model *model, InferenceOutput output)
{
    if (output != INFER_STATES)
        return output == INFER_LOGITS ? model->vocabulary : 2;
    const Param *param = model->params.items;
    while (!param->row_is_token)
        param++;
    return param->cols;
}

static int64_t length_of(const Ids *offsets, int64_t e)
{
    return offsets->items[e + 1] - offsets->items[e];
}

static bool check_request(const Model *model, const Batch *batch, InferenceOutput output, Error *err)
{
    bool has_encoder = model->family->has_encoder, has_targets = batch->target.count > 0;
    if (!model->family->forward)
        return refuse(err, "the model reads tables, and not text");
    if (!has_targets && (output == INFER_SCORES || (output == INFER_LOGITS && has_encoder)))
        return refuse(err, "%s need a target", output == INFER_SCORES ? "scores" : "an encoder-decoder's logits");
    for (int64_t e = 0; e < batch->examples; e++) {
        int64_t source = length_of(&batch->source_offsets, e), target = length_of(&batch->target_offsets, e);
        int64_t read = has_encoder ? max64(source, target) : max64(source, 1) + max64(target, 1) - 1;
        if ((source == 0 && (has_encoder || !has_targets)) || (target == 0 && has_targets))
            return refuse(err, "example %" PRId64 " has an empty %s", e,
                          target == 0 && has_targets ? "target" : "prompt");
        if (model->max_positions && read > model->max_positions)
            return refuse(err,
                          "example %" PRId64 " has %" PRId64 " tokens, and the model has only %" PRId64 " positions", e,
                          read, model->max_positions);
    }
    return true;
}

/* Gives each source a target that makes the model read just that source: for a decoder-only model, a row of running
 * text. The last label is never read. */
static Batch with_targets(const Model *model, const Batch *sources)
{
    Batch batch = {0};
    for (int64_t e = 0; e < sources->examples; e++) {
        const int32_t *ids = sources->source.items + sources->source_offsets.items[e];
        int64_t length = length_of(&sources->source_offsets, e), kept = model->family->has_encoder ? length : 1;
        AUTO_FREE Ids target = {0};
        ids_append(&target, ids + kept, length - kept);
        ARRAY_PUSH(&target, 0);
        batch_add(&batch, ids, kept, target.items, target.count);
    }
    return batch;
}

/* The examples from `first` on that are run together, and their longest lengths. */
static Slice next_slice(const Batch *batch, int64_t first, ExampleLimits *limits)
{
    Slice slice = {batch, first, .count = 0};
    *limits = (ExampleLimits){2, 1}; /* a source of one token would mean packed documents */
    for (int64_t e = first; e < batch->examples; e++, slice.count++) {
        ExampleLimits grown = {max64(limits->source, length_of(&batch->source_offsets, e)),
                               max64(limits->target, length_of(&batch->target_offsets, e))};
        if (slice.count > 0 && (slice.count + 1) * (grown.source + grown.target) > TOKENS_AT_ONCE)
            break;
        *limits = grown;
    }
    return slice;
}

static Value row_statistics(Graph *g, const ModelInputs *inputs)
{
    Rows rows = shape_of(g, inputs->head.hidden).rows;
    Value all = graph_value(g, (Shape){rows, STAT_COUNT, TYPE_F32}, HOME_HOST);
    for (int64_t first = 0; first < rows.capacity; first += SCORED_ROWS_AT_ONCE) {
        Head head = inputs->head;
        head.hidden = graph_rows_view(g, head.hidden, first, SCORED_ROWS_AT_ONCE);
        Value logits = head_logits(g, head);
        Value labels = graph_rows_view(g, inputs->labels, first, SCORED_ROWS_AT_ONCE);
        Value stats = graph_rows_view(g, all, first, SCORED_ROWS_AT_ONCE);
        graph_add(g, (Node){OP_CROSS_ENTROPY, .in = {logits, labels}, .out = {stats}});
    }
    return all;
}

static Value add_output(Graph *g, const ModelInputs *inputs, InferenceOutput output, bool of_encoder)
{
    if (output == INFER_SCORES)
        return row_statistics(g, inputs);
    Value states = g->hooks[of_encoder ? HOOK_ENCODER_STATES : HOOK_DECODER_STATES];
    Value result = output == INFER_LOGITS           ? head_logits(g, inputs->head)
                   : present(inputs->labelled_rows) ? embedding(g, states, inputs->labelled_rows)
                                                    : scaled(g, states, 1);
    graph_keep(g, result);
    return result;
}

typedef struct {
    const LoadedModel *loaded;
    InferenceOutput output;
    bool of_encoder;
    Reporter *reporter;
    DeviceBlock *arena; /* the largest so far */
} Inference;

static void read_scores(Program *program, Value statistics, int64_t count, float *rows)
{
    AUTO_FREE float *all = NEW_ARRAY(float, count *STAT_COUNT);
    program_read(program, statistics, all);
    for (int64_t row = 0; row < count; row++) {
        rows[2 * row] = -all[row * STAT_COUNT + STAT_LOSS];
        rows[2 * row + 1] = all[row * STAT_COUNT + STAT_CORRECT];
    }
}

static bool run_slice(Inference *self, Slice slice, ExampleLimits limits, float *all_rows, Error *err)
{
    const LoadedModel *loaded = self->loaded;
    const Model *model = loaded->stored->model;
    Graph *g = graph_new();
    ModelInputs inputs = inputs_through_model(g, model, slice.count, limits, false);
    Value result = add_output(g, &inputs, self->output, self->of_encoder);
    AUTO(Program) *program =
        graph_compile(g, loaded->backend, (CompileOptions){.output = self->output == INFER_STATES ? result : NO_VALUE});
    if (!self->arena || self->arena->bytes < program_arena_bytes(program)) {
        RELEASE(device_block_free, self->arena);
        self->arena = loaded_model_arena(loaded, program_arena_bytes(program), "one example", err);
    }
    if (!self->arena || !program_place(program, self->arena, loaded->weights, NULL, err))
        return false;
    inputs_write(program, &inputs, model, slice);
    program_run(program, 0, interrupt_or_cancel(NULL, self->reporter));
    if (!report_goes_on(self->reporter, err))
        return false;

    const int32_t *offsets = (self->of_encoder ? &slice.batch->source_offsets : &slice.batch->target_offsets)->items;
    float *rows = all_rows + offsets[slice.first] * inference_width(model, self->output);
    if (self->output == INFER_SCORES)
        read_scores(program, result, offsets[slice.first + slice.count] - offsets[slice.first], rows);
    else
        program_read(program, result, rows);
    return program_check(program, err);
}

bool infer(const LoadedModel *loaded, const Batch *batch, InferenceOutput output, float *rows, Reporter *reporter,
           Error *err)
{
    const Model *model = loaded->stored->model;
    if (batch->examples > 0 && !check_request(model, batch, output, err))
        return false;
    bool has_targets = batch->target.count > 0, ran = true;
    AUTO_BATCH completed = has_targets ? (Batch){0} : with_targets(model, batch);
    Inference self = {loaded, output, !has_targets && model->family->has_encoder, reporter, NULL};
    for (int64_t done = 0; ran && done < batch->examples;) {
        ExampleLimits limits;
        Slice slice = next_slice(has_targets ? batch : &completed, done, &limits);
        ran = run_slice(&self, slice, limits, rows, err);
        done += slice.count;
        report_progress(reporter, (Progress){"running the model", done, batch->examples, NULL});
    }
    RELEASE(device_block_free, self.arena);
    return ran;
}
