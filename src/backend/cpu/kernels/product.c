#include "backend/cpu/kernels/product.h"

enum { LINE_BYTES = 64, LINE_FLOATS = LINE_BYTES / sizeof(float), STEPS_PER_FETCH = 16 };

INLINE void fetch_line(uintptr_t address)
{
    __builtin_prefetch((const void *)address, 0, 2); /* NOLINT(performance-no-int-to-ptr): it may point anywhere */
}

/* Walks through the cache lines of a product's upcoming patches. */
typedef struct {
    uintptr_t line, row_end;
    int64_t pace; /* lines at each fetch */
    const Patch *patch, *patches_end;
    int64_t next_row;
} Lookahead;

static Lookahead plan_lookahead(const Product *p)
{
    const Patch *first = p->upcoming.patches, *end = first + COUNT_OF(p->upcoming.patches);
    int64_t lines = 0;
    for (const Patch *patch = first; patch < end; patch++)
        lines += patch->rows * (patch->cols / LINE_FLOATS + 1);
    int64_t fetches = ceil_div(p->rows, TILE_ROWS) * ceil_div(p->cols, TILE_COLS) * ceil_div(p->depth, STEPS_PER_FETCH);
    return (Lookahead){.pace = fetches > 0 ? ceil_div(lines, fetches) : 0, .patch = first, .patches_end = end};
}

INLINE bool start_next_row(Lookahead *ahead)
{
    for (; ahead->next_row >= ahead->patch->rows; ahead->next_row = 0)
        if (++ahead->patch == ahead->patches_end)
            return false;
    uintptr_t start = (uintptr_t)(ahead->patch->data + ahead->next_row++ * ahead->patch->stride);
    ahead->line = start - start % LINE_BYTES;
    ahead->row_end = start + ahead->patch->cols * sizeof(float);
    return true;
}

INLINE void fetch_ahead(Lookahead *ahead)
{
    for (int64_t i = ahead->pace; i > 0; i--) {
        if (ahead->line >= ahead->row_end && !start_next_row(ahead)) {
            ahead->pace = 0;
            return;
        }
        fetch_line(ahead->line);
        ahead->line += LINE_BYTES;
    }
}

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

INLINE void finish_tile(const Product *p, int64_t row, int64_t col, Vec sums[][TILE_VECTORS], const int rows,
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

INLINE void multiply_tile(const Product *p, Lookahead *ahead, int64_t row, int64_t col, const int rows,
                          const int vectors, int64_t last_lanes)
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
    for (int64_t left = p->depth; left > 0; left -= STEPS_PER_FETCH) {
        fetch_ahead(ahead);
        for (int64_t k = min64(left, STEPS_PER_FETCH); k > 0; k--, a += a_depth_step, b += b_stride) {
            UNROLLED
            for (int i = 0; i < rows; i++) {
                UNROLLED
                for (int j = 0; j < vectors; j++)
                    sums[i][j] = multiply_add(splat(a[i * a_row_step]), load(b + j * LANES), sums[i][j]);
            }
        }
    }
    finish_tile(p, row, col, sums, rows, vectors, last_lanes);
}

INLINE void multiply_strip(const Product *p, Lookahead *ahead, int64_t row, const int rows)
{
    int64_t col = 0, left = p->cols;
    for (; left >= TILE_COLS; col += TILE_COLS, left -= TILE_COLS)
        multiply_tile(p, ahead, row, col, rows, TILE_VECTORS, LANES);
    UNROLLED
    for (int vectors = 1; vectors <= TILE_VECTORS; vectors++)
        if (ceil_div(left, LANES) == vectors)
            multiply_tile(p, ahead, row, col, rows, vectors, left - (vectors - 1) * LANES);
}

/* The unrolled loops make one copy of the tile for each of its sizes. */
void multiply(const Product *product)
{
    Lookahead ahead = plan_lookahead(product);
    int64_t row = 0;
    for (; row + TILE_ROWS <= product->rows; row += TILE_ROWS)
        multiply_strip(product, &ahead, row, TILE_ROWS);
    UNROLLED
    for (int rows = 1; rows < TILE_ROWS; rows++)
        if (product->rows - row == rows)
            multiply_strip(product, &ahead, row, rows);
}

/* The top left of `from`, transposed, with zeros beyond its edges. */
INLINE void load_transposed(Vec square[LANES], const float *from, int64_t stride, int64_t rows, int64_t cols)
{
    UNROLLED
    for (int i = 0; i < LANES; i++)
        square[i] = i < rows ? load_part(from + i * stride, cols) : splat(0);
    transpose(square);
}

INLINE void add_step(const Product *p, int64_t k, Vec b, Vec sums[][TILE_VECTORS], const int rows)
{
    UNROLLED
    for (int i = 0; i < rows; i++)
        sums[i][0] = multiply_add(splat(p->a[i * p->a_row_step + k]), b, sums[i][0]);
}

INLINE void multiply_few_rows(const Product *p, const int rows)
{
    for (int64_t col = 0; col < p->cols; col += LANES) {
        Vec sums[FEW_ROWS][TILE_VECTORS];
        UNROLLED
        for (int i = 0; i < rows; i++)
            sums[i][0] = splat(0);
        const float *b = p->b + col * p->b_stride;
        int64_t k = 0, cols = min64(p->cols - col, LANES);
        for (; cols == LANES && k + LANES <= p->depth; k += LANES) {
            Vec square[LANES];
            load_transposed(square, b + k, p->b_stride, LANES, LANES);
            UNROLLED
            for (int i = 0; i < LANES; i++) {
                fetch_line((uintptr_t)b + ((LANES + i) * p->b_stride + k) * sizeof(float));
                add_step(p, k + i, square[i], sums, rows);
            }
        }
        for (; k < p->depth; k += LANES) {
            float ragged[LANES * LANES];
            Patch corner = {(float *)b + k, cols, min64(p->depth - k, LANES), p->b_stride};
            transpose_padded(ragged, LANES, corner);
            for (int64_t i = 0; i < corner.cols; i++)
                add_step(p, k + i, load(ragged + i * LANES), sums, rows);
        }
        finish_tile(p, 0, col, sums, rows, 1, cols);
    }
}

void multiply_few(const Product *product)
{
    UNROLLED
    for (int rows = 1; rows <= FEW_ROWS; rows++)
        if (product->rows == rows)
            multiply_few_rows(product, rows);
}

void copy_padded(float *to, int64_t stride, Patch from)
{
    int64_t whole = from.cols - from.cols % LANES;
    for (int64_t r = 0; r < from.rows; r++, to += stride) {
        const float *row = from.data + r * from.stride;
        for (int64_t c = 0; c < whole; c += LANES)
            store(to + c, load(row + c));
        if (whole < from.cols)
            store(to + whole, load_few(row + whole, from.cols - whole));
    }
}

INLINE void transpose_square(float *to, int64_t stride, Patch from)
{
    Vec square[LANES];
    load_transposed(square, from.data, from.stride, from.rows, from.cols);
    UNROLLED
    for (int i = 0; i < LANES; i++)
        if (i < from.cols)
            store(to + i * stride, square[i]);
}

void transpose_padded(float *to, int64_t stride, Patch from)
{
    for (int64_t r = 0; r < from.rows; r += LANES) {
        for (int64_t c = 0; c < from.cols; c += LANES) {
            Patch rest = {from.data + r * from.stride + c, from.rows - r, from.cols - c, from.stride};
            if (rest.rows >= LANES && rest.cols >= LANES)
                transpose_square(to + c * stride + r, stride, (Patch){rest.data, LANES, LANES, rest.stride});
            else
                transpose_square(to + c * stride + r, stride, rest);
        }
    }
}
