/* Sums down columns and over whole tensors, each in an order that the shape fixes. */
#include "backend/cpu/kernels/kernels.h"

enum { COLUMN_RUN = 128, FETCH_AHEAD_ROWS = 8 };

static void column_sums_block(const Call *call, Block block)
{
    typedef double Doubles __attribute__((vector_size(8 * LANES)));
    Doubles sums[COLUMN_RUN / LANES] = {0};
    const Tensor *x = &call->in[COLUMN_SUMS_X];
    const float *addend = call->in[COLUMN_SUMS_ADDEND].data;
    int64_t cols = block.col_end - block.col;
    for (int64_t c = 0; addend && c < cols; c += LANES)
        sums[c / LANES] = __builtin_convertvector(load_part(addend + block.col + c, cols - c), Doubles);
    for (int64_t r = 0; r < x->rows; r++) {
        Row row = row_at(x, r);
        for (int64_t c = 0; c < cols; c += LANES) {
            fetch_line((uintptr_t)row.data + (FETCH_AHEAD_ROWS * x->stride + block.col + c) * dtype_size(x->type));
            sums[c / LANES] += __builtin_convertvector(load_at(row, block.col + c, cols - c), Doubles);
        }
    }
    for (int64_t c = 0; c < cols; c += LANES)
        store_part(row_of(&call->out[0], 0) + block.col + c, cols - c, __builtin_convertvector(sums[c / LANES], Vec));
}

void run_column_sums(const Call *call)
{
    int64_t rows = max64(call->in[COLUMN_SUMS_X].rows, 1); /* without rows there are still zeros to write */
    for_each_block(call, (Partition){rows, call->in[COLUMN_SUMS_X].cols, rows, COLUMN_RUN}, column_sums_block);
}

void sum_columns(ThreadPool *pool, Tensor x, Tensor out)
{
    run_column_sums(&(Call){.in = (Tensor[2]){x}, .out = &out, .pool = pool});
}

INLINE void sum_squares_in(const Call *call, Block band, bool with_margins)
{
    const float *clip = call->in[SQUARES_CLIP].data;
    float scale = clip ? clip[CLIP_SCALE] : 1;
    float *of_columns = with_margins ? row_of(&call->out[SQUARES_OF_COLUMNS], band.index) : NULL;
    if (with_margins)
        memset(of_columns, 0, band.col_end * sizeof(float));
    double total = 0;
    for (int64_t r = band.row; r < band.row_end; r++) {
        const float *row = row_of(&call->in[SQUARES_X], r);
        Sum sum = {0};
        for (int64_t c = 0, left = band.col_end; left > 0; c += LANES, left -= LANES) {
            fetch_beyond(row + c);
            Vec x = load_part(row + c, left) * scale;
            sum_add(&sum, x * x);
            if (with_margins)
                store_part(of_columns + c, left, load_part(of_columns + c, left) + x * x);
        }
        total += sum_total(&sum);
        if (with_margins)
            row_of(&call->out[SQUARES_OF_ROWS], 0)[r] = sum_total(&sum);
    }
    if (call->out[SQUARES_OF_BANDS].data)
        *row_of(&call->out[SQUARES_OF_BANDS], band.index) = total;
}

static void sum_squares_band(const Call *call, Block band)
{
    if (call->out[SQUARES_OF_ROWS].data)
        sum_squares_in(call, band, true);
    else
        sum_squares_in(call, band, false);
}

void run_sum_squares(const Call *call)
{
    for_each_block(call, partition_every(&call->in[SQUARES_X], call->attributes->band_rows), sum_squares_band);
}
