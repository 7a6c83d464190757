/* Cross-entropy over rows of logits, and its gradient. */
#include "backend/cpu/kernels/functions.h"
#include "backend/cpu/kernels/kernels.h"
#include "backend/formulas.h"

typedef struct {
    float peak;
    double mass; /* the sum of exp(logit - peak) */
    bool has_label, correct;
} Scan;

static Scan scan_row(const float *logits, int64_t cols, int64_t label)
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

    bool has_label = label >= 0 && label < cols, correct = has_label && logits[label] == peak;
    for (int64_t c = 0; correct && c < label; c++)
        correct = logits[c] != peak;
    return (Scan){peak, sum_total(&sum), has_label, correct};
}

static void row_statistics(const float *logits, int64_t cols, int64_t label, LossTerms terms, float *stats)
{
    Scan scan = scan_row(logits, cols, label);
    double lse = scan.peak + log(scan.mass);
    double z = terms.z_from_max ? lse - scan.peak : lse, loss = lse - logits[label];
    if (terms.smoothing > 0)
        loss += terms.smoothing * (logits[label] - mean_of(logits, cols));
    stats[STAT_LOSS] = loss + terms.z_weight * z * z;
    stats[STAT_Z] = z;
    stats[STAT_LSE] = lse;
    stats[STAT_CORRECT] = scan.correct;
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

static void summarize_block(const Call *call, Block block)
{
    LossTerms terms = call->attributes->loss;
    int64_t cols = block.col_end;
    for (int64_t r = block.row; r < block.row_end; r++) {
        float *summary = memset(row_of(&call->out[0], r), 0, SUMMARY_COUNT * sizeof(float));
        const float *logits = row_of(&call->in[LOSS_LOGITS], r);
        int64_t label = integer_at(&call->in[LOSS_LABELS], r);
        if (label < 0)
            continue;
        Scan scan = scan_row(logits, cols, label - terms.first_id);
        summary[SUMMARY_PEAK] = scan.peak;
        summary[SUMMARY_MASS] = scan.mass;
        summary[SUMMARY_SUM] = terms.smoothing > 0 ? mean_of(logits, cols) * cols : 0;
        summary[SUMMARY_TARGET] = scan.has_label ? logits[label - terms.first_id] : 0;
        summary[SUMMARY_CORRECT] = scan.correct;
    }
}

void run_summarize_logits(const Call *call)
{
    for_each_block(call, partition_rows(&call->in[LOSS_LOGITS]), summarize_block);
}

static void merge_block(const Call *call, Block block)
{
    for (int64_t r = block.row; r < block.row_end; r++)
        merge_summaries(row_of(&call->in[LOSS_LOGITS], r), block.col_end, integer_at(&call->in[LOSS_LABELS], r),
                        call->attributes->loss, row_of(&call->out[0], r));
}

void run_merge_summaries(const Call *call)
{
    for_each_block(call, partition_rows(&call->in[LOSS_LOGITS]), merge_block);
}

static void cross_entropy_grad_block(const Call *call, Block block)
{
    float scale = *row_of(&call->in[LOSS_SCALE], 0);
    LossTerms terms = call->attributes->loss;
    int64_t cols = block.col_end, vocabulary = terms.vocabulary ? terms.vocabulary : cols;
    for (int64_t r = block.row; r < block.row_end && cols > 0; r++) {
        const float *logits = row_of(&call->in[LOSS_LOGITS], r);
        Row stream = row_at(&call->in[LOSS_LOGITS], r), dlogits = row_at(&call->out[0], r);
        float lse = row_of(&call->in[LOSS_STATS], r)[STAT_LSE];
        int64_t label = integer_at(&call->in[LOSS_LABELS], r);
        assert(label < vocabulary);
        if (label < 0) {
            memset(dlogits.data, 0, cols * dtype_size(call->out[0].type));
            continue;
        }
        float z_slope = 2 * terms.z_weight * row_of(&call->in[LOSS_STATS], r)[STAT_Z];
        float gain = scale * (1 + z_slope), spread = scale * terms.smoothing / vocabulary;
        int64_t col = label - terms.first_id;
        bool has_label = col >= 0 && col < cols;
        float at_label =
            has_label ? gain * expm1f(logits[col] - lse) + scale * (z_slope + terms.smoothing) - spread : 0;
        for (int64_t c = 0; c < cols; c += LANES)
            store_at(dlogits, c, cols - c, gain * exponential(load_at(stream, c, cols - c) - lse) - spread);
        if (has_label)
            store_at(dlogits, col, 1, splat(at_label));
    }
}

void run_cross_entropy_grad(const Call *call)
{
    for_each_block(call, partition_rows(&call->in[LOSS_LOGITS]), cross_entropy_grad_block);
}
