#include "backend/cpu/kernels/attention_gemm.h"

enum { TILE_PAIRS = TILE_KEYS / 2, BLOCK_PAIRS = BLOCK_QUERIES / 2 };

static int64_t size_of(const Keys *keys)
{
    return kv_head_size(keys->head->call, keys->operand);
}

static Pair *plain_from(const Keys *keys, int64_t key)
{
    return keys->plain + key * pairs_in(size_of(keys));
}

/* Each tile is transposed by itself. */
static Pair *transposed_from(const Keys *keys, int64_t key)
{
    return keys->transposed + key / TILE_KEYS * TILE_KEYS * pairs_in(size_of(keys)) + key % TILE_KEYS / 2;
}

void prepare_keys(const Keys *keys)
{
    const Head *head = keys->head;
    if (!is_bf16(head->call))
        return;
    assert(head->keys.count <= head->call->attributes->attention.max_keys);
    RowRange all = {0, head->queries.count};
    for (Tile tile = tile_from(head, all, 0); tile.keys.count > 0; tile = next_tile(head, tile)) {
        Patch patch = key_patch(head, keys->operand, tile.keys);
        if (keys->plain)
            pack_left(plain_from(keys, tile.keys.first), pairs_in(patch.cols), patch, false);
        if (keys->transposed)
            pack_left(transposed_from(keys, tile.keys.first), TILE_PAIRS, patch, true);
    }
}

void prepare_lanes(float *lanes, Patch queries)
{
    if (queries.type == TYPE_BF16)
        pack_right((Pair *)lanes, BLOCK_QUERIES, SQUARE, queries, true);
    else
        transpose_padded(lanes, BLOCK_QUERIES, queries);
}

void prepare_rows(float *rows, Patch queries)
{
    if (queries.type == TYPE_BF16)
        pack_right((Pair *)rows, round_up(queries.cols, SQUARE), SQUARE, queries, false);
    else
        copy_padded(rows, round_up(queries.cols, LANES), queries);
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
    gemm(&(Gemm){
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
    gemm(&(Gemm){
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
    gemm(&(Gemm){
        .m = to.rows,
        .n = to.cols,
        .k = at.queries.count,
        .a = tile,
        .a_row_step = BLOCK_QUERIES,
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
