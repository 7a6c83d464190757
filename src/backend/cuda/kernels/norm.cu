/* RMS and layer normalisation, which differ in whether a row is first `Centred` on its mean. A row is read from memory
 * once, and after that from the cache. `Wide` is the View of the F32 operands, and `Narrow` of those that may be BF16.
 */
#include <type_traits>

#include "backend/cuda/kernels/view.h"

/* The warp's sum over a row of term(col), which gives four terms. Those past the last column are left out. */
template <class Operand, class Term> static DEVICE float row_sum(const Operand &of, const Term &term)
{
    Quad sums = {};
    UNROLLED_BY(3)
    for (int col = 4 * lane_number(); col < of.cols; col += 4 * WARP) {
        auto terms = term(col);
        sums.add(quad_of([&](int i) { return of.has_column(col + i) ? terms[i] : 0; }));
    }
    return over_lanes(sums.sum());
}

template <bool Centred> static DEVICE Quad weights_in_use(const Loaded &w)
{
    return quad_of([&](int i) { return !Centred && fabsf(w[i]) < LEAST_NORM_WEIGHT ? LEAST_NORM_WEIGHT : w[i]; });
}

template <bool Centred, class Wide, class Narrow> void normalise(const Call &call)
{
    Wide xs = call.in[NORM_X], weights = call.in[NORM_WEIGHT], biases = call.in[NORM_BIAS];
    Narrow y = call.out[NORM_Y];
    View stats = call.out[NORM_STATS];
    float epsilon = call.attributes.epsilon, count = (float)max64(xs.cols, 1);
    for_each_row(call, xs.rows, [=] __device__(int row) {
        float mean = Centred ? row_sum(xs, [&](int col) { return xs.load(row, col); }) / count : 0;
        auto deviations = [&](int col) {
            Loaded x = xs.load(row, col);
            return quad_of([&](int i) { return Centred ? x[i] - mean : x[i]; });
        };
        float squares = row_sum(xs, [&](int col) {
            Quad x = deviations(col);
            return quad_of([&](int i) { return x[i] * x[i]; });
        });
        float reciprocal = 1 / sqrtf(squares / count + epsilon);
        if (lane_number() < stats.cols)
            stats.at(row, lane_number()) = lane_number() == 0 ? reciprocal : mean;
        for (int col = 4 * lane_number(); col < xs.cols; col += 4 * WARP) {
            Quad x = deviations(col), w = weights_in_use<Centred>(weights.load(0, col));
            Loaded bias = Centred && biases ? biases.load(0, col) : Loaded{};
            y.store(row, col, quad_of([&](int i) { return fmaf(x[i] * reciprocal, w[i], bias[i]); }));
        }
    });
}

template <bool Centred> void launch_norm(const Call &call)
{
    if (all_fit<DenseF32>(call.in[NORM_X], call.in[NORM_WEIGHT], call.in[NORM_BIAS]) &&
        DenseBf16::fits(call.out[NORM_Y]))
        normalise<Centred, DenseF32, DenseBf16>(call);
    else
        normalise<Centred, View, View>(call);
}

void run_rms_norm(Call &call)
{
    launch_norm<false>(call);
}

void run_layer_norm(Call &call)
{
    launch_norm<true>(call);
}

/* The rows that a team sums dw over. Fewer cost more traffic, but a small batch needs them to fill the GPU. */
constexpr int FEW_TEAM_ROWS = WARPS, MANY_TEAM_ROWS = 32, SMALL_BATCH_ROWS = 8192;

/* A block's threads form teams, each of which covers a row's columns. Only narrow rows leave room for several. */
static int count_teams(int64_t cols)
{
    int teams = 1;
    while (teams < WARPS && 2 * cols * teams <= 4 * BLOCK)
        teams *= 2;
    return teams;
}

/* A block takes a band of rows, WARPS at a time. First each warp finds the means of its row. Then the threads turn to
 * columns, so that each can sum its share of dw while it forms dx. */
template <bool Centred, class Wide, class Narrow> struct NormGradient {
    /* Loaded before any is stored, since dx may take their place. */
    static constexpr int ROWS_AT_ONCE = std::is_same_v<Wide, View> ? 1 : 2;
    struct Row {
        float reciprocal, centre, pull, shift;
    };
    struct Operands {
        Loaded dy, saved, addend;
    };

    using Dy = std::conditional_t<Centred, Narrow, Wide>;
    using Saved = std::conditional_t<Centred, Wide, Narrow>;

    Dy dys;
    Narrow dx_copy;
    Saved saved;
    Wide weights, addends, dx, dw_of_teams;
    View stats;
    int teams, band_rows;

    DEVICE Row measure(int row) const
    {
        Row r = {stats.at(row, 0), Centred ? stats.at(row, 1) : 0, 0, 0};
        UNROLLED_BY(3)
        for (int col = 4 * lane_number(); col < dx.cols; col += 4 * WARP) {
            Loaded dy = dys.load(row, col), x = saved.load(row, col), w = Centred ? weights.load(0, col) : Loaded{};
            r.pull += quad_of([&](int i) {
                          return Centred ? dy[i] * w[i] * ((x[i] - r.centre) * r.reciprocal) : dy[i] * x[i];
                      }).sum();
            r.shift += quad_of([&](int i) { return dy[i] * w[i]; }).sum();
        }
        r.pull = over_lanes(r.pull) / (float)dx.cols;
        r.shift = Centred ? over_lanes(r.shift) / (float)dx.cols : 0;
        return r;
    }

    /* Returns the row's share of dw. */
    DEVICE Quad pass_back(int row, int col, Row r, const Operands &in, const Quad &w, const Quad &inverse_w) const
    {
        Quad n = quad_of(
            [&](int i) { return Centred ? (in.saved[i] - r.centre) * r.reciprocal : in.saved[i] * inverse_w[i]; });
        Quad result = quad_of([&](int i) {
            return fmaf(r.reciprocal, fmaf(-n[i], r.pull, fmaf(in.dy[i], w[i], -r.shift)), in.addend[i]);
        });
        dx.store(row, col, result);
        if (dx_copy)
            dx_copy.store(row, col, result);
        return quad_of([&](int i) { return in.dy[i] * n[i]; });
    }

    /* Of every `teams`th row from `own`, among the measured ones. */
    DEVICE void pass_back_columns(int first, int count, int own, int col, const Row *measured, Quad &dw) const
    {
        Quad w = weights_in_use<Centred>(weights.load(0, col));
        Quad inverse_w = quad_of([&](int i) { return 1 / w[i]; });
        for (; own < count; own += ROWS_AT_ONCE * teams) {
            Operands in[ROWS_AT_ONCE];
            UNROLLED
            for (int i = 0; i < ROWS_AT_ONCE; i++) {
                int row = first + (own + i * teams < count ? own + i * teams : own);
                in[i] = {dys.load(row, col), saved.load(row, col), addends ? addends.load(row, col) : Loaded{}};
            }
            UNROLLED
            for (int i = 0; i < ROWS_AT_ONCE; i++)
                if (int r = own + i * teams; r < count)
                    dw.add(pass_back(first + r, col, measured[r], in[i], w, inverse_w));
        }
    }

    DEVICE void operator()() const
    {
        auto &measured = shared_as<Row[WARPS]>();
        int team_size = BLOCK / teams, team = (int)threadIdx.x / team_size, own_row = (int)blockIdx.x * teams + team;
        int start = (int)blockIdx.x * band_rows, end = Smaller()(dx.rows, start + band_rows);
        bool keeps_dw = dx.cols <= 4 * team_size; /* in registers, from one round to the next */
        Quad dw = {};
        for (int first = start; first < end; first += WARPS) {
            Row own = first + warp_number() < end ? measure(first + warp_number()) : Row{};
            if (lane_number() == 0)
                measured[warp_number()] = own;
            __syncthreads();
            for (int col = 4 * ((int)threadIdx.x - team * team_size); col < dx.cols; col += 4 * team_size) {
                if (!keeps_dw) {
                    Loaded so_far = first > start ? dw_of_teams.load(own_row, col) : Loaded{};
                    dw = quad_of([&](int i) { return so_far[i]; });
                }
                pass_back_columns(first, Smaller()(end - first, WARPS), team, col, measured, dw);
                if (!keeps_dw || first + WARPS >= end)
                    dw_of_teams.store(own_row, col, dw);
            }
            __syncthreads();
        }
    }
};

template <bool Centred, class Wide, class Narrow>
void differentiate(const Call &call, Tensor dw_of_teams, int teams, int band_rows)
{
    using Kernel = NormGradient<Centred, Wide, Narrow>;
    const Tensor *in = call.in;
    launch<BLOCK, std::is_same_v<Wide, View> ? 3 : 4>(
        call, dw_of_teams.rows / teams, sizeof(typename Kernel::Row[WARPS]),
        Kernel{in[NORM_GRAD_DY], call.out[NORM_GRAD_DX_COPY], in[NORM_GRAD_SAVED], in[NORM_GRAD_WEIGHT],
               in[NORM_GRAD_ADDEND], call.out[NORM_GRAD_DX], dw_of_teams, in[NORM_GRAD_STATS], teams, band_rows});
}

template <bool Centred> void launch_norm_grad(Call &call)
{
    const Tensor *in = call.in, &dx = call.out[NORM_GRAD_DX];
    using Usual = NormGradient<Centred, DenseF32, DenseBf16>;
    int teams = count_teams(dx.cols);
    int band_rows = teams * (dx.rows <= SMALL_BATCH_ROWS ? FEW_TEAM_ROWS : MANY_TEAM_ROWS);
    int64_t bands = ceil_div(dx.rows, band_rows);
    /* The scratch must also do for the same op with fewer rows. */
    int64_t most_bands = max64(bands, ceil_div(min64(dx.rows, SMALL_BATCH_ROWS), (int64_t)teams * FEW_TEAM_ROWS));
    Tensor dw_of_teams = call.take_matrix((call.context ? bands : most_bands) * teams, dx.cols);
    if (all_fit<DenseF32>(in[NORM_GRAD_WEIGHT], in[NORM_GRAD_ADDEND], dx) &&
        DenseBf16::fits(call.out[NORM_GRAD_DX_COPY]) && Usual::Dy::fits(in[NORM_GRAD_DY]) &&
        Usual::Saved::fits(in[NORM_GRAD_SAVED]))
        differentiate<Centred, DenseF32, DenseBf16>(call, dw_of_teams, teams, band_rows);
    else
        differentiate<Centred, View, View>(call, dw_of_teams, teams, band_rows);
    if (call.out[NORM_GRAD_DWEIGHT].data)
        column_sums(call, dw_of_teams, {}, call.out[NORM_GRAD_DWEIGHT]);
}

void run_rms_norm_grad(Call &call)
{
    launch_norm_grad<false>(call);
}

void run_layer_norm_grad(Call &call)
{
    launch_norm_grad<true>(call);
}
