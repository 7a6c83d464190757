/* Copies of blocks in the layouts that BF16 GEMMs read. */
#include "backend/cpu/kernels/gemm_bf16.h"

/* Which neighbours make a pair. */
typedef enum { ACROSS, DOWN } Pairing;

/* In the high half of each lane, with zeros beyond the edges. Of F32, the low half is left over from rounding, which
 * takes halves away from 0 since that is quicker. */
INLINE VecBits load_high(const DType type, const Patch *from, int64_t row, int64_t col, const bool whole)
{
    if (!whole && (row >= from->rows || col >= from->cols))
        return (VecBits){0};
    const char *address = (const char *)from->data + (row * from->stride + col) * dtype_size(type);
    VecBits bits = (VecBits)load_stored(type, address, whole ? LANES : from->cols - col);
    return type == TYPE_F32 ? bits + 0x8000 : bits;
}

/* The vector at (row, col) in the matrix of pairs. */
INLINE Vec load_pairs(const DType type, const Pairing pairing, const Patch *from, int64_t row, int64_t col,
                      const bool whole)
{
    if (pairing == DOWN) {
        VecBits first = load_high(type, from, 2 * row, col, whole);
        return (Vec)(first >> 16 | (load_high(type, from, 2 * row + 1, col, whole) & 0xffff0000));
    }
    if (type == TYPE_BF16 && whole)
        return load((const float *)((const uint16_t *)from->data + row * from->stride + 2 * col));
    return high_halves(load_high(type, from, row, 2 * col, whole), load_high(type, from, row, 2 * col + LANES, whole));
}

/* One square. */
INLINE void pack_square(const DType type, const Pairing pairing, const bool transposed, Pair *to, int64_t stride,
                        Patch from, const bool whole)
{
    const int rows = pairing == DOWN ? STEP_PAIRS : SQUARE, cols = pairing == DOWN ? SQUARE : STEP_PAIRS;
    for (int r = 0; r < rows; r += transposed ? LANES : 1) {
        UNROLLED
        for (int c = 0; c < cols; c += LANES) {
            if (!transposed) {
                store((float *)to + r * stride + c, load_pairs(type, pairing, &from, r, c, whole));
                continue;
            }
            Vec vectors[LANES];
            UNROLLED
            for (int i = 0; i < LANES; i++)
                vectors[i] = load_pairs(type, pairing, &from, r + i, c, whole);
            transpose(vectors);
            UNROLLED
            for (int i = 0; i < LANES; i++)
                store((float *)to + (c + i) * stride + r, vectors[i]);
        }
    }
}

/* The square at (row, col) goes to to + row / SQUARE * row_step + col / SQUARE * col_step. */
typedef struct {
    Pair *to;
    int64_t stride, row_step, col_step;
} Places;

INLINE void pack(const DType type, const Pairing pairing, const bool transposed, Places places, Patch from)
{
    for (int64_t row = 0; row < from.rows; row += SQUARE) {
        Pair *to = places.to + row / SQUARE * places.row_step;
        for (int64_t col = 0; col < from.cols; col += SQUARE, to += places.col_step) {
            char *corner = (char *)from.data + (row * from.stride + col) * dtype_size(type);
            Patch square = {corner, from.rows - row, from.cols - col, from.stride, type};
            for (int64_t r = SQUARE; type == TYPE_BF16 && r < min64(2 * SQUARE, square.rows); r++)
                fetch_line((uintptr_t)corner + r * from.stride * dtype_size(type)); /* the square below */
            if (square.rows >= SQUARE && square.cols >= SQUARE)
                pack_square(type, pairing, transposed, to, places.stride, square, true);
            else
                pack_square(type, pairing, transposed, to, places.stride, square, false);
        }
    }
}

void pack_left(Pair *to, int64_t stride, Patch from, bool transposed)
{
    Places plain = {to, stride, SQUARE * stride, STEP_PAIRS};
    if (transposed)
        pack(TYPE_BF16, DOWN, true, (Places){to, stride, STEP_PAIRS, SQUARE * stride}, from);
    else if (from.type == TYPE_BF16)
        pack(TYPE_BF16, ACROSS, false, plain, from);
    else
        pack(TYPE_F32, ACROSS, false, plain, from);
}

void pack_right(Pair *to, int64_t stride, int64_t panel_step, Patch from, bool transposed)
{
    Places plain = {to, stride, STEP_PAIRS * stride, panel_step};
    if (transposed)
        pack(TYPE_BF16, ACROSS, true, (Places){to, stride, panel_step, STEP_PAIRS * stride}, from);
    else if (from.type == TYPE_BF16)
        pack(TYPE_BF16, DOWN, false, plain, from);
    else
        pack(TYPE_F32, DOWN, false, plain, from);
}
