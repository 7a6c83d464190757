/* OP_MATMUL. Each thread takes a rectangle of c. It packs a block of b, sized to stay in its own cache, and runs the
 * rows of a past it a band at a time; a is packed only if it is transposed. While one band is multiplied, the next is
 * fetched from memory, and during the last few so is the next block of b.
 *
 * A product of few rows, as in decoding, packs nothing: each thread streams its own columns of b.
 *
 * The depth is cut into slices, whose products are added to c in order. Only that cut decides the rounding, and it
 * depends on neither rows nor columns: the rest is free to follow the cache and the thread count. */
#include "backend/cpu/kernels/product.h"

enum {
    BAND_ROWS = 48,
    DEPTH_UNIT = 16,
    FETCHING_ROWS = 2 * BAND_ROWS, /* the last rows of a block, during which the next block of b is fetched */
    MOST_BLOCK_COLS = 512,
    /* A transposed a is packed again for each block of columns, so it takes shallower and wider blocks. */
    MOST_DEPTH = 512,
    MOST_TRANSPOSED_DEPTH = 320,
    MOST_THIN_ROWS = 24,
    READING_ROWS = 8, /* reading b costs about as much as this many rows of a */
};

typedef struct {
    const Call *call;
    bool transpose_a, transpose_b;
    int64_t rows, cols, depth;
    int64_t slice_depth, block_cols;
    int64_t piece_rows, piece_cols;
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
    return patch_of(&plan->call->in[0], plan->transpose_a, box.row, box.rows, box.k, box.depth);
}

static Patch b_of(const Plan *plan, Box box)
{
    return patch_of(&plan->call->in[1], plan->transpose_b, box.k, box.depth, box.col, box.cols);
}

static Patch c_of(const Plan *plan, Box box)
{
    return patch_of(&plan->call->out[0], false, box.row, box.rows, box.col, box.cols);
}

static Patch addend_of(const Plan *plan, Box box)
{
    return box.k > 0 ? c_of(plan, box) : patch_of(&plan->call->in[2], false, box.row, box.rows, box.col, box.cols);
}

static Patch bias_of(const Plan *plan, Box box)
{
    return box.k > 0 ? (Patch){0} : patch_of(&plan->call->in[3], false, 0, 1, box.col, box.cols);
}

/* All but b. */
static Product product_of(const Plan *plan, Box box)
{
    Patch a = a_of(plan, box), addend = addend_of(plan, box), c = c_of(plan, box);
    return (Product){
        .rows = box.rows,
        .cols = box.cols,
        .depth = box.depth,
        .a = a.data,
        .a_row_step = a.stride,
        .a_depth_step = 1,
        .bias = bias_of(plan, box).data,
        .addend = addend.data,
        .addend_stride = addend.stride,
        .c = c.data,
        .c_stride = c.stride,
    };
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

static Box band_of(Box block, int64_t index)
{
    block.row += index * BAND_ROWS;
    block.rows = min64(BAND_ROWS, block.rows - index * BAND_ROWS);
    return block;
}

static void pack_b(const Plan *plan, Box block, float *packed)
{
    Box panel = block;
    for (int64_t j = 0; j < block.cols; j += TILE_COLS) {
        panel.col = block.col + j;
        panel.cols = min64(TILE_COLS, block.cols - j);
        (plan->transpose_b ? transpose_padded : copy_padded)(packed + j * block.depth, TILE_COLS, b_of(plan, panel));
    }
}

/* The rows of `patch` that stand to it as [from, to) does to [0, total). */
static Patch share_of(Patch patch, int64_t from, int64_t to, int64_t total)
{
    int64_t first = patch.rows * max64(from, 0) / total, end = patch.rows * max64(to, 0) / total;
    return patch_of(&patch, false, first, end - first, 0, patch.cols);
}

static void multiply_block(const Plan *plan, Box block, Box next, float *workspace)
{
    float *packed_b = workspace, *packed_a = packed_b + plan->block_cols * plan->slice_depth;
    pack_b(plan, block, packed_b);
    int64_t bands = ceil_div(block.rows, BAND_ROWS), fetching_rows = min64(block.rows, FETCHING_ROWS);
    for (int64_t i = 0; i < bands; i++) {
        Box band = band_of(block, i), next_band = i + 1 < bands ? band_of(block, i + 1) : band_of(next, 0);
        Product product = product_of(plan, band);
        product.b = packed_b;
        product.b_stride = TILE_COLS;
        product.b_panel_step = TILE_COLS * block.depth;
        if (plan->transpose_a) {
            copy_padded(packed_a, BAND_ROWS, a_of(plan, band));
            product.a = packed_a;
            product.a_row_step = 1;
            product.a_depth_step = BAND_ROWS;
        }
        int64_t fetched_rows = i * BAND_ROWS - (block.rows - fetching_rows);
        Patch next_b = share_of(b_of(plan, next), fetched_rows, fetched_rows + band.rows, fetching_rows);
        Patch next_c = c_of(plan, next_band), next_addend = addend_of(plan, next_band);
        if (next_addend.data == next_c.data)
            next_addend = (Patch){0};
        product.upcoming = (Upcoming){{next_b, next_c, next_addend, a_of(plan, next_band)}};
        multiply(&product);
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
    int64_t column_bytes = plan->slice_depth * (int64_t)sizeof(float);
    int64_t cols = min64(plan->call->cache_bytes / 2 / column_bytes, WORKSPACE_BYTES / column_bytes - BAND_ROWS);
    cols = min64(cols, plan->rows <= BAND_ROWS ? ONE_BAND_COLS : MOST_BLOCK_COLS);
    plan->block_cols = max64(cols / TILE_COLS, 1) * TILE_COLS;
}

/* Cuts c into at most `count` pieces of the best shape, and returns the cost of one in multiply-adds per unit of depth.
 * Every piece reads its own rows of a and packs its own columns of b, at about these prices. */
static int64_t cut_pieces(Plan *plan, int64_t count)
{
    int64_t row_price = plan->transpose_a ? 12 : 3, col_price = 16, least = INT64_MAX;
    for (int64_t down = 1; down <= min64(count, ceil_div(plan->rows, TILE_ROWS)); down++) {
        int64_t rows = round_up(ceil_div(plan->rows, down), TILE_ROWS);
        int64_t cols = round_up(ceil_div(plan->cols, count / down), TILE_COLS);
        int64_t cost = rows * cols + rows * row_price * ceil_div(cols, plan->block_cols) + cols * col_price;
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
    int64_t allowed = cut_pieces(plan, threads) * 101 / 100;
    for (int64_t each = 16; each >= 1; each /= 2)
        if (each * cut_pieces(plan, each * threads) <= allowed)
            return;
}

static void plan_packed(Plan *plan, int64_t threads)
{
    size_blocks(plan);
    share_out(plan, threads);
    plan->block_cols = round_up(even_part(plan->piece_cols, plan->block_cols), TILE_COLS);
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
    Tensor addend = call->in[2], bias = call->in[3];
    bias.stride = 0;
    Tensor operands[3] = {addend.data ? addend : bias, addend.data ? bias : addend};
    if (operands[0].data)
        run_add(&(Call){.in = operands, .out = call->out, .attributes = &(Attributes){.scale = 1}, .team = call->team});
    else
        run_fill(&(Call){.out = call->out, .attributes = &(Attributes){.value = 0}, .team = call->team});
}

void run_matmul(const Call *call)
{
    Plan plan = {
        .call = call,
        .transpose_a = call->attributes->matmul.transpose_a,
        .transpose_b = call->attributes->matmul.transpose_b,
        .rows = call->out[0].rows,
        .cols = call->out[0].cols,
    };
    plan.depth = plan.transpose_a ? call->in[0].rows : call->in[0].cols;
    if (plan.rows == 0 || plan.cols == 0 || plan.depth == 0) {
        run_empty_product(call);
        return;
    }
    int64_t slice_depth = even_part(plan.depth, plan.transpose_a ? MOST_TRANSPOSED_DEPTH : MOST_DEPTH);
    plan.slice_depth = round_up(slice_depth, DEPTH_UNIT);
    bool thin = plan.rows <= MOST_THIN_ROWS && !plan.transpose_a;
    (thin ? plan_thin : plan_packed)(&plan, team_size(call->team));
    int64_t pieces = ceil_div(plan.rows, plan.piece_rows) * ceil_div(plan.cols, plan.piece_cols);
    team_run(call->team, pieces, (plan.rows + READING_ROWS) * plan.cols * plan.depth / LANES,
             thin ? run_thin_piece : run_packed_piece, &plan);
}
