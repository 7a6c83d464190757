/* The BF16 GEMM in vector registers: with AVX512-BF16's instruction, or else by widening each half. */
#include "backend/cpu/kernels/gemm_bf16.h"

enum { PART_ROWS = VECTOR_REGISTERS / 4, PART_VECTORS = 2 };

/* Adds to the part of a square that the registers hold. */
INLINE void multiply_part(const Bf16Gemm *p, const Pair *a, const Pair *b, float *part)
{
    Vec sums[PART_ROWS][PART_VECTORS];
    UNROLLED
    for (int n = 0; n < PART_ROWS * PART_VECTORS; n++)
        sums[n / PART_VECTORS][n % PART_VECTORS] = load(part + n / PART_VECTORS * SQUARE + n % PART_VECTORS * LANES);
    for (int64_t k = 0; k < p->pairs; k++, b += p->b_stride) {
        UNROLLED
        for (int i = 0; i < PART_ROWS; i++) {
            VecBits left = (VecBits){0} + a[i * p->a_stride + k];
            UNROLLED
            for (int j = 0; j < PART_VECTORS; j++)
                sums[i][j] = multiply_add_pairs(left, (VecBits)load((const float *)b + j * LANES), sums[i][j]);
        }
    }
    UNROLLED
    for (int n = 0; n < PART_ROWS * PART_VECTORS; n++)
        store(part + n / PART_VECTORS * SQUARE + n % PART_VECTORS * LANES, sums[n / PART_VECTORS][n % PART_VECTORS]);
}

void PER_UNIT(gemm_bf16)(const Bf16Gemm *p)
{
    Prefetcher ahead = prefetcher_start(&p->prefetch, ceil_div(p->c.rows, PART_ROWS) * ceil_div(p->c.cols, SQUARE));
    for (int64_t row = 0; row < p->c.rows; row += SQUARE) {
        for (int64_t col = 0; col < p->c.cols; col += SQUARE) {
            _Alignas(64) float square[SQUARE * SQUARE];
            const Pair *a = p->a + row * p->a_stride, *b = p->b + col / SQUARE * p->b_panel_step;
            start_square(p, row, col, square);
            for (int64_t i = 0; i < min64(SQUARE, p->c.rows - row); i += PART_ROWS) {
                prefetch_next(&ahead);
                for (int64_t j = 0; j < min64(SQUARE, p->c.cols - col); j += PART_VECTORS * LANES)
                    multiply_part(p, a + i * p->a_stride, b + j, square + i * SQUARE + j);
            }
            finish_square(p, row, col, square);
        }
    }
}
