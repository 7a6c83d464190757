/* The inputs of the families that predict a target's next token. With an encoder, the decoder reads the target shifted
 * right by one. Without one, it reads on from the source:
 *
 *     with an encoder   ids   start t0 t1       without   ids   s0 s1 s2 t0 t1
 *                    labels      t0 t1 t2              labels    -  - t0 t1 t2
 */
#include "models/inputs.h"

/* The most that the decoder reads of one example. */
static int64_t decoder_tokens(const Model *model, ExampleLimits limits)
{
    if (model->family->has_encoder)
        return limits.target;
    int64_t tokens = limits.source + limits.target - 1;
    return model->max_positions ? min64(tokens, model->max_positions) : tokens;
}

/* Every token might be a document of its own. */
static Extent split_by_documents(Graph *g, Extent tokens)
{
    int64_t most = g->extents.items[tokens].capacity;
    Extent documents = graph_extent(g, most);
    g->extents.items[tokens].offsets = graph_value(g, (Shape){{documents, 1, most + 1}, 1, TYPE_I32}, HOME_HOST);
    return documents;
}

static ModelInputs build(Graph *g, const Model *model, int64_t examples, ExampleLimits limits, bool with_dropout)
{
    ModelInputs inputs = {.examples = graph_extent(g, examples)};
    if (model->family->has_encoder) {
        inputs.source = graph_tokens(g, inputs.examples, (int)limits.source, with_dropout);
        inputs.source_ids = inputs_column(g, inputs.source, TYPE_I32);
    }
    inputs.target = graph_tokens(g, inputs.examples, (int)decoder_tokens(model, limits), with_dropout);
    bool has_prompts = limits.source > 1; /* a row of running text has only its first token for a source */
    if (model->family->packs_documents && !has_prompts)
        inputs.documents = split_by_documents(g, inputs.target);
    inputs.target_ids = inputs_column(g, inputs.target, TYPE_I32);
    inputs.head = model_forward(g, model, inputs.source_ids, inputs.target_ids);

    Extent labelled = inputs.target;
    if (!model->family->has_encoder && has_prompts) {
        labelled = graph_extent(g, examples * min64(limits.target, decoder_tokens(model, limits)));
        inputs.labelled_rows = inputs_column(g, labelled, TYPE_I32);
        inputs.head.hidden = embedding(g, inputs.head.hidden, inputs.labelled_rows);
    }
    inputs.labels = inputs_column(g, labelled, TYPE_I32);
    return inputs;
}

/* What the decoder reads of a slice. */
typedef struct {
    Ids ids, labels, labelled_rows;
    Ids example_offsets, document_offsets;
} DecoderRows;

static void decoder_rows_free(DecoderRows *rows)
{
    free(rows->ids.items);
    free(rows->labels.items);
    free(rows->labelled_rows.items);
    free(rows->example_offsets.items);
    free(rows->document_offsets.items);
}

/* An end token is the last label of one document and the first id of the next, so no place goes unused. */
static void append_example(DecoderRows *rows, const Model *model, const Batch *batch, int64_t e, bool labels_all_rows)
{
    const int32_t *source = batch->source_offsets.items + e, *target = batch->target_offsets.items + e;
    for (int32_t i = target[0]; i < target[1]; i++) {
        int32_t previous = i == target[0] ? model->start : batch->target.items[i - 1];
        int32_t label = batch->target.items[i];
        previous = previous < IGNORED_LABEL ? unlearnt(previous) : previous;
        if (i == target[0] || model_ends_at(model, previous))
            ARRAY_PUSH(&rows->document_offsets, (int32_t)rows->ids.count);
        if (i == target[0] && !model->family->has_encoder && source[1] > source[0])
            ids_append(&rows->ids, batch->source.items + source[0], source[1] - source[0]);
        else
            ARRAY_PUSH(&rows->ids, previous == IGNORED_LABEL ? model->pad : previous);
        if (label < IGNORED_LABEL && !labels_all_rows)
            continue;
        ARRAY_PUSH(&rows->labels, label < 0 ? IGNORED_LABEL : label);
        ARRAY_PUSH(&rows->labelled_rows, (int32_t)rows->ids.count - 1);
    }
    ARRAY_PUSH(&rows->example_offsets, (int32_t)rows->ids.count);
}

static void write_slice(Program *program, const ModelInputs *inputs, const Model *model, Slice slice)
{
    const Batch *batch = slice.batch;
    __attribute__((cleanup(decoder_rows_free))) DecoderRows rows = {0};
    ARRAY_PUSH(&rows.example_offsets, 0);
    for (int64_t e = 0; e < slice.count; e++)
        append_example(&rows, model, batch, slice.first + e, !present(inputs->labelled_rows));
    ARRAY_PUSH(&rows.document_offsets, (int32_t)rows.ids.count);

    inputs_write_sources(program, inputs, slice);
    if (inputs->documents)
        program_bind(program, inputs->documents, rows.document_offsets.count - 1);
    inputs_bind_tokens(program, inputs->target, inputs->documents ? &rows.document_offsets : &rows.example_offsets,
                       &rows.example_offsets, slice);
    program_write(program, inputs->target_ids, rows.ids.items);
    if (present(inputs->labelled_rows)) {
        program_bind(program, shape_of(program_graph(program), inputs->labels).rows.extent, rows.labelled_rows.count);
        program_write(program, inputs->labelled_rows, rows.labelled_rows.items);
    }
    program_write(program, inputs->labels, rows.labels.items);
}

static Value loss(Graph *g, const Model *model, const ModelInputs *inputs, LossTerms terms)
{
    (void)model;
    return head_loss(g, inputs->head, inputs->labels, terms);
}

static int64_t divisor(const Model *model, const Batch *batch)
{
    (void)model;
    return count_labels(batch);
}

const InputRules text_input_rules = {build, write_slice, loss, divisor};
