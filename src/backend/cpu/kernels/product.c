#include "backend/cpu/kernels/product.h"

INLINE void multiply_tile(const Product *p, int64_t row, int64_t col, const int rows, const int vectors)
{
    const float *a = p->a + row * p->a_row_step, *b = p->b + col / TILE_COLS * p->b_panel_step;
    int64_t a_row_step = p->a_row_step, a_depth_step = p->a_depth_step, b_stride = p->b_stride;
    Vec sums[TILE_ROWS][TILE_VECTORS];
    UNROLLED
    for (int i = 0; i < rows; i++) {
        UNROLLED
        for (int j = 0; j < vectors; j++)
            sums[i][j] = splat(0);
    }
    for (int64_t k = p->depth; k > 0; k--, a += a_depth_step, b += b_stride) {
        UNROLLED
        for (int i = 0; i < rows; i++) {
            UNROLLED
            for (int j = 0; j < vectors; j++)
                sums[i][j] = multiply_add(splat(a[i * a_row_step]), load(b + j * LANES), sums[i][j]);
        }
    }
    const float *addend = p->addend ? p->addend + row * p->addend_stride + col : NULL;
    float *c = p->c + row * p->c_stride + col;
    int64_t addend_stride = p->addend_stride, c_stride = p->c_stride, cols = p->cols - col;
    UNROLLED
    for (int i = 0; i < rows; i++) {
        UNROLLED
        for (int j = 0; j < vectors; j++) {
            int64_t left = j + 1 < vectors ? LANES : cols - j * LANES;
            Vec sum = addend ? load_part(addend + i * addend_stride + j * LANES, left) + sums[i][j] : sums[i][j];
            store_part(c + i * c_stride + j * LANES, left, sum);
        }
    }
}

INLINE void multiply_strip(const Product *p, int64_t row, const int rows)
{
    for (int64_t col = 0; col < p->cols; col += TILE_COLS) {
        int64_t left = p->cols - col;
        if (left > TILE_COLS - LANES)
            multiply_tile(p, row, col, rows, TILE_VECTORS);
        else if (left <= LANES)
            multiply_tile(p, row, col, rows, 1);
        else if (left <= 2 * LANES)
            multiply_tile(p, row, col, rows, 2);
        else
            multiply_tile(p, row, col, rows, TILE_VECTORS - 1);
    }
}

void multiply(const Product *product)
{
    for (int64_t row = 0; row < product->rows; row += TILE_ROWS) {
        switch (product->rows - row) {
        case 1:
            multiply_strip(product, row, 1);
            break;
        case 2:
            multiply_strip(product, row, 2);
            break;
        case 3:
            multiply_strip(product, row, 3);
            break;
        case 4:
            multiply_strip(product, row, 4);
            break;
        case 5:
            multiply_strip(product, row, 5);
            break;
        default:
            multiply_strip(product, row, TILE_ROWS);
        }
    }
}

void copy_padded(float *to, int64_t stride, Patch from)
{
    for (int64_t r = 0; r < from.rows; r++)
        for (int64_t c = 0; c < from.cols; c += LANES)
            store(to + r * stride + c, load_part(from.data + r * from.stride + c, from.cols - c));
}

INLINE void transpose_square(float *to, int64_t stride, Patch from)
{
    Vec square[LANES];
    UNROLLED
    for (int i = 0; i < LANES; i++)
        square[i] = i < from.rows ? load_part(from.data + i * from.stride, from.cols) : splat(0);
    transpose(square);
    UNROLLED
    for (int i = 0; i < LANES; i++)
        if (i < from.cols)
            store(to + i * stride, square[i]);
}

void transpose_padded(float *to, int64_t stride, Patch from)
{
    for (int64_t r = 0; r < from.rows; r += LANES) {
        for (int64_t c = 0; c < from.cols; c += LANES) {
            float *corner = from.data + r * from.stride + c;
            if (r + LANES <= from.rows && c + LANES <= from.cols)
                transpose_square(to + c * stride + r, stride, (Patch){corner, LANES, LANES, from.stride});
            else
                transpose_square(to + c * stride + r, stride,
                                 (Patch){corner, from.rows - r, from.cols - c, from.stride});
        }
    }
}
