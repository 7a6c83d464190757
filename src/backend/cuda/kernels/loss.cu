/* The cross-entropy and its gradient. A row of logits belongs to a block. */
#include <cfloat>

#include "backend/cuda/kernels/scalar.h"
#include "backend/formulas.h"

/* What one thread has seen of a row of logits. A row is too long for the cache, so it is read only once. */
struct LogitsSeen {
    float peak = -FLT_MAX, mass = 0; /* the sum of exp(logit - peak) */
    float total = 0;
    int best = INT32_MAX; /* the column of the first peak */

    DEVICE void see(Loaded logits, int col, int cols)
    {
        float before = peak;
        UNROLLED
        for (int i = 0; i < 4; i++)
            if (col + i < cols && logits[i] > peak)
                peak = logits[i], best = col + i;
        if (peak > before)
            mass *= quick_exponential(before - peak);
        mass += quad_of([&](int i) { return col + i < cols ? quick_exponential(logits[i] - peak) : 0; }).sum();
        total += quad_of([&](int i) { return logits[i]; }).sum();
    }
};

struct Scan {
    float peak;
    int best;
    double mass, total;
};

/* All threads of the block call it, and get the same result. */
static DEVICE Scan scan_row(View logits, int row, bool wants_total)
{
    LogitsSeen seen;
    for (int col = 4 * (int)threadIdx.x; col < logits.cols; col += 4 * BLOCK)
        seen.see(logits.load(row, col), col, logits.cols);
    float peak = over_block(seen.peak, Larger());
    int best = over_block(seen.peak == peak ? seen.best : INT32_MAX, Smaller());
    double mass = over_block((double)(seen.mass * exponential(seen.peak - peak)));
    return {peak, best, mass, wants_total ? over_block((double)seen.total) : 0};
}

void run_cross_entropy(Call &call)
{
    View logits = call.in[LOSS_LOGITS], labels = call.in[LOSS_LABELS], stats = call.out[0];
    LossTerms terms = call.attributes.loss;
    launch(call, logits.rows, OVER_BLOCK_BYTES, [=] __device__ {
        int row = (int)blockIdx.x, label = labels.at<int32_t>(row);
        if (label < 0) {
            if (threadIdx.x < STAT_COUNT)
                stats.at(row, (int)threadIdx.x) = 0;
            return;
        }
        Scan scan = scan_row(logits, row, terms.smoothing > 0);
        if (threadIdx.x > 0)
            return;
        double peak = scan.peak, above_peak = log(scan.mass), z = above_peak + (terms.z_from_max ? 0 : peak);
        double mean = scan.total / logits.cols;
        double target = (1 - (double)terms.smoothing) * logits.at(row, label) + terms.smoothing * mean;
        stats.at(row, STAT_LOSS) =
            (float)(peak - target + above_peak + (terms.z_weight > 0 ? terms.z_weight * z * z : 0));
        stats.at(row, STAT_LSE) = (float)(peak + above_peak);
        stats.at(row, STAT_Z) = (float)z;
        stats.at(row, STAT_CORRECT) = scan.best == label;
        stats.at(row, STAT_COUNTED) = 1;
    });
}

void run_summarize_logits(Call &call)
{
    View logits = call.in[LOSS_LOGITS], labels = call.in[LOSS_LABELS], summaries = call.out[0];
    LossTerms terms = call.attributes.loss;
    launch(call, logits.rows, OVER_BLOCK_BYTES, [=] __device__ {
        int row = (int)blockIdx.x, label = labels.at<int32_t>(row), col = label - terms.first_id;
        if (label < 0) {
            if (threadIdx.x < SUMMARY_COUNT)
                summaries.at(row, (int)threadIdx.x) = 0;
            return;
        }
        Scan scan = scan_row(logits, row, terms.smoothing > 0);
        if (threadIdx.x > 0)
            return;
        summaries.at(row, SUMMARY_PEAK) = scan.peak;
        summaries.at(row, SUMMARY_MASS) = (float)scan.mass;
        summaries.at(row, SUMMARY_SUM) = (float)scan.total;
        summaries.at(row, SUMMARY_TARGET) = col >= 0 && col < logits.cols ? logits.at(row, col) : 0;
        summaries.at(row, SUMMARY_CORRECT) = scan.best == col;
    });
}

void run_merge_summaries(Call &call)
{
    View summaries = call.in[LOSS_LOGITS], labels = call.in[LOSS_LABELS], stats = call.out[0];
    LossTerms terms = call.attributes.loss;
    for_each_index(call, summaries.rows, [=] __device__(int64_t row) {
        merge_summaries(&summaries.at(row), summaries.cols, labels.at<int32_t>(row), terms, &stats.at(row));
    });
}

void run_cross_entropy_grad(Call &call)
{
    View logits = call.in[LOSS_LOGITS], labels = call.in[LOSS_LABELS], stats = call.in[LOSS_STATS],
         scales = call.in[LOSS_SCALE], dlogits = call.out[0];
    LossTerms terms = call.attributes.loss;
    float spread = terms.smoothing / (float)(terms.vocabulary ? terms.vocabulary : logits.cols);
    for_each_vector<8>(call, logits.rows, logits.cols, [=] __device__(int row, int col) {
        auto x = logits.load<8>(row, col);
        int label = labels.at<int32_t>(row);
        float lse = stats.at(row, STAT_LSE), gain = fmaf(2 * terms.z_weight, stats.at(row, STAT_Z), 1),
              scale = scales.at(0);
        dlogits.store<8>(row, col, vector_of<8>([&](int i) {
                             float target = terms.first_id + col + i == label ? 1 - terms.smoothing + spread : spread;
                             return label < 0 ? 0 : scale * fmaf(exponential(x[i] - lse), gain, -target);
                         }));
    });
}
