#include "models/inputs.h"

#include "base/random.h"

ModelInputs inputs_through_model(Graph *g, const Model *model, int64_t examples, ExampleLimits limits,
                                 bool with_dropout)
{
    return model->family->inputs->build(g, model, examples, limits, with_dropout);
}

void inputs_write(Program *program, const ModelInputs *inputs, const Model *model, Slice slice)
{
    model->family->inputs->write(program, inputs, model, slice);
}

Value inputs_loss(Graph *g, const Model *model, const ModelInputs *inputs, LossTerms terms)
{
    enter_scope(g, "head and loss");
    return model->family->inputs->loss(g, model, inputs, terms);
}

int64_t inputs_divisor(const Model *model, const Batch *batch)
{
    return model->family->inputs->divisor(model, batch);
}

Value inputs_column(Graph *g, Extent rows, DType type)
{
    return graph_value(g, shape_over(g, rows, 1, type), HOME_HOST);
}

/* A token's dropout key comes from its example's index in the whole batch, so masks do not depend on how the batch is
 * split. */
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

void inputs_bind_tokens(Program *program, Extent tokens, const Ids *offsets, const Ids *example_offsets, Slice slice)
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
    inputs_bind_tokens(program, inputs->source, &offsets, &offsets, slice);
    program_write(program, inputs->source_ids, slice.batch->source.items + in_batch[0]);
}
