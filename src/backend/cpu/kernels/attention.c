/* Attention, with a running softmax: a block of queries meets the keys tile by tile, and what it has summed so far is
 * scaled down whenever a higher score appears. */
#include "backend/cpu/kernels/attention_gemm.h"

typedef struct {
    float scores[TILE_KEYS * BLOCK_QUERIES];
    RoundedTile rounded;
    OffsetsRoom offsets;
    float peaks[BLOCK_QUERIES], totals[BLOCK_QUERIES]; /* of the scores, and of exp(score - peak) */
    Mask masks[BLOCK_QUERIES / LANES];
    float *blocks; /* in the scratch, since a head may have any size: the queries, then the weighted sums of values */
    Keys k, v;
} Workspace;

/* Where a worker's blocks, and then its packed keys and values, start in the scratch. */
static int64_t floats_before(const Call *call, int worker)
{
    return worker * (2 * block_floats(call) + key_floats(call));
}

int64_t attention_scratch(const Call *call)
{
    return floats_before(call, pool_size(call->pool)) * (int64_t)sizeof(float);
}

/* Turns the logits of some vectors of queries, from `i` on, into weights, and brings their sums to the same scale. */
INLINE void weigh(const int vectors, const Head *head, Tile tile, int64_t i, float scale, Offsets offsets,
                  Workspace *work, float *sums)
{
    float *scores = work->scores + i;
    Vec peaks[MOST_INTERLEAVED], totals[MOST_INTERLEAVED], x[MOST_INTERLEAVED];
    UNROLLED
    for (int v = 0; v < vectors; v++)
        peaks[v] = load(work->peaks + i + v * LANES);
    for (int64_t j = 0; j < tile.keys.count; j++) {
        UNROLLED
        for (int v = 0; v < vectors; v++) {
            float *score = scores + j * BLOCK_QUERIES + v * LANES;
            x[v] = multiply_add(load(score), splat(scale), offset_at(offsets, j, i + v * LANES));
            store(score, x[v]);
            peaks[v] = larger(peaks[v], x[v]);
        }
    }

    Vec bases[MOST_INTERLEAVED], fades[MOST_INTERLEAVED];
    UNROLLED
    for (int v = 0; v < vectors; v++) {
        bases[v] = choose(peaks[v] == -INFINITY, splat(0), peaks[v]);
        fades[v] = softmax_exponential(load(work->peaks + i + v * LANES) - bases[v]);
        store(work->peaks + i + v * LANES, peaks[v]);
        totals[v] = splat(0);
    }
    for (float *row = scores; row < scores + tile.keys.count * BLOCK_QUERIES; row += BLOCK_QUERIES) {
        UNROLLED
        for (int v = 0; v < vectors; v++)
            x[v] = load(row + v * LANES) - bases[v];
        softmax_exponentials(x, vectors);
        UNROLLED
        for (int v = 0; v < vectors; v++) {
            totals[v] += x[v];
            store(row + v * LANES, x[v]);
        }
    }

    UNROLLED
    for (int v = 0; v < vectors; v++)
        store(work->totals + i + v * LANES, multiply_add(load(work->totals + i + v * LANES), fades[v], totals[v]));
    for (float *row = sums + i; row < sums + head->value_size * BLOCK_QUERIES; row += BLOCK_QUERIES) {
        UNROLLED
        for (int v = 0; v < vectors; v++)
            store(row + v * LANES, load(row + v * LANES) * fades[v]);
    }
}

static void drop_weights(Tile tile, Workspace *work)
{
    for (int64_t j = 0; j < tile.keys.count; j++) {
        float *row = work->scores + j * BLOCK_QUERIES;
        for (int64_t i = 0; i < tile.queries.count; i += LANES)
            store(row + i, load(row + i) * key_factors(&work->masks[i / LANES], tile.keys.first + j));
    }
}

static void start_block(const Head *head, RowRange queries, Workspace *work, float *sums)
{
    const Tensor *prior = &head->call->in[ATTENTION_OUT];
    if (prior->data)
        transpose_padded(sums, BLOCK_QUERIES, query_patch(head, prior, queries));
    else
        memset(sums, 0, head->value_size * BLOCK_QUERIES * sizeof(float));
    for (int64_t i = 0; i < round_up(queries.count, LANES); i++) {
        Softmax start = i < queries.count ? prior_softmax(head, queries.first + i) : (Softmax){0};
        work->peaks[i] = start.peak;
        work->totals[i] = start.total;
    }
}

static void finish_block(const Head *head, RowRange queries, Workspace *work, float *sums)
{
    for (int64_t i = 0; i < queries.count; i += LANES) {
        Vec total = load(work->totals + i), share = choose(total == 0, splat(0), 1 / total);
        for (int64_t d = 0; d < head->value_size; d++)
            store(sums + d * BLOCK_QUERIES + i, load(sums + d * BLOCK_QUERIES + i) * share);
    }
    write_queries(query_patch(head, &head->call->out[ATTENTION_RESULT], queries), sums, work->blocks);
    Patch lse = query_patch(head, &head->call->out[ATTENTION_RESULT_LSE], queries);
    for (int64_t i = 0; i < queries.count; i++)
        *row_of(&lse, i) = work->peaks[i] + logf(work->totals[i]);
}

static void attend(const Head *head, RowRange queries, Workspace *work)
{
    const Tensor *in = head->call->in;
    float *q = work->blocks, *sums = q + block_floats(head->call);
    prepare_lanes(head->call, q, query_patch(head, &in[ATTENTION_Q], queries));
    start_block(head, queries, work, sums);
    fill_masks(head, queries, work->masks);
    for (Tile tile = tile_from(head, queries, 0), next; tile.keys.count > 0; tile = next) {
        next = next_tile(head, tile);
        Patch v = key_patch(head, &in[ATTENTION_V], tile.keys);
        PrefetchList after = {{key_patch(head, &in[ATTENTION_K], next.keys)}};
        if (next.keys.count == 0)
            after = (PrefetchList){{query_patch(head, &head->call->out[ATTENTION_RESULT], queries),
                                    query_patch(head, &in[ATTENTION_Q], next_block(head, queries))}};
        multiply_keys(work->scores, &work->k, q, tile, &(PrefetchList){{v}});
        float scale = cap_logits(head, tile, work->scores, NULL);
        Offsets offsets = tile_offsets(head, tile, &work->offsets);
        int64_t i = 0;
        for (; has_full_group(queries, i); i += MOST_INTERLEAVED * LANES)
            weigh(MOST_INTERLEAVED, head, tile, i, scale, offsets, work, sums);
        for (; i < queries.count; i += LANES)
            weigh(1, head, tile, i, scale, offsets, work, sums);
        if (head->call->attributes->dropout.rate > 0)
            drop_weights(tile, work);
        add_weighted_keys(sums, &work->v, work->scores, tile, &work->rounded, &after);
    }
    finish_block(head, queries, work, sums);
}

/* When there are too few heads to keep every thread busy, each is divided into parts, by blocks of queries. */
static int64_t parts_per_head(const Call *call)
{
    enum { PIECES_PER_THREAD = 4 };
    return ceil_div(PIECES_PER_THREAD * pool_size(call->pool), max64(head_count(call), 1));
}

static void attend_part(const void *context, int64_t piece, int worker)
{
    const Call *call = context;
    int64_t parts = parts_per_head(call);
    Head head = find_head(call, piece / parts);
    int64_t first = piece % parts * BLOCK_QUERIES;
    if (first >= head.queries.count || is_decoding(&head))
        return;
    Workspace *work = pool_workspace(call->pool, worker);
    work->blocks = (float *)call->scratch + floats_before(call, worker);
    Pair *packed = (Pair *)work->blocks + 2 * block_floats(call);
    work->k = (Keys){&head, &call->in[ATTENTION_K], .plain = packed};
    work->v = (Keys){&head, &call->in[ATTENTION_V], .transposed = packed + key_floats(call) / 2};
    prepare_keys(&work->k);
    prepare_keys(&work->v);
    for (; first < head.queries.count; first += parts * BLOCK_QUERIES)
        attend(&head, query_block(&head, first), work);
}

void run_attention(const Call *call)
{
    if (attend_decoding(call))
        pool_run(call->pool, head_count(call) * parts_per_head(call), attention_cost(call), attend_part, call);
}
