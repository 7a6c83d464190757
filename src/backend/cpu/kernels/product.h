/* Products of blocks that fit in a core's cache, on one thread: the inside of both OP_MATMUL and attention. */
#pragma once

#include "backend/cpu/kernels/kernels.h"

/* The tile of the result that is held in registers. */
enum { TILE_ROWS = 6, TILE_VECTORS = VECTOR_REGISTERS / 8, TILE_COLS = TILE_VECTORS * LANES };

/* A block of a row-major matrix. */
typedef struct {
    float *data;
    int64_t rows, cols, stride;
} Patch;

/* What a caller will need next. It is fetched a few lines at a time, while the arithmetic leaves memory idle. */
typedef struct {
    Patch patches[4];
} Upcoming;

/* c = a b [+ bias] [+ addend]. Each element is one chain of multiply-adds in order of depth, starting from 0, to which
 * those are added last; so its bits do not depend on its neighbours, or on how the caller cuts rows and columns. */
typedef struct {
    int64_t rows, cols, depth;

    /* Element (i, k) is at a[i * a_row_step + k * a_depth_step]. */
    const float *a;
    int64_t a_row_step, a_depth_step;

    /* Panels of TILE_COLS columns, `b_panel_step` apart. Their rows are read in whole vectors. */
    const float *b;
    int64_t b_stride, b_panel_step;

    const float *bias;   /* one row */
    const float *addend; /* may be c */
    int64_t addend_stride;
    float *c;
    int64_t c_stride;

    Upcoming upcoming;
} Product;

void multiply(const Product *product) SHARED(multiply);

/* The same bits, where b is instead transposed, with rows `b_stride` apart, and a's rows are contiguous. It passes over
 * b once and copies nothing, which is faster for up to FEW_ROWS rows. */
void multiply_few(const Product *product) SHARED(multiply_few);
enum { FEW_ROWS = 8 };

/* Both pad each row that they write with zeros, to a whole number of vectors. */
void copy_padded(float *to, int64_t stride, Patch from) SHARED(copy_padded);
void transpose_padded(float *to, int64_t stride, Patch from) SHARED(transpose_padded);
