#include "generate/decoder.h"

#include <math.h>

#include "graph/compile.h"
#include "models/inputs.h"

enum { FIRST_STRETCH = 512, ROWS_COPIED_AT_ONCE = 256 };

/* One beam of one search, and its rows in the caches. */
typedef struct {
    const Search *search;
    const Beam *beam;
    int32_t first_row;
    int64_t pause; /* the number of new tokens at which the stretch ends */
    Ids held;      /* the tokens whose keys and values are there */
} Lane;

struct Decoder {
    Search *const *searches;
    int64_t count;
    int beams;
    ARRAY(Lane) lanes;
    Batch sources;
    bool begun;

    Program *program;
    ModelInputs inputs;
    CacheExtents extents;
    CacheInputs cache;
    Extent asked;        /* the lanes that have new tokens */
    Value last_tokens;   /* I32 [asked, 1]: the row of each one's last */
    Value logits, stats; /* of the token after that */
    float *host_logits, *host_stats;
};

/* It depends on the search alone, so that no bit of a result depends on the group. */
static int64_t end_of_stretch(const Search *search)
{
    return min64(max64(FIRST_STRETCH, 2 * search->made), search->most);
}

static int64_t lane_rows(const Lane *lane)
{
    return lane->search->given + lane->pause - 1;
}

static bool is_running(const Lane *lane)
{
    return !lane->search->done && lane->search->made < lane->pause && lane->beam->text.count > 0;
}

/* The tokens of several texts. */
typedef struct {
    int64_t total, longest;
} Lengths;

static void count_in(Lengths *lengths, int64_t length)
{
    *lengths = (Lengths){lengths->total + length, max64(lengths->longest, length)};
}

/* Planned for just these, so that one long text does not make room for many. */
static Extent exact_tokens(Graph *g, Extent texts, Lengths lengths)
{
    Extent tokens = graph_tokens(g, texts, (int)max64(lengths.longest, 1), false);
    g->extents.items[tokens].capacity = max64(lengths.total, 1);
    return tokens;
}

static Value id_input(Graph *g, Extent extent)
{
    return graph_value(g, shape_over(g, extent, 1, TYPE_I32), HOME_HOST);
}

static void declare_inputs(Decoder *decoder, Graph *g)
{
    Lengths sources = {0}, fed = {0}, cached = {0};
    for (int64_t s = 0; s < decoder->count; s++)
        count_in(&sources, decoder->searches[s]->source_length);
    for (int64_t l = 0; l < decoder->lanes.count; l++) {
        count_in(&fed, max64(decoder->lanes.items[l].beam->text.count, 1));
        count_in(&cached, lane_rows(&decoder->lanes.items[l]));
    }
    CacheExtents *extents = &decoder->extents;
    extents->examples = graph_extent(g, decoder->count);
    extents->lanes = graph_extent(g, decoder->lanes.count);
    extents->tokens = exact_tokens(g, extents->lanes, fed);
    extents->cached = exact_tokens(g, extents->lanes, cached);
    extents->copied = graph_extent(g, ROWS_COPIED_AT_ONCE);
    decoder->asked = graph_extent(g, decoder->lanes.count);
    decoder->last_tokens = id_input(g, decoder->asked);

    ModelInputs *inputs = &decoder->inputs;
    *inputs = (ModelInputs){.examples = extents->examples, .target_ids = id_input(g, extents->tokens)};
    if (decoder->searches[0]->model->family->has_encoder) {
        inputs->source = exact_tokens(g, extents->examples, sources);
        inputs->source_ids = id_input(g, inputs->source);
    }
}

/* The loss's kernel finds the log of each row's sum, whatever the labels are. */
static Value row_statistics(Graph *g, Value logits)
{
    Rows rows = shape_of(g, logits).rows;
    AUTO_FREE int32_t *zeros = NEW_ARRAY(int32_t, rows.capacity);
    Value labels = graph_constant(g, (Shape){rows, 1, TYPE_I32}, zeros);
    Value stats = graph_value(g, (Shape){rows, STAT_COUNT, TYPE_F32}, HOME_HOST);
    return graph_add(g, (Node){OP_CROSS_ENTROPY, .in = {logits, labels}, .out = {stats}});
}

static Program *compile(Decoder *decoder, const Model *model, Backend *backend)
{
    Graph *g = graph_new();
    declare_inputs(decoder, g);
    Head head = model_forward(g, model, decoder->inputs.source_ids, decoder->inputs.target_ids);
    head.hidden = embedding(g, head.hidden, decoder->last_tokens);
    decoder->logits = head_logits(g, head);
    graph_keep(g, decoder->logits);
    decoder->stats = row_statistics(g, decoder->logits);
    return graph_compile(g, backend,
                         (CompileOptions){.cache_extents = decoder->extents, .cache_inputs = &decoder->cache});
}

Decoder *decoder_new(Backend *backend, Search *const *searches, int64_t count)
{
    Decoder *decoder = NEW(Decoder);
    *decoder = (Decoder){searches, count, .beams = searches[0]->decoding->beams};
    int32_t rows = 0;
    for (int64_t s = 0; s < count; s++) {
        batch_add(&decoder->sources, searches[s]->source, searches[s]->source_length, NULL, 0);
        for (int b = 0; b < decoder->beams; b++) {
            Lane lane = {searches[s], &searches[s]->beams[b], rows, .pause = end_of_stretch(searches[s])};
            ARRAY_PUSH(&decoder->lanes, lane);
            rows += (int32_t)lane_rows(&lane);
        }
    }
    decoder->program = compile(decoder, searches[0]->model, backend);
    return decoder;
}

void decoder_free(Decoder *decoder)
{
    for (int64_t l = 0; l < decoder->lanes.count; l++)
        free(decoder->lanes.items[l].held.items);
    free(decoder->lanes.items);
    batch_free(&decoder->sources);
    program_free(decoder->program);
    free(decoder->host_logits);
    free(decoder->host_stats);
    free(decoder);
}

int64_t decoder_last_arena_bytes(Backend *backend, Search search)
{
    AUTO_FREE Beam *beams = NEW_ARRAY(Beam, search.decoding->beams);
    beams[0].text.count = search.given; /* a plan reads only the lengths of the texts */
    while (end_of_stretch(&search) < search.most) {
        search.made = end_of_stretch(&search);
        for (int b = 0; b < search.decoding->beams; b++)
            beams[b].text.count = search.given + search.made;
    }
    search.beams = beams;
    AUTO(Decoder) *decoder = decoder_new(backend, (Search *[]){&search}, 1);
    return program_arena_bytes(decoder->program);
}

Program *decoder_program(const Decoder *decoder)
{
    return decoder->program;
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

static bool begin(Decoder *decoder, Interrupt *interrupt)
{
    decoder->begun = true;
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

/* A beam that has taken another's place gets its parent's rows, from the first in which their texts differ. No parent
 * ever moves, so the order of the copies is free. */
static bool follow_parents(Decoder *decoder, Interrupt *interrupt)
{
    AUTO_FREE Ids from = {0}, to = {0};
    for (int64_t l = 0; l < decoder->lanes.count; l++) {
        Lane *lane = &decoder->lanes.items[l];
        const Lane *parent = lane - l % decoder->beams + lane->beam->parent;
        if (!is_running(lane) || parent == lane)
            continue;
        Ids *held = &lane->held;
        int32_t row = 0;
        while (row < min64(held->count, parent->held.count) && held->items[row] == parent->held.items[row])
            row++;
        for (held->count = row; row < parent->held.count; row++) {
            ARRAY_PUSH(held, parent->held.items[row]);
            ARRAY_PUSH(&from, parent->first_row + row);
            ARRAY_PUSH(&to, lane->first_row + row);
        }
    }
    for (int64_t first = 0; first < from.count; first += ROWS_COPIED_AT_ONCE) {
        program_bind(decoder->program, decoder->extents.copied, min64(from.count - first, ROWS_COPIED_AT_ONCE));
        program_write(decoder->program, decoder->cache.copy_from, from.items + first);
        program_write(decoder->program, decoder->cache.copy_to, to.items + first);
        if (!program_run(decoder->program, PHASE_COPY, interrupt))
            return false;
    }
    return true;
}

/* Feeds what each text has beyond its lane: at first all of it, and then a token. A lane that is not running has no
 * rows in the step, so it costs nothing. */
static bool feed_texts(Decoder *decoder, Interrupt *interrupt)
{
    AUTO_FREE Ids ids = {0}, positions = {0}, slots = {0}, starts = {0}, last_tokens = {0};
    AUTO_FREE Ids lane_offsets = {0}, example_offsets = {0};
    for (int64_t l = 0; l < decoder->lanes.count; l++) {
        Lane *lane = &decoder->lanes.items[l];
        if (l % decoder->beams == 0)
            ARRAY_PUSH(&example_offsets, (int32_t)ids.count);
        ARRAY_PUSH(&lane_offsets, (int32_t)ids.count);
        ARRAY_PUSH(&starts, (int32_t)lane->held.count);
        if (!is_running(lane))
            continue;
        for (int32_t position = (int32_t)lane->held.count; position < lane->beam->text.count; position++) {
            ARRAY_PUSH(&lane->held, lane->beam->text.items[position]);
            ARRAY_PUSH(&ids, lane->beam->text.items[position]);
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
    program_bind(program, decoder->asked, last_tokens.count);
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

static StepOutcome advance_searches(Decoder *decoder)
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
            search_advance(decoder->searches[s], logits);
    }
    return STEP_TAKEN;
}

StepOutcome decoder_step(Decoder *decoder, Interrupt *interrupt)
{
    bool ran = (decoder->begun || begin(decoder, interrupt)) && follow_parents(decoder, interrupt) &&
               feed_texts(decoder, interrupt);
    return ran ? advance_searches(decoder) : STEP_INTERRUPTED;
}
