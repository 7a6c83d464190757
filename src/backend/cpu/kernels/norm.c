/* RMS normalisation and its gradient. Each row is read from memory once, and a second time from the cache. */
#include "backend/cpu/kernels/kernels.h"

static void rms_norm_block(const Call *call, Block block)
{
    const float *w = call->in[1].data;
    int64_t cols = block.col_end;
    for (int64_t r = block.row; r < block.row_end; r++) {
        const float *x = row_of(&call->in[0], r);
        float *y = row_of(&call->out[0], r);
        Sum squares = {0};
        for (int64_t c = 0; c < cols; c += LANES) {
            Vec value = load_part(x + c, cols - c);
            sum_add(&squares, value * value);
        }
        float reciprocal = 1 / sqrtf((float)sum_total(&squares) / max64(cols, 1) + call->attributes->epsilon);
        *row_of(&call->out[1], r) = reciprocal;
        for (int64_t c = 0; c < cols; c += LANES)
            store_part(y + c, cols - c, load_part(x + c, cols - c) * reciprocal * load_part(w + c, cols - c));
    }
}

void run_rms_norm(const Call *call)
{
    for_each_block(call, cut_between_rows(&call->in[0]), rms_norm_block);
}

/* Each band of rows sums its share of dw in a row of the scratch. */
static void rms_norm_grad_band(const Call *call, Block band)
{
    const float *w = call->in[2].data;
    int64_t cols = band.col_end;
    float *dw = (float *)call->scratch + band.index * cols;
    memset(dw, 0, cols * sizeof(float));
    for (int64_t r = band.row; r < band.row_end; r++) {
        const float *dy = row_of(&call->in[0], r), *x = row_of(&call->in[1], r),
                    *addend = row_if_present(&call->in[4], r);
        float *dx = row_of(&call->out[0], r), reciprocal = *row_of(&call->in[3], r);
        Sum projection = {0};
        for (int64_t c = 0, left = cols; left > 0; c += LANES, left -= LANES) {
            Vec dy_n = load_part(dy + c, left) * (load_part(x + c, left) * reciprocal);
            store_part(dw + c, left, load_part(dw + c, left) + dy_n);
            sum_add(&projection, dy_n * load_part(w + c, left));
        }
        Vec pull = splat(-reciprocal * ((float)sum_total(&projection) / cols));
        for (int64_t c = 0, left = cols; left > 0; c += LANES, left -= LANES) {
            Vec dn = load_part(dy + c, left) * load_part(w + c, left);
            Vec term = reciprocal * multiply_add(load_part(x + c, left), pull, dn);
            store_part(dx + c, left, addend ? load_part(addend + c, left) + term : term);
        }
    }
}

int64_t rms_norm_grad_scratch(const Call *call)
{
    return min64(call->in[1].rows, MOST_BANDS) * call->in[1].cols * (int64_t)sizeof(float);
}

void run_rms_norm_grad(const Call *call)
{
    Cut cut = cut_into_bands(&call->in[1]);
    if (cut.cols == 0)
        return;
    for_each_block(call, cut, rms_norm_grad_band);
    if (call->out[1].data)
        sum_columns(call->team, dense_matrix(call->scratch, block_count(cut), cut.cols), call->out[1]);
}
