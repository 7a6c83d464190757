#include "generate/decoder.h"

#include <math.h>

#include "graph/compile.h"
#include "models/inputs.h"

enum { MIN_CACHE_TOKENS = 64, USUAL_CACHE_TOKENS = 512, MIN_KEPT_ROWS = 2048, COPY_CHUNK_ROWS = 256 };

/* One beam of one request, and its rows in the KV cache. */
typedef struct {
    const Request *request;
    const Beam *beam;
    int32_t first_row;
    int64_t limit; /* the number of generated tokens that fills its rows */
    Ids cached;    /* the tokens whose keys and values are cached */
} Lane;

/* The lengths of several sequences. */
typedef struct {
    int64_t total, longest;
} Lengths;

/* All that the program depends on. */
typedef struct {
    int64_t examples, lanes;
    Lengths sources, fed, cached;
} Sizes;

struct Decoder {
    Request *const *requests;
    int64_t count;
    int beams;
    ARRAY(Lane) lanes;
    Batch sources;
    bool encoded;
    int64_t kept_rows; /* of the cache, if it is kept for later requests */

    Sizes sizes;
    Program *program;
    ModelInputs inputs;
    CacheExtents extents;
    CacheInputs cache;
    Extent running_lanes; /* the lanes that have new tokens */
    Value last_tokens;    /* I32 [running_lanes, 1]: the row of each one's last token */
    Value logits, stats;  /* of the next token */
    float *host_logits, *host_stats;
};

/* In generated tokens. It depends on the request alone, so that results do not depend on the batch. A high limit
 * says little of the answer's length, so the cache then starts small, unless the prompt is costly to prefill again. */
static int64_t lane_limit(const Request *request)
{
    if (request->max_generated <= USUAL_CACHE_TOKENS)
        return request->max_generated;
    int64_t first = min64(max64(MIN_CACHE_TOKENS, request->source_length + request->prefix_length), USUAL_CACHE_TOKENS);
    return min64(max64(first, 2 * request->generated), request->max_generated);
}

static int64_t lane_rows(const Lane *lane)
{
    return lane->request->prefix_length + lane->limit - 1;
}

static bool is_running(const Lane *lane)
{
    return !lane->request->done && lane->request->generated < lane->limit && lane->beam->tokens.count > 0;
}

static void lengths_add(Lengths *lengths, int64_t length)
{
    *lengths = (Lengths){lengths->total + length, max64(lengths->longest, length)};
}

/* Sized by the sum of the lengths, not by their count times the longest. */
static Extent exact_tokens(Graph *g, Extent sequences, Lengths lengths)
{
    Extent tokens = graph_tokens(g, sequences, (int)max64(lengths.longest, 1), false);
    g->extents.items[tokens].capacity = max64(lengths.total, 1);
    return tokens;
}

static Value id_input(Graph *g, Extent extent)
{
    return graph_value(g, shape_over(g, extent, 1, TYPE_I32), HOME_HOST);
}

static Sizes measure(const Decoder *decoder)
{
    Sizes sizes = {decoder->count, .lanes = decoder->lanes.count};
    for (int64_t s = 0; s < decoder->count; s++)
        lengths_add(&sizes.sources, decoder->requests[s]->source_length);
    for (int64_t l = 0; l < decoder->lanes.count; l++) {
        lengths_add(&sizes.fed, max64(decoder->lanes.items[l].beam->tokens.count, max64(decoder->kept_rows, 1)));
        lengths_add(&sizes.cached, max64(lane_rows(&decoder->lanes.items[l]), decoder->kept_rows));
    }
    return sizes;
}

static void declare_inputs(Decoder *decoder, const Model *model, Graph *g)
{
    Sizes sizes = decoder->sizes;
    CacheExtents *extents = &decoder->extents;
    extents->examples = graph_extent(g, sizes.examples);
    extents->lanes = graph_extent(g, sizes.lanes);
    extents->tokens = exact_tokens(g, extents->lanes, sizes.fed);
    extents->cached = exact_tokens(g, extents->lanes, sizes.cached);
    extents->copied = graph_extent(g, COPY_CHUNK_ROWS);
    decoder->running_lanes = graph_extent(g, sizes.lanes);
    decoder->last_tokens = id_input(g, decoder->running_lanes);

    ModelInputs *inputs = &decoder->inputs;
    *inputs = (ModelInputs){.examples = extents->examples, .target_ids = id_input(g, extents->tokens)};
    if (model->family->has_encoder) {
        inputs->source = exact_tokens(g, extents->examples, sizes.sources);
        inputs->source_ids = id_input(g, inputs->source);
    }
}

/* The cross-entropy kernel computes each row's logsumexp, whatever the labels are. */
static Value log_sum_exp(Graph *g, Value logits)
{
    Rows rows = shape_of(g, logits).rows;
    AUTO_FREE int32_t *zeros = NEW_ARRAY(int32_t, rows.capacity);
    Value labels = graph_constant(g, (Shape){rows, 1, TYPE_I32}, zeros);
    Value stats = graph_value(g, (Shape){rows, STAT_COUNT, TYPE_F32}, HOME_HOST);
    return graph_add(g, (Node){OP_CROSS_ENTROPY, .in = {logits, labels}, .out = {stats}});
}

static Program *compile(Decoder *decoder, const Model *model, Backend *backend, const Sharding *sharding)
{
    Graph *g = graph_new();
    declare_inputs(decoder, model, g);
    Head head = model_forward(g, model, decoder->inputs.source_ids, decoder->inputs.target_ids);
    head.hidden = embedding(g, head.hidden, decoder->last_tokens);
    decoder->logits = head_logits(g, head);
    graph_keep(g, decoder->logits);
    decoder->stats = log_sum_exp(g, decoder->logits);
    return graph_compile(
        g, backend, (CompileOptions){sharding, .cache_extents = decoder->extents, .cache_inputs = &decoder->cache});
}

static Decoder *new_decoder(Backend *backend, const Sharding *sharding, Request *const *requests, int64_t count,
                            int64_t kept_rows)
{
    Decoder *decoder = NEW(Decoder);
    *decoder = (Decoder){requests, count, .beams = requests[0]->decoding->beams, .kept_rows = kept_rows};
    int32_t rows = 0;
    for (int64_t s = 0; s < count; s++) {
        batch_add(&decoder->sources, requests[s]->source, requests[s]->source_length, NULL, 0);
        for (int b = 0; b < decoder->beams; b++) {
            Lane lane = {requests[s], &requests[s]->beams[b], rows, .limit = lane_limit(requests[s])};
            ARRAY_PUSH(&decoder->lanes, lane);
            rows += (int32_t)lane_rows(&lane);
        }
    }
    decoder->sizes = measure(decoder);
    decoder->program = compile(decoder, requests[0]->model, backend, sharding);
    return decoder;
}

Decoder *decoder_new(Backend *backend, const Sharding *sharding, Request *const *requests, int64_t count)
{
    return new_decoder(backend, sharding, requests, count, 0);
}

Decoder *decoder_new_to_keep(Backend *backend, Request *const *request)
{
    int64_t rows = max64(2 * ((*request)->prefix_length + lane_limit(*request)), MIN_KEPT_ROWS);
    return new_decoder(backend, NULL, request, 1,
                       (*request)->model->longest ? min64(rows, (*request)->model->longest) : rows);
}

int64_t decoder_continue(Decoder *decoder, Request *const *request)
{
    Lane lane = {*request, (*request)->beams, .limit = lane_limit(*request), decoder->lanes.items[0].cached};
    if (lane_rows(&lane) > decoder->kept_rows)
        return -1;
    const Ids *tokens = &lane.beam->tokens;
    int64_t most = min64(lane.cached.count, tokens->count - 1), same = 0; /* the last token's logits are needed */
    while (same < most && lane.cached.items[same] == tokens->items[same])
        same++;
    lane.cached.count = same;
    decoder->lanes.items[0] = lane;
    decoder->requests = request;
    return same;
}

void decoder_free(Decoder *decoder)
{
    for (int64_t l = 0; l < decoder->lanes.count; l++)
        free(decoder->lanes.items[l].cached.items);
    free(decoder->lanes.items);
    batch_free(&decoder->sources);
    program_free(decoder->program);
    free(decoder->host_logits);
    free(decoder->host_stats);
    free(decoder);
}

int64_t decoder_peak_arena_bytes(Backend *backend, const Sharding *sharding, Request request)
{
    AUTO_FREE Beam *beams = NEW_ARRAY(Beam, request.decoding->beams);
    beams[0].tokens.count = request.prefix_length; /* memory planning reads only the lengths */
    while (lane_limit(&request) < request.max_generated) {
        request.generated = lane_limit(&request);
        for (int b = 0; b < request.decoding->beams; b++)
            beams[b].tokens.count = request.prefix_length + request.generated;
    }
    request.beams = beams;
    AUTO(Decoder) *decoder = decoder_new(backend, sharding, (Request *[]){&request}, 1);
    return program_arena_bytes(decoder->program);
}

Program *decoder_program(const Decoder *decoder)
{
    return decoder->program;
}

void decoder_send_program(Decoder *decoder, Mesh *mesh)
{
    BROADCAST(mesh, decoder->sizes);
}

Program *decoder_receive_program(Backend *backend, const Sharding *sharding, const Model *model, Mesh *mesh)
{
    Decoder decoder = {0};
    BROADCAST(mesh, decoder.sizes);
    return compile(&decoder, model, backend, sharding);
}

bool decoder_is_busy(const Decoder *decoder)
{
    for (int64_t l = 0; l < decoder->lanes.count; l++)
        if (is_running(&decoder->lanes.items[l]))
            return true;
    return false;
}

static const ExtentInfo *extent_of(const Decoder *decoder, Extent extent)
{
    return &program_graph(decoder->program)->extents.items[extent];
}

static bool run_encoder(Decoder *decoder, Interrupt *interrupt)
{
    decoder->encoded = true;
    decoder->host_logits = allocate(shape_bytes(shape_of(program_graph(decoder->program), decoder->logits)), 1);
    decoder->host_stats = NEW_ARRAY(float, decoder->lanes.count *STAT_COUNT);

    const ExtentInfo *cached = extent_of(decoder, decoder->extents.cached);
    AUTO_FREE Ids offsets = {0};
    for (int64_t l = 0; l < decoder->lanes.count; l++)
        ARRAY_PUSH(&offsets, decoder->lanes.items[l].first_row);
    ARRAY_PUSH(&offsets, (int32_t)cached->capacity);
    program_write(decoder->program, cached->offsets, offsets.items);
    if (decoder->inputs.source)
        inputs_write_sources(decoder->program, &decoder->inputs, (Slice){&decoder->sources, .count = decoder->count});
    return program_run(decoder->program, PHASE_SOURCE, interrupt);
}

/* Beam search's cache reordering: a beam that replaced another copies its parent's rows, from the first token at which
 * they differ. Parents never move, so the copies can run in any order. */
static bool reorder_cache(Decoder *decoder, Interrupt *interrupt)
{
    AUTO_FREE Ids from = {0}, to = {0};
    for (int64_t l = 0; l < decoder->lanes.count; l++) {
        Lane *lane = &decoder->lanes.items[l];
        const Lane *parent = lane - l % decoder->beams + lane->beam->parent;
        if (!is_running(lane) || parent == lane)
            continue;
        Ids *cached = &lane->cached;
        int32_t row = 0;
        while (row < min64(cached->count, parent->cached.count) && cached->items[row] == parent->cached.items[row])
            row++;
        for (cached->count = row; row < parent->cached.count; row++) {
            ARRAY_PUSH(cached, parent->cached.items[row]);
            ARRAY_PUSH(&from, parent->first_row + row);
            ARRAY_PUSH(&to, lane->first_row + row);
        }
    }
    for (int64_t first = 0; first < from.count; first += COPY_CHUNK_ROWS) {
        program_bind(decoder->program, decoder->extents.copied, min64(from.count - first, COPY_CHUNK_ROWS));
        program_write(decoder->program, decoder->cache.copy_from, from.items + first);
        program_write(decoder->program, decoder->cache.copy_to, to.items + first);
        if (!program_run(decoder->program, PHASE_COPY, interrupt))
            return false;
    }
    return true;
}

/* Feeds the tokens that are not cached yet: the whole sequence at first (prefill), then one a step. A lane that is not
 * running has no rows in the step, so it costs nothing. */
static bool feed_tokens(Decoder *decoder, Interrupt *interrupt)
{
    AUTO_FREE Ids ids = {0}, positions = {0}, slots = {0}, starts = {0}, last_tokens = {0};
    AUTO_FREE Ids lane_offsets = {0}, example_offsets = {0};
    for (int64_t l = 0; l < decoder->lanes.count; l++) {
        Lane *lane = &decoder->lanes.items[l];
        if (l % decoder->beams == 0)
            ARRAY_PUSH(&example_offsets, (int32_t)ids.count);
        if (is_running(lane)) /* ranking goes back to try another label */
            lane->cached.count = min64(lane->cached.count, lane->beam->tokens.count - 1);
        ARRAY_PUSH(&lane_offsets, (int32_t)ids.count);
        ARRAY_PUSH(&starts, (int32_t)lane->cached.count);
        if (!is_running(lane))
            continue;
        for (int32_t position = (int32_t)lane->cached.count; position < lane->beam->tokens.count; position++) {
            ARRAY_PUSH(&lane->cached, lane->beam->tokens.items[position]);
            ARRAY_PUSH(&ids, lane->beam->tokens.items[position]);
            ARRAY_PUSH(&positions, position);
            ARRAY_PUSH(&slots, lane->first_row + position);
        }
        ARRAY_PUSH(&last_tokens, (int32_t)ids.count - 1);
    }
    ARRAY_PUSH(&example_offsets, (int32_t)ids.count);
    ARRAY_PUSH(&lane_offsets, (int32_t)ids.count);

    Program *program = decoder->program;
    const ExtentInfo *tokens = extent_of(decoder, decoder->extents.tokens);
    program_bind(program, decoder->extents.tokens, ids.count);
    program_bind(program, decoder->running_lanes, last_tokens.count);
    program_write(program, decoder->inputs.target_ids, ids.items);
    program_write(program, tokens->offsets, lane_offsets.items);
    if (present(tokens->positions))
        program_write(program, tokens->positions, positions.items);
    program_write(program, decoder->cache.example_offsets, example_offsets.items);
    program_write(program, decoder->cache.slots, slots.items);
    program_write(program, decoder->cache.starts, starts.items);
    program_write(program, decoder->last_tokens, last_tokens.items);
    return program_run(program, PHASE_TOKENS, interrupt);
}

static StepOutcome advance_requests(Decoder *decoder)
{
    program_read(decoder->program, decoder->logits, decoder->host_logits);
    program_read(decoder->program, decoder->stats, decoder->host_stats);
    int64_t width = shape_of(program_graph(decoder->program), decoder->logits).cols;
    AUTO_FREE Logits *logits = NEW_ARRAY(Logits, decoder->beams);
    for (int64_t s = 0, row = 0; s < decoder->count; s++) {
        int64_t first_row = row;
        for (int b = 0; b < decoder->beams; b++) {
            if (!is_running(&decoder->lanes.items[s * decoder->beams + b]))
                continue;
            float lse = decoder->host_stats[row * STAT_COUNT + STAT_LSE];
            if (!isfinite(lse))
                return STEP_NOT_FINITE;
            logits[b] = (Logits){decoder->host_logits + row++ * width, (int32_t)width, lse};
        }
        if (row > first_row)
            request_advance(decoder->requests[s], logits);
    }
    return STEP_TAKEN;
}

StepOutcome decoder_step(Decoder *decoder, Interrupt *interrupt)
{
    bool ran = (decoder->encoded || run_encoder(decoder, interrupt)) && reorder_cache(decoder, interrupt) &&
               feed_tokens(decoder, interrupt);
    return ran ? advance_requests(decoder) : STEP_INTERRUPTED;
}
