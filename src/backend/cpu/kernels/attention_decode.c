/* Attention for a few queries, as in decoding, with a row for each query and a lane for each key. The heads that share
 * keys go through them together. Reading the KV cache is most of the work, so each pass fetches what the next needs.
 *
 * Every sum has the order that it has in attention.c, so a query gets the same bits from either. */
#include "backend/cpu/kernels/attention.h"

enum { MOST_ROWS = 4, MOST_VECTORS = 4 };

/* One query in one head. */
typedef struct {
    Head head;
    int64_t index; /* in its example */
    Softmax softmax;
} Query;

/* scores = q k^T. It fetches the rows that lie `ahead` bytes from k's. Past the last key, lanes repeat that one. */
INLINE void score_keys(const int rows, float *scores, const float *q, Patch k, intptr_t ahead)
{
    const int vectors = rows == 1 ? 2 : 1; /* one chain alone would wait for itself */
    for (int64_t first = 0; first < k.rows; first += vectors * LANES) {
        const float *keys[2 * LANES];
        for (int i = 0; i < vectors * LANES; i++)
            keys[i] = row_of(&k, min64(first + i, k.rows - 1));
        Vec chains[MOST_ROWS];
        UNROLLED
        for (int n = 0; n < rows * vectors; n++)
            chains[n] = splat(0);
        for (int64_t d = 0; d < k.cols; d += LANES) {
            for (int i = 0; d % LINE_FLOATS == 0 && i < vectors * LANES; i++)
                fetch_line((uintptr_t)(keys[i] + d) + ahead);
            UNROLLED
            for (int j = 0; j < vectors; j++) {
                Vec square[LANES];
                UNROLLED
                for (int i = 0; i < LANES; i++)
                    square[i] = load(keys[j * LANES + i] + d);
                transpose(square);
                UNROLLED
                for (int step = 0; step < LANES; step++) {
                    UNROLLED
                    for (int i = 0; i < rows; i++)
                        chains[i + j] = multiply_add(splat(q[i * k.cols + d + step]), square[step], chains[i + j]);
                }
            }
        }
        UNROLLED
        for (int n = 0; n < rows * vectors; n++)
            store(scores + n / vectors * TILE_KEYS + first + n % vectors * LANES, chains[n]);
    }
}

/* sums = sums * fades + weights v, fetching in the same way. Past the last column, vectors repeat the last one. */
INLINE void add_values(const int rows, float *sums, const float *fades, const float *weights, Patch v, intptr_t ahead)
{
    const int vectors = rows * MOST_VECTORS < VECTOR_REGISTERS ? MOST_VECTORS : MOST_VECTORS / 2;
    for (int64_t first = 0; first < v.cols; first += vectors * LANES) {
        Vec chains[MOST_ROWS][MOST_VECTORS];
        UNROLLED
        for (int n = 0; n < rows * vectors; n++)
            chains[n % rows][n / rows] = splat(0);
        for (int64_t key = 0; key < v.rows; key++) {
            UNROLLED
            for (int j = 0; j < vectors; j++) {
                const float *values = row_of(&v, key) + min64(first + j * LANES, v.cols - LANES);
                if (j * LANES % LINE_FLOATS == 0)
                    fetch_line((uintptr_t)values + ahead);
                UNROLLED
                for (int i = 0; i < rows; i++)
                    chains[i][j] = multiply_add(splat(weights[i * TILE_KEYS + key]), load(values), chains[i][j]);
            }
        }
        UNROLLED
        for (int n = 0; n < rows * vectors; n++) {
            int64_t i = n % rows, col = first + n / rows * LANES;
            if (col < v.cols)
                store(sums + i * v.cols + col, chains[i][n / rows] + load(sums + i * v.cols + col) * fades[i]);
        }
    }
}

/* What is added to a vector of scores, from `distance` on: the bias, or -inf for a hidden key or past `left`. */
INLINE Vec offsets_at(const Head *head, int64_t distance, int64_t left)
{
    const Attributes *attributes = head->call->attributes;
    const Tensor *bias = &head->call->in[ATTENTION_BIAS];
    Vec offsets = splat(0);
    for (int lane = 0; bias->data && lane < LANES; lane++)
        offsets[lane] = row_of(bias, bucket_of(head, distance + lane))[head->index];
    int32_t back = attributes->attention.window > 0 ? attributes->attention.window : INT32_MAX;
    VecMask distances = lane_numbers() + (int32_t)distance;
    VecMask visible = (distances <= (attributes->attention.causal ? 0 : back)) & (-distances <= back);
    return choose(visible & (lane_numbers() < (int32_t)left), offsets, splat(-INFINITY));
}

/* Turns a query's logits into weights, and returns the factor that brings its sums to their scale. */
static float weigh(Query *query, Tile tile, float *scores)
{
    const Head *head = &query->head;
    const Attributes *attributes = head->call->attributes;
    int64_t count = tile.keys.count, distance = tile.keys.first - position_of(head, tile, query->index);
    float cap = attributes->attention.cap;
    Vec scale = splat(cap != 0 ? cap : attributes->attention.scale), peaks = splat(query->softmax.peak);
    for (int64_t j = 0; j < count; j += LANES) {
        Vec logits = load_part(scores + j, count - j);
        Vec score = multiply_add(cap != 0 ? share_of_cap(head, logits) : logits, scale,
                                 offsets_at(head, distance + j, count - j));
        store(scores + j, score);
        peaks = larger(peaks, score);
    }
    float peak = largest_lane(peaks), base = peak == -INFINITY ? 0 : peak, total = 0;
    for (int64_t j = 0; j < count; j += LANES)
        store(scores + j, softmax_exponential(load(scores + j) - base));
    for (int64_t j = 0; j < count; j++)
        total += scores[j];

    if (attributes->dropout.rate > 0) {
        Mask mask = mask_with_key(attributes->dropout, dropout_key(head, query->index));
        for (int64_t j = 0; j < count; j += LANES)
            store(scores + j,
                  load(scores + j) * mask_factors(&mask, (VecBits)lane_numbers() + (uint32_t)(tile.keys.first + j)));
    }
    Vec fade = softmax_exponential(splat(query->softmax.peak - base));
    query->softmax = (Softmax){peak, multiply_add(splat(query->softmax.total), fade, splat(total))[0]};
    return fade[0];
}

static float *row_of_query(const Query *query, const Tensor *operand)
{
    return query_patch(&query->head, operand, (RowRange){query->index, 1}).data;
}

static void start_query(Query *query, float *q, float *sums)
{
    const Head *head = &query->head;
    const Tensor *in = head->call->in;
    memcpy(q, row_of_query(query, &in[ATTENTION_Q]), head->key_size * sizeof *q);
    if (in[ATTENTION_OUT].data)
        memcpy(sums, row_of_query(query, &in[ATTENTION_OUT]), head->value_size * sizeof *sums);
    else
        memset(sums, 0, head->value_size * sizeof *sums);
    query->softmax = prior_softmax(head, query->index);
}

static void finish_query(const Query *query, const float *sums)
{
    const Tensor *out = query->head.call->out;
    float *result = row_of_query(query, &out[ATTENTION_RESULT]), total = query->softmax.total;
    for (int64_t c = 0; c < query->head.value_size; c += LANES)
        store(result + c, load(sums + c) * (total == 0 ? 0 : 1 / total));
    *row_of_query(query, &out[ATTENTION_RESULT_LSE]) = query->softmax.peak + logf(total);
}

/* The queries share their keys. After the last tile come the next key/value head's first keys. */
INLINE void attend_rows(const int rows, Query *queries, float *workspace)
{
    const Head *head = &queries[0].head;
    const Tensor *in = head->call->in;
    float *scores = workspace, *q = scores + rows * TILE_KEYS, *sums = q + rows * head->key_size, fades[MOST_ROWS];
    for (int i = 0; i < rows; i++)
        start_query(&queries[i], q + i * head->key_size, sums + i * head->value_size);
    Tile first = tile_from(head, (RowRange){0, head->queries.count}, 0);
    for (Tile tile = first, next; tile.keys.count > 0; tile = next) {
        next = next_tile(head, tile);
        Patch k = key_patch(head, &in[ATTENTION_K], tile.keys), v = key_patch(head, &in[ATTENTION_V], tile.keys);
        float *next_k = key_patch(head, &in[ATTENTION_K], next.keys.count > 0 ? next.keys : first.keys).data;
        next_k += next.keys.count > 0 ? 0 : head->key_size;
        score_keys(rows, scores, q, k, (intptr_t)v.data - (intptr_t)k.data);
        for (int i = 0; i < rows; i++)
            fades[i] = weigh(&queries[i], tile, scores + i * TILE_KEYS);
        add_values(rows, sums, fades, scores, v, (intptr_t)next_k - (intptr_t)v.data);
    }
    for (int i = 0; i < rows; i++)
        finish_query(&queries[i], sums + i * head->value_size);
}

/* All the queries of one key/value head, whose first query head is `head`. */
static void attend_group(Head head, float *workspace)
{
    int64_t count = group_size(head.call) * head.queries.count;
    for (int64_t first = 0; first < count; first += MOST_ROWS) {
        Query queries[MOST_ROWS];
        int64_t rows = min64(MOST_ROWS, count - first);
        for (int64_t i = 0; i < rows; i++) {
            queries[i] = (Query){head, .index = (first + i) % head.queries.count};
            queries[i].head.index += (first + i) / head.queries.count;
        }
        UNROLLED
        for (int height = 1; height <= MOST_ROWS; height++)
            if (rows == height)
                attend_rows(height, queries, workspace);
    }
}

/* A piece is a range of one example's key/value heads. */
typedef struct {
    const Call *call;
    int64_t groups, parts;
} Plan;

static void attend_piece(const void *context, int64_t piece, int worker)
{
    const Plan *plan = context;
    Head head = find_head(plan->call, piece / plan->parts * plan->call->attributes->attention.heads);
    int64_t part = piece % plan->parts, end = is_decoding(&head) ? plan->groups * (part + 1) / plan->parts : 0;
    for (int64_t group = plan->groups * part / plan->parts; group < end; group++) {
        head.index = group * group_size(plan->call);
        attend_group(head, pool_workspace(plan->call->pool, worker));
    }
}

bool attend_decoding(const Call *call)
{
    enum { PIECES_PER_THREAD = 2 };
    int64_t heads = call->attributes->attention.heads, examples = 0, cost = 0;
    bool leaves_some = false;
    for (int64_t e = 0; e < example_count(call); e++) {
        Head head = find_head(call, e * heads);
        if (head.queries.count == 0)
            continue;
        int64_t seen = call->attributes->attention.causal ? head.start + head.queries.count : head.keys.count;
        leaves_some |= !is_decoding(&head);
        examples += is_decoding(&head);
        cost += is_decoding(&head) * (seen + LANES) * (call->in[ATTENTION_Q].cols + call->in[ATTENTION_K].cols);
    }
    if (examples > 0) {
        Plan plan = {call, .groups = heads / group_size(call)};
        plan.parts = min64(plan.groups, ceil_div(PIECES_PER_THREAD * pool_size(call->pool), examples));
        pool_run(call->pool, example_count(call) * plan.parts, cost, attend_piece, &plan);
    }
    return leaves_some;
}
