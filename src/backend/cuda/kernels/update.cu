/* Gradient clipping and the optimizers. The learning rate and the clip result are read on the GPU, so the host never
 * waits for them, and a captured CUDA graph holds for every step. */
#include "backend/cuda/kernels/sums.h"

void run_clip(Call &call)
{
    View squares = call.in[CLIP_IN_SQUARES], loss = call.in[CLIP_IN_LOSS], clip = call.out[0];
    double limit = call.attributes.limit;
    for_each_row(call, 1, [=] __device__(int) {
        double sum = 0;
        for (int col = lane_number(); col < squares.cols; col += WARP)
            sum += squares.at(0, col);
        double norm = sqrt(over_lanes(sum));
        if (lane_number() > 0)
            return;
        clip.at(0, CLIP_NORM) = (float)norm;
        clip.at(0, CLIP_SCALE) = (float)(limit == 0 ? 1 : fmin(1.0, limit / (norm + 1e-6)));
        clip.at(0, CLIP_SKIP) = !(norm < INFINITY && fabsf(loss.at(0)) < INFINITY);
    });
}

/* What every optimizer takes. */
struct Update {
    View gradients;
    const float *clip, *hyper, *weight_squares;
    float terms, epsilon, weight_decay;

    static const float *numbers(const Tensor &row)
    {
        return static_cast<const float *>(row.data);
    }

    static Update of(const Op &op)
    {
        const auto &update = op.attributes.update;
        return {op.in[UPDATE_GRADIENT],       numbers(op.in[UPDATE_CLIP]),
                numbers(op.in[UPDATE_HYPER]), numbers(op.in[UPDATE_WEIGHT_SQUARES]),
                (float)update.terms,          update.epsilon,
                update.weight_decay};
    }

    DEVICE bool is_skipped() const
    {
        return clip[CLIP_SKIP] != 0;
    }

    DEVICE Quad clipped(Loaded gradient) const
    {
        return quad_of([&](int i) { return gradient[i] * clip[CLIP_SCALE]; });
    }

    DEVICE float weight_rms() const
    {
        return weight_squares ? fmaxf(1e-3F, sqrtf(*weight_squares / terms)) : 1;
    }

    DEVICE float decay(float lr) const
    {
        return fmaf(-lr, weight_decay, 1);
    }
};

/* A Job for launch_together(), of a Rule that updates four elements. */
template <class Rule> struct Stepping {
    Update update;
    Rule rule;
    Vectors<4> quads;

    static Stepping of(const Op &op)
    {
        return {Update::of(op), Rule::of(op), {op.out[0].rows, op.out[0].cols}};
    }

    int64_t blocks() const
    {
        return quads.blocks();
    }

    DEVICE void run(unsigned block) const
    {
        if (!update.is_skipped())
            quads.visit(block, [&](int row, int col) { rule.step(update, row, col); });
    }
};

struct Sgd {
    View weights;

    static Sgd of(const Op &op)
    {
        return {op.out[0]};
    }

    DEVICE void step(const Update &u, int row, int col) const
    {
        Loaded w = weights.load(row, col);
        Quad g = u.clipped(u.gradients.load(row, col));
        float lr = u.hyper[HYPER_LR];
        weights.store(row, col, quad_of([&](int i) { return fmaf(g[i], -lr, w[i] * u.decay(lr)); }));
    }
};

void run_sgd(Call &call)
{
    launch_together<Stepping<Sgd>>(call);
}

/* The weights of the old value and of the new term in an exponential moving average. */
struct Ema {
    float old, fresh;

    static Ema with_beta(double share)
    {
        return {(float)share, (float)(1 - share)};
    }

    DEVICE float operator()(float mean, float term) const
    {
        return fmaf(mean, old, term * fresh);
    }
};

struct Adam {
    View weights, means, squares;
    const float *shift;
    Ema first, second;
    float step_scale;
    bool as_torch;

    static Adam of(const Op &op)
    {
        const auto &update = op.attributes.update;
        return {op.out[ADAM_WEIGHT],
                op.out[ADAM_M],
                op.out[ADAM_V],
                Update::numbers(op.in[UPDATE_SHIFT]),
                Ema::with_beta(update.beta1),
                Ema::with_beta(update.beta2),
                update.step_scale,
                update.as_torch};
    }

    DEVICE void step(const Update &u, int row, int col) const
    {
        Loaded w = weights.load(row, col), old_m = means.load(row, col), old_v = squares.load(row, col);
        Quad g = u.clipped(u.gradients.load(row, col));
        Quad m = quad_of([&](int i) { return first(old_m[i], g[i]); });
        Quad v = quad_of([&](int i) { return second(old_v[i], g[i] * g[i]); });
        float lr = u.hyper[HYPER_LR], decay = u.decay(lr),
              gain = -lr * u.hyper[HYPER_BIAS_CORRECTION] * u.weight_rms() * step_scale;
        float epsilon = u.epsilon * (as_torch ? u.hyper[HYPER_EPSILON_SCALE] : 1);
        means.store(row, col, m);
        squares.store(row, col, v);
        weights.store(row, col, quad_of([&](int i) {
                          float direction = m[i] / (sqrtf(v[i]) + epsilon);
                          if (!as_torch)
                              return fmaf(direction, gain, w[i]) * decay;
                          return fmaf(direction, gain, w[i] * decay) +
                                 (shift && col + i < weights.cols ? shift[col + i] : 0);
                      }));
    }
};

void run_adam(Call &call)
{
    launch_together<Stepping<Adam>>(call);
}

struct Momentum {
    View means, nesterov;
    Ema ema;

    static Momentum of(const Op &op)
    {
        return {op.out[MOMENTUM_BUFFER], op.out[MOMENTUM_NESTEROV], Ema::with_beta(op.attributes.update.beta1)};
    }

    DEVICE void step(const Update &u, int row, int col) const
    {
        Loaded old = means.load(row, col);
        Quad g = u.clipped(u.gradients.load(row, col)), m = quad_of([&](int i) { return ema(old[i], g[i]); });
        means.store(row, col, m);
        nesterov.store(row, col, quad_of([&](int i) { return ema(m[i], g[i]); }));
    }
};

void run_momentum(Call &call)
{
    launch_together<Stepping<Momentum>>(call);
}

struct Tracking {
    View means;

    static Tracking of(const Op &op)
    {
        return {op.out[0]};
    }

    DEVICE void step(const Update &u, int row, int col) const
    {
        Loaded mean = means.load(row, col), given = u.gradients.load(row, col);
        Quad g = u.clipped(given);
        Ema ema = {u.hyper[HYPER_BETA2], 1 - u.hyper[HYPER_BETA2]};
        means.store(row, col, quad_of([&](int i) {
                        return ema(mean[i], (u.terms > 0 ? given[i] / u.terms : g[i] * g[i]) + u.epsilon);
                    }));
    }
};

void run_track_squares(Call &call)
{
    launch_together<Stepping<Tracking>>(call);
}

struct Adafactor {
    View weights, means, column_means;
    const float *mean_of_rows, *squares;

    static Adafactor of(const Op &op)
    {
        return {op.out[0], op.in[UPDATE_MEANS], op.in[UPDATE_COLUMN_MEANS], Update::numbers(op.in[UPDATE_MEAN_OF_ROWS]),
                Update::numbers(op.in[UPDATE_SQUARES])};
    }

    /* U. The two factors have their roots taken apart, since their product may be too small for a float. */
    DEVICE Quad direction(const Update &u, Loaded gradient, int row, int col) const
    {
        Loaded v = column_means ? column_means.load(0, col) : means.load(row, col);
        float of_row = column_means ? sqrtf(*mean_of_rows) / sqrtf(means.at(0, row)) : 1;
        Quad g = u.clipped(gradient);
        return quad_of([&](int i) { return col + i < u.gradients.cols ? g[i] / sqrtf(v[i]) * of_row : 0; });
    }

    DEVICE void step(const Update &u, int row, int col) const
    {
        Loaded w = weights.load(row, col);
        Quad along = direction(u, u.gradients.load(row, col), row, col);
        float lr = u.hyper[HYPER_LR] * u.weight_rms(), gain = -lr / fmaxf(1, sqrtf(*squares / u.terms));
        weights.store(row, col, quad_of([&](int i) { return fmaf(along[i], gain, w[i] * u.decay(lr)); }));
    }
};

void run_adafactor(Call &call)
{
    launch_together<Stepping<Adafactor>>(call);
}

void run_adafactor_squares(Call &call)
{
    Update u = Update::of(*call.ops);
    Adafactor rule = Adafactor::of(*call.ops);
    View of_bands = call.out[0];
    int64_t band_rows = call.attributes.band_rows;
    launch(call, of_bands.rows, OVER_BLOCK_BYTES, [=] __device__ {
        sum_band(u.gradients, band_rows, blockIdx.x, of_bands, [&](Loaded gradient, int row, int col) {
            Quad along = rule.direction(u, gradient, row, col);
            return quad_of([&](int i) { return along[i] * along[i]; });
        });
    });
}
