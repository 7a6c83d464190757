/* Activations and their gradients. Each thread loads all it needs before it stores, so any may work in place. */
#include "backend/cuda/kernels/scalar.h"

constexpr int WIDTH = 8;
using Floats = Vector<float, WIDTH>;
using Curves = Vector<Curve, WIDTH>;
using Inputs = LoadedVector<WIDTH>;

static DEVICE Curves curves_of(Activation f, const Inputs &x)
{
    return vector_of<WIDTH, Curve>([&](int i) { return activate(f, x[i]); });
}

/* Any activation of any operands. */
template <class Operand> struct General {
    using View = Operand;
    Activation f;
    Mask mask;
    bool gated;

    /* It branches once for the whole vector, so that the elements' arithmetic overlaps. */
    DEVICE Curves curves(const Inputs &x) const
    {
        return f == ACTIVATION_RELU        ? curves_of(ACTIVATION_RELU, x)
               : f == ACTIVATION_GELU_TANH ? curves_of(ACTIVATION_GELU_TANH, x)
               : f == ACTIVATION_GELU_ERF  ? curves_of(ACTIVATION_GELU_ERF, x)
                                           : curves_of(ACTIVATION_SILU, x);
    }

    DEVICE Floats kept(int row, int col) const
    {
        return mask.factors<WIDTH>(row, col);
    }
};

/* GEGLU and SwiGLU in bf16 without dropout, as in pre-training. They are compiled without a branch. */
template <Activation F> struct Gated {
    using View = DenseBf16;
    static constexpr bool gated = true;

    DEVICE Curves curves(const Inputs &x) const
    {
        return curves_of(F, x);
    }

    DEVICE Floats kept(int, int) const
    {
        return vector_of<WIDTH>([](int) { return 1.0F; });
    }
};

template <class Kind> DEVICE Floats load_up(const Kind &kind, const typename Kind::View &ups, int row, int col)
{
    if (!kind.gated)
        return vector_of<WIDTH>([](int) { return 1.0F; });
    Inputs up = ups.template load<WIDTH>(row, col);
    return vector_of<WIDTH>([&](int i) { return up[i]; });
}

static DEVICE Floats result_of(const Curves &curves, const Floats &up, const Floats &kept)
{
    return vector_of<WIDTH>([&](int i) { return curves[i].value * up[i] * kept[i]; });
}

template <class Kind> void activate_all(const Call &call, Kind kind)
{
    typename Kind::View xs = call.in[ACTIVATION_X], ups = call.in[ACTIVATION_UP], y = call.out[0];
    for_each_vector<WIDTH>(call, y.rows, y.cols, [=] __device__(int row, int col) {
        Inputs x = xs.template load<WIDTH>(row, col);
        Floats up = load_up(kind, ups, row, col);
        y.template store<WIDTH>(row, col, result_of(kind.curves(x), up, kind.kept(row, col)));
    });
}

template <class Kind> void differentiate_all(const Call &call, Kind kind)
{
    typename Kind::View dys = call.in[ACTIVATION_GRAD_DY], xs = call.in[ACTIVATION_GRAD_X],
                        ups = call.in[ACTIVATION_GRAD_UP], dx = call.out[ACTIVATION_GRAD_DX],
                        dup = call.out[ACTIVATION_GRAD_DUP], y = call.out[ACTIVATION_GRAD_Y];
    for_each_vector<WIDTH>(call, dx.rows, dx.cols, [=] __device__(int row, int col) {
        Inputs given = dys.template load<WIDTH>(row, col), x = xs.template load<WIDTH>(row, col);
        Floats up = load_up(kind, ups, row, col), kept = kind.kept(row, col);
        Floats dy = vector_of<WIDTH>([&](int i) { return given[i] * kept[i]; });
        Curves curves = kind.curves(x);
        dx.template store<WIDTH>(row, col, vector_of<WIDTH>([&](int i) { return dy[i] * up[i] * curves[i].slope; }));
        if (kind.gated)
            dup.template store<WIDTH>(row, col, vector_of<WIDTH>([&](int i) { return dy[i] * curves[i].value; }));
        if (y)
            y.template store<WIDTH>(row, col, result_of(curves, up, kept));
    });
}

/* Calls run(kind) with the quickest kind that suits the call. */
template <class Run> void choose_kind(const Call &call, int up, int row_keys, const Run &run)
{
    Activation f = call.attributes.activation;
    Mask mask(call.attributes.dropout, call.in[row_keys]);
    bool gated = call.in[up].data, dense = all_fit<DenseBf16>(call.out[0], call.out[1], call.out[2]);
    for (int i = 0; i <= up; i++)
        dense &= DenseBf16::fits(call.in[i]);
    if (!dense)
        run(General<View>{f, mask, gated});
    else if (gated && !mask.row_keys && f == ACTIVATION_GELU_TANH)
        run(Gated<ACTIVATION_GELU_TANH>());
    else if (gated && !mask.row_keys && f == ACTIVATION_SILU)
        run(Gated<ACTIVATION_SILU>());
    else
        run(General<DenseBf16>{f, mask, gated});
}

void run_activation(Call &call)
{
    choose_kind(call, ACTIVATION_UP, ACTIVATION_ROW_KEYS, [&](auto kind) { activate_all(call, kind); });
}

void run_activation_grad(Call &call)
{
    choose_kind(call, ACTIVATION_GRAD_UP, ACTIVATION_GRAD_ROW_KEYS, [&](auto kind) { differentiate_all(call, kind); });
}
