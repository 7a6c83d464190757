/* What attention and its gradient share: finding one head of one example, and scoring one tile of it.
 *
 * A tile is held transposed, with a row for each key and a lane for each query. The softmax then runs down the rows and
 * never across lanes; keys and values are only ever the left side of a GEMM, which takes any head size; and what
 * depends on distance (the bias, the causal mask, the window) is one short table that slides along by an element a row.
 *
 * Tiles start at multiples of TILE_KEYS, so a query's result does not depend on which queries share its block. */
#pragma once

#include "backend/cpu/kernels/functions.h"
#include "backend/cpu/kernels/gemm.h"
#include "backend/cpu/kernels/gemm_bf16.h"

enum { BLOCK_QUERIES = 64, TILE_KEYS = 128, TILE_DISTANCES = BLOCK_QUERIES + TILE_KEYS };

typedef struct {
    int64_t first, count;
} RowRange;

typedef struct {
    const Call *call;
    int64_t example, index;
    RowRange queries, keys; /* rows of the operands */
    int64_t start;          /* the position of the first query */
    int64_t key_size, value_size;
} Head;

/* Relative to the head's first query and key. */
typedef struct {
    RowRange queries, keys;
} Tile;

static inline bool is_bf16(const Call *call)
{
    return arithmetic_of(call) == IN_BF16;
}

static inline bool is_int16(const Call *call)
{
    return arithmetic_of(call) == IN_INT16;
}

static inline int64_t example_count(const Call *call)
{
    return max64(call->in[ATTENTION_Q_OFFSETS].rows - 1, 0);
}

static inline int64_t head_count(const Call *call)
{
    return example_count(call) * call->attributes->attention.heads;
}

/* Query heads for each key/value head. */
static inline int64_t group_size(const Call *call)
{
    return max64(call->attributes->attention.group, 1);
}

/* Of k, v or their gradients. */
static inline int64_t kv_head_size(const Call *call, const Tensor *operand)
{
    return operand->cols * group_size(call) / call->attributes->attention.heads;
}

/* For pool_run(). */
static inline int64_t attention_cost(const Call *call)
{
    return 2 * (call->in[ATTENTION_Q].rows + call->in[ATTENTION_K].rows) * call->in[ATTENTION_Q].cols;
}

static inline RowRange example_rows(const Tensor *offsets, int64_t example)
{
    int64_t first = integer_at(offsets, example);
    return (RowRange){first, integer_at(offsets, example + 1) - first};
}

static inline Head find_head(const Call *call, int64_t number)
{
    int64_t heads = call->attributes->attention.heads, example = number / heads;
    const Tensor *starts = &call->in[ATTENTION_Q_STARTS];
    return (Head){
        .call = call,
        .example = example,
        .index = number % heads,
        .queries = example_rows(&call->in[ATTENTION_Q_OFFSETS], example),
        .keys = example_rows(&call->in[ATTENTION_K_OFFSETS], example),
        .start = starts->data ? integer_at(starts, example) : 0,
        .key_size = kv_head_size(call, &call->in[ATTENTION_K]),
        .value_size = kv_head_size(call, &call->in[ATTENTION_V]),
    };
}

/* One head's columns of some rows of an operand. Past the example's end, there are no rows. */
static inline Patch head_patch(const Tensor *operand, int64_t index, int64_t size, int64_t row, int64_t rows)
{
    return (Patch){address_in(operand, rows > 0 ? row : 0, index * size), max64(rows, 0), size, operand->stride,
                   operand->type};
}

static inline Patch query_patch(const Head *head, const Tensor *operand, RowRange queries)
{
    int64_t size = operand->cols / head->call->attributes->attention.heads;
    return head_patch(operand, head->index, size, head->queries.first + queries.first, queries.count);
}

static inline Patch key_patch(const Head *head, const Tensor *operand, RowRange keys)
{
    return head_patch(operand, head->index / group_size(head->call), kv_head_size(head->call, operand),
                      head->keys.first + keys.first, keys.count);
}

static inline RowRange query_block(const Head *head, int64_t first)
{
    return (RowRange){first, min64(BLOCK_QUERIES, head->queries.count - first)};
}

static inline RowRange next_block(const Head *head, RowRange queries)
{
    return query_block(head, queries.first + BLOCK_QUERIES);
}

/* Whether the queries from `i` on take enough vectors for softmax_exponentials() to interleave. */
static inline bool has_full_group(RowRange queries, int64_t i)
{
    return queries.count - i > (MOST_INTERLEAVED - 1) * LANES;
}

/* The first tile from key `from` on that the queries can see, cut down to what they can see. If there is none, it has
 * no keys. BF16 keys can be entered only at a whole square, and int16 ones only at a tile's scales. */
static inline Tile tile_from(const Head *head, RowRange queries, int64_t from)
{
    int64_t window = head->call->attributes->attention.window, position = head->start + queries.first;
    int64_t unit = is_bf16(head->call) ? SQUARE : is_int16(head->call) ? TILE_KEYS : 1;
    int64_t first = window > 0 ? max64(from, (position - window) / unit * unit) : from;
    int64_t end = min64(head->keys.count, round_up(first + 1, TILE_KEYS));
    if (head->call->attributes->attention.causal)
        end = min64(end, position + queries.count);
    else if (window > 0)
        end = min64(end, position + queries.count + window);
    return (Tile){queries, {first, max64(end - first, 0)}};
}

static inline Tile next_tile(const Head *head, Tile tile)
{
    return tile_from(head, tile.queries, tile.keys.first + tile.keys.count);
}

/* Of the tile's query i, which may be past the last. */
static inline int64_t position_of(const Head *head, Tile tile, int64_t i)
{
    int64_t size = head->call->attributes->attention.block_size, index = tile.queries.first + i;
    return size > 0 ? min64(index / size, head->keys.count - 1) : head->start + index;
}

/* In a table by distance, the tile's key j and query i meet at entry table_start(j) + table_step(i). */
static inline int64_t table_start(Tile tile, int64_t j)
{
    return tile.keys.count - 1 - j;
}

static inline int64_t table_step(const Head *head, Tile tile, int64_t i)
{
    return position_of(head, tile, i) - position_of(head, tile, 0);
}

/* The entries that the first `queries` reach. */
static inline int64_t table_size(const Head *head, Tile tile, int64_t queries)
{
    return tile.keys.count + table_step(head, tile, queries - 1);
}

/* It falls by 1 with each entry. */
static inline int64_t first_distance(const Head *head, Tile tile)
{
    return tile.keys.first + table_start(tile, 0) - position_of(head, tile, 0);
}

/* For the vector of queries at i. */
static inline VecMask table_steps(const Head *head, Tile tile, int64_t i)
{
    VecMask steps = {0};
    for (int lane = 0; lane < LANES; lane++)
        steps[lane] = (int32_t)table_step(head, tile, i + lane);
    return steps;
}

static inline int64_t bucket_of(const Head *head, int64_t distance)
{
    const Tensor *buckets = &head->call->in[ATTENTION_BUCKETS];
    int64_t reach = buckets->rows / 2;
    return integer_at(buckets, max64(-reach, min64(distance, reach)) + reach);
}

/* Whether a table's distances all lie past one end of the buckets, as most of a long input's do. */
static inline bool has_one_bucket(const Head *head, Tile tile, int64_t entries)
{
    int64_t reach = head->call->in[ATTENTION_BUCKETS].rows / 2, highest = first_distance(head, tile);
    return highest <= -reach || highest - (entries - 1) >= reach;
}

static inline float bias_at(const Head *head, int64_t distance)
{
    const Tensor *bias = &head->call->in[ATTENTION_BIAS];
    return bias->data ? row_of(bias, bucket_of(head, distance))[head->index] : 0;
}

/* What is added to the scores: the bias, or -inf where the key is hidden. */
static inline void fill_table(const Head *head, Tile tile, float *table, int64_t entries)
{
    int64_t window = head->call->attributes->attention.window, distance = first_distance(head, tile);
    int64_t back = window > 0 ? window : INT64_MAX, ahead = head->call->attributes->attention.causal ? 0 : back;
    if (distance <= ahead && entries - 1 - distance <= back && has_one_bucket(head, tile, entries)) {
        Vec bias = splat(bias_at(head, distance));
        for (int64_t entry = 0; entry < entries; entry += LANES)
            store_part(table + entry, entries - entry, bias);
        return;
    }
    for (int64_t entry = 0; entry < entries; entry++, distance--)
        table[entry] = distance > ahead || -distance > back ? -INFINITY : bias_at(head, distance);
}

typedef struct {
    _Alignas(64) float spread[TILE_KEYS * BLOCK_QUERIES]; /* where queries share positions, so the table cannot slide */
    float table[TILE_DISTANCES];
} OffsetsRoom;

/* The offset of key j and query i is first[j * step + i]. */
typedef struct {
    const float *first;
    int64_t step;
} Offsets;

INLINE Vec offset_at(Offsets offsets, int64_t j, int64_t i)
{
    return load(offsets.first + j * offsets.step + i);
}

static inline Offsets tile_offsets(const Head *head, Tile tile, OffsetsRoom *room)
{
    fill_table(head, tile, room->table, table_size(head, tile, round_up(tile.queries.count, LANES)));
    if (head->call->attributes->attention.block_size == 0)
        return (Offsets){room->table + table_start(tile, 0), -1};
    for (int64_t i = 0; i < tile.queries.count; i += LANES) {
        VecMask steps = table_steps(head, tile, i);
        for (int64_t j = 0; j < tile.keys.count; j++) {
            const float *entries = room->table + table_start(tile, j);
            Vec offsets = splat(entries[steps[0]]);
            for (int32_t step = steps[0] + 1; step <= steps[LANES - 1]; step++)
                offsets = choose(steps == step, splat(entries[step]), offsets);
            store(room->spread + j * BLOCK_QUERIES + i, offsets);
        }
    }
    return (Offsets){room->spread, BLOCK_QUERIES};
}

INLINE Vec share_of_cap(const Head *head, Vec logits)
{
    return hyperbolic_tangent(logits *
                              (head->call->attributes->attention.scale / head->call->attributes->attention.cap));
}

/* Applies the soft cap, if any, to a tile of q.k, and returns the factor that then turns it into the logits. */
static inline float cap_logits(const Head *head, Tile tile, float *logits, float *slopes)
{
    float scale = head->call->attributes->attention.scale, cap = head->call->attributes->attention.cap;
    if (cap == 0)
        return scale;
    for (int64_t row = 0; row < tile.keys.count * BLOCK_QUERIES; row += BLOCK_QUERIES) {
        for (int64_t i = row; i < row + tile.queries.count; i += LANES) {
            Vec share = share_of_cap(head, load(logits + i));
            store(logits + i, share);
            if (slopes)
                store(slopes + i, multiply_add(-share, share, splat(1)));
        }
    }
    return cap;
}

static inline uint64_t dropout_key(const Head *head, int64_t query)
{
    uint64_t key = key_at(&head->call->in[ATTENTION_ROW_KEYS], head->queries.first + query);
    Dropout dropout = head->call->attributes->dropout;
    return random_fold(random_fold(key, dropout.site), dropout.first + head->index);
}

/* One for each vector of queries. */
static inline void fill_masks(const Head *head, RowRange queries, Mask masks[BLOCK_QUERIES / LANES])
{
    Dropout dropout = head->call->attributes->dropout;
    for (int64_t i = 0; i < queries.count; i += LANES)
        masks[i / LANES] = mask_without_keys(dropout);
    for (int64_t i = 0; i < queries.count && dropout.rate > 0; i++) {
        uint64_t key = dropout_key(head, queries.first + i);
        masks[i / LANES].key_low[i % LANES] = (uint32_t)key;
        masks[i / LANES].key_high[i % LANES] = (uint32_t)(key >> 32);
    }
}

INLINE Vec key_factors(const Mask *mask, int64_t key)
{
    return mask_factors(mask, (VecBits){0} + (uint32_t)key);
}

/* Writes `sums` back as rows of queries. `spare` has room for the block with its rows padded. */
static inline void write_queries(Patch to, float *sums, float *spare)
{
    int64_t padded = round_up(to.cols, LANES);
    transpose_padded(spare, padded, (Patch){sums, to.cols, to.rows, BLOCK_QUERIES, TYPE_F32});
    for (int64_t i = 0; i < to.rows; i++)
        for (int64_t c = 0; c < to.cols; c += LANES)
            store_at(row_at(&to, i), c, to.cols - c, load(spare + i * padded + c));
}

/* A query's softmax so far: the highest score, and the sum of exp(score - peak). */
typedef struct {
    float peak, total;
} Softmax;

/* Before the first key. */
static inline Softmax prior_softmax(const Head *head, int64_t query)
{
    const Tensor *lse = &head->call->in[ATTENTION_LSE];
    bool extra_logit = head->call->attributes->attention.extra_logit;
    assert(!extra_logit || !lse->data);
    if (lse->data)
        return (Softmax){row_of(lse, head->queries.first + query)[head->index], 1};
    return (Softmax){extra_logit ? 0 : -INFINITY, extra_logit};
}

/* Whether the example is in F32, with so few queries that most lanes would be idle, and with heads of a usual size. */
static inline bool is_decoding(const Head *head)
{
    enum { FEW_QUERIES = LANES / 2, LARGEST_HEAD = 4096 };
    return head->queries.count <= FEW_QUERIES && arithmetic_of(head->call) == IN_F32 && head->key_size % LANES == 0 &&
           head->value_size % LANES == 0 && max64(head->key_size, head->value_size) <= LARGEST_HEAD;
}

/* Does those examples, and returns whether there are others. */
bool attend_decoding(const Call *call) SHARED(attend_decoding);

/* Room for either head size. */
static inline int64_t padded_size(const Call *call)
{
    int64_t size = max64(kv_head_size(call, &call->in[ATTENTION_K]), kv_head_size(call, &call->in[ATTENTION_V]));
    return round_up(size, is_bf16(call) ? SQUARE : LANES);
}

/* The floats in a block of queries, transposed or not. */
static inline int64_t block_floats(const Call *call)
{
    return BLOCK_QUERIES * padded_size(call);
}
