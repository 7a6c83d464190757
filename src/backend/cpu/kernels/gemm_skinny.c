/* GEMMs with a small M, as in decoding, which are bound by reading b. It is walked LANES stored rows at a time. Each
 * square is transposed in registers, if need be, so that a vector holds one k for LANES columns, and is then multiplied
 * by every row of a. */
#include "backend/cpu/kernels/gemm.h"

enum { INTERLEAVED_ROWS = 4, FETCH_AHEAD_BYTES = 512 };

/* With `pairs`, each lane of the square holds two BF16 steps. */
INLINE Vec step_of(const Vec square[LANES], const bool pairs, const int k)
{
    if (!pairs)
        return square[k];
    return (Vec)(k % 2 ? (VecBits)square[k / 2] & 0xffff0000 : (VecBits)square[k / 2] << 16);
}

/* The rows' chains are independent, so several at once hide the latency of each. */
INLINE void add_steps(float *sums, const float *a, int64_t a_stride, const Vec square[LANES], const bool pairs,
                      const int rows)
{
    const int steps = pairs ? 2 * LANES : LANES;
    Vec chains[INTERLEAVED_ROWS];
    UNROLLED
    for (int i = 0; i < rows; i++)
        chains[i] = load(sums + i * LANES);
    UNROLLED
    for (int k = 0; k < steps; k++) {
        UNROLLED
        for (int i = 0; i < rows; i++)
            chains[i] = multiply_add(splat(a[i * a_stride + k]), step_of(square, pairs, k), chains[i]);
    }
    UNROLLED
    for (int i = 0; i < rows; i++)
        store(sums + i * LANES, chains[i]);
}

INLINE void add_square(const DType type, const bool transposed, float *sums, Patch a, Patch b)
{
    Vec square[LANES];
    load_square(type, square, b);
    if (transposed)
        transpose(square);
    int64_t row = 0;
    for (; row + INTERLEAVED_ROWS <= a.rows; row += INTERLEAVED_ROWS)
        add_steps(sums + row * LANES, row_of(&a, row), a.stride, square, false, INTERLEAVED_ROWS);
    for (; row < a.rows; row++)
        add_steps(sums + row * LANES, row_of(&a, row), a.stride, square, false, 1);
}

/* For one row of a, transposing is most of the work, and two squares of BF16 can be transposed as one. */
INLINE void add_two_squares(float *sums, const float *a, const char *b, int64_t stride_bytes)
{
    Vec square[LANES];
    UNROLLED
    for (int i = 0; i < LANES; i++)
        memcpy(&square[i], b + i * stride_bytes, sizeof(Vec));
    transpose(square);
    add_steps(sums, a, 0, square, true, 1);
}

/* The same for what is left at an edge. */
static void add_corner(bool transposed, float *sums, Patch a, Patch b)
{
    float steps[LANES * LANES];
    (transposed ? transpose_padded : copy_padded)(steps, LANES, b);
    for (int64_t row = 0; row < a.rows; row++, sums += LANES) {
        Vec chain = load(sums);
        for (int64_t k = 0; k < (transposed ? b.cols : b.rows); k++)
            chain = multiply_add(splat(row_of(&a, row)[k]), load(steps + k * LANES), chain);
        store(sums, chain);
    }
}

/* Each of the rows is a stream, which goes on LANES rows further down when it ends. Or, if nothing lies between them,
 * the next LANES rows are one stream. That is the faster on AMD's cores, which the narrower vectors are tuned on. */
INLINE void fetch_streams(const char *square, int64_t offset, int64_t row_bytes, int64_t stride_bytes)
{
    int64_t ahead = min64(FETCH_AHEAD_BYTES, row_bytes), step = stride_bytes;
    if (sizeof(Vec) < LINE_BYTES && row_bytes == stride_bytes) {
        ahead = LANES * (row_bytes + offset) - offset;
        step = LINE_BYTES;
    } else if (offset + ahead >= row_bytes) {
        ahead += LANES * stride_bytes - row_bytes;
    }
    UNROLLED
    for (int i = 0; i < LANES; i++)
        fetch_line((uintptr_t)square + ahead + i * step);
}

INLINE void walk(const DType type, const bool transposed, const SkinnyGemm *p)
{
    const Patch a = p->a, b = p->b;
    int64_t size = dtype_size(type), slice_end = 0;
    bool may_pair = type == TYPE_BF16 && transposed && a.rows == 1;
    for (int64_t r = 0; r < b.rows; r += LANES) {
        for (int64_t c = 0, width; c < b.cols; c += width) {
            int64_t k = transposed ? c : r, col = transposed ? r : c;
            int64_t rows = min64(b.rows - r, LANES), cols = min64(b.cols - c, LANES);
            if (k == 0 || k == slice_end)
                slice_end = min64(k + p->k_slice, a.cols);
            char *square = (char *)b.data + (r * b.stride + c) * size;
            float *sums = p->spare + (transposed ? 0 : col * a.rows);
            Patch terms = {row_of(&a, 0) + k, a.rows, LANES, a.stride, TYPE_F32};
            if (c * size % LINE_BYTES == 0)
                fetch_streams(square, c * size, b.cols * size, b.stride * size);
            bool two = may_pair && rows == LANES && k % (2 * LANES) == 0 && k + 2 * LANES <= slice_end;
            width = two ? 2 * LANES : LANES;
            if (two)
                add_two_squares(sums, terms.data, square, b.stride * size);
            else if (__builtin_expect(rows == LANES && cols == LANES, 1))
                add_square(type, transposed, sums, terms, (Patch){square, LANES, LANES, b.stride, type});
            else
                add_corner(transposed, sums, terms, (Patch){square, rows, cols, b.stride, type});
            if (k + width >= slice_end)
                settle(p, sums, col, slice_end <= p->k_slice);
        }
    }
}

void gemm_skinny(const SkinnyGemm *args)
{
    int64_t cols = args->transpose_b ? LANES : round_up(args->c.cols, LANES);
    memset(args->spare, 0, args->a.rows * cols * sizeof(float));
    if (args->transpose_b)
        FOR_STORED_TYPE(args->b.type, walk, true, args);
    else
        FOR_STORED_TYPE(args->b.type, walk, false, args);
}
