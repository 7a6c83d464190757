/* A linear layer with Q8_0 weights, c = a b^T, in integers. x86 multiplies pairs of int16 at twice the rate of floats.
 *
 * Each row of a is rounded to int16, with one scale. Its products with a block of 32 weights are summed exactly, and
 * the blocks are then scaled and added in order, in floats. So the bits depend on no blocking, nor on the other rows.
 *
 * b is read in memory order, a panel of TILE_COLS rows at a time. Each block of the panel is transposed in registers,
 * so that a lane holds two weights of one column of c, and is multiplied by a whole band of a's rows. A
 * single row of a does not repay that, and takes dot products. */
#include "backend/cpu/kernels/gemm.h"
#include "base/floats.h"

#if defined(KERNELS_AVX512)
#define INTRINSIC(name) _mm512_##name
typedef __m512i Integers;
#else
#define INTRINSIC(name) _mm256_##name
typedef __m256i Integers;
#endif

enum { BLOCK_PAIRS = Q8_BLOCK / 2, MOST_BAND_ROWS = 144 };

/* 16 bytes from every fourth row. */
INLINE Vec load_quarters(const int8_t *from, int64_t stride)
{
    __m256 low = _mm256_loadu2_m128((const void *)(from + 4 * stride), (const void *)from);
#if defined(KERNELS_AVX512)
    __m256 high = _mm256_loadu2_m128((const void *)(from + 12 * stride), (const void *)(from + 8 * stride));
    return _mm512_insertf32x8(_mm512_castps256_ps512(low), high, 1);
#else
    return low;
#endif
}

/* Turns half a block of LANES rows into column j of `pairs`. Four weights w0 w1 w2 w3 become
 * (w0, w2) and (w1, w3). */
INLINE void load_half_block(Vec pairs[][TILE_VECTORS], const int j, const int8_t *from, int64_t stride)
{
    Vec words[4];
    UNROLLED
    for (int i = 0; i < 4; i++)
        words[i] = load_quarters(from + i * stride, stride);
    transpose_fours(words);
    UNROLLED
    for (int i = 0; i < 4; i++) {
        pairs[2 * i][j] = (Vec)INTRINSIC(maddubs_epi16)(INTRINSIC(set1_epi16)(1), (Integers)words[i]);
        pairs[2 * i + 1][j] = (Vec)INTRINSIC(srai_epi16)((Integers)words[i], 8);
    }
}

/* Some rows of a, as the scratch holds them: the first block of each row, then the second, and so on. */
typedef struct {
    int64_t row, rows;
    float *pairs, *scales;
} Band;

static int64_t band_rows(const Tensor *a)
{
    return round_up(ceil_div(a->rows, ceil_div(a->rows, MOST_BAND_ROWS)), TILE_ROWS);
}

static Band band_at(const Call *call, int64_t index)
{
    const Tensor *a = &call->in[MATMUL_A];
    int64_t rows = band_rows(a), row = index * rows;
    return (Band){row, min64(rows, a->rows - row), (float *)call->scratch + row * a->cols / 2,
                  (float *)call->scratch + a->rows * a->cols / 2 + row};
}

/* Sizes are in the order of their bits, with NaN last, so a row that is not finite gives results that are not. */
static float largest_size(const float *x, int64_t count)
{
    Integers sizes = (Integers)splat(0x1p-100F); /* whose reciprocal is still finite */
    for (int64_t c = 0; c < count; c += LANES)
        sizes = INTRINSIC(max_epi32)(sizes, (Integers)absolute(load(x + c)));
    int32_t largest = 0;
    for (int lane = 0; lane < LANES; lane++)
        largest = (int32_t)max64(largest, ((VecMask)sizes)[lane]);
    return float_of_bits(largest);
}

static void round_rows(const Call *call, Block block)
{
    enum { AS_WEIGHTS_PAIR = _MM_SHUFFLE(3, 1, 2, 0) }; /* in load_half_block() */
    const Tensor *a = &call->in[MATMUL_A];
    for (int64_t r = block.row; r < block.row_end; r++) {
        Band band = band_at(call, r / band_rows(a));
        const float *x = row_of(a, r);
        float largest = largest_size(x, block.col_end), gain = INT16_MAX / largest;
        band.scales[r - band.row] = largest / INT16_MAX;
        float *to = band.pairs + (r - band.row) * BLOCK_PAIRS;
        for (int64_t c = 0; c < block.col_end; c += Q8_BLOCK, to += band.rows * BLOCK_PAIRS) {
            UNROLLED
            for (int i = 0; i < Q8_BLOCK; i += LANES) {
                Vec scaled = load(x + c + i) * gain;
                if (band.rows > 1)
                    scaled = INTRINSIC(permute_ps)(scaled, AS_WEIGHTS_PAIR);
                store_halves(to + i / 2, (VecBits)INTRINSIC(cvtps_epi32)(scaled) & 0xffff);
            }
        }
    }
}

/* Hides a pointer's history. Otherwise the compiler keeps a pointer for each row, and has too few registers. */
#define FORGET(pointer) __asm__("" : "+r"(pointer))

INLINE Vec add_scaled(Vec sum, Vec products, const float *scales)
{
    return multiply_add(__builtin_convertvector((VecMask)products, Vec), load(scales), sum);
}

/* Transposes the scales of some of a panel's rows, into a row of TILE_COLS floats for each block. The last square
 * overlaps the one before, as a partial one is slow. */
INLINE void load_scales(float *to, Patch scales)
{
    if (scales.rows % LANES != 0 || scales.cols < LANES) {
        transpose_padded(to, TILE_COLS, scales);
        return;
    }
    for (int64_t row = 0; row < scales.rows; row += LANES) {
        for (int64_t next = 0; next < scales.cols; next += LANES) {
            int64_t block = min64(next, scales.cols - LANES);
            Vec square[LANES];
            load_square(TYPE_F16, square,
                        (Patch){address_in(&scales, row, block), LANES, LANES, scales.stride, TYPE_F16});
            transpose(square);
            UNROLLED
            for (int i = 0; i < LANES; i++)
                store(to + (block + i) * TILE_COLS + row, square[i]);
        }
    }
}

/* Of `rows` rows of b that are `step` apart. */
INLINE Patch scales_of(const Tensor *b, int64_t row, int64_t rows, int64_t step)
{
    Tensor all = q8_scales(b);
    return (Patch){address_in(&all, row, 0), rows, all.cols, step * all.stride, TYPE_F16};
}

/* `sums` has `width` columns of each of the band's rows. */
static void store_sums(const Call *call, Band band, int64_t col, int64_t width, const float *sums)
{
    const Tensor *bias = &call->in[MATMUL_BIAS], *addend = &call->in[MATMUL_ADDEND], *c = &call->out[0];
    for (int64_t i = 0; i < band.rows; i++) {
        for (int64_t j = col, left = c->cols - col; j < col + width && left > 0; j += LANES, left -= LANES) {
            Vec sum = load(sums + i * width + j - col) * band.scales[i];
            if (bias->data)
                sum += load_part(row_of(bias, 0) + j, left);
            if (addend->data)
                sum += load_part(row_of(addend, band.row + i) + j, left);
            store_part(row_of(c, band.row + i) + j, left, sum);
        }
    }
}

/* Within each 128 bits, the sum of the lanes of x[i] goes to lane i. */
INLINE Integers sums_of_fours(const Integers x[4])
{
    Integers low = INTRINSIC(add_epi32)(INTRINSIC(unpacklo_epi32)(x[0], x[1]), INTRINSIC(unpackhi_epi32)(x[0], x[1]));
    Integers high = INTRINSIC(add_epi32)(INTRINSIC(unpacklo_epi32)(x[2], x[3]), INTRINSIC(unpackhi_epi32)(x[2], x[3]));
    return INTRINSIC(add_epi32)(INTRINSIC(unpacklo_epi64)(low, high), INTRINSIC(unpackhi_epi64)(low, high));
}

/* Lane i gets the dot product of a block of `a` with the block at b + i * stride. */
INLINE Integers dot_products(const float *a, const int8_t *b, int64_t stride)
{
    Integers rows[4], fours[LANES / 4];
    UNROLLED
    for (int i = 0; i < LANES; i++, b += stride) {
#if defined(KERNELS_AVX512)
        rows[i % 4] = _mm512_madd_epi16((Integers)load(a), _mm512_cvtepi8_epi16(_mm256_loadu_si256((const void *)b)));
#else
        Integers low = _mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)b));
        Integers high = _mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)(b + Q8_BLOCK / 2)));
        rows[i % 4] = _mm256_add_epi32(_mm256_madd_epi16((Integers)load(a), low),
                                       _mm256_madd_epi16((Integers)load(a + LANES), high));
#endif
        if (i % 4 == 3)
            fours[i / 4] = sums_of_fours(rows);
    }
#if defined(KERNELS_AVX512)
    Integers low = _mm512_add_epi32(_mm512_shuffle_i32x4(fours[0], fours[1], 0x44),
                                    _mm512_shuffle_i32x4(fours[0], fours[1], 0xee));
    Integers high = _mm512_add_epi32(_mm512_shuffle_i32x4(fours[2], fours[3], 0x44),
                                     _mm512_shuffle_i32x4(fours[2], fours[3], 0xee));
    return _mm512_add_epi32(_mm512_shuffle_i32x4(low, high, 0x88), _mm512_shuffle_i32x4(low, high, 0xdd));
#else
    return _mm256_add_epi32(_mm256_blend_epi32(fours[0], fours[1], 0xf0),
                            _mm256_permute2x128_si256(fours[0], fours[1], 0x21));
#endif
}

/* The band's one row times LANES rows of b that are `step` apart. `scales` is working memory. */
static Vec multiply_row(Band band, const Tensor *b, int64_t row, int64_t step, float *scales)
{
    enum { LEAD_BYTES = 384 };
    Patch halves = scales_of(b, row, LANES, step);
    int64_t row_bytes = b->stride / Q8_BLOCK * (int64_t)sizeof(uint16_t), stride = step * b->stride;
    for (int64_t byte = 2 * row_bytes; byte < 3 * row_bytes; byte += LINE_BYTES)
        for (int lane = 0; lane < LANES; lane++)
            fetch_line((uintptr_t)halves.data + lane * step * row_bytes + byte);
    load_scales(scales, halves);

    const int8_t *quants = (const int8_t *)address_in(b, row, 0);
    Vec sum = splat(0);
    for (int64_t block = 0; block < halves.cols; block++, quants += Q8_BLOCK) {
        FORGET(quants);
        UNROLLED
        for (int i = 0; i < LANES / 2; i++) /* a line holds two blocks */
            fetch_line_now((uintptr_t)quants + (block % 2 * LANES / 2 + i) * stride + LEAD_BYTES);
        Integers products = dot_products(band.pairs + block * BLOCK_PAIRS, quants, stride);
        sum = add_scaled(sum, (Vec)products, scales + block * TILE_COLS);
    }
    return sum;
}

/* With one row of a, reading b is what counts, and memory serves several streams faster than one. So each lane takes
 * its own run of b's rows. */
static void multiply_streams(const Call *call, Band band, int64_t col, int64_t cols, float *workspace)
{
    int64_t run = cols / LANES, width = round_up(cols, LANES);
    float *sums = workspace, *scales = sums + width;
    for (int64_t i = 0; i < run; i++) {
        Vec sum = multiply_row(band, &call->in[MATMUL_B], col + i, run, scales);
        for (int lane = 0; lane < LANES; lane++)
            sums[lane * run + i] = sum[lane];
    }
    for (int64_t i = run * LANES; i < cols; i++)
        sums[i] = multiply_row(band, &call->in[MATMUL_B], col + i, 0, scales)[0];
    store_sums(call, band, col, width, sums);
}

/* One block of a panel, as pairs. */
typedef Vec PanelBlock[BLOCK_PAIRS][TILE_VECTORS];

__attribute__((noinline)) static void load_block(PanelBlock pairs, const int8_t *from, int64_t stride)
{
    UNROLLED
    for (int j = 0; j < TILE_VECTORS; j++, from += LANES * stride) {
        FORGET(from);
        load_half_block(pairs, j, from, stride);
        load_half_block(pairs + BLOCK_PAIRS / 2, j, from + Q8_BLOCK / 2, stride);
    }
}

/* Past the last of `rows`, it repeats that one. */
static void load_partial_block(PanelBlock pairs, const int8_t *from, int64_t stride, int64_t rows)
{
    int8_t padded[TILE_COLS][Q8_BLOCK];
    for (int64_t j = 0; j < TILE_COLS; j++)
        memcpy(padded[j], from + min64(j, rows - 1) * stride, Q8_BLOCK);
    load_block(pairs, (int8_t *)padded, Q8_BLOCK);
}

INLINE void multiply_tile(float *sums, const float *a, PanelBlock b, const float *scales, const int rows)
{
    Vec products[TILE_ROWS][TILE_VECTORS];
    FORGET(b); /* it is to be read from the cache for each tile */
    UNROLLED
    for (int n = 0; n < rows * TILE_VECTORS; n++)
        products[n / TILE_VECTORS][n % TILE_VECTORS] = (Vec)INTRINSIC(madd_epi16)(
            (Integers)broadcast(a + n / TILE_VECTORS * BLOCK_PAIRS), (Integers)b[0][n % TILE_VECTORS]);
    UNROLLED
    for (int k = 1; k < BLOCK_PAIRS; k++) {
        UNROLLED
        for (int i = 0; i < rows; i++)
            multiply_add_int16(products[i], broadcast(a + i * BLOCK_PAIRS + k), (const float *)b[k], TILE_VECTORS);
    }
    UNROLLED
    for (int n = 0; n < rows * TILE_VECTORS; n++)
        store(sums + n * LANES, add_scaled(load(sums + n * LANES), products[n / TILE_VECTORS][n % TILE_VECTORS],
                                           scales + n % TILE_VECTORS * LANES));
}

static void multiply_block(float *sums, const float *a, PanelBlock b, const float *scales, int64_t rows)
{
    for (; rows >= TILE_ROWS; rows -= TILE_ROWS, sums += TILE_ROWS * TILE_COLS, a += TILE_ROWS * BLOCK_PAIRS)
        multiply_tile(sums, a, b, scales, TILE_ROWS);
    UNROLLED
    for (int height = 1; height < TILE_ROWS; height++)
        if (rows == height)
            multiply_tile(sums, a, b, scales, height);
}

INLINE void fetch_results(const Call *call, int64_t row, int64_t col)
{
    const Tensor *addend = &call->in[MATMUL_ADDEND];
    for (int64_t j = col; j < col + TILE_COLS; j += LINE_FLOATS) {
        fetch_line((uintptr_t)row_of(&call->out[0], row) + j * sizeof(float));
        if (addend->data)
            fetch_line((uintptr_t)row_of(addend, row) + j * sizeof(float));
    }
}

/* The next panel follows this one in memory, and is fetched meanwhile. So is this one's part of c. */
static void multiply_panel(const Call *call, Band band, int64_t col, float *workspace)
{
    const Tensor *b = &call->in[MATMUL_B];
    Tensor b_scales = q8_scales(b);
    int64_t cols = min64(TILE_COLS, b->rows - col), stride = b->stride;
    float *sums = memset(workspace, 0, band.rows * TILE_COLS * sizeof *sums), *scales = sums + band.rows * TILE_COLS;
    load_scales(scales, scales_of(b, col, cols, 1));

    const int8_t *quants = (const int8_t *)address_in(b, col, 0);
    uintptr_t next_quants = (uintptr_t)quants + TILE_COLS * stride;
    uintptr_t next_scales = (uintptr_t)address_in(&b_scales, col, 0) + TILE_COLS * b_scales.stride * sizeof(uint16_t);
    for (int64_t block = 0; block < b_scales.cols; block++, quants += Q8_BLOCK) {
        UNROLLED
        for (int byte = 0; byte < TILE_COLS * Q8_BLOCK; byte += LINE_BYTES)
            fetch_line(next_quants + block * TILE_COLS * Q8_BLOCK + byte);
        UNROLLED
        for (size_t byte = 0; byte < TILE_COLS * sizeof(uint16_t); byte += LINE_BYTES)
            fetch_line(next_scales + block * TILE_COLS * sizeof(uint16_t) + byte);
        for (int64_t i = block; i < band.rows; i += b_scales.cols)
            fetch_results(call, band.row + i, col);
        PanelBlock pairs;
        if (cols == TILE_COLS)
            load_block(pairs, quants, stride);
        else
            load_partial_block(pairs, quants, stride, cols);
        multiply_block(sums, band.pairs + block * band.rows * BLOCK_PAIRS, pairs, scales + block * TILE_COLS,
                       band.rows);
    }
    store_sums(call, band, col, TILE_COLS, sums);
}

/* A piece is one band times a range of panels. */
typedef struct {
    const Call *call;
    int64_t panels, parts;
} Plan;

static void run_piece(const void *context, int64_t piece, int worker)
{
    const Plan *plan = context;
    Band band = band_at(plan->call, piece / plan->parts);
    float *workspace = pool_workspace(plan->call->pool, worker);
    int64_t part = piece % plan->parts, col = plan->panels * part / plan->parts * TILE_COLS;
    int64_t end = min64(plan->panels * (part + 1) / plan->parts * TILE_COLS, plan->call->out[0].cols);
    if (band.rows == 1)
        multiply_streams(plan->call, band, col, end - col, workspace);
    for (; band.rows > 1 && col < end; col += TILE_COLS)
        multiply_panel(plan->call, band, col, workspace);
}

/* Longer streams are faster, so a thread gets several pieces only where each is much work. */
void PER_UNIT(matmul_q8)(const Call *call)
{
    enum { READING_ROWS = 4, PIECE_MULTIPLY_ADDS = 1 << 22 }; /* reading b costs about as much as so many rows of a */
    const Tensor *a = &call->in[MATMUL_A], *b = &call->in[MATMUL_B];
    for_each_block(call, partition_rows(a), round_rows);

    int64_t bands = ceil_div(a->rows, band_rows(a)), panels = ceil_div(b->rows, TILE_COLS);
    int64_t work = (a->rows / bands + READING_ROWS) * b->rows * b->cols;
    Plan plan = {call, panels, min64(round_up(ceil_div(work, PIECE_MULTIPLY_ADDS), pool_size(call->pool)), panels)};
    pool_run(call->pool, bands * plan.parts, bands * work / LANES, run_piece, &plan);
}
