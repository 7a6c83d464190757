/* From a batch of encoded tables to the columns of numbers that the model and its losses read. */
#include <math.h>

#include "models/tapas/tapas.h"

_Static_assert((int)IN_COUNT <= (int)MOST_EXTRA_INPUTS, "each input has a place");

static Extent extent_of(const Graph *g, Value value)
{
    return shape_of(g, value).rows.extent;
}

Segments tapas_segments(const Graph *g, const ModelInputs *inputs, TapasInput ids)
{
    return (Segments){inputs->extra[ids],
                      extent_of(g, inputs->extra[ids == IN_CELL ? IN_CELL_EXAMPLE : IN_FIRST_TOKEN])};
}

static DType type_of(TapasInput input)
{
    return input <= IN_EXAMPLE || input == IN_CELL_EXAMPLE || input == IN_FIRST_TOKEN ? TYPE_I32 : TYPE_F32;
}

static ModelInputs build(Graph *g, const Model *model, int64_t examples, ExampleLimits limits, bool with_dropout)
{
    const TapasShape *c = model->shape;
    ModelInputs inputs = {.examples = graph_extent(g, examples)};
    inputs.source = graph_tokens(g, inputs.examples, (int)limits.source, with_dropout);
    inputs.source_ids = inputs_column(g, inputs.source, TYPE_I32);
    Extent cells = graph_extent(g, examples * limits.source);
    Extent firsts = graph_tokens(g, inputs.examples, 1, with_dropout);
    for (TapasInput i = 0; i < IN_COUNT; i++)
        inputs.extra[i] = inputs_column(g,
                                        i < IN_CELL_EXAMPLE  ? inputs.source
                                        : i < IN_FIRST_TOKEN ? cells
                                                             : firsts,
                                        type_of(i));
    if (c->architecture == TAPAS_MASKED_LM) {
        Extent masked = graph_extent(g, examples * limits.source);
        inputs.labelled_rows = inputs_column(g, masked, TYPE_I32);
        inputs.labels = inputs_column(g, masked, TYPE_I32);
    }
    tapas_forward(g, c, &inputs);
    model_adapt_graph(g, model);
    return inputs;
}

typedef union {
    int32_t id;
    float real;
} Entry;

/* A slice's inputs, as they are filled. */
typedef struct {
    const TapasShape *c;
    ARRAY(Entry) of[IN_COUNT];
    int32_t *cell_after; /* by row and column: one more than the number of the last cell that stood there */
} Filling;

static void filling_free(Filling *f)
{
    for (int i = 0; i < IN_COUNT; i++)
        free(f->of[i].items);
    free(f->cell_after);
}

static void put_id(Filling *f, TapasInput input, int64_t id)
{
    ARRAY_PUSH(&f->of[input], (Entry){.id = (int32_t)id});
}

static void put_real(Filling *f, TapasInput input, double real)
{
    ARRAY_PUSH(&f->of[input], (Entry){.real = isnan(real) ? 0 : (float)real});
}

static bool in_same_cell(const TableToken *a, const TableToken *b)
{
    return a->types[TOKEN_ROW] == b->types[TOKEN_ROW] && a->types[TOKEN_COLUMN] == b->types[TOKEN_COLUMN];
}

/* A type beyond its embedding adds nothing, as in the original. */
static void put_places(Filling *f, const TableToken *tokens, int64_t count)
{
    const TapasShape *c = f->c;
    for (int64_t i = 0, start = 0; i < count; i++) {
        for (int t = 0; t < TOKEN_TYPES; t++)
            put_id(f, IN_TYPES + t, tokens[i].types[t] < c->type_sizes[t] ? tokens[i].types[t] : -1);
        for (int t = TOKEN_TYPES; t < c->types; t++)
            put_id(f, IN_TYPES + t, tokens[i].links[t - TOKEN_TYPES]);
        if (c->resets_positions && !in_same_cell(&tokens[i], &tokens[start]))
            start = i;
        put_id(f, IN_POSITIONS, min64(i - start + tokens[i].skipped - tokens[start].skipped, c->positions - 1));
    }
}

static void put_cells(Filling *f, const TableToken *tokens, int64_t count, int64_t example)
{
    const TapasSelection *s = &f->c->selection;
    int64_t first_cell = f->of[IN_CELL_EXAMPLE].count;
    for (const TableToken *token = tokens; token < tokens + count; token++) {
        int64_t row = min64(token->types[TOKEN_ROW], s->max_rows - 1);
        int64_t column = min64(token->types[TOKEN_COLUMN], s->max_columns - 1);
        int32_t *after = &f->cell_after[row * s->max_columns + column];
        if (*after <= first_cell) {
            put_id(f, IN_CELL_EXAMPLE, example);
            put_real(f, IN_CELL_COLUMN, (double)column);
            *after = (int32_t)f->of[IN_CELL_EXAMPLE].count;
        }
        put_id(f, IN_CELL, *after - 1);
        put_id(f, IN_EXAMPLE, example);
        put_real(f, IN_IS_ANSWER, token->is_answer);
        put_real(f, IN_SHARE, row > 0 ? 1 / token->scale : 0);
        put_real(f, IN_VALUE, isfinite(token->value) ? token->value : 0);
    }
}

static void put_example(Filling *f, const Batch *batch, int64_t e)
{
    const int32_t *offsets = batch->source_offsets.items + e;
    const TableToken *tokens = batch_table_tokens(batch) + offsets[0];
    TableLabels labels = batch_table_labels(batch)[e];
    if (f->c->architecture == TAPAS_ANSWERS)
        put_cells(f, tokens, offsets[1] - offsets[0], f->of[IN_FIRST_TOKEN].count);
    put_id(f, IN_FIRST_TOKEN, f->of[IN_POSITIONS].count);
    put_places(f, tokens, offsets[1] - offsets[0]);
    put_real(f, IN_LABEL, f->c->classes > 0 ? labels.class_index : labels.aggregation);
    put_real(f, IN_HAS_NUMBER, !isnan(labels.number));
    put_real(f, IN_NUMBER, labels.number);
}

/* Only the masked tokens reach the head. */
static void write_masked(Program *program, const ModelInputs *inputs, Slice slice)
{
    const int32_t *offsets = slice.batch->target_offsets.items + slice.first;
    AUTO_FREE Ids rows = {0}, labels = {0};
    for (int32_t i = offsets[0]; i < offsets[slice.count]; i++) {
        if (slice.batch->target.items[i] != IGNORED_LABEL) {
            ARRAY_PUSH(&rows, i - offsets[0]);
            ARRAY_PUSH(&labels, slice.batch->target.items[i]);
        }
    }
    program_bind(program, extent_of(program_graph(program), inputs->labels), rows.count);
    program_write(program, inputs->labelled_rows, rows.items);
    program_write(program, inputs->labels, labels.items);
}

static void write_slice(Program *program, const ModelInputs *inputs, const Model *model, Slice slice)
{
    const Graph *g = program_graph(program);
    const TapasShape *c = model->shape;
    __attribute__((cleanup(filling_free)))
    Filling f = {c, .cell_after = NEW_ARRAY(int32_t, (int64_t)c->selection.max_rows * c->selection.max_columns + 1)};
    AUTO_FREE Ids one_each = {0};
    for (int64_t e = 0; e < slice.count; e++)
        put_example(&f, slice.batch, slice.first + e);
    for (int32_t e = 0; e <= slice.count; e++)
        ARRAY_PUSH(&one_each, e);

    inputs_write_sources(program, inputs, slice);
    inputs_bind_tokens(program, extent_of(g, inputs->extra[IN_FIRST_TOKEN]), &one_each, &one_each, slice);
    program_bind(program, extent_of(g, inputs->extra[IN_CELL_EXAMPLE]), f.of[IN_CELL_EXAMPLE].count);
    for (int i = 0; i < IN_COUNT; i++)
        if (f.of[i].count > 0)
            program_write(program, inputs->extra[i], f.of[i].items);
    if (present(inputs->labels))
        write_masked(program, inputs, slice);
}

static int64_t divisor(const Model *model, const Batch *batch)
{
    const TapasShape *c = model->shape;
    return c->architecture == TAPAS_MASKED_LM ? count_labels(batch) : batch->examples;
}

const InputRules tapas_input_rules = {build, write_slice, tapas_loss, divisor};
