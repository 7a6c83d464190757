/* Attention for a few queries, as in decoding, with a row for each query and a lane for each key. Every sum has the
 * order that it has in attention.c, so a query gets the same bits from either. */
#include "backend/cpu/kernels/attention.h"

/* Turns the logits of the tile's query i into weights, and returns the factor that brings its sums to their scale. */
static float weigh(const Head *head, Tile tile, int64_t i, const float *table, float *scores, Softmax *softmax)
{
    const Attributes *attributes = head->call->attributes;
    int64_t count = tile.keys.count, step = table_step(head, tile, i);
    float offsets[TILE_KEYS], cap = attributes->attention.cap;
    for (int64_t j = 0; j < count; j++)
        offsets[j] = table[table_start(tile, j) + step];

    Vec scale = splat(cap != 0 ? cap : attributes->attention.scale), peaks = splat(softmax->peak);
    for (int64_t j = 0; j < count; j += LANES) {
        Vec logits = load_part(scores + j, count - j), offset = load_part_or(offsets + j, count - j, -INFINITY);
        Vec score = multiply_add(cap != 0 ? share_of_cap(head, logits) : logits, scale, offset);
        store(scores + j, score);
        peaks = larger(peaks, score);
    }
    float peak = largest_lane(peaks), base = peak == -INFINITY ? 0 : peak, total = 0;
    for (int64_t j = 0; j < count; j += LANES)
        store(scores + j, softmax_exponential(load(scores + j) - base));
    for (int64_t j = 0; j < count; j++)
        total += scores[j];

    if (attributes->dropout.rate > 0) {
        Mask mask = mask_with_key(attributes->dropout, dropout_key(head, tile.queries.first + i));
        for (int64_t j = 0; j < count; j += LANES)
            store(scores + j,
                  load(scores + j) * mask_factors(&mask, (VecBits)lane_numbers() + (uint32_t)(tile.keys.first + j)));
    }
    Vec fade = softmax_exponential(splat(softmax->peak - base));
    *softmax = (Softmax){peak, multiply_add(splat(softmax->total), fade, splat(total))[0]};
    return fade[0];
}

static void scale_row(float *to, const float *from, int64_t cols, float factor)
{
    for (int64_t c = 0; c < cols; c += LANES)
        store_part(to + c, cols - c, load(from + c) * factor);
}

/* Its first rows, after which a GEMM fetches for itself. */
static void fetch_start(Patch patch)
{
    for (int64_t r = 0; r < min64(patch.rows, LANES); r++)
        for (int64_t c = 0; c < patch.cols; c += LINE_BYTES / sizeof(float))
            fetch_line((uintptr_t)address_in(&patch, r, c));
}

void attend_decoding(const Head *head, RowRange queries, float *spare)
{
    const Tensor *in = head->call->in, *out = head->call->out;
    Patch q = query_patch(head, &in[ATTENTION_Q], queries);
    Patch sums = {spare + block_floats(head->call), q.rows, head->value_size, round_up(head->value_size, LANES),
                  TYPE_F32};
    if (in[ATTENTION_OUT].data)
        copy_padded(sums.data, sums.stride, query_patch(head, &in[ATTENTION_OUT], queries));
    else
        memset(sums.data, 0, sums.rows * sums.stride * sizeof(float));
    Softmax softmax[FEW_QUERIES];
    for (int64_t i = 0; i < queries.count; i++)
        softmax[i] = prior_softmax(head, queries.first + i);

    for (Tile tile = tile_from(head, queries, 0); tile.keys.count > 0; tile = next_tile(head, tile)) {
        _Alignas(64) float scores[FEW_QUERIES * TILE_KEYS], table[TILE_DISTANCES];
        Patch k = key_patch(head, &in[ATTENTION_K], tile.keys), v = key_patch(head, &in[ATTENTION_V], tile.keys);
        Patch weights = {scores, q.rows, k.rows, TILE_KEYS, TYPE_F32};
        gemm_skinny(&(SkinnyGemm){q, k, weights, .transpose_b = true, .k_slice = q.cols, .spare = spare});
        fetch_start(v);
        fill_table(head, tile, table, table_size(head, tile, queries.count));
        for (int64_t i = 0; i < queries.count; i++)
            scale_row(row_of(&sums, i), row_of(&sums, i), sums.cols,
                      weigh(head, tile, i, table, row_of(&weights, i), &softmax[i]));
        gemm_skinny(&(SkinnyGemm){weights, v, sums, .addend = sums, .k_slice = v.rows, .spare = spare});
    }

    Patch results = query_patch(head, &out[ATTENTION_RESULT], queries),
          lse = query_patch(head, &out[ATTENTION_RESULT_LSE], queries);
    for (int64_t i = 0; i < queries.count; i++) {
        scale_row(row_of(&results, i), row_of(&sums, i), sums.cols, softmax[i].total == 0 ? 0 : 1 / softmax[i].total);
        *row_of(&lse, i) = softmax[i].peak + logf(softmax[i].total);
    }
}
