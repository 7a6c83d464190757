/* What attention and its gradient share: finding one head of one example, and scoring one tile of it.
 *
 * A tile is held transposed, with a row for each key and a lane for each query. The softmax then runs down the rows and
 * never across lanes; keys and values are only ever the left side of a product, so they are used where they lie, at any
 * head size; and what depends on distance (the bias, the causal mask, the window) is one short table that slides along
 * by an element a row.
 *
 * Tiles start at multiples of TILE_KEYS, so a query's result does not depend on which queries share its block. */
#pragma once

#include "backend/cpu/kernels/functions.h"
#include "backend/cpu/kernels/product.h"

enum { BLOCK_QUERIES = 64, TILE_KEYS = 128, TILE_DISTANCES = BLOCK_QUERIES + TILE_KEYS };

typedef struct {
    int64_t first, count;
} Span;

typedef struct {
    const Call *call;
    int64_t example, index;
    Span queries, keys; /* rows of the operands */
    int64_t start;      /* the position of the first query */
    int64_t key_size, value_size;
} Head;

/* Spans within the head. */
typedef struct {
    Span queries, keys;
} Tile;

static inline int64_t example_count(const Call *call)
{
    return max64(call->in[ATTENTION_Q_OFFSETS].rows - 1, 0);
}

static inline int64_t head_count(const Call *call)
{
    return example_count(call) * call->attributes->attention.heads;
}

static inline int64_t head_size(const Call *call, AttentionInput operand)
{
    return call->in[operand].cols / call->attributes->attention.heads;
}

/* For team_run(). */
static inline int64_t attention_cost(const Call *call)
{
    return 2 * (call->in[ATTENTION_Q].rows + call->in[ATTENTION_K].rows) * call->in[ATTENTION_K].cols;
}

static inline Span span_between(const Tensor *offsets, int64_t example)
{
    int64_t first = integer_at(offsets, example);
    return (Span){first, integer_at(offsets, example + 1) - first};
}

static inline Head find_head(const Call *call, int64_t number)
{
    int64_t heads = call->attributes->attention.heads, example = number / heads;
    const Tensor *starts = &call->in[ATTENTION_Q_STARTS];
    return (Head){
        .call = call,
        .example = example,
        .index = number % heads,
        .queries = span_between(&call->in[ATTENTION_Q_OFFSETS], example),
        .keys = span_between(&call->in[ATTENTION_K_OFFSETS], example),
        .start = starts->data ? integer_at(starts, example) : 0,
        .key_size = head_size(call, ATTENTION_K),
        .value_size = head_size(call, ATTENTION_V),
    };
}

/* This head's columns of some rows of an operand. Past the head's end, there are no rows. */
static inline Patch head_patch(const Head *head, const Tensor *operand, int64_t row, int64_t rows)
{
    int64_t size = operand->cols / head->call->attributes->attention.heads;
    return (Patch){row_of(operand, rows > 0 ? row : 0) + head->index * size, max64(rows, 0), size, operand->stride};
}

static inline Patch query_patch(const Head *head, const Tensor *operand, Span queries)
{
    return head_patch(head, operand, head->queries.first + queries.first, queries.count);
}

static inline Patch key_patch(const Head *head, const Tensor *operand, Span keys)
{
    return head_patch(head, operand, head->keys.first + keys.first, keys.count);
}

static inline Span query_block(const Head *head, int64_t first)
{
    return (Span){first, min64(BLOCK_QUERIES, head->queries.count - first)};
}

static inline Span next_block(const Head *head, Span queries)
{
    return query_block(head, queries.first + BLOCK_QUERIES);
}

/* The first tile from key `from` on that the queries can see, cut down to what they can see. If there is none, it has
 * no keys. */
static inline Tile tile_from(const Head *head, Span queries, int64_t from)
{
    int64_t window = head->call->attributes->attention.window, position = head->start + queries.first;
    int64_t first = window > 0 ? max64(from, position - window) : from;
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

/* In a table by distance, the tile's key j and query i meet at entry table_start(j) + i. */
static inline int64_t table_start(Tile tile, int64_t j)
{
    return tile.keys.count - 1 - j;
}

static inline int64_t table_distance(const Head *head, Tile tile, int64_t entry)
{
    return tile.keys.first + table_start(tile, 0) - (head->start + tile.queries.first) - entry;
}

static inline int64_t bucket_of(const Head *head, int64_t distance)
{
    const Tensor *buckets = &head->call->in[ATTENTION_BUCKETS];
    int64_t reach = buckets->rows / 2;
    return integer_at(buckets, max64(-reach, min64(distance, reach)) + reach);
}

/* What is added to the scores: the bias, or -inf where the key is hidden. */
static inline void fill_offsets(const Head *head, Tile tile, float offsets[TILE_DISTANCES])
{
    const Tensor *bias = &head->call->in[ATTENTION_BIAS];
    int64_t window = head->call->attributes->attention.window;
    int64_t back = window > 0 ? window : INT64_MAX, ahead = head->call->attributes->attention.causal ? 0 : back;
    for (int64_t entry = 0; entry < table_start(tile, 0) + round_up(tile.queries.count, LANES); entry++) {
        int64_t distance = table_distance(head, tile, entry);
        if (distance > ahead || -distance > back)
            offsets[entry] = -INFINITY;
        else
            offsets[entry] = bias->data ? row_of(bias, bucket_of(head, distance))[head->index] : 0;
    }
}

/* One for each vector of queries. */
static inline void fill_masks(const Head *head, Span queries, Mask masks[BLOCK_QUERIES / LANES])
{
    Dropout dropout = head->call->attributes->dropout;
    for (int64_t i = 0; i < queries.count; i += LANES)
        masks[i / LANES] = mask_without_keys(dropout);
    for (int64_t i = 0; i < queries.count && dropout.rate > 0; i++) {
        uint64_t key = key_at(&head->call->in[ATTENTION_ROW_KEYS], head->queries.first + queries.first + i);
        key = random_fold(random_fold(key, dropout.site), head->index);
        masks[i / LANES].key_low[i % LANES] = (uint32_t)key;
        masks[i / LANES].key_high[i % LANES] = (uint32_t)(key >> 32);
    }
}

INLINE Vec key_factors(const Mask *mask, int64_t key)
{
    return mask_factors(mask, (VecBits){0} + (uint32_t)key);
}

/* In the next two, `lanes`, `tile` and `sums` have a lane for each of the queries, in rows BLOCK_QUERIES apart. */

/* tile = keys lanes */
static inline void multiply_keys(float *tile, Patch keys, const float *lanes, Span queries, Upcoming upcoming)
{
    multiply(&(Product){
        .rows = keys.rows,
        .cols = round_up(queries.count, LANES),
        .depth = keys.cols,
        .a = keys.data,
        .a_row_step = keys.stride,
        .a_depth_step = 1,
        .b = lanes,
        .b_stride = BLOCK_QUERIES,
        .b_panel_step = TILE_COLS,
        .c = tile,
        .c_stride = BLOCK_QUERIES,
        .upcoming = upcoming,
    });
}

/* sums += keys^T tile */
static inline void add_weighted_keys(float *sums, Patch keys, const float *tile, Span queries, Upcoming upcoming)
{
    multiply(&(Product){
        .rows = keys.cols,
        .cols = round_up(queries.count, LANES),
        .depth = keys.rows,
        .a = keys.data,
        .a_row_step = 1,
        .a_depth_step = keys.stride,
        .b = tile,
        .b_stride = BLOCK_QUERIES,
        .b_panel_step = TILE_COLS,
        .addend = sums,
        .addend_stride = BLOCK_QUERIES,
        .c = sums,
        .c_stride = BLOCK_QUERIES,
        .upcoming = upcoming,
    });
}

/* Writes `sums` back as rows of queries. `spare` has room for the block with its rows padded. */
static inline void write_queries(Patch to, float *sums, float *spare)
{
    int64_t padded = round_up(to.cols, LANES);
    transpose_padded(spare, padded, (Patch){sums, to.cols, to.rows, BLOCK_QUERIES});
    for (int64_t i = 0; i < to.rows; i++)
        for (int64_t c = 0; c < to.cols; c += LANES)
            store_part(to.data + i * to.stride + c, to.cols - c, load(spare + i * padded + c));
}

/* The floats in a block of queries of either head size, transposed or not. */
static inline int64_t block_floats(const Call *call)
{
    return BLOCK_QUERIES * round_up(max64(head_size(call, ATTENTION_K), head_size(call, ATTENTION_V)), LANES);
}
