/* Cross-entropy over rows of logits, and its gradient. */
#include "backend/cpu/kernels/functions.h"
#include "backend/cpu/kernels/kernels.h"

static void row_statistics(const float *logits, int64_t cols, int64_t label, LossTerms terms, float *stats)
{
    Vec peaks = splat(-INFINITY);
    for (int64_t c = 0; c < cols; c += LANES)
        peaks = larger(peaks, load_part_or(logits + c, cols - c, -INFINITY));
    float peak = largest_lane(peaks);

    /* A NaN may slip past the peak, but not past this sum. */
    Sum sum = {0};
    for (int64_t c = 0; c < cols; c += LANES) {
        fetch_line((uintptr_t)(logits + c) + cols * sizeof(float)); /* most likely the next row */
        sum_add(&sum, exponential(load_part_or(logits + c, cols - c, -INFINITY) - peak));
    }
    double lse = peak + log(sum_total(&sum));

    bool correct = logits[label] == peak;
    for (int64_t c = 0; correct && c < label; c++)
        correct = logits[c] != peak;

    double z = terms.z_from_max ? lse - peak : lse, loss = lse - logits[label];
    if (terms.smoothing > 0)
        loss += terms.smoothing * (logits[label] - mean_of(logits, cols));
    stats[STAT_LOSS] = loss + terms.z_weight * z * z;
    stats[STAT_Z] = z;
    stats[STAT_LSE] = lse;
    stats[STAT_CORRECT] = correct;
    stats[STAT_COUNTED] = 1;
}

static void cross_entropy_block(const Call *call, Block block)
{
    for (int64_t r = block.row; r < block.row_end; r++) {
        float *stats = row_of(&call->out[0], r);
        int64_t label = integer_at(&call->in[LOSS_LABELS], r);
        assert(label < block.col_end);
        if (label < 0)
            memset(stats, 0, STAT_COUNT * sizeof(float));
        else
            row_statistics(row_of(&call->in[LOSS_LOGITS], r), block.col_end, label, call->attributes->loss, stats);
    }
}

void run_cross_entropy(const Call *call)
{
    for_each_block(call, partition_rows(&call->in[LOSS_LOGITS]), cross_entropy_block);
}

static void cross_entropy_grad_block(const Call *call, Block block)
{
    float scale = *row_of(&call->in[LOSS_SCALE], 0);
    LossTerms terms = call->attributes->loss;
    int64_t cols = block.col_end;
    for (int64_t r = block.row; r < block.row_end && cols > 0; r++) {
        const float *logits = row_of(&call->in[LOSS_LOGITS], r);
        Row stream = row_at(&call->in[LOSS_LOGITS], r), dlogits = row_at(&call->out[0], r);
        float lse = row_of(&call->in[LOSS_STATS], r)[STAT_LSE];
        int64_t label = integer_at(&call->in[LOSS_LABELS], r);
        assert(label < cols);
        if (label < 0) {
            memset(dlogits.data, 0, cols * dtype_size(call->out[0].type));
            continue;
        }
        float z_slope = 2 * terms.z_weight * row_of(&call->in[LOSS_STATS], r)[STAT_Z];
        float gain = scale * (1 + z_slope), spread = scale * terms.smoothing / cols;
        float at_label = gain * expm1f(logits[label] - lse) + scale * (z_slope + terms.smoothing) - spread;
        for (int64_t c = 0; c < cols; c += LANES)
            store_at(dlogits, c, cols - c, gain * exponential(load_at(stream, c, cols - c) - lse) - spread);
        store_at(dlogits, label, 1, splat(at_label));
    }
}

void run_cross_entropy_grad(const Call *call)
{
    for_each_block(call, partition_rows(&call->in[LOSS_LOGITS]), cross_entropy_grad_block);
}
