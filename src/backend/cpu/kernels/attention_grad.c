/* The gradient of attention. Each tile's probabilities are recomputed from the saved lse:
 *
 *     P  = exp(score - lse)                      dv += dropout(P)^T d_out
 *     dS = P (dropout(d_out v^T) - delta)        dk += scale dS^T q
 *     delta = d_out . out - d_lse                dq += scale dS k
 *
 * Under a cap, dS is multiplied by the slope of tanh once the bias has had its share.
 *
 * A row of dq adds its tiles in order of keys, and a row of dk or dv in order of query heads and then of queries. One
 * piece normally does a whole key/value head. With many more threads than those, some pieces take blocks of dq and
 * others tiles of dk and dv: each tile is then made twice, but every sum keeps its order and so its bits. */
#include "backend/cpu/kernels/attention_gemm.h"

typedef struct {
    float weights[TILE_KEYS * BLOCK_QUERIES]; /* q.k, then dropout(P) */
    float slopes[TILE_KEYS * BLOCK_QUERIES];  /* d_out.v, then dS */
    float cap_slopes[TILE_KEYS * BLOCK_QUERIES];
    RoundedTile rounded;
    OffsetsRoom offsets;
    float lse[BLOCK_QUERIES], delta[BLOCK_QUERIES];
    Mask masks[BLOCK_QUERIES / LANES];
    float *blocks; /* in the scratch, since a head may have any size */
} Workspace;

/* A block of queries, with a lane or a padded row for each. */
typedef enum { Q_LANES, D_OUT_LANES, DQ_LANES, Q_ROWS, D_OUT_ROWS, BLOCK_KINDS } BlockKind;

/* Takes every `of`-th block or tile. */
typedef struct {
    int64_t index, of;
} Share;

typedef struct {
    Head head;
    Workspace *work;
    bool writes_queries, writes_keys;
    Share blocks, tiles;
    int64_t uncleared; /* the first key of the next tile to zero */
    Keys k, v;
    Patch dk, dv; /* the head's sums: the results themselves, unless those are BF16 */
} Part;

/* In 16 bits the blocks are followed by these, in halves of key_floats(). Only BF16 needs the sums. */
enum { K_PLAIN, K_TRANSPOSED, V_PLAIN, DK_SUMS, DV_SUMS = DK_SUMS + 2, KEY_HALVES = DV_SUMS + 2 };

/* Where a worker's blocks start in the scratch. */
static int64_t floats_before(const Call *call, int worker)
{
    return worker * (BLOCK_KINDS * block_floats(call) + (is_bf16(call) ? KEY_HALVES : DK_SUMS) * key_floats(call) / 2);
}

static float *block_of(const Part *part, BlockKind kind)
{
    return part->work->blocks + kind * block_floats(part->head.call);
}

static void *key_room(const Part *part, int half)
{
    return block_of(part, BLOCK_KINDS) + half * key_floats(part->head.call) / 2;
}

static Patch sums_of(Patch head_sums, RowRange keys)
{
    head_sums.data = row_of(&head_sums, keys.first);
    head_sums.rows = keys.count;
    return head_sums;
}

/* After the workers' parts, the scratch holds a copy of dbias for each block of queries to add to. Block b of an
 * example e that starts at row r has copy r / BLOCK_QUERIES + e + b, which is no other block's. */
static Tensor bias_shares(const Call *call, float *data)
{
    const Tensor *bias = &call->in[ATTENTION_BIAS];
    return dense_matrix(data, call->in[ATTENTION_Q].rows / BLOCK_QUERIES + example_count(call),
                        bias->rows * bias->cols);
}

static Tensor bias_shares_in_scratch(const Call *call)
{
    return bias_shares(call, (float *)call->scratch + floats_before(call, pool_size(call->pool)));
}

int64_t attention_grad_scratch(const Call *call)
{
    Tensor shares = bias_shares(call, NULL);
    return (floats_before(call, pool_size(call->pool)) + shares.rows * shares.cols) * (int64_t)sizeof(float);
}

static void sum_diagonals(const Part *part, Tile tile, float *sums)
{
    /* Rows a whole vector apart follow each other, since a load stalls on a recent store that it only overlaps. */
    for (int64_t phase = 0; phase < LANES; phase++) {
        for (int64_t j = phase; j < tile.keys.count; j += LANES) {
            float *diagonals = sums + table_start(tile, j);
            for (int64_t i = 0; i < tile.queries.count; i += LANES)
                store(diagonals + i, load(diagonals + i) + load(part->work->slopes + j * BLOCK_QUERIES + i));
        }
    }
}

/* The same, where the diagonals are steps of a block. */
static void sum_steps(const Part *part, Tile tile, float *sums)
{
    for (int64_t i = 0; i < tile.queries.count; i += LANES) {
        VecMask steps = table_steps(&part->head, tile, i);
        for (int32_t step = steps[0]; step <= steps[LANES - 1]; step++) {
            for (int64_t j = 0; j < tile.keys.count; j++) {
                Vec slopes = load(part->work->slopes + j * BLOCK_QUERIES + i);
                sums[table_start(tile, j) + step] += sum_of_lanes(choose(steps == step, slopes, splat(0)));
            }
        }
    }
}

static float sum_tile(const Part *part, Tile tile)
{
    Vec total = splat(0);
    for (int64_t j = 0; j < tile.keys.count; j++) {
        Vec row = splat(0);
        for (int64_t i = 0; i < tile.queries.count; i += LANES)
            row += load(part->work->slopes + j * BLOCK_QUERIES + i);
        total += row;
    }
    return sum_of_lanes(total);
}

static void add_bias_gradient(const Part *part, Tile tile)
{
    const Head *head = &part->head;
    Tensor shares = bias_shares_in_scratch(head->call);
    int64_t copy = head->queries.first / BLOCK_QUERIES + head->example + tile.queries.first / BLOCK_QUERIES;
    float *share = row_of(&shares, copy) + head->index * head->call->in[ATTENTION_BIAS].rows;
    int64_t entries = table_size(head, tile, tile.queries.count), distance = first_distance(head, tile);
    if (has_one_bucket(head, tile, entries)) {
        share[bucket_of(head, distance)] += sum_tile(part, tile);
        return;
    }

    float sums[TILE_DISTANCES] = {0};
    (head->call->attributes->attention.block_size > 0 ? sum_steps : sum_diagonals)(part, tile, sums);
    /* Far apart, long runs of distances have one bucket. */
    for (int64_t entry = 0; entry < entries;) {
        int64_t bucket = bucket_of(head, distance - entry);
        double run = 0;
        while (entry < entries && bucket_of(head, distance - entry) == bucket)
            run += sums[entry++];
        share[bucket] += run;
    }
}

static void write_bias_gradient(const Call *call)
{
    const Tensor *dbias = &call->out[ATTENTION_DBIAS];
    Tensor shares = bias_shares_in_scratch(call);
    for (int64_t h = 0; h < dbias->cols; h++) {
        for (int64_t bucket = 0; bucket < dbias->rows; bucket++) {
            double sum = 0;
            for (int64_t copy = 0; copy < shares.rows; copy++)
                sum += row_of(&shares, copy)[h * dbias->rows + bucket];
            row_of(dbias, bucket)[h] = sum;
        }
    }
}

/* For some vectors of queries, from `i` on. */
INLINE void differentiate_softmax(const int vectors, Workspace *work, Tile tile, int64_t i, float scale,
                                  Offsets offsets)
{
    bool drops = work->masks[0].threshold != 0;
    for (int64_t j = 0; j < tile.keys.count; j++) {
        float *weights = work->weights + j * BLOCK_QUERIES, *slopes = work->slopes + j * BLOCK_QUERIES;
        Vec probabilities[MOST_INTERLEAVED];
        UNROLLED
        for (int v = 0; v < vectors; v++) {
            int64_t at = i + v * LANES;
            Vec score = multiply_add(load(weights + at), splat(scale), offset_at(offsets, j, at));
            probabilities[v] = score - load(work->lse + at);
        }
        softmax_exponentials(probabilities, vectors);
        UNROLLED
        for (int v = 0; v < vectors; v++) {
            int64_t at = i + v * LANES;
            Vec weight = probabilities[v], slope = load(slopes + at);
            if (drops) {
                Vec factors = key_factors(&work->masks[at / LANES], tile.keys.first + j);
                weight *= factors;
                slope *= factors;
            }
            store(weights + at, weight);
            store(slopes + at, probabilities[v] * (slope - load(work->delta + at)));
        }
    }
}

static void differentiate_cap(Workspace *work, Tile tile)
{
    for (int64_t row = 0; row < tile.keys.count * BLOCK_QUERIES; row += BLOCK_QUERIES)
        for (int64_t i = row; i < row + tile.queries.count; i += LANES)
            store(work->slopes + i, load(work->slopes + i) * load(work->cap_slopes + i));
}

static void clear(Patch patch)
{
    for (int64_t r = 0; r < patch.rows; r++)
        for (int64_t c = 0; c < patch.cols; c += LANES)
            store_part(row_of(&patch, r) + c, patch.cols - c, splat(0));
}

/* A tile of dk and dv is zeroed just before its first use, when it has been fetched. */
static void clear_keys_before(Part *part, int64_t end)
{
    const Head *head = &part->head;
    for (; part->uncleared < end; part->uncleared += part->tiles.of * TILE_KEYS) {
        RowRange keys = {part->uncleared, min64(TILE_KEYS, head->keys.count - part->uncleared)};
        clear(sums_of(part->dk, keys));
        clear(sums_of(part->dv, keys));
    }
}

/* What follows a tile: the next one's keys, or else the end of this block of queries and the start of the next. */
static PrefetchList after_tile(const Head *head, Tile tile)
{
    const Tensor *in = head->call->in;
    RowRange keys = next_tile(head, tile).keys, queries = next_block(head, tile.queries);
    if (keys.count > 0)
        return (PrefetchList){{key_patch(head, &in[ATTENTION_K], keys)}};
    return (PrefetchList){
        {query_patch(head, &head->call->out[ATTENTION_DQ], tile.queries), query_patch(head, &in[ATTENTION_Q], queries),
         query_patch(head, &in[ATTENTION_D_OUT], queries), query_patch(head, &in[ATTENTION_OUT], queries)}};
}

static void differentiate_tile(Part *part, Tile tile)
{
    const Head *head = &part->head;
    const Tensor *in = head->call->in, *out = head->call->out;
    Workspace *work = part->work;
    Patch v = key_patch(head, &in[ATTENTION_V], tile.keys);
    Patch dk = sums_of(part->dk, tile.keys), dv = sums_of(part->dv, tile.keys);
    multiply_keys(work->weights, &part->k, block_of(part, Q_LANES), tile, &(PrefetchList){{v}});
    multiply_keys(work->slopes, &part->v, block_of(part, D_OUT_LANES), tile,
                  part->writes_keys ? &(PrefetchList){{dv, dk}} : &(PrefetchList){0});
    float scale = cap_logits(head, tile, work->weights, work->cap_slopes);
    Offsets offsets = tile_offsets(head, tile, &work->offsets);
    int64_t i = 0;
    for (; has_full_group(tile.queries, i); i += MOST_INTERLEAVED * LANES)
        differentiate_softmax(MOST_INTERLEAVED, work, tile, i, scale, offsets);
    for (; i < tile.queries.count; i += LANES)
        differentiate_softmax(1, work, tile, i, scale, offsets);
    if (part->writes_queries && out[ATTENTION_DBIAS].data)
        add_bias_gradient(part, tile);
    if (head->call->attributes->attention.cap != 0)
        differentiate_cap(work, tile);
    if (part->writes_queries) {
        PrefetchList after = after_tile(head, tile);
        add_weighted_keys(block_of(part, DQ_LANES), &part->k, work->slopes, tile, &work->rounded, &after);
    }
    if (part->writes_keys) {
        clear_keys_before(part, tile.keys.first + tile.keys.count);
        add_to_keys(head->call, dk, work->slopes, block_of(part, Q_ROWS), tile, &work->rounded);
        add_to_keys(head->call, dv, work->weights, block_of(part, D_OUT_ROWS), tile, &work->rounded);
    }
}

/* An lse of +inf makes every probability 0, for queries that see nothing and for the lanes past the last. */
static void load_statistics(const Part *part, RowRange queries)
{
    const Head *head = &part->head;
    const Tensor *in = head->call->in;
    Workspace *work = part->work;
    for (int i = 0; i < BLOCK_QUERIES; i++) {
        work->lse[i] = INFINITY;
        work->delta[i] = 0;
    }
    Patch out = query_patch(head, &in[ATTENTION_OUT], queries),
          d_out = query_patch(head, &in[ATTENTION_D_OUT], queries);
    for (int64_t i = 0, row = head->queries.first + queries.first; i < queries.count; i++, row++) {
        float lse = row_of(&in[ATTENTION_LSE], row)[head->index];
        if (lse == -INFINITY)
            continue;
        Vec dot = splat(0);
        for (int64_t c = 0, left = out.cols; left > 0; c += LANES, left -= LANES)
            dot = multiply_add(load_at(row_at(&out, i), c, left), load_at(row_at(&d_out, i), c, left), dot);
        const float *d_lse = row_if_present(&in[ATTENTION_D_LSE], row);
        work->lse[i] = lse;
        work->delta[i] = sum_of_lanes(dot) - (d_lse ? d_lse[head->index] : 0);
    }
}

static void differentiate_block(Part *part, RowRange queries)
{
    const Head *head = &part->head;
    const Tensor *in = head->call->in;
    float scale = head->call->attributes->attention.scale, *dq = block_of(part, DQ_LANES);
    Patch q = query_patch(head, &in[ATTENTION_Q], queries), d_out = query_patch(head, &in[ATTENTION_D_OUT], queries);
    /* In BF16, dk is scaled as it is rounded. */
    prepare_rows(head->call, block_of(part, Q_ROWS), q, is_bf16(head->call) ? 1 : scale);
    prepare_lanes(head->call, block_of(part, Q_LANES), q);
    prepare_rows(head->call, block_of(part, D_OUT_ROWS), d_out, 1);
    prepare_lanes(head->call, block_of(part, D_OUT_LANES), d_out);
    load_statistics(part, queries);
    fill_masks(head, queries, part->work->masks);
    memset(dq, 0, q.cols * BLOCK_QUERIES * sizeof(float));

    for (Tile tile = tile_from(head, queries, 0); tile.keys.count > 0; tile = next_tile(head, tile))
        if (tile.keys.first / TILE_KEYS % part->tiles.of == part->tiles.index)
            differentiate_tile(part, tile);

    if (part->writes_queries) {
        scale_vectors(dq, q.cols * BLOCK_QUERIES, scale);
        write_queries(query_patch(head, &head->call->out[ATTENTION_DQ], queries), dq, block_of(part, Q_ROWS));
    }
}

static void start_keys(Part *part)
{
    const Head *head = &part->head;
    const Call *call = head->call;
    part->k = (Keys){head, &call->in[ATTENTION_K], key_room(part, K_PLAIN), key_room(part, K_TRANSPOSED)};
    part->v = (Keys){head, &call->in[ATTENTION_V], .plain = key_room(part, V_PLAIN)};
    prepare_keys(&part->k);
    prepare_keys(&part->v);
    RowRange all = {0, head->keys.count};
    part->dk = key_patch(head, &call->out[ATTENTION_DK], all);
    part->dv = key_patch(head, &call->out[ATTENTION_DV], all);
    if (is_bf16(call)) {
        part->dk = (Patch){key_room(part, DK_SUMS), all.count, head->key_size, padded_size(call), TYPE_F32};
        part->dv = (Patch){key_room(part, DV_SUMS), all.count, head->value_size, padded_size(call), TYPE_F32};
    }
}

static void round_sums(Patch to, Patch sums, float scale)
{
    enum { LEAD_ROWS = 16 };
    for (int64_t r = 0; r < to.rows; r++) {
        for (int64_t c = 0; c < to.cols; c += LANES) {
            uint16_t *halves = (uint16_t *)address_in(&to, r, c);
            fetch_line((uintptr_t)halves + LEAD_ROWS * to.stride * sizeof *halves);
            store_halves_part(halves, to.cols - c, bf16_bits(load(row_of(&sums, r) + c) * scale));
        }
    }
}

static void finish_keys(Part *part)
{
    const Head *head = &part->head;
    const Call *call = head->call;
    clear_keys_before(part, head->keys.count);
    for (int64_t t = part->tiles.index; is_bf16(call) && t * TILE_KEYS < head->keys.count; t += part->tiles.of) {
        RowRange keys = {t * TILE_KEYS, min64(TILE_KEYS, head->keys.count - t * TILE_KEYS)};
        round_sums(key_patch(head, &call->out[ATTENTION_DK], keys), sums_of(part->dk, keys),
                   call->attributes->attention.scale);
        round_sums(key_patch(head, &call->out[ATTENTION_DV], keys), sums_of(part->dv, keys), 1);
    }
}

static void differentiate_part(Part *part)
{
    Head *head = &part->head;
    part->uncleared = part->tiles.index * TILE_KEYS;
    if (!part->writes_queries && part->uncleared >= head->keys.count)
        return;
    start_keys(part);
    for (int64_t first = head->index, h = 0; h < group_size(head->call); h++) {
        head->index = first + h;
        for (int64_t b = part->blocks.index; b * BLOCK_QUERIES < head->queries.count; b += part->blocks.of)
            differentiate_block(part, query_block(head, b * BLOCK_QUERIES));
    }
    if (part->writes_keys)
        finish_keys(part);
}

static int64_t kv_head_count(const Call *call)
{
    return head_count(call) / group_size(call);
}

/* 1, or an even number. */
static int64_t parts_per_head(const Call *call)
{
    int64_t threads_per_head = pool_size(call->pool) / max64(kv_head_count(call), 1);
    return threads_per_head < 2 ? 1 : 4 * threads_per_head;
}

static void run_part(const void *context, int64_t piece, int worker)
{
    const Call *call = context;
    int64_t parts = parts_per_head(call), number = piece % parts;
    Share all = {0, 1}, share = parts == 1 ? all : (Share){number / 2, parts / 2};
    bool writes_queries = number % 2 == 0;
    Workspace *work = pool_workspace(call->pool, worker);
    work->blocks = (float *)call->scratch + floats_before(call, worker);
    differentiate_part(&(Part){
        .head = find_head(call, piece / parts * group_size(call)),
        .work = work,
        .writes_queries = writes_queries,
        .writes_keys = parts == 1 || !writes_queries,
        .blocks = writes_queries ? share : all,
        .tiles = writes_queries ? all : share,
    });
}

void run_attention_grad(const Call *call)
{
    Tensor shares = bias_shares_in_scratch(call);
    memset(shares.data, 0, shares.rows * shares.cols * sizeof(float));
    pool_run(call->pool, kv_head_count(call) * parts_per_head(call), attention_cost(call), run_part, call);
    if (call->out[ATTENTION_DBIAS].data)
        write_bias_gradient(call);
}
