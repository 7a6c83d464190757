/* The register tiles of gemm() and gemm_int16(), which differ only in how a step multiplies. */
#pragma once

#include "backend/cpu/kernels/gemm.h"

/* Each fetch breaks the inner loop, so a narrower tile takes more steps between two. */
enum { STEPS_PER_FETCH = 2048 / TILE_COLS };

/* b lies in the second-level cache, and is asked into the first this many steps before its use. */
enum { LEAD_STEPS = 8 };

/* In these two, only `last_lanes` of the last vector in each row are touched. */
INLINE void add_to_tile(Vec sums[][TILE_VECTORS], const float *from, int64_t stride, const int rows, const int vectors,
                        int64_t last_lanes)
{
    UNROLLED
    for (int i = 0; i < rows; i++) {
        UNROLLED
        for (int j = 0; j < vectors; j++)
            sums[i][j] += load_part(from + i * stride + j * LANES, j + 1 < vectors ? LANES : last_lanes);
    }
}

INLINE void finish_tile(const Gemm *p, int64_t row, int64_t col, Vec sums[][TILE_VECTORS], const int rows,
                        const int vectors, int64_t last_lanes)
{
    if (p->bias)
        add_to_tile(sums, p->bias + col, 0, rows, vectors, last_lanes);
    if (p->addend)
        add_to_tile(sums, p->addend + row * p->addend_stride + col, p->addend_stride, rows, vectors, last_lanes);
    int64_t stride = p->c_stride;
    float *c = p->c + row * stride + col;
    UNROLLED
    for (int i = 0; i < rows; i++) {
        UNROLLED
        for (int j = 0; j < vectors; j++)
            store_part(c + i * stride + j * LANES, j + 1 < vectors ? LANES : last_lanes, sums[i][j]);
    }
}

/* One row's share of a step along K. */
INLINE void multiply_row(const bool int16, Vec *sums, Vec a, const float *b, const int vectors)
{
    if (int16) {
        multiply_add_int16(sums, a, b, vectors);
        return;
    }
    UNROLLED
    for (int j = 0; j < vectors; j++)
        sums[j] = multiply_add(a, load(b + j * LANES), sums[j]);
}

INLINE void dequantize_tile(Vec sums[][TILE_VECTORS], const float *a_scales, int64_t a_row_step, const float *b_scales,
                            const int rows, const int vectors)
{
    UNROLLED
    for (int i = 0; i < rows; i++) {
        UNROLLED
        for (int j = 0; j < vectors; j++)
            sums[i][j] = __builtin_convertvector((VecMask)sums[i][j], Vec) * load(b_scales + j * LANES) *
                         a_scales[i * a_row_step];
    }
}

INLINE void multiply_tile(const bool int16, const Gemm *p, Prefetcher *ahead, int64_t row, int64_t col, const int rows,
                          const int vectors, int64_t last_lanes)
{
    const float *a = p->a + row * p->a_row_step + row / TILE_ROWS * p->a_strip_gap;
    const float *b = p->b + col / TILE_COLS * p->b_panel_step;
    int64_t a_row_step = p->a_row_step, a_k_step = p->a_k_step, b_stride = p->b_stride;
    const float *a_scales = a, *b_scales = b;
    a += int16 ? a_k_step : 0;
    b += int16 ? b_stride : 0;
    Vec sums[TILE_ROWS][TILE_VECTORS];
    UNROLLED
    for (int i = 0; i < rows; i++) {
        UNROLLED
        for (int j = 0; j < vectors; j++)
            sums[i][j] = splat(0);
    }
    for (int64_t left = p->k; left > 0; left -= STEPS_PER_FETCH) {
        prefetch_next(ahead);
        for (int64_t k = min64(left, STEPS_PER_FETCH); k > 0; k--, a += a_k_step, b += b_stride) {
            UNROLLED
            for (int j = 0; j < vectors * LANES; j += LINE_FLOATS)
                fetch_line_now((uintptr_t)b + (LEAD_STEPS * b_stride + j) * sizeof *b);
            UNROLLED
            for (int i = 0; i < rows; i++)
                multiply_row(int16, sums[i], broadcast(a + i * a_row_step), b, vectors);
        }
    }
    if (int16)
        dequantize_tile(sums, a_scales, a_row_step, b_scales, rows, vectors);
    finish_tile(p, row, col, sums, rows, vectors, last_lanes);
}

INLINE void multiply_strip(const bool int16, const Gemm *p, Prefetcher *ahead, int64_t row, const int rows)
{
    int64_t col = 0, left = p->n;
    for (; left >= TILE_COLS; col += TILE_COLS, left -= TILE_COLS)
        multiply_tile(int16, p, ahead, row, col, rows, TILE_VECTORS, LANES);
    UNROLLED
    for (int vectors = 1; vectors <= TILE_VECTORS; vectors++)
        if (ceil_div(left, LANES) == vectors)
            multiply_tile(int16, p, ahead, row, col, rows, vectors, left - (vectors - 1) * LANES);
}

/* The unrolled loops make one copy of the tile for each of its sizes. */
INLINE void multiply_tiles(const bool int16, const Gemm *args)
{
    int64_t tiles = ceil_div(args->m, TILE_ROWS) * ceil_div(args->n, TILE_COLS);
    Prefetcher ahead = prefetcher_start(&args->prefetch, tiles * ceil_div(args->k, STEPS_PER_FETCH));
    int64_t row = 0;
    for (; row + TILE_ROWS <= args->m; row += TILE_ROWS)
        multiply_strip(int16, args, &ahead, row, TILE_ROWS);
    UNROLLED
    for (int rows = 1; rows < TILE_ROWS; rows++)
        if (args->m - row == rows)
            multiply_strip(int16, args, &ahead, row, rows);
}
