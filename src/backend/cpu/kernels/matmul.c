/* OP_MATMUL. */
#include "backend/cpu/kernels/product.h"

enum { DEPTH = 256, BLOCK_COLS = 512, BLOCK_ROWS = 48 };

typedef struct {
    const Call *call;
    int64_t rows, cols, depth;
    int64_t piece_rows, piece_cols;
} Plan;

static void run_piece(const void *context, int64_t piece, int member)
{
    const Plan *plan = context;
    const Call *call = plan->call;
    const Tensor *a = &call->in[0], *b = &call->in[1], *c = &call->out[0];
    int64_t across = ceil_div(plan->cols, plan->piece_cols);
    int64_t row0 = piece / across * plan->piece_rows, col = piece % across * plan->piece_cols;
    int64_t row_end = min64(row0 + plan->piece_rows, plan->rows), cols = min64(plan->piece_cols, plan->cols - col);
    float *packed_b = team_workspace(call->team, member), *packed_a = packed_b + DEPTH * BLOCK_COLS;
    for (int64_t k = 0; k == 0 || k < plan->depth; k += DEPTH) {
        int64_t depth = min64(DEPTH, plan->depth - k);
        for (int64_t j = 0; j < cols && depth > 0; j += TILE_COLS) {
            int64_t width = min64(TILE_COLS, cols - j);
            if (call->attributes->matmul.transpose_b)
                transpose_padded(packed_b + j * depth, TILE_COLS,
                                 (Patch){row_of(b, col + j) + k, width, depth, b->stride});
            else
                copy_padded(packed_b + j * depth, TILE_COLS, (Patch){row_of(b, k) + col + j, depth, width, b->stride});
        }
        const Tensor *addend = k == 0 ? &call->in[2] : c;
        for (int64_t row = row0; row < row_end; row += BLOCK_ROWS) {
            Product p = {.rows = min64(BLOCK_ROWS, row_end - row),
                         .cols = cols,
                         .depth = depth,
                         .a = packed_a,
                         .a_row_step = 1,
                         .a_depth_step = BLOCK_ROWS,
                         .b = packed_b,
                         .b_stride = TILE_COLS,
                         .b_panel_step = TILE_COLS * depth,
                         .addend = addend->data ? row_of(addend, row) + col : NULL,
                         .addend_stride = addend->stride,
                         .c = row_of(c, row) + col,
                         .c_stride = c->stride};
            if (depth > 0 && call->attributes->matmul.transpose_a) {
                copy_padded(packed_a, BLOCK_ROWS, (Patch){row_of(a, k) + row, depth, p.rows, a->stride});
            } else if (depth > 0) {
                p.a = row_of(a, row) + k;
                p.a_row_step = a->stride;
                p.a_depth_step = 1;
            }
            multiply(&p);
        }
    }
}

void run_matmul(const Call *call)
{
    const Tensor *a = &call->in[0], *c = &call->out[0];
    Plan plan = {.call = call,
                 .rows = c->rows,
                 .cols = c->cols,
                 .depth = call->attributes->matmul.transpose_a ? a->rows : a->cols};
    if (plan.rows == 0 || plan.cols == 0)
        return;
    int64_t across = ceil_div(plan.cols, BLOCK_COLS), down = ceil_div(team_size(call->team), across);
    plan.piece_cols = round_up(ceil_div(plan.cols, across), TILE_COLS);
    plan.piece_rows = round_up(ceil_div(plan.rows, down), TILE_ROWS);
    team_run(call->team, ceil_div(plan.rows, plan.piece_rows) * ceil_div(plan.cols, plan.piece_cols),
             plan.rows * plan.cols * plan.depth / LANES, run_piece, &plan);
}
