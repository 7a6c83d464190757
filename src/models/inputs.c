/* With an encoder, the decoder reads the target one place late. Without one, it reads on from the source:
 *
 *     with an encoder   ids   start t0 t1       without   ids   s0 s1 s2 t0 t1
 *                    labels      t0 t1 t2              labels    -  - t0 t1 t2
 */
#include "models/inputs.h"

#include "base/random.h"

static Value ids_over(Graph *g, Extent tokens)
{
    return graph_value(g, shape_over(g, tokens, 1, TYPE_I32), HOME_HOST);
}

/* The most that the decoder reads of one example. */
static int64_t decoder_tokens(const Model *model, ExampleLimits limits)
{
    if (model->family->has_encoder)
        return limits.target;
    int64_t tokens = limits.source + limits.target - 1;
    return model->longest ? min64(tokens, model->longest) : tokens;
}

/* Every token might be a document of its own. */
static Extent part_by_documents(Graph *g, Extent tokens)
{
    int64_t most = g->extents.items[tokens].capacity;
    Extent documents = graph_extent(g, most);
    g->extents.items[tokens].offsets = graph_value(g, (Shape){{documents, 1, most + 1}, 1, TYPE_I32}, HOME_HOST);
    return documents;
}

ModelInputs inputs_through_model(Graph *g, const Model *model, int64_t examples, ExampleLimits limits,
                                 bool with_dropout)
{
    ModelInputs inputs = {.examples = graph_extent(g, examples)};
    if (model->family->has_encoder) {
        inputs.source = graph_tokens(g, inputs.examples, (int)limits.source, with_dropout);
        inputs.source_ids = ids_over(g, inputs.source);
    }
    inputs.target = graph_tokens(g, inputs.examples, (int)decoder_tokens(model, limits), with_dropout);
    bool has_prompts = limits.source > 1; /* a row of running text has only its first token for a source */
    if (model->family->packs_documents && !has_prompts)
        inputs.documents = part_by_documents(g, inputs.target);
    inputs.target_ids = ids_over(g, inputs.target);
    inputs.head = model_forward(g, model, inputs.source_ids, inputs.target_ids);

    Extent labelled = inputs.target;
    if (!model->family->has_encoder && has_prompts) {
        labelled = graph_extent(g, examples * min64(limits.target, decoder_tokens(model, limits)));
        inputs.labelled_rows = ids_over(g, labelled);
        inputs.head.hidden = embedding(g, inputs.head.hidden, inputs.labelled_rows);
    }
    inputs.labels = ids_over(g, labelled);
    return inputs;
}

/* A token's key stands for its example's place in the whole batch, so masks do not depend on how the batch is split. */
static void write_row_keys(Program *program, Value row_keys, const Ids *offsets, Slice slice)
{
    AUTO_FREE uint64_t *keys = NEW_ARRAY(uint64_t, offsets->items[offsets->count - 1]);
    for (int64_t e = 0; e + 1 < offsets->count; e++) {
        uint64_t example_key = random_fold(slice.dropout_key, slice.first + e);
        for (int32_t row = offsets->items[e]; row < offsets->items[e + 1]; row++)
            keys[row] = random_fold(example_key, row - offsets->items[e]);
    }
    program_write(program, row_keys, keys);
}

static void write_positions(Program *program, Value positions, const Ids *offsets)
{
    AUTO_FREE int32_t *places = NEW_ARRAY(int32_t, offsets->items[offsets->count - 1]);
    for (int64_t e = 0; e + 1 < offsets->count; e++)
        for (int32_t row = offsets->items[e]; row < offsets->items[e + 1]; row++)
            places[row] = row - offsets->items[e];
    program_write(program, positions, places);
}

/* `offsets` part the sequences that attention and positions go by: the examples, or the documents within them. */
static void bind_tokens(Program *program, Extent tokens, const Ids *offsets, const Ids *example_offsets, Slice slice)
{
    const ExtentInfo *info = &program_graph(program)->extents.items[tokens];
    for (int64_t e = 0; e + 1 < offsets->count; e++)
        assert(offsets->items[e + 1] - offsets->items[e] <= info->longest);
    program_bind(program, tokens, offsets->items[offsets->count - 1]);
    program_write(program, info->offsets, offsets->items);
    if (present(info->positions))
        write_positions(program, info->positions, offsets);
    if (present(info->row_keys))
        write_row_keys(program, info->row_keys, example_offsets, slice);
}

void inputs_write_sources(Program *program, const ModelInputs *inputs, Slice slice)
{
    program_bind(program, inputs->examples, slice.count);
    if (!present(inputs->source_ids))
        return;
    const int32_t *in_batch = slice.batch->source_offsets.items + slice.first;
    AUTO_FREE Ids offsets = {0};
    ARRAY_PUSH(&offsets, 0);
    for (int64_t e = 1; e <= slice.count; e++)
        ARRAY_PUSH(&offsets, in_batch[e] - in_batch[0]);
    bind_tokens(program, inputs->source, &offsets, &offsets, slice);
    program_write(program, inputs->source_ids, slice.batch->source.items + in_batch[0]);
}

/* What the decoder reads of a slice. */
typedef struct {
    Ids ids, labelled_rows;
    Ids example_offsets, document_offsets;
} DecoderRows;

static void decoder_rows_free(DecoderRows *rows)
{
    free(rows->ids.items);
    free(rows->labelled_rows.items);
    free(rows->example_offsets.items);
    free(rows->document_offsets.items);
}

/* An end token is the last label of one document and the first id of the next, so no place goes unused. */
static void append_example(DecoderRows *rows, const Model *model, const Batch *batch, int64_t e)
{
    const int32_t *source = batch->source_offsets.items + e, *target = batch->target_offsets.items + e;
    for (int32_t i = target[0]; i < target[1]; i++) {
        int32_t previous = i == target[0] ? model->start : batch->target.items[i - 1];
        if (i == target[0] || model_ends_at(model, previous))
            ARRAY_PUSH(&rows->document_offsets, (int32_t)rows->ids.count);
        if (i == target[0] && !model->family->has_encoder && source[1] > source[0])
            ids_append(&rows->ids, batch->source.items + source[0], source[1] - source[0]);
        else
            ARRAY_PUSH(&rows->ids, previous == IGNORED_LABEL ? model->pad : previous);
        ARRAY_PUSH(&rows->labelled_rows, (int32_t)rows->ids.count - 1);
    }
    ARRAY_PUSH(&rows->example_offsets, (int32_t)rows->ids.count);
}

void inputs_write(Program *program, const ModelInputs *inputs, const Model *model, Slice slice)
{
    const Batch *batch = slice.batch;
    __attribute__((cleanup(decoder_rows_free))) DecoderRows rows = {0};
    ARRAY_PUSH(&rows.example_offsets, 0);
    for (int64_t e = 0; e < slice.count; e++)
        append_example(&rows, model, batch, slice.first + e);
    ARRAY_PUSH(&rows.document_offsets, (int32_t)rows.ids.count);

    inputs_write_sources(program, inputs, slice);
    if (inputs->documents)
        program_bind(program, inputs->documents, rows.document_offsets.count - 1);
    bind_tokens(program, inputs->target, inputs->documents ? &rows.document_offsets : &rows.example_offsets,
                &rows.example_offsets, slice);
    program_write(program, inputs->target_ids, rows.ids.items);
    if (present(inputs->labelled_rows)) {
        program_bind(program, shape_of(program_graph(program), inputs->labels).rows.extent, rows.labelled_rows.count);
        program_write(program, inputs->labelled_rows, rows.labelled_rows.items);
    }
    program_write(program, inputs->labels, batch->target.items + batch->target_offsets.items[slice.first]);
}

int64_t count_labels(const Batch *batch)
{
    int64_t count = 0;
    for (int64_t i = 0; i < batch->target.count; i++)
        count += batch->target.items[i] != IGNORED_LABEL;
    return count;
}
