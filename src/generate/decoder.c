#include "generate/decoder.h"

#include <math.h>

#include "graph/compile.h"
#include "models/inputs.h"

enum { MIN_CACHE_TOKENS = 64, USUAL_CACHE_TOKENS = 512, MIN_KEPT_ROWS = 2048, COPY_CHUNK_ROWS = 256 };

/* One beam of one request, and its rows in the KV cache. */
typedef struct {
    const Request *request;
    const Beam *beam;
    int32_t first_row, rows;
    Ids cached; /* the tokens whose keys and values are cached */
} Lane;

/* The place of one request in the batch: a lane for each beam, and rows in the caches of sources. */
typedef struct {
    Request *request;
    int32_t first_source_row;
    bool is_new; /* its source is not encoded yet */
} Slot;

/* What a request needs of its slot: tokens of source; and in each lane, tokens to prefill and rows of the cache. */
typedef struct {
    int64_t source, fed, cached;
} Room;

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
    Request *const *waiting;
    int64_t waiting_count;
    int beams;
    ARRAY(Slot) slots;
    ARRAY(Lane) lanes;
    bool started;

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

/* In generated tokens. A high limit says little of the answer's length, so the cache then starts small, unless the
 * prompt is costly to prefill again. */
static int64_t first_limit(const Request *request)
{
    if (request->max_generated <= USUAL_CACHE_TOKENS)
        return request->max_generated;
    int64_t first = min64(max64(MIN_CACHE_TOKENS, request->source_length + request->prefix_length), USUAL_CACHE_TOKENS);
    return min64(max64(first, 2 * request->generated), request->max_generated);
}

/* `least`, enlarged for the request to generate `limit` tokens. The last of them needs no row. */
static Room room_for(const Request *request, int64_t limit, Room least)
{
    Room room = {max64(least.source, request->source_length), max64(least.fed, 1),
                 max64(least.cached, request->prefix_length + limit - 1)};
    for (int b = 0; b < request->decoding->beams; b++)
        room.fed = max64(room.fed, request->beams[b].tokens.count);
    return room;
}

static bool has_room(const Lane *lane)
{
    return !lane->request->done && lane->request->prefix_length + lane->request->generated <= lane->rows;
}

static bool is_running(const Lane *lane)
{
    return has_room(lane) && lane->beam->tokens.count > 0;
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

static void declare_inputs(Decoder *decoder, const Model *model, Graph *g)
{
    Sizes sizes = decoder->sizes;
    CacheExtents *extents = &decoder->extents;
    extents->lanes = graph_extent(g, sizes.lanes);
    extents->tokens = exact_tokens(g, extents->lanes, sizes.fed);
    extents->cached = exact_tokens(g, extents->lanes, sizes.cached);
    extents->copied = graph_extent(g, COPY_CHUNK_ROWS);
    decoder->running_lanes = graph_extent(g, sizes.lanes);
    decoder->last_tokens = id_input(g, decoder->running_lanes);

    ModelInputs *inputs = &decoder->inputs;
    *inputs = (ModelInputs){.examples = graph_extent(g, sizes.examples), .target_ids = id_input(g, extents->tokens)};
    if (model->family->has_encoder) {
        extents->source = inputs->source = exact_tokens(g, inputs->examples, sizes.sources);
        extents->cached_sources = exact_tokens(g, graph_extent(g, 2 * sizes.examples), sizes.sources);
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

/* Gives a slot to the first waiting request. */
static void admit(Decoder *decoder, int64_t s)
{
    Slot *slot = &decoder->slots.items[s];
    slot->request = *decoder->waiting++;
    slot->is_new = true;
    decoder->waiting_count--;
    for (int b = 0; b < decoder->beams; b++) {
        Lane *lane = &decoder->lanes.items[s * decoder->beams + b];
        lane->request = slot->request;
        lane->beam = &slot->request->beams[b];
        lane->cached.count = 0;
    }
}

/* Each slot has room for its first request, and at least `least`. */
static Decoder *new_decoder(Backend *backend, const Sharding *sharding, Request *const *requests, int64_t count,
                            int64_t slots, Room least)
{
    Decoder *decoder = NEW(Decoder);
    *decoder = (Decoder){requests, count, .beams = requests[0]->decoding->beams};
    Sizes *sizes = &decoder->sizes;
    *sizes = (Sizes){slots, .lanes = slots * decoder->beams};
    for (int64_t s = 0; s < slots; s++) {
        Room room = room_for(requests[s], first_limit(requests[s]), least);
        ARRAY_PUSH(&decoder->slots, (Slot){.first_source_row = (int32_t)sizes->sources.total});
        lengths_add(&sizes->sources, room.source);
        for (int b = 0; b < decoder->beams; b++) {
            ARRAY_PUSH(&decoder->lanes, (Lane){.first_row = (int32_t)sizes->cached.total, (int32_t)room.cached});
            lengths_add(&sizes->cached, room.cached);
            /* A search starts with one beam. */
            lengths_add(&sizes->fed, b == 0 || requests[s]->generated > 0 ? room.fed : 1);
        }
        admit(decoder, s);
    }
    decoder->program = compile(decoder, requests[0]->model, backend, sharding);
    return decoder;
}

/* A request that outgrew its slot would wait for all those behind it, so with a queue the cache starts larger. */
Decoder *decoder_new(Backend *backend, const Sharding *sharding, Request *const *requests, int64_t count, int64_t slots)
{
    Room least = {0};
    for (int64_t i = slots; i < count; i++) {
        assert(requests[i]->generated == 0);
        least = room_for(requests[i], min64(requests[i]->max_generated, USUAL_CACHE_TOKENS), least);
    }
    return new_decoder(backend, sharding, requests, count, slots, least);
}

Decoder *decoder_new_to_keep(Backend *backend, Request *const *request)
{
    int64_t rows = max64(2 * ((*request)->prefix_length + first_limit(*request)), MIN_KEPT_ROWS);
    rows = (*request)->model->max_positions ? min64(rows, (*request)->model->max_positions) : rows;
    return new_decoder(backend, NULL, request, 1, 1, (Room){.fed = rows, .cached = rows});
}

int64_t decoder_continue(Decoder *decoder, Request *request)
{
    Lane *lane = decoder->lanes.items;
    Room needed = room_for(request, first_limit(request), (Room){0});
    if (needed.cached > lane->rows || needed.fed > decoder->sizes.fed.total)
        return -1;
    const Ids *tokens = &request->beams[0].tokens;
    int64_t most = min64(lane->cached.count, tokens->count - 1), same = 0; /* the last token's logits are needed */
    while (same < most && lane->cached.items[same] == tokens->items[same])
        same++;
    lane->cached.count = same;
    lane->request = decoder->slots.items[0].request = request;
    lane->beam = request->beams;
    return same;
}

void decoder_free(Decoder *decoder)
{
    for (int64_t l = 0; l < decoder->lanes.count; l++)
        free(decoder->lanes.items[l].cached.items);
    free(decoder->lanes.items);
    free(decoder->slots.items);
    program_free(decoder->program);
    free(decoder->host_logits);
    free(decoder->host_stats);
    free(decoder);
}

int64_t decoder_peak_arena_bytes(Backend *backend, const Sharding *sharding, Request request)
{
    AUTO_FREE Beam *beams = NEW_ARRAY(Beam, request.decoding->beams);
    beams[0].tokens.count = request.prefix_length; /* memory planning reads only the lengths */
    while (first_limit(&request) < request.max_generated) {
        request.generated = first_limit(&request);
        for (int b = 0; b < request.decoding->beams; b++)
            beams[b].tokens.count = request.prefix_length + request.generated;
    }
    request.beams = beams;
    AUTO(Decoder) *decoder = decoder_new(backend, sharding, (Request *[]){&request}, 1, 1);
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
    return decoder->waiting_count > 0;
}

static const ExtentInfo *extent_of(const Decoder *decoder, Extent extent)
{
    return &program_graph(decoder->program)->extents.items[extent];
}

static void start(Decoder *decoder)
{
    decoder->started = true;
    decoder->host_logits = allocate(shape_bytes(shape_of(program_graph(decoder->program), decoder->logits)), 1);
    decoder->host_stats = NEW_ARRAY(float, decoder->lanes.count *STAT_COUNT);

    const ExtentInfo *cached = extent_of(decoder, decoder->extents.cached);
    AUTO_FREE Ids offsets = {0};
    for (int64_t l = 0; l < decoder->lanes.count; l++)
        ARRAY_PUSH(&offsets, decoder->lanes.items[l].first_row);
    ARRAY_PUSH(&offsets, (int32_t)cached->capacity);
    program_write(decoder->program, cached->offsets, offsets.items);
}

static void write_new_sources(Decoder *decoder)
{
    AUTO_BATCH sources = {0};
    AUTO_FREE Ids rows = {0}, offsets = {0};
    for (const Slot *slot = decoder->slots.items; slot < decoder->slots.items + decoder->slots.count; slot++) {
        int32_t length = (int32_t)slot->request->source_length;
        ARRAY_PUSH(&offsets, slot->first_source_row);
        ARRAY_PUSH(&offsets, slot->first_source_row + length);
        if (!slot->is_new)
            continue;
        batch_add(&sources, slot->request->source, length, NULL, 0);
        for (int32_t i = 0; i < length; i++)
            ARRAY_PUSH(&rows, slot->first_source_row + i);
    }
    const ExtentInfo *cached = extent_of(decoder, decoder->extents.cached_sources);
    ARRAY_PUSH(&offsets, (int32_t)cached->capacity);
    inputs_write_sources(decoder->program, &decoder->inputs, (Slice){&sources, .count = sources.examples});
    program_write(decoder->program, decoder->cache.source_slots, rows.items);
    program_write(decoder->program, cached->offsets, offsets.items);
}

/* Continuous batching: waiting requests take the slots that are free, and their sources are encoded. */
static bool refill(Decoder *decoder, Interrupt *interrupt)
{
    bool has_new = false, is_first = !decoder->started;
    if (is_first)
        start(decoder);
    for (int64_t s = 0; s < decoder->slots.count; s++) {
        if (decoder->waiting_count > 0 && !has_room(&decoder->lanes.items[s * decoder->beams]))
            admit(decoder, s);
        has_new |= decoder->slots.items[s].is_new;
    }
    bool encodes = has_new && decoder->inputs.source;
    if (encodes)
        write_new_sources(decoder);
    for (int64_t s = 0; s < decoder->slots.count; s++)
        decoder->slots.items[s].is_new = false;
    return !(is_first || encodes) || program_run(decoder->program, PHASE_SOURCE, interrupt);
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

/* Each example's tokens attend to its source, and none to the spare rows after that. */
static void write_example_offsets(Decoder *decoder, const Ids *lane_offsets)
{
    AUTO_FREE Ids offsets = {0};
    for (int64_t range = 0; range <= 2 * decoder->slots.count; range++)
        ARRAY_PUSH(&offsets, lane_offsets->items[(range + 1) / 2 * decoder->beams]);
    program_write(decoder->program, decoder->cache.example_offsets, offsets.items);
}

/* Feeds the tokens that are not cached yet: the whole sequence at first (prefill), then one a step. A lane that is not
 * running has no rows in the step, so it costs nothing. */
static bool feed_tokens(Decoder *decoder, Interrupt *interrupt)
{
    AUTO_FREE Ids ids = {0}, positions = {0}, slots = {0}, starts = {0}, last_tokens = {0};
    AUTO_FREE Ids lane_offsets = {0};
    for (int64_t l = 0; l < decoder->lanes.count; l++) {
        Lane *lane = &decoder->lanes.items[l];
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
    ARRAY_PUSH(&lane_offsets, (int32_t)ids.count);

    Program *program = decoder->program;
    const ExtentInfo *tokens = extent_of(decoder, decoder->extents.tokens);
    program_bind(program, decoder->extents.tokens, ids.count);
    program_bind(program, decoder->running_lanes, last_tokens.count);
    program_write(program, decoder->inputs.target_ids, ids.items);
    program_write(program, tokens->offsets, lane_offsets.items);
    if (present(tokens->positions))
        program_write(program, tokens->positions, positions.items);
    if (decoder->inputs.source)
        write_example_offsets(decoder, &lane_offsets);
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
    for (int64_t s = 0, row = 0; s < decoder->slots.count; s++) {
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
            request_advance(decoder->slots.items[s].request, logits);
    }
    return STEP_TAKEN;
}

StepOutcome decoder_step(Decoder *decoder, Interrupt *interrupt)
{
    bool ran = refill(decoder, interrupt) && reorder_cache(decoder, interrupt) && feed_tokens(decoder, interrupt);
    return ran ? advance_requests(decoder) : STEP_INTERRUPTED;
}
