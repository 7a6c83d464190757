/* RMS and layer normalisation, and their gradients. They differ in whether a row is first `centred` on its mean. Each
 * row is read from memory once, and after that from the cache. */
#include "backend/cpu/kernels/kernels.h"

enum { RECIPROCAL, MEAN };

/* 0 past the end of the row. */
INLINE Vec deviation(const float *x, int64_t left, float mean)
{
    return load_part_or(x, left, mean) - mean;
}

INLINE Vec weights_in_use(const float *w, int64_t left, const bool centred)
{
    Vec given = load_part(w, left);
    return centred ? given : choose(absolute(given) < LEAST_NORM_WEIGHT, splat(LEAST_NORM_WEIGHT), given);
}

INLINE void normalise(const Call *call, Block block, const bool centred)
{
    const float *w = call->in[NORM_WEIGHT].data, *bias = centred ? call->in[NORM_BIAS].data : NULL;
    int64_t cols = block.col_end;
    for (int64_t r = block.row; r < block.row_end; r++) {
        const float *x = row_of(&call->in[NORM_X], r);
        Row y = row_at(&call->out[NORM_Y], r);
        float *stats = row_of(&call->out[NORM_STATS], r);
        float mean = centred ? (float)mean_of(x, cols) : 0;
        Sum squares = {0};
        for (int64_t c = 0; c < cols; c += LANES) {
            Vec value = deviation(x + c, cols - c, mean);
            sum_add(&squares, value * value);
        }
        float reciprocal = 1 / sqrtf((float)sum_total(&squares) / max64(cols, 1) + call->attributes->epsilon);
        stats[RECIPROCAL] = reciprocal;
        if (centred)
            stats[MEAN] = mean;
        for (int64_t c = 0, left = cols; left > 0; c += LANES, left -= LANES) {
            fetch_beyond(x + c);
            Vec value = deviation(x + c, left, mean) * reciprocal * weights_in_use(w + c, left, centred);
            store_at(y, c, left, bias ? value + load_part(bias + c, left) : value);
        }
    }
}

static void rms_norm_block(const Call *call, Block block)
{
    normalise(call, block, false);
}

static void layer_norm_block(const Call *call, Block block)
{
    normalise(call, block, true);
}

void run_rms_norm(const Call *call)
{
    for_each_block(call, partition_rows(&call->in[NORM_X]), rms_norm_block);
}

void run_layer_norm(const Call *call)
{
    for_each_block(call, partition_rows(&call->in[NORM_X]), layer_norm_block);
}

/* Each band of rows sums its share of dw in a row of the scratch. */
INLINE void differentiate(const Call *call, Block band, const bool centred)
{
    const float *w = call->in[NORM_GRAD_WEIGHT].data;
    int64_t cols = band.col_end;
    float *dw = (float *)call->scratch + band.index * cols;
    memset(dw, 0, cols * sizeof(float));
    for (int64_t r = band.row; r < band.row_end; r++) {
        Row dy = row_at(&call->in[NORM_GRAD_DY], r), saved = row_at(&call->in[NORM_GRAD_SAVED], r),
            copy = optional_row_at(&call->out[NORM_GRAD_DX_COPY], r);
        const float *stats = row_of(&call->in[NORM_GRAD_STATS], r);
        const float *addend = row_if_present(&call->in[NORM_GRAD_ADDEND], r);
        float *dx = row_of(&call->out[NORM_GRAD_DX], r), reciprocal = stats[RECIPROCAL],
              mean = centred ? stats[MEAN] : 0;
        Sum projection = {0}, dn_sum = {0};
        for (int64_t c = 0, left = cols; left > 0; c += LANES, left -= LANES) {
            Vec given = load_at(dy, c, left), kept = load_at(saved, c, left); /* dy is 0 past the end of the row */
            Vec dn = centred ? given * load_part(w + c, left) : given;
            sum_add(&projection, dn * (centred ? (kept - mean) * reciprocal : kept));
            if (centred)
                sum_add(&dn_sum, dn);
        }
        Vec pull = splat(-(float)sum_total(&projection) / cols);
        float dn_mean = centred ? (float)sum_total(&dn_sum) / cols : 0;
        for (int64_t c = 0, left = cols; left > 0; c += LANES, left -= LANES) {
            fetch_beyond(dx + c);
            Vec given = load_at(dy, c, left), kept = load_at(saved, c, left),
                weights = weights_in_use(w + c, left, centred);
            Vec n = centred ? (kept - mean) * reciprocal : kept / weights;
            store_part(dw + c, left, load_part(dw + c, left) + given * n);
            Vec term = reciprocal * multiply_add(n, pull, given * weights - dn_mean);
            Vec result = addend ? load_part(addend + c, left) + term : term;
            store_part(dx + c, left, result);
            if (copy.data)
                store_at(copy, c, left, result);
        }
    }
}

static void rms_norm_grad_band(const Call *call, Block band)
{
    differentiate(call, band, false);
}

static void layer_norm_grad_band(const Call *call, Block band)
{
    differentiate(call, band, true);
}

int64_t norm_grad_scratch(const Call *call)
{
    return min64(call->in[NORM_GRAD_SAVED].rows, MOST_BANDS) * call->in[NORM_GRAD_SAVED].cols * (int64_t)sizeof(float);
}

static void run_norm_grad(const Call *call, BlockFunction *band)
{
    Partition partition = partition_bands(&call->in[NORM_GRAD_SAVED]);
    if (partition.cols == 0)
        return;
    for_each_block(call, partition, band);
    if (call->out[NORM_GRAD_DWEIGHT].data)
        sum_columns(call->pool, dense_matrix(call->scratch, block_count(partition), partition.cols),
                    call->out[NORM_GRAD_DWEIGHT]);
}

void run_rms_norm_grad(const Call *call)
{
    run_norm_grad(call, rms_norm_grad_band);
}

void run_layer_norm_grad(const Call *call)
{
    run_norm_grad(call, layer_norm_grad_band);
}
