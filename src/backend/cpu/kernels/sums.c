/* Sums down columns and over whole tensors, each in an order that the shape fixes. */
#include "backend/cpu/kernels/kernels.h"

enum { COLUMN_RUN = 128, FETCH_AHEAD_ROWS = 8, FETCH_AHEAD_BYTES = 4096 };

static void column_sums_block(const Call *call, Block block)
{
    typedef double Doubles __attribute__((vector_size(8 * LANES)));
    Doubles sums[COLUMN_RUN / LANES] = {0};
    const Tensor *x = &call->in[0];
    const float *addend = call->in[1].data;
    int64_t cols = block.col_end - block.col;
    for (int64_t c = 0; addend && c < cols; c += LANES)
        sums[c / LANES] = __builtin_convertvector(load_part(addend + block.col + c, cols - c), Doubles);
    for (int64_t r = 0; r < x->rows; r++) {
        const float *row = row_of(x, r) + block.col;
        for (int64_t c = 0; c < cols; c += LANES) {
            fetch_line((uintptr_t)(row + c) + FETCH_AHEAD_ROWS * x->stride * sizeof(float));
            sums[c / LANES] += __builtin_convertvector(load_part(row + c, cols - c), Doubles);
        }
    }
    for (int64_t c = 0; c < cols; c += LANES)
        store_part(row_of(&call->out[0], 0) + block.col + c, cols - c, __builtin_convertvector(sums[c / LANES], Vec));
}

void run_column_sums(const Call *call)
{
    int64_t rows = max64(call->in[0].rows, 1); /* without rows there are still zeros to write */
    for_each_block(call, (Cut){rows, call->in[0].cols, rows, COLUMN_RUN}, column_sums_block);
}

void sum_columns(Team *team, Tensor x, Tensor out)
{
    run_column_sums(&(Call){.in = (Tensor[2]){x}, .out = &out, .team = team});
}

static void sum_squares_block(const Call *call, Block block)
{
    Sum sum = {0};
    for (int64_t r = block.row; r < block.row_end; r++) {
        const float *row = row_of(&call->in[0], r);
        for (int64_t c = block.col; c < block.col_end; c += LANES) {
            fetch_line((uintptr_t)(row + c) + FETCH_AHEAD_BYTES);
            Vec x = load_part(row + c, block.col_end - c);
            sum_add(&sum, x * x);
        }
    }
    ((double *)call->scratch)[block.index] = sum_total(&sum);
}

int64_t sum_squares_scratch(const Call *call)
{
    return block_count(cut_anywhere(&call->in[0])) * (int64_t)sizeof(double);
}

void run_sum_squares(const Call *call)
{
    Cut cut = cut_anywhere(&call->in[0]);
    for_each_block(call, cut, sum_squares_block);
    *row_of(&call->out[0], 0) = sum_in_order(call->scratch, block_count(cut));
}
