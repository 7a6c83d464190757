#include "models/inputs.h"

#include "base/random.h"

ModelInputs inputs_through_model(Graph *g, const Model *model, int64_t examples, ExampleLimits limits,
                                 bool with_dropout)
{
    ModelInputs inputs = {.examples = graph_extent(g, examples)};
    inputs.source = graph_tokens(g, inputs.examples, (int)limits.source, with_dropout);
    inputs.target = graph_tokens(g, inputs.examples, (int)limits.target, with_dropout);
    inputs.source_ids = graph_value(g, shape_over(g, inputs.source, 1, TYPE_I32), HOME_HOST);
    inputs.target_ids = graph_value(g, shape_over(g, inputs.target, 1, TYPE_I32), HOME_HOST);
    inputs.labels = graph_value(g, shape_over(g, inputs.target, 1, TYPE_I32), HOME_HOST);
    inputs.head = model->family->forward(g, model->shape, inputs.source_ids, inputs.target_ids);
    return inputs;
}

/* A token's key stands for its example's place in the whole batch, so masks do not depend on how the batch is split. */
static void write_row_keys(Program *program, Value row_keys, const int32_t *offsets, Slice slice)
{
    AUTO_FREE uint64_t *keys = NEW_ARRAY(uint64_t, offsets[slice.count]);
    for (int64_t e = 0; e < slice.count; e++) {
        uint64_t example_key = random_fold(slice.dropout_key, slice.first + e);
        for (int32_t row = offsets[e]; row < offsets[e + 1]; row++)
            keys[row] = random_fold(example_key, row - offsets[e]);
    }
    program_write(program, row_keys, keys);
}

static void bind_tokens(Program *program, Extent tokens, const Ids *batch_offsets, Slice slice)
{
    const ExtentInfo *info = &program_graph(program)->extents.items[tokens];
    AUTO_FREE int32_t *offsets = NEW_ARRAY(int32_t, slice.count + 1);
    for (int64_t e = 1; e <= slice.count; e++) {
        offsets[e] = batch_offsets->items[slice.first + e] - batch_offsets->items[slice.first];
        assert(offsets[e] - offsets[e - 1] <= info->longest);
    }
    program_bind(program, tokens, offsets[slice.count]);
    program_write(program, info->offsets, offsets);
    if (present(info->row_keys))
        write_row_keys(program, info->row_keys, offsets, slice);
}

void inputs_write_sources(Program *program, const ModelInputs *inputs, Slice slice)
{
    const Batch *batch = slice.batch;
    program_bind(program, inputs->examples, slice.count);
    bind_tokens(program, inputs->source, &batch->source_offsets, slice);
    program_write(program, inputs->source_ids, batch->source.items + batch->source_offsets.items[slice.first]);
}

void inputs_write(Program *program, const ModelInputs *inputs, const Model *model, Slice slice)
{
    inputs_write_sources(program, inputs, slice);
    bind_tokens(program, inputs->target, &slice.batch->target_offsets, slice);

    const int32_t *labels = slice.batch->target.items, *offsets = slice.batch->target_offsets.items + slice.first;
    AUTO_FREE int32_t *shifted = NEW_ARRAY(int32_t, offsets[slice.count] - offsets[0]);
    for (int64_t e = 0; e < slice.count; e++) {
        for (int32_t i = offsets[e]; i < offsets[e + 1]; i++) {
            int32_t previous = i == offsets[e] ? model->start : labels[i - 1];
            shifted[i - offsets[0]] = previous == IGNORED_LABEL ? model->pad : previous;
        }
    }
    program_write(program, inputs->target_ids, shifted);
    program_write(program, inputs->labels, labels + offsets[0]);
}

int64_t count_labels(const Batch *batch)
{
    int64_t count = 0;
    for (int64_t i = 0; i < batch->target.count; i++)
        count += batch->target.items[i] != IGNORED_LABEL;
    return count;
}
