/* Q8_0 weights, which become floats exactly: an int8 times an F16 has 18 significant bits. */
#pragma once

#include "backend/cpu/kernels/gemm.h"

/* Slices of K start at a multiple of Q8_K_UNIT, and a skinny GEMM's columns at a multiple of Q8_COLS. */
enum { Q8_K_UNIT = 64, Q8_COLS = 4 * LANES };

/* x86/matmul_q8.c keeps the scales of a whole panel in half of a thread's workspace. */
enum { MAX_Q8_INTEGER_K = WORKSPACE_BYTES / 2 / sizeof(float) / TILE_COLS * Q8_BLOCK };

/* Some rows and columns of a Q8_0 tensor. The columns are whole vectors. */
typedef struct {
    Patch quants;
    const uint16_t *scales; /* of its first row, from the tensor's column 0 */
    int64_t first_col;
} Q8Patch;

static inline Q8Patch q8_patch(const Tensor *q8, int64_t row, int64_t rows, int64_t col, int64_t cols)
{
    Tensor scales = q8_scales(q8);
    return (Q8Patch){
        {address_in(q8, row, col), rows, cols, q8->stride, TYPE_Q8_0}, (uint16_t *)address_in(&scales, row, 0), col};
}

void q8_copy_row(float *to, const Tensor *q8, int64_t row) SHARED(q8_copy_row);

/* Writes op(b), which has at most TILE_COLS columns, as one of gemm()'s panels. */
void q8_pack_panel(float *to, Q8Patch b, bool transposed) SHARED(q8_pack_panel);

/* gemm_skinny() with `b` for args->b. `spare` has the columns in units of Q8_COLS, instead of vectors. */
void q8_gemm_skinny(const SkinnyGemm *args, Q8Patch b) SHARED(q8_gemm_skinny);
