/* Quantizes blocks for the int16 GEMM. */
#include <float.h>

#include "backend/cpu/kernels/gemm_int16.h"

/* The value of a step of the integers, from the sum of `count` squares. The norm is a little short of 32,767 steps,
 * for the rounding of that sum, and allows for squares that were flushed to zero. */
INLINE Vec scales_for(Vec squares, int64_t count)
{
    return square_root(squares + (float)count * FLT_MIN) * (1.0F / 32700);
}

/* The nearest integer to x * factor, in the low half of each lane, where adding 1.5 * 2^23 leaves it. */
INLINE VecBits nearest(Vec x, Vec factor)
{
    return (VecBits)multiply_add(x, factor, splat(0x1.8p23F));
}

/* Of up to LANES rows, a lane for each. */
INLINE Vec row_squares(Patch from)
{
    Vec sums[LANES];
    const float *rows[LANES];
    UNROLLED
    for (int i = 0; i < LANES; i++) {
        sums[i] = splat(0);
        rows[i] = row_of(&from, min64(i, from.rows - 1));
    }
    for (int64_t c = 0; c < from.cols; c += LANES) {
        UNROLLED
        for (int i = 0; i < LANES; i++) {
            Vec x = load_part(rows[i] + c, from.cols - c);
            sums[i] = multiply_add(x, x, sums[i]);
        }
    }
    transpose(sums);
    UNROLLED
    for (int i = 1; i < LANES; i++)
        sums[0] += sums[i];
    return sums[0];
}

INLINE void quantize_row(float *to, const float *from, int64_t count, Vec factor)
{
    for (; count >= 2 * LANES; count -= 2 * LANES, from += 2 * LANES, to += LANES)
        store(to, low_halves(nearest(load(from), factor), nearest(load(from + LANES), factor)));
    if (count > 0) {
        Vec second = count > LANES ? load_few(from + LANES, count - LANES) : splat(0);
        store_part(to, int16_pairs(count),
                   low_halves(nearest(load_part(from, count), factor), nearest(second, factor)));
    }
}

void quantize_rows(float *to, int64_t stride, Patch from)
{
    for (int64_t first = 0; first < from.rows; first += LANES) {
        Patch group = {row_of(&from, first), min64(LANES, from.rows - first), from.cols, from.stride, TYPE_F32};
        float scales[LANES], factors[LANES];
        store(scales, scales_for(row_squares(group), from.cols));
        store(factors, 1 / load(scales));
        for (int64_t i = 0; i < group.rows; i++, to += stride) {
            to[0] = scales[i];
            quantize_row(to + 1, row_of(&group, i), from.cols, splat(factors[i]));
        }
    }
}

INLINE Vec pair_up(VecBits first, VecBits second)
{
    return (Vec)((first & 0xffff) | second << 16);
}

/* So many vectors of columns, with `last_lanes` in the last. Even and odd rows have sums of their own, for speed. */
INLINE void quantize_panel(float *to, int64_t stride, Patch from, const int vectors, const int64_t last_lanes)
{
    Vec squares[2][TILE_VECTORS] = {0}, scales[TILE_VECTORS], factors[TILE_VECTORS];
    for (int64_t r = 0; r < from.rows; r += 2) {
        UNROLLED
        for (int n = 0; n < 2 * vectors; n++) {
            const int odd = n / vectors, j = n % vectors;
            if (r + odd < from.rows) {
                Vec x = load_part(row_of(&from, r + odd) + j * LANES, j + 1 < vectors ? LANES : last_lanes);
                squares[odd][j] = multiply_add(x, x, squares[odd][j]);
            }
        }
    }
    UNROLLED
    for (int j = 0; j < vectors; j++) {
        scales[j] = scales_for(squares[0][j] + squares[1][j], from.rows);
        factors[j] = 1 / scales[j];
    }
    float *pairs = to + stride;
    for (int64_t r = 0; r < from.rows; r += 2, pairs += stride) {
        UNROLLED
        for (int j = 0; j < vectors; j++) {
            const int64_t lanes = j + 1 < vectors ? LANES : last_lanes;
            Vec first = load_part(row_of(&from, r) + j * LANES, lanes);
            Vec second = r + 1 < from.rows ? load_part(row_of(&from, r + 1) + j * LANES, lanes) : splat(0);
            store(pairs + j * LANES, pair_up(nearest(first, factors[j]), nearest(second, factors[j])));
        }
    }
    UNROLLED
    for (int j = 0; j < vectors; j++)
        store(to + j * LANES, scales[j]);
}

void quantize_columns(float *to, int64_t stride, Patch from)
{
    for (; from.cols >= TILE_COLS; from.cols -= TILE_COLS, to += TILE_COLS) {
        quantize_panel(to, stride, from, TILE_VECTORS, LANES);
        from.data = (float *)from.data + TILE_COLS;
    }
    for (; from.cols > 0; from.cols -= LANES, to += LANES) {
        quantize_panel(to, stride, from, 1, from.cols);
        from.data = (float *)from.data + LANES;
    }
}
