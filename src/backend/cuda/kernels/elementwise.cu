/* Ops in which no thread needs another. Each loads all it needs before it stores, so any may work in place. */
#include "backend/cuda/kernels/view.h"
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

/* A Job for launch_together(). */
struct Cast {
    View x, out;
    Vectors<8> vectors;

    static Cast of(const Op &op)
    {
        return {op.in[ADD_X], op.out[0], {op.out[0].rows, op.out[0].cols}};
    }

    int64_t blocks() const
    {
        return vectors.blocks();
    }

    DEVICE void run(unsigned block) const
    {
        vectors.visit(block, [&](int row, int col) { out.store<8>(row, col, x.load<8>(row, col)); });
    }
};

void run_add(Call &call)
{
    if (is_cast(*call.ops))
        return launch_together<Cast>(call);
    View xs = call.in[ADD_X], addends = call.in[ADD_ADDEND], out = call.out[0];
    Mask mask(call.attributes.dropout, call.in[ADD_ROW_KEYS]);
    float scale = call.attributes.scale;
    for_each_vector<8>(call, out.rows, out.cols, [=] __device__(int row, int col) {
        auto x = xs.load<8>(row, col), addend = addends.load<8>(row, col);
        auto kept = mask.factors<8>(row, col);
        out.store<8>(row, col, vector_of<8>([&](int i) { return fmaf(x[i], scale * kept[i], addend[i]); }));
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

static DEVICE float broadcast_at(const View &x, int row, int col)
{
    return x ? x.at(x.rows == 1 ? 0 : row, x.cols == 1 ? 0 : col) : 0;
}

void run_map(Call &call)
{
    View a = call.in[MAP_A], b = call.in[MAP_B], out = call.out[0];
    Function f = call.attributes.function;
    for_each_vector<1>(call, out.rows, out.cols, [=] __device__(int row, int col) {
        out.at(row, col) = (float)apply_function(f, broadcast_at(a, row, col), broadcast_at(b, row, col));
    });
}

void run_reduce_rows(Call &call)
{
    View x = call.in[REDUCE_X], out = call.out[0];
    Reduction reduction = call.attributes.reduction;
    for_each_index(call, x.rows,
                   [=] __device__(int64_t row) { out.at(row) = (float)reduce_row(reduction, &x.at(row), x.cols); });
}
