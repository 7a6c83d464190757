#include "backend/cpu/kernels/attention_gemm.h"

#include "backend/cpu/kernels/gemm_int16.h"

enum { TILE_PAIRS = TILE_KEYS / 2, BLOCK_PAIRS = BLOCK_QUERIES / 2 };

static int64_t size_of(const Keys *keys)
{
    return kv_head_size(keys->head->call, keys->operand);
}

/* From one packed key to the next. */
static int64_t plain_stride(const Keys *keys)
{
    return is_bf16(keys->head->call) ? pairs_in(size_of(keys)) : key_words(keys->head->call);
}

static void *plain_from(const Keys *keys, int64_t key)
{
    return keys->plain + key * plain_stride(keys);
}

/* Each tile is transposed by itself. */
static void *transposed_from(const Keys *keys, int64_t key)
{
    return keys->transposed + key / TILE_KEYS * TILE_KEYS * plain_stride(keys) + key % TILE_KEYS / 2;
}

static void pack_keys(const Keys *keys, RowRange range)
{
    Patch patch = key_patch(keys->head, keys->operand, range);
    bool bf16 = is_bf16(keys->head->call);
    if (keys->plain && bf16)
        pack_left(plain_from(keys, range.first), plain_stride(keys), patch, false);
    else if (keys->plain)
        quantize_rows(plain_from(keys, range.first), plain_stride(keys), patch);
    if (keys->transposed && bf16)
        pack_left(transposed_from(keys, range.first), TILE_PAIRS, patch, true);
    else if (keys->transposed)
        quantize_columns(transposed_from(keys, range.first), round_up(patch.cols, LANES), patch);
}

void prepare_keys(const Keys *keys)
{
    const Head *head = keys->head;
    if (arithmetic_of(head->call) == IN_F32)
        return;
    assert(head->keys.count <= head->call->attributes->attention.max_keys);
    RowRange all = {0, head->queries.count};
    for (Tile tile = tile_from(head, all, 0); tile.keys.count > 0; tile = next_tile(head, tile))
        pack_keys(keys, tile.keys);
}

void prepare_lanes(const Call *call, float *lanes, Patch queries)
{
    if (is_bf16(call)) {
        pack_right((Pair *)lanes, BLOCK_QUERIES, SQUARE, queries, true);
        return;
    }
    transpose_padded(lanes, BLOCK_QUERIES, queries);
    if (is_int16(call))
        quantize_columns(lanes, BLOCK_QUERIES, (Patch){lanes, queries.cols, queries.rows, BLOCK_QUERIES, TYPE_F32});
}

void prepare_rows(const Call *call, float *rows, Patch queries, float scale)
{
    if (is_bf16(call)) {
        pack_right((Pair *)rows, round_up(queries.cols, SQUARE), SQUARE, queries, false);
        return;
    }
    Patch padded = dense_matrix(rows, queries.rows, round_up(queries.cols, LANES));
    copy_padded(rows, padded.stride, queries);
    scale_vectors(rows, padded.rows * padded.cols, scale);
    if (is_int16(call))
        quantize_columns(rows, padded.stride, padded);
}

/* In F32 or int16, with `k` counting elements. */
static void multiply(const Call *call, Gemm *args)
{
    if (is_int16(call))
        args->k = int16_pairs(args->k);
    (is_int16(call) ? call->gemm_int16 : gemm)(args);
}

static Patch by_query(float *data, int64_t rows, Tile at)
{
    return (Patch){data, rows, at.queries.count, BLOCK_QUERIES, TYPE_F32};
}

/* They are quicker than ragged ones. */
static Patch whole_squares(Patch patch)
{
    patch.rows = round_up(patch.rows, SQUARE);
    patch.cols = round_up(patch.cols, SQUARE);
    return patch;
}

void multiply_keys(float *tile, const Keys *keys, const float *lanes, Tile at, const PrefetchList *prefetch)
{
    const Call *call = keys->head->call;
    Patch a = key_patch(keys->head, keys->operand, at.keys);
    if (is_bf16(call)) {
        call->gemm_bf16(&(Bf16Gemm){
            .pairs = pairs_in(a.cols),
            .a = plain_from(keys, at.keys.first),
            .a_stride = pairs_in(a.cols),
            .b = (const Pair *)lanes,
            .b_stride = BLOCK_QUERIES,
            .b_panel_step = SQUARE,
            .c = whole_squares(by_query(tile, a.rows, at)),
        });
        return;
    }
    if (is_int16(call)) {
        a.data = plain_from(keys, at.keys.first);
        a.stride = plain_stride(keys);
    }
    multiply(call, &(Gemm){
                       .m = a.rows,
                       .n = round_up(at.queries.count, LANES),
                       .k = a.cols,
                       .a = a.data,
                       .a_row_step = a.stride,
                       .a_k_step = 1,
                       .b = lanes,
                       .b_stride = BLOCK_QUERIES,
                       .b_panel_step = TILE_COLS,
                       .c = tile,
                       .c_stride = BLOCK_QUERIES,
                       .prefetch = *prefetch,
                   });
}

void add_weighted_keys(float *sums, const Keys *keys, float *tile, Tile at, RoundedTile *spare,
                       const PrefetchList *prefetch)
{
    const Call *call = keys->head->call;
    Patch a = key_patch(keys->head, keys->operand, at.keys);
    if (is_bf16(call)) {
        Patch c = whole_squares(by_query(sums, a.cols, at));
        pack_right(spare->pairs, BLOCK_QUERIES, SQUARE, by_query(tile, a.rows, at), false);
        call->gemm_bf16(&(Bf16Gemm){
            .pairs = pairs_in(a.rows),
            .a = transposed_from(keys, at.keys.first),
            .a_stride = TILE_PAIRS,
            .b = spare->pairs,
            .b_stride = BLOCK_QUERIES,
            .b_panel_step = SQUARE,
            .start = c,
            .c = c,
        });
        return;
    }
    if (is_int16(call)) {
        a.data = transposed_from(keys, at.keys.first);
        a.stride = round_up(a.cols, LANES);
        Patch weights = by_query(tile, a.rows, at);
        tile = (float *)spare->pairs;
        quantize_columns(tile, BLOCK_QUERIES, weights);
    }
    multiply(call, &(Gemm){
                       .m = a.cols,
                       .n = round_up(at.queries.count, LANES),
                       .k = a.rows,
                       .a = a.data,
                       .a_row_step = 1,
                       .a_k_step = a.stride,
                       .b = tile,
                       .b_stride = BLOCK_QUERIES,
                       .b_panel_step = TILE_COLS,
                       .addend = sums,
                       .addend_stride = BLOCK_QUERIES,
                       .c = sums,
                       .c_stride = BLOCK_QUERIES,
                       .prefetch = *prefetch,
                   });
}

void add_to_keys(const Call *call, Patch to, float *tile, const float *rows, Tile at, RoundedTile *spare)
{
    if (is_bf16(call)) {
        pack_left(spare->pairs, BLOCK_PAIRS, by_query(tile, to.rows, at), false);
        call->gemm_bf16(&(Bf16Gemm){
            .pairs = pairs_in(at.queries.count),
            .a = spare->pairs,
            .a_stride = BLOCK_PAIRS,
            .b = (const Pair *)rows,
            .b_stride = round_up(to.cols, SQUARE),
            .b_panel_step = SQUARE,
            .start = whole_squares(to),
            .c = whole_squares(to),
        });
        return;
    }
    Patch a = by_query(tile, to.rows, at);
    if (is_int16(call)) {
        float *words = (float *)spare->pairs + LINE_FLOATS - 1; /* so that the pairs are aligned */
        quantize_rows(words, BLOCK_PAIRS + LANES, a);
        a.data = words;
        a.stride = BLOCK_PAIRS + LANES;
    }
    multiply(call, &(Gemm){
                       .m = to.rows,
                       .n = to.cols,
                       .k = at.queries.count,
                       .a = a.data,
                       .a_row_step = a.stride,
                       .a_k_step = 1,
                       .b = rows,
                       .b_stride = round_up(to.cols, LANES),
                       .b_panel_step = TILE_COLS,
                       .addend = to.data,
                       .addend_stride = to.stride,
                       .c = to.data,
                       .c_stride = to.stride,
                   });
}
