/* OP_MATMUL, c [M, N] = a [M, K] b [K, N], blocked as in GotoBLAS. Each thread takes a rectangle of c. It packs a block
 * of b that fits its cache, and multiplies it by one band of a's rows at a time; a is packed only if it is transposed.
 * The next band is prefetched meanwhile, and during the last few bands so is the next block of b.
 *
 * With a small M, as in decoding, nothing is packed: each thread streams its columns of b.
 *
 * K is divided into slices, whose results are added to c in order. Only that division decides the rounding, and it
 * depends on neither M nor N, so the rest of the blocking is free to follow the cache size and the thread count.
 *
 * BF16 operands are blocked in the same way, and packed into pairs. Their accumulators carry on from slice to slice, so
 * no blocking affects the rounding. If c is BF16 too, they are kept in the scratch between slices.
 *
 * In int16, each slice of a row of a or a column of b is quantized as it is packed. */
#include "backend/cpu/kernels/gemm.h"
#include "backend/cpu/kernels/gemm_bf16.h"
#include "backend/cpu/kernels/gemm_int16.h"
#include "backend/cpu/kernels/q8.h"

enum {
    BAND_ROWS = 48,
    FETCHING_ROWS = 2 * BAND_ROWS, /* the last rows of a block, during which the next block of b is fetched */
    MAX_SKINNY_ROWS = 24,
    MAX_SKINNY_Q8_ROWS = 8, /* every few rows dequantize b again */
    READING_ROWS = 8,       /* reading b costs about as much as this many rows of a */
};

/* The block sizes for one kind of matmul. */
typedef struct {
    int64_t tile_rows, tile_cols, band_rows;
    int64_t k_unit, max_k_slice, most_block_cols;
    int64_t row_price, col_price; /* of reading a row of a and of packing a column of b, in multiply-adds */
    int64_t spare_percent;        /* of more work in all, for the sake of more pieces */
} Sizes;

/* By the arithmetic, and whether a is transposed. Then it is packed again for each block of columns, so
 * it takes shallower and wider blocks; and in BF16 taller bands, which are read in runs of several cache lines. */
static const Sizes sizes_by_kind[ARITHMETICS][2] = {
    {{TILE_ROWS, TILE_COLS, BAND_ROWS, 16, 512, 512, 3, 16, 1},
     {TILE_ROWS, TILE_COLS, BAND_ROWS, 16, 320, 512, 12, 16, 1}},
    {{SQUARE, SQUARE, SQUARE, SQUARE, 1024, 1024, 48, 80, 10},
     {SQUARE, SQUARE, 4 * SQUARE, SQUARE, 512, 1024, 128, 128, 10}},
    {{TILE_ROWS, TILE_COLS, BAND_ROWS, 16, 512, 512, 12, 24, 1},
     {TILE_ROWS, TILE_COLS, BAND_ROWS, 16, 256, 512, 20, 20, 1}},
};

typedef struct {
    const Call *call;
    bool transpose_a, transpose_b, q8;
    Arithmetic arithmetic;
    Sizes sizes;
    int64_t m, n, k;
    int64_t k_slice, block_cols;
    int64_t piece_rows, piece_cols;
    Tensor sums; /* between slices */
} Plan;

/* A range of each of M, N and K. */
typedef struct {
    int64_t row, rows;
    int64_t col, cols;
    int64_t k, k_count;
} Box;

/* Empty if the operand is absent. */
static Patch patch_of(const Tensor *matrix, bool transposed, int64_t row, int64_t rows, int64_t col, int64_t cols)
{
    if (!matrix->data || rows <= 0 || cols <= 0)
        return (Patch){0};
    if (transposed)
        return (Patch){address_in(matrix, col, row), cols, rows, matrix->stride, matrix->type};
    return (Patch){address_in(matrix, row, col), rows, cols, matrix->stride, matrix->type};
}

static Patch a_of(const Plan *plan, Box box)
{
    return patch_of(&plan->call->in[MATMUL_A], plan->transpose_a, box.row, box.rows, box.k, box.k_count);
}

static Patch b_of(const Plan *plan, Box box)
{
    return patch_of(&plan->call->in[MATMUL_B], plan->transpose_b, box.k, box.k_count, box.col, box.cols);
}

static Q8Patch q8_of(const Plan *plan, Box box)
{
    const Tensor *b = &plan->call->in[MATMUL_B];
    return plan->transpose_b ? q8_patch(b, box.col, box.cols, box.k, box.k_count)
                             : q8_patch(b, box.k, box.k_count, box.col, box.cols);
}

static Patch part_of(const Tensor *matrix, Box box)
{
    return patch_of(matrix, false, box.row, box.rows, box.col, box.cols);
}

static bool is_last_slice(const Plan *plan, Box box)
{
    return box.k + box.k_count == plan->k;
}

static Patch c_of(const Plan *plan, Box box)
{
    return part_of(is_last_slice(plan, box) ? &plan->call->out[0] : &plan->sums, box);
}

static Patch addend_of(const Plan *plan, Box box)
{
    return part_of(box.k > 0 ? &plan->sums : &plan->call->in[MATMUL_ADDEND], box);
}

static Patch bias_of(const Plan *plan, Box box)
{
    bool due = plan->arithmetic == IN_BF16 ? is_last_slice(plan, box) : box.k == 0;
    return due ? patch_of(&plan->call->in[MATMUL_BIAS], false, 0, 1, box.col, box.cols) : (Patch){0};
}

/* Past the piece's last block, it has no rows and no columns. */
static Box block_at(const Plan *plan, Box piece, int64_t col, int64_t k)
{
    int64_t cols = min64(plan->block_cols, piece.col + piece.cols - col);
    return cols > 0 ? (Box){piece.row, piece.rows, col, cols, k, min64(plan->k_slice, plan->k - k)} : (Box){0};
}

static Box next_block(const Plan *plan, Box piece, Box block)
{
    if (block.k + block.k_count < plan->k)
        return block_at(plan, piece, block.col, block.k + block.k_count);
    return block_at(plan, piece, block.col + block.cols, 0);
}

static Box band_of(const Plan *plan, Box block, int64_t index)
{
    int64_t rows = plan->sizes.band_rows;
    block.row += index * rows;
    block.rows = min64(rows, block.rows - index * rows);
    return block;
}

/* The 32-bit words that a packed row of a or column of b takes, but for BF16. */
static int64_t words_in(const Plan *plan, int64_t k_count)
{
    return plan->arithmetic == IN_INT16 ? int16_words(k_count) : k_count;
}

/* The workspace has the block of b, then the band of a, and then room for either on its way to int16. */
static float *room_for_a(const Plan *plan, float *workspace)
{
    return workspace + plan->block_cols * words_in(plan, plan->k_slice);
}

static float *staging_room(const Plan *plan, float *workspace)
{
    return room_for_a(plan, workspace) + BAND_ROWS * (plan->k_slice / 2 + LINE_FLOATS);
}

static void pack_panel(const Plan *plan, Box panel, float *to)
{
    if (plan->q8)
        q8_pack_panel(to, q8_of(plan, panel), plan->transpose_b);
    else
        (plan->transpose_b ? transpose_padded : copy_padded)(to, TILE_COLS, b_of(plan, panel));
}

static void quantize_panel(const Plan *plan, Box panel, float *to, float *staged)
{
    bool is_f32 = plan->call->in[MATMUL_B].type == TYPE_F32;
    int64_t words = int16_words(panel.k_count);
    if (is_f32 && plan->transpose_b) { /* pairs are half as much to transpose */
        quantize_rows(staged, words, b_of(plan, panel));
        transpose_padded(to, TILE_COLS, dense_matrix(staged, panel.cols, words));
    } else {
        pack_panel(plan, panel, staged);
        quantize_columns(to, TILE_COLS, (Patch){staged, panel.k_count, panel.cols, TILE_COLS, TYPE_F32});
    }
}

static void pack_b(const Plan *plan, Box block, void *workspace)
{
    if (plan->arithmetic == IN_BF16) {
        pack_right(workspace, SQUARE, SQUARE * pairs_in(block.k_count), b_of(plan, block), plan->transpose_b);
        return;
    }
    Box panel = block;
    for (int64_t j = 0; j < block.cols; j += TILE_COLS) {
        panel.col = block.col + j;
        panel.cols = min64(TILE_COLS, block.cols - j);
        float *to = (float *)workspace + j * words_in(plan, block.k_count);
        if (plan->arithmetic == IN_INT16)
            quantize_panel(plan, panel, to, staging_room(plan, workspace));
        else
            pack_panel(plan, panel, to);
    }
}

/* A band of a as 32-bit words: in rows, or if a is transposed, in the strips of copy_strips(). */
static Patch pack_a(const Plan *plan, Box band, float *workspace)
{
    Patch a = a_of(plan, band);
    float *packed = room_for_a(plan, workspace);
    int64_t words = words_in(plan, band.k_count);
    if (plan->arithmetic == IN_INT16 && !plan->transpose_a) {
        Patch rows = {packed + LINE_FLOATS - 1, a.rows, words, plan->k_slice / 2 + LINE_FLOATS, TYPE_F32};
        quantize_rows(rows.data, rows.stride, a); /* with the pairs aligned */
        return rows;
    }
    if (plan->arithmetic == IN_INT16) {
        Patch staged = {staging_room(plan, workspace), a.rows, a.cols, BAND_ROWS, TYPE_F32};
        copy_padded(staged.data, staged.stride, a);
        quantize_columns(staged.data, staged.stride, staged);
        a = staged;
        a.rows = words;
    }
    if (plan->transpose_a) {
        copy_strips(packed, a);
        a.data = packed;
    }
    return a;
}

static void multiply_band(const Plan *plan, Box band, float *workspace, PrefetchList prefetch)
{
    bool int16 = plan->arithmetic == IN_INT16;
    int64_t words = words_in(plan, band.k_count);
    Patch a = pack_a(plan, band, workspace), addend = addend_of(plan, band), c = c_of(plan, band);
    (int16 ? plan->call->gemm_int16 : gemm)(&(Gemm){
        .m = band.rows,
        .n = band.cols,
        .k = int16 ? int16_pairs(band.k_count) : band.k_count,
        .a = a.data,
        .a_row_step = plan->transpose_a ? 1 : a.stride,
        .a_k_step = plan->transpose_a ? TILE_ROWS : 1,
        .a_strip_gap = plan->transpose_a ? TILE_ROWS * (words - 1) : 0,
        .b = workspace,
        .b_stride = TILE_COLS,
        .b_panel_step = TILE_COLS * words,
        .bias = bias_of(plan, band).data,
        .addend = addend.data,
        .addend_stride = addend.stride,
        .c = c.data,
        .c_stride = c.stride,
        .prefetch = prefetch,
    });
}

static void multiply_bf16_band(const Plan *plan, Box band, Pair *packed_b, PrefetchList prefetch)
{
    Pair *packed_a = packed_b + plan->block_cols * pairs_in(plan->k_slice);
    int64_t pairs = pairs_in(band.k_count),
            stride = pairs | STEP_PAIRS; /* an odd number of lines uses all cache sets */
    Patch a = a_of(plan, band);
    bool is_as_packed = !plan->transpose_a && a.rows % SQUARE == 0 && a.cols % SQUARE == 0 && a.stride % 2 == 0 &&
                        (uintptr_t)a.data % sizeof(Pair) == 0;
    if (!is_as_packed)
        pack_left(packed_a, stride, a, plan->transpose_a);
    plan->call->gemm_bf16(&(Bf16Gemm){
        .pairs = pairs,
        .a = is_as_packed ? a.data : packed_a,
        .a_stride = is_as_packed ? a.stride / 2 : stride,
        .b = packed_b,
        .b_stride = SQUARE,
        .b_panel_step = SQUARE * pairs,
        .start = addend_of(plan, band),
        .bias = bias_of(plan, band).data,
        .c = c_of(plan, band),
        .prefetch = prefetch,
    });
}

/* The rows of `patch` that stand to it as [from, to) does to [0, total). */
static Patch share_of(Patch patch, int64_t from, int64_t to, int64_t total)
{
    int64_t first = patch.rows * max64(from, 0) / total, end = patch.rows * max64(to, 0) / total;
    return patch_of(&patch, false, first, end - first, 0, patch.cols);
}

static void multiply_block(const Plan *plan, Box block, Box next, void *workspace)
{
    pack_b(plan, block, workspace);
    int64_t bands = ceil_div(block.rows, plan->sizes.band_rows);
    int64_t fetching_rows = min64(block.rows, FETCHING_ROWS);
    for (int64_t i = 0; i < bands; i++) {
        Box band = band_of(plan, block, i);
        Box next_band = i + 1 < bands ? band_of(plan, block, i + 1) : band_of(plan, next, 0);
        int64_t fetched_rows = band.row - block.row - (block.rows - fetching_rows);
        Patch next_b = share_of(b_of(plan, next), fetched_rows, fetched_rows + band.rows, fetching_rows);
        if (plan->arithmetic == IN_BF16) /* it would only crowd out this one */
            next_b = (Patch){0};
        Patch next_c = c_of(plan, next_band), next_addend = addend_of(plan, next_band);
        if (next_addend.data == next_c.data)
            next_addend = (Patch){0};
        PrefetchList prefetch = {{next_b, next_c, next_addend, a_of(plan, next_band)}};
        if (plan->arithmetic == IN_BF16)
            multiply_bf16_band(plan, band, workspace, prefetch);
        else
            multiply_band(plan, band, workspace, prefetch);
    }
}

static Box piece_at(const Plan *plan, int64_t number)
{
    int64_t across = ceil_div(plan->n, plan->piece_cols);
    int64_t row = number / across * plan->piece_rows, col = number % across * plan->piece_cols;
    return (Box){row, min64(plan->piece_rows, plan->m - row), col, min64(plan->piece_cols, plan->n - col), 0, plan->k};
}

static void run_packed_piece(const void *context, int64_t number, int worker)
{
    const Plan *plan = context;
    Box piece = piece_at(plan, number);
    for (Box block = block_at(plan, piece, piece.col, 0), next; block.cols > 0; block = next) {
        next = next_block(plan, piece, block);
        multiply_block(plan, block, next, pool_workspace(plan->call->pool, worker));
    }
}

static void run_skinny_piece(const void *context, int64_t number, int worker)
{
    const Plan *plan = context;
    Box piece = piece_at(plan, number);
    SkinnyGemm args = {
        a_of(plan, piece),      b_of(plan, piece), c_of(plan, piece), bias_of(plan, piece),
        addend_of(plan, piece), plan->transpose_b, plan->k_slice,     pool_workspace(plan->call->pool, worker)};
    if (plan->q8)
        q8_gemm_skinny(&args, q8_of(plan, piece));
    else
        gemm_skinny(&args);
}

/* As few equal parts as will keep each within `most`. */
static int64_t even_part(int64_t whole, int64_t most)
{
    return ceil_div(whole, ceil_div(whole, most));
}

/* A block of b takes half the cache. For one band it is used only once, and then the smaller it is the better. */
static void size_blocks(Plan *plan)
{
    enum { ONE_BAND_COLS = 64 };
    Sizes sizes = plan->sizes;
    int64_t column_bytes = plan->k_slice * (plan->arithmetic == IN_F32 ? 4 : 2);
    int64_t cols = min64(plan->call->cache_bytes / 2 / column_bytes, WORKSPACE_BYTES / 2 / column_bytes);
    cols = min64(cols, plan->m <= BAND_ROWS ? ONE_BAND_COLS : sizes.most_block_cols);
    plan->block_cols = max64(cols / sizes.tile_cols, 1) * sizes.tile_cols;
}

/* Divides c into at most `count` pieces of the best shape, and returns the cost of one in multiply-adds per unit of K.
 * Every piece reads its rows of a and packs its columns of b. Threads that write the same pages of c, slice after
 * slice, also slow each other down by about a sixth on an EPYC. */
static int64_t choose_piece_shape(Plan *plan, int64_t count)
{
    enum { PAGE_FLOATS = 1024 };
    Sizes sizes = plan->sizes;
    int64_t least = INT64_MAX;
    for (int64_t down = 1; down <= min64(count, ceil_div(plan->m, sizes.tile_rows)); down++) {
        int64_t rows = round_up(ceil_div(plan->m, down), sizes.tile_rows);
        int64_t cols = round_up(ceil_div(plan->n, count / down), sizes.tile_cols);
        int64_t cost = rows * cols + rows * sizes.row_price * ceil_div(cols, plan->block_cols) + cols * sizes.col_price;
        if (cols < min64(plan->n, PAGE_FLOATS) && plan->k > plan->k_slice)
            cost += rows * cols / 6;
        if (cost < least) {
            least = cost;
            plan->piece_rows = rows;
            plan->piece_cols = cols;
        }
    }
    return least;
}

/* Several pieces to a thread let the others make up for a slow one, so they are worth a little more work in all. */
static void divide_among_threads(Plan *plan, int64_t threads)
{
    plan->piece_rows = plan->m;
    plan->piece_cols = plan->n;
    if (threads == 1)
        return;
    int64_t allowed = choose_piece_shape(plan, threads) * (100 + plan->sizes.spare_percent) / 100;
    for (int64_t each = 16; each >= 1; each /= 2)
        if (each * choose_piece_shape(plan, each * threads) <= allowed)
            return;
}

static void plan_packed(Plan *plan, int64_t threads)
{
    size_blocks(plan);
    divide_among_threads(plan, threads);
    plan->block_cols = round_up(even_part(plan->piece_cols, plan->block_cols), plan->sizes.tile_cols);
}

/* Longer streams are faster, so a thread gets several pieces only of a large b. If b is not transposed, the
 * accumulators of all of a piece's columns must fit in the cache. */
static void plan_skinny(Plan *plan, int64_t threads)
{
    enum { PIECE_ELEMENTS = 1 << 18, MOST_SUMS = 1 << 15 };
    int64_t wanted = plan->transpose_b ? plan->n * plan->k / PIECE_ELEMENTS : ceil_div(plan->m * plan->n, MOST_SUMS);
    plan->piece_rows = plan->m;
    plan->piece_cols = round_up(ceil_div(plan->n, round_up(max64(wanted, 1), threads)), plan->q8 ? Q8_COLS : LANES);
}

/* With K = 0, the result is the addend plus the bias, or zeros. */
static void run_empty_matmul(const Call *call)
{
    Tensor addend = call->in[MATMUL_ADDEND], bias = call->in[MATMUL_BIAS];
    bias.stride = 0;
    Tensor operands[3] = {addend.data ? addend : bias, addend.data ? bias : addend};
    if (operands[0].data)
        run_add(&(Call){.in = operands, .out = call->out, .attributes = &(Attributes){.scale = 1}, .pool = call->pool});
    else
        run_fill(&(Call){.out = call->out, .attributes = &(Attributes){.value = 0}, .pool = call->pool});
}

static int64_t k_of(const Call *call)
{
    return call->attributes->matmul.transpose_a ? call->in[MATMUL_A].rows : call->in[MATMUL_A].cols;
}

static Sizes sizes_of(const Call *call)
{
    return sizes_by_kind[arithmetic_of(call)][call->attributes->matmul.transpose_a];
}

static bool is_q8_in_integers(const Call *call)
{
    return call->matmul_q8 && call->in[MATMUL_B].type == TYPE_Q8_0 && call->attributes->matmul.transpose_b &&
           !call->attributes->matmul.transpose_a && k_of(call) <= MAX_Q8_INTEGER_K;
}

int64_t matmul_scratch(const Call *call)
{
    if (is_q8_in_integers(call)) /* a in int16, and a scale for each row */
        return call->out[0].rows * (int64_t)(k_of(call) * sizeof(int16_t) + sizeof(float));
    const Tensor *c = &call->out[0];
    bool has_slices = k_of(call) > sizes_of(call).max_k_slice;
    return c->type == TYPE_BF16 && has_slices ? c->rows * c->cols * (int64_t)sizeof(float) : 0;
}

void run_matmul(const Call *call)
{
    const Tensor *c = &call->out[0];
    Arithmetic arithmetic = arithmetic_of(call);
    assert(arithmetic == IN_BF16 ? call->in[MATMUL_B].type == TYPE_BF16 : c->type == TYPE_F32);
    Plan plan = {
        .call = call,
        .transpose_a = call->attributes->matmul.transpose_a,
        .transpose_b = call->attributes->matmul.transpose_b,
        .arithmetic = arithmetic,
        .q8 = call->in[MATMUL_B].type == TYPE_Q8_0,
        .sizes = sizes_of(call),
        .m = c->rows,
        .n = c->cols,
        .k = k_of(call),
        .sums = c->type == TYPE_F32 ? *c : dense_matrix(call->scratch, c->rows, c->cols),
    };
    if (plan.m == 0 || plan.n == 0 || plan.k == 0) {
        run_empty_matmul(call);
        return;
    }
    if (is_q8_in_integers(call)) {
        call->matmul_q8(call);
        return;
    }
    plan.k_slice = round_up(even_part(plan.k, plan.sizes.max_k_slice), plan.q8 ? Q8_K_UNIT : plan.sizes.k_unit);
    bool skinny =
        plan.m <= (plan.q8 ? MAX_SKINNY_Q8_ROWS : MAX_SKINNY_ROWS) && !plan.transpose_a && arithmetic == IN_F32;
    (skinny ? plan_skinny : plan_packed)(&plan, pool_size(call->pool));
    int64_t pieces = ceil_div(plan.m, plan.piece_rows) * ceil_div(plan.n, plan.piece_cols);
    pool_run(call->pool, pieces, (plan.m + READING_ROWS) * plan.n * plan.k / LANES,
             skinny ? run_skinny_piece : run_packed_piece, &plan);
}
