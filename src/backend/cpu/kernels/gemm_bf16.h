/* Single-threaded GEMMs on BF16 blocks. Processors multiply BF16 numbers in pairs, so both operands are first packed
 * into pairs of neighbours along K, and padded with zeros to multiples of SQUARE each way. */
#pragma once

#include "backend/cpu/kernels/prefetch.h"

/* The earlier of the two is in the low half. */
typedef uint32_t Pair;

/* The side of the part of c that is summed at once, and the part of K that is taken at a step. */
enum { SQUARE = 32, STEP_PAIRS = SQUARE / 2 };

static inline int64_t pairs_in(int64_t k_count)
{
    return round_up(k_count, SQUARE) / 2;
}

/* c = [start +] a b [+ bias]. Each element is one chain of F32 sums along K, so its bits do not depend on how the
 * caller blocks M and N, nor on how it slices K between steps. */
struct Bf16Gemm {
    int64_t pairs; /* K / 2 */

    const Pair *a; /* a row for each of c */
    int64_t a_stride;

    const Pair *b; /* a row for each pair, in panels of SQUARE columns that are `b_panel_step` apart */
    int64_t b_stride, b_panel_step;

    Patch start; /* F32, and may be c */
    const float *bias;
    Patch c; /* F32 or BF16 */

    PrefetchList prefetch;
};

/* `from`, or its transpose, as a GEMM's a or b. It is BF16, or if it is not transposed, F32 to be rounded. */
void pack_left(Pair *to, int64_t stride, Patch from, bool transposed) SHARED(pack_left);
void pack_right(Pair *to, int64_t stride, int64_t panel_step, Patch from, bool transposed) SHARED(pack_right);

/* For the multipliers, which hold the sums of c's square at (row, col) in `square`: */

INLINE void start_square(const Bf16Gemm *p, int64_t row, int64_t col, float *square)
{
    int64_t rows = p->start.data ? p->c.rows - row : 0, cols = p->c.cols - col;
    for (int64_t i = 0; i < SQUARE; i++)
        for (int64_t j = 0; j < SQUARE; j += LANES)
            store(square + i * SQUARE + j,
                  i < rows && j < cols ? load_part(row_of(&p->start, row + i) + col + j, cols - j) : splat(0));
}

INLINE void finish_square(const Bf16Gemm *p, int64_t row, int64_t col, const float *square)
{
    int64_t rows = min64(p->c.rows - row, SQUARE), cols = min64(p->c.cols - col, SQUARE);
    for (int64_t i = 0; i < rows; i++) {
        Row c = row_at(&p->c, row + i);
        for (int64_t j = 0; j < cols; j += LANES) {
            Vec sums = load(square + i * SQUARE + j);
            store_at(c, col + j, cols - j, p->bias ? sums + load_part(p->bias + col + j, cols - j) : sums);
        }
    }
}

static inline Prefetcher plan_fetch_per_step(const Bf16Gemm *p)
{
    int64_t squares = ceil_div(p->c.rows, SQUARE) * ceil_div(p->c.cols, SQUARE);
    return prefetcher_start(&p->prefetch, squares * p->pairs / STEP_PAIRS);
}
