#include "infer/generate.h"

#include "graph/passes.h"
#include "models/inputs.h"

typedef struct {
    Program *program;
    ModelInputs inputs;
    CacheInputs cache;
    Value logits;
    int64_t examples;
    int length; /* of each example's cache */
} Decoder;

static Decoder decoder_plan(const ResidentModel *resident, const Batch *prompts, int length)
{
    ExampleLimits limits = {.source = 1, .target = 1};
    for (int64_t e = 0; e < prompts->examples; e++)
        limits.source = max64(limits.source, prompts->source_offsets.items[e + 1] - prompts->source_offsets.items[e]);

    Graph *g = graph_new();
    Decoder decoder = {.examples = prompts->examples, .length = length};
    decoder.inputs = inputs_through_model(g, resident->stored->model, prompts->examples, limits, false);
    decoder.logits = head_logits(g, decoder.inputs.head);
    graph_keep(g, decoder.logits);
    graph_fuse(g);
    decoder.cache = graph_cache(g, decoder.inputs.examples, decoder.inputs.target, length);
    decoder.program = program_new(g, resident->backend);
    return decoder;
}

static Value offsets_of(const Decoder *decoder, Extent tokens)
{
    return program_graph(decoder->program)->extents.items[tokens].offsets;
}

static void read_prompts(Decoder *decoder, const Batch *prompts)
{
    AUTO_FREE int32_t *offsets = NEW_ARRAY(int32_t, decoder->examples + 1);
    for (int64_t e = 0; e <= decoder->examples; e++)
        offsets[e] = (int32_t)(e * decoder->length);
    inputs_write_sources(decoder->program, &decoder->inputs, (Slice){prompts, .count = prompts->examples});
    program_write(decoder->program, offsets_of(decoder, decoder->cache.cached), offsets);
    program_run(decoder->program, PHASE_PROMPT, NULL);
}

enum { FINISHED = -1 };

/* Feeds last[e] at `position`. A finished example has no row, so it costs nothing. Returns the number of rows. */
static int64_t advance(Decoder *decoder, const int32_t *last, int position, float *logits)
{
    AUTO_FREE Ids ids = {0}, slots = {0}, offsets = {0}, positions = {0};
    ARRAY_PUSH(&offsets, 0);
    for (int64_t e = 0; e < decoder->examples; e++) {
        if (last[e] != FINISHED) {
            ARRAY_PUSH(&ids, last[e]);
            ARRAY_PUSH(&slots, (int32_t)(e * decoder->length + position));
        }
        ARRAY_PUSH(&offsets, (int32_t)ids.count);
        ARRAY_PUSH(&positions, position);
    }
    if (ids.count == 0)
        return 0;
    Program *program = decoder->program;
    program_bind(program, decoder->inputs.target, ids.count);
    program_write(program, offsets_of(decoder, decoder->inputs.target), offsets.items);
    program_write(program, decoder->inputs.target_ids, ids.items);
    program_write(program, decoder->cache.slots, slots.items);
    program_write(program, decoder->cache.positions, positions.items);
    program_run(program, PHASE_TOKEN, NULL);
    program_read(program, decoder->logits, logits);
    return ids.count;
}

static int32_t likeliest(const float *logits, int64_t count)
{
    int32_t best = 0;
    for (int32_t id = 1; id < count; id++)
        if (logits[id] > logits[best])
            best = id;
    return best;
}

static bool is_end(const Model *model, int32_t id)
{
    for (int64_t i = 0; i < model->ends.count; i++)
        if (model->ends.items[i] == id)
            return true;
    return false;
}

bool generate_greedy(const ResidentModel *resident, const Batch *prompts, int max_new_tokens, Ids *outputs, Error *err)
{
    const Model *model = resident->stored->model;
    Decoder decoder = decoder_plan(resident, prompts, max_new_tokens);
    AUTO(Program) *program = decoder.program;
    AUTO(DeviceBlock) *arena =
        resident_arena(resident, program_arena_bytes(program), "these prompts and generate.max_new_tokens", err);
    if (!arena || !program_place(program, arena, resident->weights, NULL, err))
        return false;
    read_prompts(&decoder, prompts);

    AUTO_FREE float *logits = NEW_ARRAY(float, decoder.examples * model->vocabulary);
    AUTO_FREE int32_t *last = NEW_ARRAY(int32_t, decoder.examples);
    for (int64_t e = 0; e < decoder.examples; e++)
        last[e] = model->start;
    for (int position = 0; position < max_new_tokens && advance(&decoder, last, position, logits) > 0; position++) {
        for (int64_t e = 0, row = 0; e < decoder.examples; e++) {
            if (last[e] == FINISHED)
                continue;
            int32_t id = likeliest(logits + row++ * model->vocabulary, model->vocabulary);
            ARRAY_PUSH(&outputs[e], id);
            last[e] = is_end(model, id) ? FINISHED : id;
        }
    }
    return true;
}
