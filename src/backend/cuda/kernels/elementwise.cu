/* Ops in which no thread needs another. Each loads all it needs before it stores, so any may work in place. */
#include "backend/cuda/kernels/scalar.h"
#include "backend/formulas.h"

void fill(Call &call, View out, float value)
{
    for_each_quad(call, out.rows, out.cols, [=] __device__(int row, int col) {
        out.store(row, col, Quad{{value, value, value, value}});
    });
}

void convert(Call &call, View x, View out)
{
    if (x.data != out.data)
        for_each_quad(call, out.rows, out.cols,
                      [=] __device__(int row, int col) { out.store(row, col, x.load_stored(row, col)); });
}

void run_fill(Call &call)
{
    fill(call, call.out[0], call.attributes.value);
}

void run_add(Call &call)
{
    View xs = call.in[ADD_X], addends = call.in[ADD_ADDEND], out = call.out[0];
    Mask mask(call.attributes.dropout, call.in[ADD_ROW_KEYS]);
    float scale = call.attributes.scale;
    for_each_quad(call, out.rows, out.cols, [=] __device__(int row, int col) {
        Loaded x = xs.load(row, col), addend = addends.load(row, col);
        Quad kept = mask.factors(row, col);
        out.store(row, col, quad_of([&](int i) { return fmaf(x[i], scale * kept[i], addend[i]); }));
    });
}

void add_bias(Call &call, View xs, View biases, View out)
{
    for_each_quad(call, out.rows, out.cols, [=] __device__(int row, int col) {
        Loaded x = xs.load(row, col), bias = biases.load(0, col);
        out.store(row, col, quad_of([&](int i) { return x[i] + bias[i]; }));
    });
}

void run_add_bias(Call &call)
{
    add_bias(call, call.in[BIAS_X], call.in[BIAS_ROW], call.out[0]);
}

void run_accumulate(Call &call)
{
    View terms = call.in[ACCUMULATE_TERMS], first = call.in[ACCUMULATE_FIRST], count = call.in[ACCUMULATE_COUNT],
         total = call.out[0];
    for_each_quad(call, total.rows, total.cols, [=] __device__(int row, int col) {
        Quad sum = {};
        if (!first.at<int32_t>(0))
            sum.add(total.load(row, col));
        for (int64_t term = 0; term < (count ? count.at<int32_t>(0) : 1); term++)
            sum.add(terms.load(term * total.rows + row, col));
        total.store(row, col, sum);
    });
}

/* A thread takes one pair of columns through all heads, since the angle, in double, costs more than the rotation. */
void run_rotary(Call &call)
{
    View x = call.in[ROTARY_X], positions = call.in[ROTARY_POSITIONS], y = call.out[0];
    int rotary_dim = call.attributes.rotary.rotary_dim, width = x.cols / call.attributes.rotary.heads,
        pairs = rotary_dim / 2;
    double half_turns = call.attributes.rotary.inverse ? -M_1_PI : M_1_PI;
    if (rotary_dim < width)
        convert(call, call.in[ROTARY_X], call.out[0]);
    for_each_index(call, (int64_t)x.rows * pairs, [=] __device__(int64_t index) {
        int row = (int)(index / pairs), place = 2 * (int)(index % pairs);
        double sine, cosine;
        sincospi(positions.at<int32_t>(row) * exp10(-4.0 * place / rotary_dim) * half_turns, &sine, &cosine);
        for (int col = place; col < x.cols; col += width) {
            float real = x.load_one(row, col), imaginary = x.load_one(row, col + 1);
            y.store_one(row, col, fmaf(real, (float)cosine, -imaginary * (float)sine));
            y.store_one(row, col + 1, fmaf(real, (float)sine, imaginary * (float)cosine));
        }
    });
}

/* It branches once for all four, so that their arithmetic overlaps. */
static DEVICE Four<Curve> activate_four(Activation f, Loaded x)
{
    auto all = [&](Activation known) {
        return Four<Curve>{
            {activate(known, x[0]), activate(known, x[1]), activate(known, x[2]), activate(known, x[3])}};
    };
    return f == ACTIVATION_RELU        ? all(ACTIVATION_RELU)
           : f == ACTIVATION_GELU_TANH ? all(ACTIVATION_GELU_TANH)
           : f == ACTIVATION_GELU_ERF  ? all(ACTIVATION_GELU_ERF)
                                       : all(ACTIVATION_SILU);
}

void run_activation(Call &call)
{
    View xs = call.in[ACTIVATION_X], ups = call.in[ACTIVATION_UP], y = call.out[0];
    Mask mask(call.attributes.dropout, call.in[ACTIVATION_ROW_KEYS]);
    Activation f = call.attributes.activation;
    for_each_quad(call, y.rows, y.cols, [=] __device__(int row, int col) {
        Loaded x = xs.load(row, col), up = ups.load(row, col);
        Quad kept = mask.factors(row, col);
        Four<Curve> curves = activate_four(f, x);
        y.store(row, col, quad_of([&](int i) { return curves[i].value * (ups ? up[i] : 1) * kept[i]; }));
    });
}

void run_activation_grad(Call &call)
{
    View dys = call.in[ACTIVATION_GRAD_DY], xs = call.in[ACTIVATION_GRAD_X], ups = call.in[ACTIVATION_GRAD_UP],
         dx = call.out[ACTIVATION_GRAD_DX], dup = call.out[ACTIVATION_GRAD_DUP];
    Mask mask(call.attributes.dropout, call.in[ACTIVATION_GRAD_ROW_KEYS]);
    Activation f = call.attributes.activation;
    for_each_quad(call, dx.rows, dx.cols, [=] __device__(int row, int col) {
        Loaded dy = dys.load(row, col), x = xs.load(row, col), up = ups.load(row, col);
        Quad kept = mask.factors(row, col);
        Four<Curve> curves = activate_four(f, x);
        dx.store(row, col, quad_of([&](int i) { return dy[i] * kept[i] * (ups ? up[i] : 1) * curves[i].slope; }));
        if (dup)
            dup.store(row, col, quad_of([&](int i) { return dy[i] * kept[i] * curves[i].value; }));
    });
}

static DEVICE float broadcast_at(const View &x, int row, int col)
{
    return x ? x.at(x.rows == 1 ? 0 : row, x.cols == 1 ? 0 : col) : 0;
}

void run_map(Call &call)
{
    View a = call.in[MAP_A], b = call.in[MAP_B], out = call.out[0];
    Function f = call.attributes.function;
    for_each_index(call, (int64_t)out.rows * out.cols, [=] __device__(int64_t index) {
        int row = (int)(index / out.cols), col = (int)(index % out.cols);
        out.at(row, col) = (float)apply_function(f, broadcast_at(a, row, col), broadcast_at(b, row, col));
    });
}
