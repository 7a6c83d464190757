/* OP_MATMUL. Each thread takes a rectangle of c. It packs a block of b, sized to stay in its own cache, and runs the
 * rows of a past it a band at a time; a is packed only if it is transposed. While one band is multiplied, the next is
 * fetched from memory, and during the last few so is the next block of b.
 *
 * A product of few rows, as in decoding, packs nothing: each thread streams its own columns of b.
 *
 * The depth is cut into slices, whose products are added to c in order. Only that cut decides the rounding, and it
 * depends on neither rows nor columns: the rest is free to follow the cache and the thread count.
 *
 * BF16 operands take the same walk, packed into pairs. Their sums go on from slice to slice, so no cut decides the
 * rounding. If c is BF16 too, they wait in the scratch meanwhile. */
#include "backend/cpu/kernels/pairs.h"
#include "backend/cpu/kernels/product.h"

enum {
    BAND_ROWS = 48,
    FETCHING_ROWS = 2 * BAND_ROWS, /* the last rows of a block, during which the next block of b is fetched */
    MOST_THIN_ROWS = 24,
    READING_ROWS = 8, /* reading b costs about as much as this many rows of a */
};

/* The sizes that suit a kind of product. */
typedef struct {
    int64_t tile_rows, tile_cols, band_rows;
    int64_t depth_unit, most_depth, most_block_cols;
    int64_t row_price, col_price; /* of reading a row of a and of packing a column of b, in multiply-adds */
    int64_t spare_percent;        /* of more work in all, for the sake of more pieces */
} Sizes;

/* By whether the operands are BF16, and whether a is transposed. Then it is packed again for each block of columns, so
 * it takes shallower and wider blocks; and in BF16 taller bands, which are read in runs of several cache lines. */
static const Sizes sizes_by_kind[2][2] = {
    {{TILE_ROWS, TILE_COLS, BAND_ROWS, 16, 512, 512, 3, 16, 1},
     {TILE_ROWS, TILE_COLS, BAND_ROWS, 16, 320, 512, 12, 16, 1}},
    {{SQUARE, SQUARE, SQUARE, SQUARE, 1024, 1024, 48, 80, 10},
     {SQUARE, SQUARE, 4 * SQUARE, SQUARE, 512, 1024, 128, 128, 10}},
};

typedef struct {
    const Call *call;
    bool transpose_a, transpose_b, narrow;
    Sizes sizes;
    int64_t rows, cols, depth;
    int64_t slice_depth, block_cols;
    int64_t piece_rows, piece_cols;
    Tensor sums; /* between slices */
} Plan;

/* A box in the space of the product's terms. */
typedef struct {
    int64_t row, rows;
    int64_t col, cols;
    int64_t k, depth;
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
    return patch_of(&plan->call->in[MATMUL_A], plan->transpose_a, box.row, box.rows, box.k, box.depth);
}

static Patch b_of(const Plan *plan, Box box)
{
    return patch_of(&plan->call->in[MATMUL_B], plan->transpose_b, box.k, box.depth, box.col, box.cols);
}

static Patch part_of(const Tensor *matrix, Box box)
{
    return patch_of(matrix, false, box.row, box.rows, box.col, box.cols);
}

static bool ends_depth(const Plan *plan, Box box)
{
    return box.k + box.depth == plan->depth;
}

static Patch c_of(const Plan *plan, Box box)
{
    return part_of(ends_depth(plan, box) ? &plan->call->out[0] : &plan->sums, box);
}

static Patch addend_of(const Plan *plan, Box box)
{
    return part_of(box.k > 0 ? &plan->sums : &plan->call->in[MATMUL_ADDEND], box);
}

static Patch bias_of(const Plan *plan, Box box)
{
    bool due = plan->narrow ? ends_depth(plan, box) : box.k == 0;
    return due ? patch_of(&plan->call->in[MATMUL_BIAS], false, 0, 1, box.col, box.cols) : (Patch){0};
}

/* Past the piece's last block, it has no rows and no columns. */
static Box block_at(const Plan *plan, Box piece, int64_t col, int64_t k)
{
    int64_t cols = min64(plan->block_cols, piece.col + piece.cols - col);
    return cols > 0 ? (Box){piece.row, piece.rows, col, cols, k, min64(plan->slice_depth, plan->depth - k)} : (Box){0};
}

static Box next_block(const Plan *plan, Box piece, Box block)
{
    if (block.k + block.depth < plan->depth)
        return block_at(plan, piece, block.col, block.k + block.depth);
    return block_at(plan, piece, block.col + block.cols, 0);
}

static Box band_of(const Plan *plan, Box block, int64_t index)
{
    int64_t rows = plan->sizes.band_rows;
    block.row += index * rows;
    block.rows = min64(rows, block.rows - index * rows);
    return block;
}

static void pack_b(const Plan *plan, Box block, void *packed)
{
    if (plan->narrow) {
        pack_right(packed, SQUARE, SQUARE * pairs_in(block.depth), b_of(plan, block), plan->transpose_b);
        return;
    }
    Box panel = block;
    for (int64_t j = 0; j < block.cols; j += TILE_COLS) {
        panel.col = block.col + j;
        panel.cols = min64(TILE_COLS, block.cols - j);
        float *to = (float *)packed + j * block.depth;
        (plan->transpose_b ? transpose_padded : copy_padded)(to, TILE_COLS, b_of(plan, panel));
    }
}

static void multiply_wide_band(const Plan *plan, Box band, float *packed_b, Upcoming upcoming)
{
    Patch a = a_of(plan, band), addend = addend_of(plan, band), c = c_of(plan, band);
    float *packed_a = packed_b + plan->block_cols * plan->slice_depth;
    if (plan->transpose_a)
        copy_strips(packed_a, a);
    multiply(&(Product){
        .rows = band.rows,
        .cols = band.cols,
        .depth = band.depth,
        .a = plan->transpose_a ? packed_a : a.data,
        .a_row_step = plan->transpose_a ? 1 : a.stride,
        .a_depth_step = plan->transpose_a ? TILE_ROWS : 1,
        .a_strip_gap = plan->transpose_a ? TILE_ROWS * (band.depth - 1) : 0,
        .b = packed_b,
        .b_stride = TILE_COLS,
        .b_panel_step = TILE_COLS * band.depth,
        .bias = bias_of(plan, band).data,
        .addend = addend.data,
        .addend_stride = addend.stride,
        .c = c.data,
        .c_stride = c.stride,
        .upcoming = upcoming,
    });
}

static void multiply_narrow_band(const Plan *plan, Box band, Pair *packed_b, Upcoming upcoming)
{
    Pair *packed_a = packed_b + plan->block_cols * pairs_in(plan->slice_depth);
    int64_t pairs = pairs_in(band.depth), stride = pairs | STEP_PAIRS; /* an odd number of lines uses all cache sets */
    Patch a = a_of(plan, band);
    bool is_as_packed = !plan->transpose_a && a.rows % SQUARE == 0 && a.cols % SQUARE == 0 && a.stride % 2 == 0 &&
                        (uintptr_t)a.data % sizeof(Pair) == 0;
    if (!is_as_packed)
        pack_left(packed_a, stride, a, plan->transpose_a);
    plan->call->multiply_pairs(&(PairProduct){
        .pairs = pairs,
        .a = is_as_packed ? a.data : packed_a,
        .a_stride = is_as_packed ? a.stride / 2 : stride,
        .b = packed_b,
        .b_stride = SQUARE,
        .b_panel_step = SQUARE * pairs,
        .start = addend_of(plan, band),
        .bias = bias_of(plan, band).data,
        .c = c_of(plan, band),
        .upcoming = upcoming,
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
        if (plan->narrow) /* it would only crowd out this one */
            next_b = (Patch){0};
        Patch next_c = c_of(plan, next_band), next_addend = addend_of(plan, next_band);
        if (next_addend.data == next_c.data)
            next_addend = (Patch){0};
        Upcoming upcoming = {{next_b, next_c, next_addend, a_of(plan, next_band)}};
        if (plan->narrow)
            multiply_narrow_band(plan, band, workspace, upcoming);
        else
            multiply_wide_band(plan, band, workspace, upcoming);
    }
}

static Box piece_at(const Plan *plan, int64_t number)
{
    int64_t across = ceil_div(plan->cols, plan->piece_cols);
    int64_t row = number / across * plan->piece_rows, col = number % across * plan->piece_cols;
    return (Box){
        row, min64(plan->piece_rows, plan->rows - row), col, min64(plan->piece_cols, plan->cols - col), 0, plan->depth};
}

static void run_packed_piece(const void *context, int64_t number, int member)
{
    const Plan *plan = context;
    Box piece = piece_at(plan, number);
    for (Box block = block_at(plan, piece, piece.col, 0), next; block.cols > 0; block = next) {
        next = next_block(plan, piece, block);
        multiply_block(plan, block, next, team_workspace(plan->call->team, member));
    }
}

static void run_thin_piece(const void *context, int64_t number, int member)
{
    const Plan *plan = context;
    Box piece = piece_at(plan, number);
    multiply_thin(&(ThinProduct){a_of(plan, piece), b_of(plan, piece), c_of(plan, piece), bias_of(plan, piece),
                                 addend_of(plan, piece), plan->transpose_b, plan->slice_depth,
                                 team_workspace(plan->call->team, member)});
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
    int64_t column_bytes = plan->slice_depth * dtype_size(plan->call->in[MATMUL_A].type);
    int64_t cols = min64(plan->call->cache_bytes / 2 / column_bytes, WORKSPACE_BYTES / 2 / column_bytes);
    cols = min64(cols, plan->rows <= BAND_ROWS ? ONE_BAND_COLS : sizes.most_block_cols);
    plan->block_cols = max64(cols / sizes.tile_cols, 1) * sizes.tile_cols;
}

/* Cuts c into at most `count` pieces of the best shape, and returns the cost of one in multiply-adds per unit of depth.
 * Every piece reads its own rows of a and packs its own columns of b. */
static int64_t cut_pieces(Plan *plan, int64_t count)
{
    Sizes sizes = plan->sizes;
    int64_t least = INT64_MAX;
    for (int64_t down = 1; down <= min64(count, ceil_div(plan->rows, sizes.tile_rows)); down++) {
        int64_t rows = round_up(ceil_div(plan->rows, down), sizes.tile_rows);
        int64_t cols = round_up(ceil_div(plan->cols, count / down), sizes.tile_cols);
        int64_t cost = rows * cols + rows * sizes.row_price * ceil_div(cols, plan->block_cols) + cols * sizes.col_price;
        if (cost < least) {
            least = cost;
            plan->piece_rows = rows;
            plan->piece_cols = cols;
        }
    }
    return least;
}

/* Several pieces to a thread let the others make up for a slow one, so they are worth a little more work in all. */
static void share_out(Plan *plan, int64_t threads)
{
    plan->piece_rows = plan->rows;
    plan->piece_cols = plan->cols;
    if (threads == 1)
        return;
    int64_t allowed = cut_pieces(plan, threads) * (100 + plan->sizes.spare_percent) / 100;
    for (int64_t each = 16; each >= 1; each /= 2)
        if (each * cut_pieces(plan, each * threads) <= allowed)
            return;
}

static void plan_packed(Plan *plan, int64_t threads)
{
    size_blocks(plan);
    share_out(plan, threads);
    plan->block_cols = round_up(even_part(plan->piece_cols, plan->block_cols), plan->sizes.tile_cols);
}

/* Streams are the faster the longer they are, so a thread gets several pieces only of a large b. If that is not
 * transposed, the pieces cut its rows, and the sums of all their columns must stay in the cache. */
static void plan_thin(Plan *plan, int64_t threads)
{
    enum { PIECE_ELEMENTS = 1 << 18, MOST_SUMS = 1 << 15 };
    int64_t wanted =
        plan->transpose_b ? plan->cols * plan->depth / PIECE_ELEMENTS : ceil_div(plan->rows * plan->cols, MOST_SUMS);
    plan->piece_rows = plan->rows;
    plan->piece_cols = round_up(ceil_div(plan->cols, round_up(max64(wanted, 1), threads)), LANES);
}

/* A product without terms is its addend and its bias, or zeros. */
static void run_empty_product(const Call *call)
{
    Tensor addend = call->in[MATMUL_ADDEND], bias = call->in[MATMUL_BIAS];
    bias.stride = 0;
    Tensor operands[3] = {addend.data ? addend : bias, addend.data ? bias : addend};
    if (operands[0].data)
        run_add(&(Call){.in = operands, .out = call->out, .attributes = &(Attributes){.scale = 1}, .team = call->team});
    else
        run_fill(&(Call){.out = call->out, .attributes = &(Attributes){.value = 0}, .team = call->team});
}

static int64_t depth_of(const Call *call)
{
    return call->attributes->matmul.transpose_a ? call->in[MATMUL_A].rows : call->in[MATMUL_A].cols;
}

static Sizes sizes_of(const Call *call)
{
    return sizes_by_kind[call->in[MATMUL_A].type == TYPE_BF16][call->attributes->matmul.transpose_a];
}

int64_t matmul_scratch(const Call *call)
{
    const Tensor *c = &call->out[0];
    bool has_slices = depth_of(call) > sizes_of(call).most_depth;
    return c->type == TYPE_BF16 && has_slices ? c->rows * c->cols * (int64_t)sizeof(float) : 0;
}

void run_matmul(const Call *call)
{
    const Tensor *c = &call->out[0];
    bool narrow = call->in[MATMUL_A].type == TYPE_BF16;
    assert(narrow ? call->in[MATMUL_B].type == TYPE_BF16 : c->type == TYPE_F32);
    Plan plan = {
        .call = call,
        .transpose_a = call->attributes->matmul.transpose_a,
        .transpose_b = call->attributes->matmul.transpose_b,
        .narrow = narrow,
        .sizes = sizes_of(call),
        .rows = c->rows,
        .cols = c->cols,
        .depth = depth_of(call),
        .sums = c->type == TYPE_F32 ? *c : dense_matrix(call->scratch, c->rows, c->cols),
    };
    if (plan.rows == 0 || plan.cols == 0 || plan.depth == 0) {
        run_empty_product(call);
        return;
    }
    plan.slice_depth = round_up(even_part(plan.depth, plan.sizes.most_depth), plan.sizes.depth_unit);
    bool thin = plan.rows <= MOST_THIN_ROWS && !plan.transpose_a && !narrow;
    (thin ? plan_thin : plan_packed)(&plan, team_size(call->team));
    int64_t pieces = ceil_div(plan.rows, plan.piece_rows) * ceil_div(plan.cols, plan.piece_cols);
    team_run(call->team, pieces, (plan.rows + READING_ROWS) * plan.cols * plan.depth / LANES,
             thin ? run_thin_piece : run_packed_piece, &plan);
}
