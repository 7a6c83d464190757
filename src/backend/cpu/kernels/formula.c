/* backend/formulas.h, over blocks of rows. */
#include "backend/cpu/kernels/kernels.h"
#include "backend/formulas.h"

static float broadcast_at(const Tensor *x, int64_t row, int64_t col)
{
    return x->data ? row_of(x, x->rows == 1 ? 0 : row)[x->cols == 1 ? 0 : col] : 0;
}

static void map_block(const Call *call, Block block)
{
    const Tensor *a = &call->in[MAP_A], *b = &call->in[MAP_B];
    for (int64_t r = block.row; r < block.row_end; r++)
        for (int64_t c = block.col; c < block.col_end; c++)
            row_of(&call->out[0], r)[c] =
                apply_function(call->attributes->function, broadcast_at(a, r, c), broadcast_at(b, r, c));
}

void run_map(const Call *call)
{
    for_each_block(call, cut_anywhere(&call->out[0]), map_block);
}

static void reduce_rows_block(const Call *call, Block block)
{
    const Tensor *x = &call->in[REDUCE_X];
    for (int64_t r = block.row; r < block.row_end; r++)
        *row_of(&call->out[0], r) = reduce_row(call->attributes->reduction, row_of(x, r), x->cols);
}

void run_reduce_rows(const Call *call)
{
    for_each_block(call, cut_between_rows(&call->out[0]), reduce_rows_block);
}
