/* Ops that need a statistic of each row: the norms and the loss. A norm's row belongs to a warp, and is read again from
 * the cache; a row of logits belongs to a block. */
#include <cfloat>

#include "backend/cuda/kernels/scalar.h"
#include "backend/formulas.h"

/* The warp's sum over a row of term(col), which gives four terms. Those past the last column are left out. */
template <class Term> static DEVICE float row_sum(int cols, const Term &term)
{
    Quad sums = {};
    for (int col = 4 * lane_number(); col < cols; col += 4 * WARP) {
        auto terms = term(col);
        sums.add(quad_of([&](int i) { return col + i < cols ? terms[i] : 0; }));
    }
    return over_lanes(sums.sum());
}

void launch_norm(Call &call, bool centred)
{
    View xs = call.in[NORM_X], weights = call.in[NORM_WEIGHT], biases = call.in[NORM_BIAS], y = call.out[NORM_Y],
         stats = call.out[NORM_STATS];
    float epsilon = call.attributes.epsilon, count = (float)max64(xs.cols, 1);
    for_each_row(call, xs.rows, [=] __device__(int row) {
        float mean = centred ? row_sum(xs.cols, [&](int col) { return xs.load(row, col); }) / count : 0;
        float squares = row_sum(xs.cols, [&](int col) {
            Loaded x = xs.load(row, col);
            return quad_of([&](int i) { return (x[i] - mean) * (x[i] - mean); });
        });
        float reciprocal = 1 / sqrtf(squares / count + epsilon);
        if (lane_number() < stats.cols)
            stats.at(row, lane_number()) = lane_number() == 0 ? reciprocal : mean;
        for (int col = 4 * lane_number(); col < xs.cols; col += 4 * WARP) {
            Loaded x = xs.load(row, col), w = weights.load(0, col), bias = biases.load(0, col);
            y.store(row, col, quad_of([&](int i) { return fmaf((x[i] - mean) * reciprocal, w[i], bias[i]); }));
        }
    });
}

/* A block takes a band of rows, WARPS at a time. First each warp finds the two means of its row. Then the threads turn
 * to columns, so that each can sum its share of dw while it forms dx. */
struct NormGradient {
    static constexpr int BAND_ROWS = 4 * WARPS;
    struct Row {
        float reciprocal, centre, pull, shift;
    };

    View dys, xs, weights, stats, addends, dx, dw_of_bands;
    bool centred;

    DEVICE Row measure(int row) const
    {
        Row r = {stats.at(row, 0), centred ? stats.at(row, 1) : 0, 0, 0};
        for (int col = 4 * lane_number(); col < xs.cols; col += 4 * WARP) {
            Loaded dy = dys.load(row, col), x = xs.load(row, col), w = weights.load(0, col);
            r.pull += quad_of([&](int i) { return dy[i] * w[i] * ((x[i] - r.centre) * r.reciprocal); }).sum();
            r.shift += quad_of([&](int i) { return dy[i] * w[i]; }).sum();
        }
        r.pull = over_lanes(r.pull) / (float)xs.cols;
        r.shift = centred ? over_lanes(r.shift) / (float)xs.cols : 0;
        return r;
    }

    /* Returns the row's share of dw. */
    DEVICE Quad pass_back(int row, int col, Row r, Loaded w) const
    {
        Loaded dy = dys.load(row, col), x = xs.load(row, col), addend = addends.load(row, col);
        Quad n = quad_of([&](int i) { return (x[i] - r.centre) * r.reciprocal; });
        dx.store(row, col, quad_of([&](int i) {
                     return fmaf(r.reciprocal, fmaf(-n[i], r.pull, fmaf(dy[i], w[i], -r.shift)), addend[i]);
                 }));
        return quad_of([&](int i) { return dy[i] * n[i]; });
    }

    DEVICE void operator()() const
    {
        auto &measured = shared_as<Row[WARPS]>();
        int band = (int)blockIdx.x, end = Smaller()(xs.rows, (band + 1) * BAND_ROWS);
        for (int first = band * BAND_ROWS; first < end; first += WARPS) {
            Row own = first + warp_number() < end ? measure(first + warp_number()) : Row{};
            if (lane_number() == 0)
                measured[warp_number()] = own;
            __syncthreads();
            for (int col = 4 * (int)threadIdx.x; col < xs.cols; col += 4 * BLOCK) {
                Loaded w = weights.load(0, col);
                Quad dw = {};
                for (int row = first; row < Smaller()(end, first + WARPS); row++)
                    dw.add(pass_back(row, col, measured[row - first], w));
                if (first % BAND_ROWS > 0)
                    dw.add(dw_of_bands.load(band, col));
                dw_of_bands.store(band, col, dw);
            }
            __syncthreads();
        }
    }
};

void launch_norm_grad(Call &call, bool centred)
{
    const Tensor *in = call.in;
    Tensor dw_of_bands =
        call.take_matrix(ceil_div(in[NORM_GRAD_X].rows, NormGradient::BAND_ROWS), in[NORM_GRAD_X].cols);
    launch<BLOCK, 4>(call, dw_of_bands.rows, sizeof(NormGradient::Row[WARPS]),
                     NormGradient{in[NORM_GRAD_DY], in[NORM_GRAD_X], in[NORM_GRAD_WEIGHT], in[NORM_GRAD_STATS],
                                  in[NORM_GRAD_ADDEND], call.out[NORM_GRAD_DX], dw_of_bands, centred});
    if (call.out[NORM_GRAD_DWEIGHT].data)
        column_sums(call, dw_of_bands, {}, call.out[NORM_GRAD_DWEIGHT]);
}

void run_rms_norm(Call &call)
{
    launch_norm(call, false);
}

void run_layer_norm(Call &call)
{
    launch_norm(call, true);
}

void run_rms_norm_grad(Call &call)
{
    launch_norm_grad(call, false);
}

void run_layer_norm_grad(Call &call)
{
    launch_norm_grad(call, true);
}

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
            mass *= exponential(before - peak);
        mass += quad_of([&](int i) { return col + i < cols ? exponential(logits[i] - peak) : 0; }).sum();
        total += quad_of([&](int i) { return logits[i]; }).sum();
    }
};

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
        LogitsSeen seen;
        for (int col = 4 * (int)threadIdx.x; col < logits.cols; col += 4 * BLOCK)
            seen.see(logits.load(row, col), col, logits.cols);
        float peak = over_block(seen.peak, Larger());
        int best = over_block(seen.peak == peak ? seen.best : INT32_MAX, Smaller());
        double mass = over_block((double)(seen.mass * exponential(seen.peak - peak)));
        double mean = terms.smoothing > 0 ? over_block((double)seen.total) / logits.cols : 0;
        if (threadIdx.x > 0)
            return;
        double above_peak = log(mass), z = above_peak + (terms.z_from_max ? 0 : peak);
        double target = (1 - (double)terms.smoothing) * logits.at(row, label) + terms.smoothing * mean;
        stats.at(row, STAT_LOSS) =
            (float)(peak - target + above_peak + (terms.z_weight > 0 ? terms.z_weight * z * z : 0));
        stats.at(row, STAT_LSE) = (float)(peak + above_peak);
        stats.at(row, STAT_Z) = (float)z;
        stats.at(row, STAT_CORRECT) = best == label;
        stats.at(row, STAT_COUNTED) = 1;
    });
}

void run_cross_entropy_grad(Call &call)
{
    View logits = call.in[LOSS_LOGITS], labels = call.in[LOSS_LABELS], stats = call.in[LOSS_STATS],
         scales = call.in[LOSS_SCALE], dlogits = call.out[0];
    LossTerms terms = call.attributes.loss;
    float spread = terms.smoothing / (float)logits.cols;
    for_each_quad(call, logits.rows, logits.cols, [=] __device__(int row, int col) {
        Loaded x = logits.load(row, col);
        int label = labels.at<int32_t>(row);
        float lse = stats.at(row, STAT_LSE), gain = fmaf(2 * terms.z_weight, stats.at(row, STAT_Z), 1),
              scale = scales.at(0);
        dlogits.store(row, col, quad_of([&](int i) {
                          float target = col + i == label ? 1 - terms.smoothing + spread : spread;
                          return label < 0 ? 0 : scale * fmaf(exponential(x[i] - lse), gain, -target);
                      }));
    });
}

void run_reduce_rows(Call &call)
{
    View x = call.in[REDUCE_X], out = call.out[0];
    Reduction reduction = call.attributes.reduction;
    for_each_index(call, x.rows,
                   [=] __device__(int64_t row) { out.at(row) = (float)reduce_row(reduction, &x.at(row), x.cols); });
}
