/* Matmuls go to cuBLASLt, except those with K = 0, those of a few rows whose weights have a smaller type than the
 * input, and those that it has no algorithm for. */
#include "backend/cuda/blas.h"
#include "backend/cuda/kernels/stored.h"

constexpr int MAX_SKINNY_ROWS = 16;

static DEVICE float start_of(const View &addend, const View &bias, int row, int col)
{
    return (addend ? addend.at(row, col) : 0) + (bias ? bias.at(0, col) : 0);
}

/* A thread for each element of c. It is slow, but takes any shape and alignment. */
void matmul_plain(Call &call, const Matmul &p)
{
    View a = p.a, b = p.b, addend = p.addend, bias = p.bias, c = p.c;
    bool transpose_a = p.transpose_a, transpose_b = p.transpose_b;
    for_each_index(call, (int64_t)c.rows * c.cols, [=] __device__(int64_t index) {
        int row = (int)(index / c.cols), col = (int)(index % c.cols);
        double sum = 0;
        for (int k = 0; k < (transpose_a ? a.rows : a.cols); k++)
            sum += (double)(transpose_a ? a.load_one(k, row) : a.load_one(row, k)) *
                   (transpose_b ? b.load_one(col, k) : b.load_one(k, col));
        c.store_one(row, col, (float)(sum + start_of(addend, bias, row, col)));
    });
}

template <DType Type, int Rows, int Cols>
DEVICE void add_chunks(float (&sums)[Rows][Cols], const DenseF32 &a, int first_row, int k,
                       const Chunk<Type> (&chunks)[Cols])
{
    constexpr int WIDTH = Chunk<Type>::WIDTH;
    if (k >= a.cols)
        return;
    UNROLLED
    for (int first = 0; first < WIDTH; first += 4) {
        UNROLLED
        for (int r = 0; r < Rows; r++) {
            Loaded x = a.load(Smaller()(first_row + r, a.rows - 1), k + first);
            UNROLLED
            for (int i = 0; i < 4 * Cols; i++)
                sums[r][i % Cols] = fmaf(x[i / Cols], chunks[i % Cols][first + i / Cols], sums[r][i % Cols]);
        }
    }
}

/* Decoding is bound by reading the weights. A warp takes `Rows` rows of a and COLS rows of b, which share each load of
 * a, and a lane has COLS * CHUNKS loads of b in flight. Past an edge, the last row is taken again. Warps with the same
 * rows of b are neighbours, so that all but one find them in a cache. */
template <DType Type, int Rows> void matmul_skinny_as(Call &call, const Matmul &p)
{
    constexpr int COLS = 4, CHUNKS = 2, WIDTH = Chunk<Type>::WIDTH, THREADS = 2 * WARP, RESIDENT = Rows == 1 ? 6 : 4;
    DenseF32 a = p.a;
    Stored b = p.b;
    View addend = p.addend, bias = p.bias, c = p.c;
    Divisor bands(ceil_div(c.rows, Rows));
    int64_t warps = bands.value * ceil_div(c.cols, COLS);
    launch<THREADS, RESIDENT>(call, ceil_div(warps, THREADS / WARP), 0, [=] __device__ {
        unsigned warp = blockIdx.x * (THREADS / WARP) + warp_number();
        int first_row = Rows * bands.remainder(warp), first_col = COLS * bands.quotient(warp);
        float sums[Rows][COLS] = {};
        for (int start = 0; start < b.cols; start += CHUNKS * WARP * WIDTH) {
            Chunk<Type> chunks[CHUNKS][COLS];
            auto k_of = [&](int chunk) { return start + (chunk * WARP + lane_number()) * WIDTH; };
            UNROLLED
            for (int i = 0; i < CHUNKS * COLS; i++)
                chunks[i / COLS][i % COLS].load(b, Smaller()(first_col + i % COLS, b.rows - 1),
                                                Smaller()(k_of(i / COLS), b.cols - WIDTH));
            UNROLLED
            for (int i = 0; i < CHUNKS; i++)
                add_chunks(sums, a, first_row, k_of(i), chunks[i]);
        }
        float own = 0;
        UNROLLED
        for (int i = 0; i < Rows * COLS; i++) {
            float sum = over_lanes(sums[i / COLS][i % COLS]);
            own = lane_number() == i ? sum : own;
        }
        int row = first_row + lane_number() / COLS, col = first_col + lane_number() % COLS;
        if (lane_number() < Rows * COLS && row < c.rows && col < c.cols)
            c.at(row, col) = own + start_of(addend, bias, row, col);
    });
}

/* For rows that are not aligned: a warp for each element of c. */
void matmul_skinny_unaligned(Call &call, const Matmul &p)
{
    Stored b = p.b;
    View a = p.a, addend = p.addend, bias = p.bias, c = p.c;
    for_each_row(call, (int64_t)c.rows * c.cols, [=] __device__(int index) {
        int row = index % c.rows, col = index / c.rows;
        float sum = 0;
        for (int k = 4 * lane_number(); k < b.cols; k += 4 * WARP) {
            Quad weight = b.quad(col, k);
            Loaded x = a.load(row, k);
            sum += quad_of([&](int i) { return x[i] * weight[i]; }).sum();
        }
        sum = over_lanes(sum);
        if (lane_number() == 0)
            c.at(row, col) = sum + start_of(addend, bias, row, col);
    });
}

template <int Rows> void matmul_skinny(Call &call, const Matmul &p)
{
    if (!DenseF32::fits(p.a) || !View(p.b).aligned)
        matmul_skinny_unaligned(call, p);
    else if (p.b.type == TYPE_Q8_0)
        matmul_skinny_as<TYPE_Q8_0, Rows>(call, p);
    else if (p.b.type == TYPE_F16)
        matmul_skinny_as<TYPE_F16, Rows>(call, p);
    else
        matmul_skinny_as<TYPE_BF16, Rows>(call, p);
}

Tensor widened(Call &call, const Tensor &tensor)
{
    Tensor copy = call.take_matrix(tensor.rows, tensor.cols);
    Stored from = tensor;
    View to = copy;
    for_each_quad(call, to.rows, to.cols,
                  [=] __device__(int row, int col) { to.store(row, col, from.quad(row, col)); });
    return copy;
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
    /* As in the head's chunks past the end of a short batch. */
    if (p.a.rows * p.a.cols == 0 && p.addend.data == p.c.data && !p.bias.data)
        return;
    if (p.c.rows == 0 || p.c.cols == 0 || p.a.rows == 0 || p.a.cols == 0)
        return matmul_plain(call, p);
    if (p.b.type != p.a.type && !transpose_a && transpose_b && p.a.rows <= MAX_SKINNY_ROWS)
        return p.a.rows == 1 ? matmul_skinny<1>(call, p) : matmul_skinny<4>(call, p);
    if (p.b.type != p.a.type)
        p.b = widened(call, p.b);
    /* cuBLASLt takes a bias of c's type. */
    Tensor bias = p.bias = p.bias.data ? copy_as(call, p.bias, p.c.type) : p.bias;
    if (!call.context || blas_matmul(*call.context, p))
        return;
    p.bias = {};
    if (bias.data && blas_matmul(*call.context, p))
        return add_bias(call, p.c, bias, p.c);
    p.bias = call.in[MATMUL_BIAS];
    matmul_plain(call, p);
}
