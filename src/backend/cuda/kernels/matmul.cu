/* Matmuls go to cuBLASLt, except those with K = 0 and those whose weights have a smaller type than the input. */
#include "backend/cuda/blas.h"
#include "backend/cuda/kernels/view.h"

constexpr int SKINNY_ROWS = 8, MAX_SKINNY_ROWS = 2 * SKINNY_ROWS;

static DEVICE float start_of(const View &addend, const View &bias, int row, int col)
{
    return (addend ? addend.at(row, col) : 0) + (bias ? bias.at(0, col) : 0);
}

void matmul_empty(Call &call)
{
    View addend = call.in[MATMUL_ADDEND], bias = call.in[MATMUL_BIAS], c = call.out[0];
    for_each_index(call, (int64_t)c.rows * c.cols, [=] __device__(int64_t index) {
        int row = (int)(index / c.cols), col = (int)(index % c.cols);
        c.store_one(row, col, start_of(addend, bias, row, col));
    });
}

/* Decoding is bound by reading the weights, so they are widened in registers. A warp takes one row of b. */
void matmul_skinny(Call &call)
{
    View a = call.in[MATMUL_A], b = call.in[MATMUL_B], addend = call.in[MATMUL_ADDEND], bias = call.in[MATMUL_BIAS],
         c = call.out[0];
    for (int first = 0; first < c.rows; first += SKINNY_ROWS) {
        for_each_row(call, b.rows, [=] __device__(int col) {
            float sums[SKINNY_ROWS] = {};
            for (int k = 4 * lane_number(); k < b.cols; k += 4 * WARP) {
                Quad weight = b.load_stored(col, k);
                UNROLLED
                for (int r = 0; r < SKINNY_ROWS; r++) {
                    if (first + r < c.rows) {
                        Loaded x = a.load(first + r, k);
                        sums[r] += quad_of([&](int i) { return x[i] * weight[i]; }).sum();
                    }
                }
            }
            UNROLLED
            for (int r = 0; r < SKINNY_ROWS; r++) {
                float sum = first + r < c.rows ? over_lanes(sums[r]) : 0;
                if (first + r < c.rows && lane_number() == 0)
                    c.at(first + r, col) = sum + start_of(addend, bias, first + r, col);
            }
        });
    }
}

static Tensor copy_as(Call &call, Tensor tensor, DType type)
{
    Tensor copy = call.take_matrix(tensor.rows, tensor.cols, type);
    convert(call, tensor, copy);
    return copy;
}

void run_matmul(Call &call)
{
    auto [transpose_a, transpose_b] = call.attributes.matmul;
    Matmul p = {call.in[MATMUL_A], call.in[MATMUL_B], call.in[MATMUL_ADDEND], call.in[MATMUL_BIAS], call.out[0],
                transpose_a,       transpose_b};
    if (p.c.rows == 0 || p.c.cols == 0 || p.a.rows == 0 || p.a.cols == 0)
        return matmul_empty(call);
    if (p.b.type != p.a.type && !transpose_a && transpose_b && p.a.rows <= MAX_SKINNY_ROWS)
        return matmul_skinny(call);
    if (p.b.type != p.a.type)
        p.b = copy_as(call, p.b, p.a.type);
    /* cuBLASLt takes a bias of c's type, and is only sure to with aligned operands. */
    bool adds_bias = View(p.a).aligned && View(p.b).aligned && View(p.addend).aligned && View(p.c).aligned;
    Tensor bias = p.bias.data ? copy_as(call, p.bias, p.c.type) : p.bias;
    p.bias = adds_bias ? bias : Tensor{};
    if (call.context)
        blas_matmul(*call.context, p);
    if (bias.data && !adds_bias)
        add_bias(call, p.c, bias, p.c);
}
