/* Single-threaded GEMMs on blocks that fit in a core's cache: the inner kernels of OP_MATMUL and of attention. */
#pragma once

#include "backend/cpu/kernels/prefetch.h"

typedef enum { IN_F32, IN_BF16, IN_INT16, ARITHMETICS } Arithmetic;

/* Of a matmul or attention. */
static inline Arithmetic arithmetic_of(const Call *call)
{
    return call->in[0].type == TYPE_BF16 ? IN_BF16 : call->attributes->int16 ? IN_INT16 : IN_F32;
}

/* The tile of the result that is held in registers. */
enum { TILE_ROWS = 6, TILE_VECTORS = VECTOR_REGISTERS / 8, TILE_COLS = TILE_VECTORS * LANES };
enum { LINE_FLOATS = LINE_BYTES / sizeof(float) };

/* c = a b [+ bias] [+ addend]. Each element is one chain of multiply-adds along K, from 0, and the bias and addend come
 * last. So its bits do not depend on how the caller blocks M and N. */
struct Gemm {
    int64_t m, n, k;

    /* Element (i, k) is at a[i * a_row_step + k * a_k_step + i / TILE_ROWS * a_strip_gap]. */
    const float *a;
    int64_t a_row_step, a_k_step, a_strip_gap;

    /* Panels of TILE_COLS columns, `b_panel_step` apart. Their rows are read in whole vectors. */
    const float *b;
    int64_t b_stride, b_panel_step;

    const float *bias;   /* one row */
    const float *addend; /* may be c */
    int64_t addend_stride;
    float *c;
    int64_t c_stride;

    PrefetchList prefetch;
};

void gemm(const Gemm *args) SHARED(gemm);

/* c = a op(b) [+ bias] [+ addend], for a small M. It reads b, of any type, once and in memory order, and packs nothing.
 * The bits are those of one gemm() for each slice of K, each adding to the one before. */
typedef struct {
    Patch a, b, c, bias, addend;
    bool transpose_b;
    int64_t k_slice; /* a multiple of LANES, or all of K */
    float *spare;    /* for a's rows times c's columns in whole vectors; or times one vector, if b is transposed */
} SkinnyGemm;

void gemm_skinny(const SkinnyGemm *args) SHARED(gemm_skinny);

/* Moves the sums of a slice, a vector for each row, into c from `col` on, and clears them. */
static inline void settle(const SkinnyGemm *p, float *sums, int64_t col, bool first_slice)
{
    const Patch *addend = first_slice ? &p->addend : &p->c;
    int64_t left = p->c.cols - col;
    for (int64_t row = 0; row < p->c.rows; row++, sums += LANES) {
        Vec sum = load(sums);
        if (first_slice && p->bias.data)
            sum += load_part(row_of(&p->bias, 0) + col, left);
        if (addend->data)
            sum += load_part(row_of(addend, row) + col, left);
        store_part(row_of(&p->c, row) + col, left, sum);
        store(sums, splat(0));
    }
}

/* Both take any floating type, and pad each row that they write with zeros, to a whole number of vectors. */
void copy_padded(float *to, int64_t stride, Patch from) SHARED(copy_padded);
void transpose_padded(float *to, int64_t stride, Patch from) SHARED(transpose_padded);

/* Packs floats into strips of TILE_ROWS columns, one whole strip after another. */
void copy_strips(float *to, Patch from) SHARED(copy_strips);

/* The top left of `from`, with zeros beyond its edges. */
INLINE void load_square(const DType type, Vec square[LANES], Patch from)
{
    const char *row = from.data;
    UNROLLED
    for (int i = 0; i < LANES; i++)
        square[i] = i < from.rows ? load_stored(type, row + i * from.stride * dtype_size(type), from.cols) : splat(0);
}
