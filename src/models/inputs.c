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

int64_t decoder_tokens(const Model *model, ExampleLimits limits)
{
    if (model->family->has_encoder)
        return limits.target;
    int64_t tokens = max64(limits.source, 1) + limits.target - 1;
    return model->longest ? min64(tokens, model->longest) : tokens;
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
    inputs.target_ids = ids_over(g, inputs.target);
    inputs.labels = ids_over(g, inputs.target);
    inputs.head = model->family->forward(g, model->shape, inputs.source_ids, inputs.target_ids);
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

static void bind_tokens(Program *program, Extent tokens, const Ids *offsets, Slice slice)
{
    const ExtentInfo *info = &program_graph(program)->extents.items[tokens];
    for (int64_t e = 0; e + 1 < offsets->count; e++)
        assert(offsets->items[e + 1] - offsets->items[e] <= info->longest);
    program_bind(program, tokens, offsets->items[offsets->count - 1]);
    program_write(program, info->offsets, offsets->items);
    if (present(info->positions))
        write_positions(program, info->positions, offsets);
    if (present(info->row_keys))
        write_row_keys(program, info->row_keys, offsets, slice);
}

void inputs_write_sources(Program *program, const ModelInputs *inputs, Slice slice)
{
    program_bind(program, inputs->examples, slice.count);
    if (!present(inputs->source_ids))
        return;
    const int32_t *in_batch = slice.batch->source_offsets.items + slice.first;
    AUTO_FREE Ids offsets = {0};
    for (int64_t e = 0; e <= slice.count; e++)
        ARRAY_PUSH(&offsets, in_batch[e] - in_batch[0]);
    bind_tokens(program, inputs->source, &offsets, slice);
    program_write(program, inputs->source_ids, slice.batch->source.items + in_batch[0]);
}

/* Appends what the decoder reads of example `e`, and what it should predict at each place. */
static void append_example(const Model *model, const Batch *batch, int64_t e, Ids *ids, Ids *labels)
{
    const int32_t *source = batch->source_offsets.items + e, *target = batch->target_offsets.items + e;
    if (model->family->has_encoder || source[0] == source[1])
        ARRAY_PUSH(ids, model->start);
    else
        ids_append(ids, batch->source.items + source[0], source[1] - source[0]);
    while (labels->count < ids->count - 1)
        ARRAY_PUSH(labels, IGNORED_LABEL);
    for (int32_t i = target[0]; i < target[1]; i++) {
        int32_t label = batch->target.items[i];
        ARRAY_PUSH(labels, label);
        ARRAY_PUSH(ids, label == IGNORED_LABEL ? model->pad : label);
    }
    ids->count--; /* nothing follows the last */
}

void inputs_write(Program *program, const ModelInputs *inputs, const Model *model, Slice slice)
{
    AUTO_FREE Ids ids = {0};
    AUTO_FREE Ids labels = {0};
    AUTO_FREE Ids offsets = {0};
    ARRAY_PUSH(&offsets, 0);
    for (int64_t e = 0; e < slice.count; e++) {
        append_example(model, slice.batch, slice.first + e, &ids, &labels);
        ARRAY_PUSH(&offsets, (int32_t)ids.count);
    }
    inputs_write_sources(program, inputs, slice);
    bind_tokens(program, inputs->target, &offsets, slice);
    program_write(program, inputs->target_ids, ids.items);
    program_write(program, inputs->labels, labels.items);
}

int64_t count_labels(const Batch *batch)
{
    int64_t count = 0;
    for (int64_t i = 0; i < batch->target.count; i++)
        count += batch->target.items[i] != IGNORED_LABEL;
    return count;
}
