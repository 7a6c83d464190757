/* The verdict on a step's gradient, and the optimizers. The rate and the verdict are read on the card, so the host
 * never waits for them, and a recorded graph holds for every step. */
#include "backend/cuda/kernels/sums.h"

void run_clip(Call &call)
{
    View squares = call.in[CLIP_SQUARES], loss = call.in[CLIP_LOSS], verdict = call.out[0];
    double limit = call.attributes.limit;
    for_each_row(call, 1, [=] __device__(int) {
        double sum = 0;
        for (int col = lane_number(); col < squares.cols; col += WARP)
            sum += squares.at(0, col);
        double norm = sqrt(over_lanes(sum));
        if (lane_number() > 0)
            return;
        verdict.at(0, VERDICT_NORM) = (float)norm;
        verdict.at(0, VERDICT_SCALE) = (float)(limit == 0 ? 1 : fmin(1.0, limit / (norm + 1e-6)));
        verdict.at(0, VERDICT_SKIP) = !(norm < INFINITY && fabsf(loss.at(0)) < INFINITY);
    });
}

/* What every optimizer takes. */
struct Update {
    View gradients;
    const float *verdict, *rates, *weight_squares;
    float terms, epsilon, weight_decay;

    static const float *numbers(const Tensor &row)
    {
        return static_cast<const float *>(row.data);
    }

    static Update of(const Op &op)
    {
        const auto &update = op.attributes.update;
        return {op.in[UPDATE_GRADIENT],       numbers(op.in[UPDATE_VERDICT]),
                numbers(op.in[UPDATE_RATES]), numbers(op.in[UPDATE_WEIGHT_SQUARES]),
                (float)update.terms,          update.epsilon,
                update.weight_decay};
    }

    DEVICE bool is_skipped() const
    {
        return verdict[VERDICT_SKIP] != 0;
    }

    DEVICE Quad clipped(Loaded gradient) const
    {
        return quad_of([&](int i) { return gradient[i] * verdict[VERDICT_SCALE]; });
    }

    DEVICE float weight_size() const
    {
        return weight_squares ? fmaxf(1e-3F, sqrtf(*weight_squares / terms)) : 1;
    }

    DEVICE float kept(float rate) const
    {
        return fmaf(-rate, weight_decay, 1);
    }
};

/* A Job for launch_together(), of a Rule that updates four elements. */
template <class Rule> struct Stepping {
    Update update;
    Rule rule;
    Patches patches;

    static Stepping of(const Op &op)
    {
        return {Update::of(op), Rule::of(op), Patches(op.out[0].rows, op.out[0].cols)};
    }

    int64_t blocks() const
    {
        return patches.count();
    }

    DEVICE void run(unsigned patch) const
    {
        if (!update.is_skipped())
            patches.visit(patch, [&](int row, int col) { rule.step(update, row, col); });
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
        float rate = u.rates[RATES_RATE];
        weights.store(row, col, quad_of([&](int i) { return fmaf(g[i], -rate, w[i] * u.kept(rate)); }));
    }
};

void run_sgd(Call &call)
{
    launch_together<Stepping<Sgd>>(call);
}

/* The shares of a running mean's old value and of its new term. */
struct Blend {
    float old, fresh;

    static Blend keeping(double share)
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
    Blend first, second;
    float step_scale;
    bool as_torch;

    static Adam of(const Op &op)
    {
        const auto &update = op.attributes.update;
        return {op.out[ADAM_WEIGHT],
                op.out[ADAM_M],
                op.out[ADAM_V],
                Update::numbers(op.in[UPDATE_SHIFT]),
                Blend::keeping(update.beta1),
                Blend::keeping(update.beta2),
                update.step_scale,
                update.as_torch};
    }

    DEVICE void step(const Update &u, int row, int col) const
    {
        Loaded w = weights.load(row, col), old_m = means.load(row, col), old_v = squares.load(row, col);
        Quad g = u.clipped(u.gradients.load(row, col));
        Quad m = quad_of([&](int i) { return first(old_m[i], g[i]); });
        Quad v = quad_of([&](int i) { return second(old_v[i], g[i] * g[i]); });
        float rate = u.rates[RATES_RATE], kept = u.kept(rate),
              gain = -rate * u.rates[RATES_CORRECTION] * u.weight_size() * step_scale;
        float epsilon = u.epsilon * (as_torch ? u.rates[RATES_SPREAD] : 1);
        means.store(row, col, m);
        squares.store(row, col, v);
        weights.store(row, col, quad_of([&](int i) {
                          float direction = m[i] / (sqrtf(v[i]) + epsilon);
                          if (!as_torch)
                              return fmaf(direction, gain, w[i]) * kept;
                          return fmaf(direction, gain, w[i] * kept) +
                                 (shift && col + i < weights.cols ? shift[col + i] : 0);
                      }));
    }
};

void run_adam(Call &call)
{
    launch_together<Stepping<Adam>>(call);
}

struct Momentum {
    View means, ahead;
    Blend blend;

    static Momentum of(const Op &op)
    {
        return {op.out[MOMENTUM_BUFFER], op.out[MOMENTUM_NESTEROV], Blend::keeping(op.attributes.update.beta1)};
    }

    DEVICE void step(const Update &u, int row, int col) const
    {
        Loaded old = means.load(row, col);
        Quad g = u.clipped(u.gradients.load(row, col)), m = quad_of([&](int i) { return blend(old[i], g[i]); });
        means.store(row, col, m);
        ahead.store(row, col, quad_of([&](int i) { return blend(m[i], g[i]); }));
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
        Blend blend = {u.rates[RATES_DECAY], 1 - u.rates[RATES_DECAY]};
        means.store(row, col, quad_of([&](int i) {
                        return blend(mean[i], (u.terms > 0 ? given[i] / u.terms : g[i] * g[i]) + u.epsilon);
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
        float rate = u.rates[RATES_RATE] * u.weight_size(), gain = -rate / fmaxf(1, sqrtf(*squares / u.terms));
        weights.store(row, col, quad_of([&](int i) { return fmaf(along[i], gain, w[i] * u.kept(rate)); }));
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
