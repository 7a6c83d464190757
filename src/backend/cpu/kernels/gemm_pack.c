/* Copies of blocks in the layouts that GEMMs read. This is where 16-bit weights become floats. */
#include "backend/cpu/kernels/gemm.h"

INLINE void copy_as(const DType type, float *to, int64_t stride, Patch from)
{
    int64_t whole = from.cols - from.cols % LANES, size = dtype_size(type);
    for (int64_t r = 0; r < from.rows; r++, to += stride) {
        const char *row = (const char *)from.data + r * from.stride * size;
        for (int64_t c = 0; c < whole; c += LANES)
            store(to + c, load_stored(type, row + c * size, LANES));
        if (whole < from.cols)
            store(to + whole, load_stored(type, row + whole * size, from.cols - whole));
    }
}

void copy_padded(float *to, int64_t stride, Patch from)
{
    FOR_STORED_TYPE(from.type, copy_as, to, stride, from);
}

/* Rows a power of two apart crowd each other out of the cache, so each is fetched again just before its use. */
void copy_strips(float *to, Patch from)
{
    enum { LEAD_ROWS = 8 };
    int64_t whole = from.cols - from.cols % TILE_ROWS;
    const float *row = from.data;
    for (int64_t r = 0; r < from.rows; r++, row += from.stride, to += TILE_ROWS) {
        for (int64_t c = 0; c < from.cols + LINE_FLOATS; c += LINE_FLOATS)
            fetch_line_now((uintptr_t)row + (LEAD_ROWS * from.stride + min64(c, from.cols - 1)) * sizeof *row);
        for (int64_t c = 0; c < whole; c += TILE_ROWS)
            memcpy(to + c * from.rows, row + c, TILE_ROWS * sizeof *row);
        if (whole < from.cols)
            memcpy(to + whole * from.rows, row + whole, (from.cols - whole) * sizeof *row);
    }
}

INLINE void transpose_square(const DType type, float *to, int64_t stride, Patch from)
{
    Vec square[LANES];
    load_square(type, square, from);
    transpose(square);
    UNROLLED
    for (int i = 0; i < LANES; i++)
        if (i < from.cols)
            store(to + i * stride, square[i]);
}

static void transpose_corner(float *to, int64_t stride, Patch from)
{
    float widened[LANES * LANES];
    copy_padded(widened, LANES, from);
    transpose_square(TYPE_F32, to, stride, (Patch){widened, from.rows, from.cols, LANES, TYPE_F32});
}

INLINE void transpose_as(const DType type, float *to, int64_t stride, Patch from)
{
    for (int64_t r = 0; r < from.rows; r += LANES) {
        for (int64_t c = 0; c < from.cols; c += LANES) {
            char *corner = (char *)from.data + (r * from.stride + c) * dtype_size(type);
            int64_t rows = min64(from.rows - r, LANES), cols = min64(from.cols - c, LANES);
            if (rows == LANES && cols == LANES)
                transpose_square(type, to + c * stride + r, stride, (Patch){corner, LANES, LANES, from.stride, type});
            else
                transpose_corner(to + c * stride + r, stride, (Patch){corner, rows, cols, from.stride, type});
        }
    }
}

void transpose_padded(float *to, int64_t stride, Patch from)
{
    FOR_STORED_TYPE(from.type, transpose_as, to, stride, from);
}
