/* Q8_0 is taken a tile of op(b) at a time, and dequantized in registers. A tile has several vectors of columns, so that
 * even one row of a has several chains to hide their latency. */
#include "backend/cpu/kernels/q8.h"

/* The steps along K in a tile, if b is transposed and if it is not. A word holds the bytes of WORD_STEPS steps. */
enum { STEPS_ACROSS = Q8_K_UNIT, STEPS_DOWN = 16, WORD_STEPS = 4, MOST_ROWS = 4 };

/* A tile is as wide as one of gemm()'s, except that a single row needs more chains. */
enum { MOST_VECTORS = Q8_COLS / LANES };

/* Past an edge of b it repeats the last row or vector. */
typedef union {
    struct {
        Vec words[STEPS_ACROSS / WORD_STEPS][MOST_VECTORS];
        Vec scales[STEPS_ACROSS / Q8_BLOCK][MOST_VECTORS]; /* for a byte at the top of its word */
    } across;
    struct {
        const int8_t *quants[MOST_VECTORS];
        int64_t stride;
        float scales[MOST_VECTORS][STEPS_DOWN];
    } down;
} Tile;

/* Of LANES rows, at one column. Those past `rows` repeat the last. */
INLINE Vec load_scales(const Q8Patch *b, int64_t row, int64_t rows, int64_t col)
{
    uint64_t stride = (uint64_t)b->quants.stride / Q8_BLOCK;
    const uint16_t *scale = b->scales + row * stride + (uint64_t)(b->first_col + col) / Q8_BLOCK;
    uint16_t halves[LANES];
    UNROLLED
    for (int i = 0; i < LANES; i++, scale += i < rows ? stride : 0)
        halves[i] = *scale;
    return load_f16(halves);
}

/* Vector j of a tile. Transposing words takes a quarter of the shuffles that floats would. */
INLINE void load_vector(Tile *tile, int j, const Q8Patch *b, int64_t row, int64_t rows, int64_t col, int64_t steps)
{
    const Patch *q = &b->quants;
    UNROLLED
    for (int k = 0; k < STEPS_ACROSS; k += Q8_BLOCK)
        if (k < steps)
            tile->across.scales[k / Q8_BLOCK][j] = load_scales(b, row, rows, col + k) * 0x1p-24F;
    UNROLLED
    for (int word = 0; word < STEPS_ACROSS / WORD_STEPS; word += LANES) {
        const int8_t *quants = (const int8_t *)q->data + row * q->stride + col;
        Vec square[LANES];
        if (word * WORD_STEPS >= steps)
            break;
        UNROLLED
        for (int i = 0; i < LANES; i++, quants += i < rows ? q->stride : 0)
            square[i] = load_part((const float *)quants + word, steps / WORD_STEPS - word);
        transpose(square);
        UNROLLED
        for (int i = 0; i < LANES; i++)
            tile->across.words[word + i][j] = square[i];
    }
}

/* Inlined into the loops over tiles, it would keep more addresses than there are registers. */
__attribute__((noinline)) static void load_whole_vector(Tile *restrict tile, int j, const Q8Patch *b, int64_t row,
                                                        int64_t col)
{
    load_vector(tile, j, b, row, LANES, col, STEPS_ACROSS);
}

/* These two return the tile's steps. Here, the rows of the next tiles are fetched as one stream. */
static int64_t load_across(Tile *tile, int vectors, const Q8Patch *b, int64_t row, int64_t col)
{
    const Patch *q = &b->quants;
    int64_t steps = min64(STEPS_ACROSS, q->cols - col), height = vectors * LANES;
    uintptr_t ahead = (uintptr_t)q->data - b->first_col + (row + height) * q->stride + (b->first_col + col) * height;
    for (int j = 0; j < vectors; j++, row += LANES) {
        UNROLLED
        for (int i = 0; i < LANES; i++, ahead += STEPS_ACROSS)
            fetch_line(ahead);
        if (steps == STEPS_ACROSS && row + LANES <= q->rows)
            load_whole_vector(tile, j, b, row, col);
        else
            load_vector(tile, j, b, min64(row, q->rows - 1), q->rows - row, col, steps);
    }
    return steps;
}

static int64_t load_down(Tile *tile, int vectors, const Q8Patch *b, int64_t row, int64_t col)
{
    const Patch *q = &b->quants;
    const int8_t *quants = (const int8_t *)q->data + row * q->stride;
    int64_t steps = min64(STEPS_DOWN, q->rows - row);
    for (int i = 0; col % LINE_BYTES == 0 && i < STEPS_DOWN; i++)
        fetch_line((uintptr_t)quants + (STEPS_DOWN + i) * q->stride + col);
    tile->down.stride = q->stride;
    for (int j = 0; j < vectors; j++) {
        int64_t first = min64(col + j * LANES, q->cols - LANES);
        tile->down.quants[j] = quants + first;
        for (int i = 0; j * LANES % Q8_BLOCK == 0 && i < steps; i += LANES)
            store(tile->down.scales[j * LANES / Q8_BLOCK] + i, steps == STEPS_DOWN
                                                                   ? load_scales(b, row + i, LANES, first)
                                                                   : load_scales(b, row + i, steps - i, first));
    }
    return steps;
}

/* From (k, col) of op(b) on. */
INLINE int64_t load_tile(const bool transposed, Tile *tile, int vectors, const Q8Patch *b, int64_t k, int64_t col)
{
    return transposed ? load_across(tile, vectors, b, col, k) : load_down(tile, vectors, b, k, col);
}

/* Vector j of step k + byte. If b is transposed, k is a word's first step; otherwise `byte` is 0. */
INLINE Vec weights_at(const bool transposed, const Tile *tile, uint64_t k, const int byte, const int j)
{
    if (!transposed)
        return load_int8(tile->down.quants[j] + k * tile->down.stride) * tile->down.scales[j * LANES / Q8_BLOCK][k];
    VecBits top = (VecBits)tile->across.words[k / WORD_STEPS][j] << (24 - 8 * byte) & 0xff000000;
    return __builtin_convertvector((VecMask)top, Vec) * tile->across.scales[k / Q8_BLOCK][j];
}

void q8_copy_row(float *to, const Tensor *q8, int64_t row)
{
    Q8Patch from = q8_patch(q8, row, 1, 0, q8->cols);
    for (int64_t c = 0; c < q8->cols; c += LANES)
        store(to + c, load_int8((const int8_t *)from.quants.data + c) * load_scales(&from, 0, 1, c));
}

INLINE void pack_panel(const bool transposed, float *to, const Q8Patch *b)
{
    const int bytes = transposed ? WORD_STEPS : 1;
    Tile tile;
    for (int64_t first = 0, steps; first < (transposed ? b->quants.cols : b->quants.rows); first += steps) {
        steps = load_tile(transposed, &tile, TILE_VECTORS, b, first, 0);
        for (int64_t k = 0; k < steps; k += bytes) {
            UNROLLED
            for (int i = 0; i < bytes * TILE_VECTORS; i++, to += LANES)
                store(to, weights_at(transposed, &tile, k, i / TILE_VECTORS, i % TILE_VECTORS));
        }
    }
}

void q8_pack_panel(float *to, Q8Patch b, bool transposed)
{
    transposed ? pack_panel(true, to, &b) : pack_panel(false, to, &b);
}

/* The sums of each vector of columns lie together, as settle() takes them. */
INLINE void add_rows(const bool transposed, const int vectors, float *sums, Patch a, int64_t row, const Tile *tile,
                     const int rows)
{
    const int bytes = transposed ? WORD_STEPS : 1;
    Vec chains[MOST_ROWS][MOST_VECTORS];
    UNROLLED
    for (int i = 0; i < rows * vectors; i++)
        chains[i % rows][i / rows] = load(sums + (i / rows * a.rows + row + i % rows) * LANES);
    for (int64_t k = 0; k < a.cols; k += bytes) {
        UNROLLED
        for (int n = 0; n < bytes * vectors; n++) {
            int byte = n / vectors, j = n % vectors;
            Vec weights = weights_at(transposed, tile, k, byte, j);
            UNROLLED
            for (int i = 0; i < rows; i++)
                chains[i][j] = multiply_add(splat(row_of(&a, row + i)[k + byte]), weights, chains[i][j]);
        }
    }
    UNROLLED
    for (int i = 0; i < rows * vectors; i++)
        store(sums + (i / rows * a.rows + row + i % rows) * LANES, chains[i % rows][i / rows]);
}

INLINE void add_tile(const bool transposed, const int vectors, const SkinnyGemm *p, const Q8Patch *b, int64_t k,
                     int64_t col)
{
    Tile tile;
    Patch a = {row_of(&p->a, 0) + k, p->a.rows, load_tile(transposed, &tile, vectors, b, k, col), p->a.stride,
               TYPE_F32};
    float *sums = p->spare + (transposed ? 0 : col * a.rows);
    if (vectors > TILE_VECTORS) {
        add_rows(transposed, vectors, sums, a, 0, &tile, 1);
        return;
    }
    int64_t row = 0;
    for (; row + MOST_ROWS <= a.rows; row += MOST_ROWS)
        add_rows(transposed, vectors, sums, a, row, &tile, MOST_ROWS);
    UNROLLED
    for (int rows = 1; rows < MOST_ROWS; rows++)
        if (a.rows - row == rows)
            add_rows(transposed, vectors, sums, a, row, &tile, rows);
}

/* b is read in memory order: a panel of columns at a time if it is transposed, and otherwise all of them together. */
INLINE void walk(const bool transposed, const int vectors, const SkinnyGemm *p, const Q8Patch *b)
{
    int64_t width = transposed ? vectors * LANES : round_up(p->c.cols, vectors * LANES);
    for (int64_t first = 0; first < p->c.cols; first += width) {
        for (int64_t slice = 0; slice < p->a.cols; slice += p->k_slice) {
            memset(p->spare, 0, p->a.rows * width * sizeof(float));
            for (int64_t k = slice; k < min64(slice + p->k_slice, p->a.cols);
                 k += transposed ? STEPS_ACROSS : STEPS_DOWN)
                for (int64_t col = first; col < first + width; col += vectors * LANES)
                    add_tile(transposed, vectors, p, b, k, col);
            for (int64_t col = first; col < min64(first + width, p->c.cols); col += LANES)
                settle(p, p->spare + (col - first) * p->a.rows, col, slice == 0);
        }
    }
}

void q8_gemm_skinny(const SkinnyGemm *args, Q8Patch b)
{
    if (args->a.rows == 1)
        args->transpose_b ? walk(true, MOST_VECTORS, args, &b) : walk(false, MOST_VECTORS, args, &b);
    else
        args->transpose_b ? walk(true, TILE_VECTORS, args, &b) : walk(false, TILE_VECTORS, args, &b);
}
