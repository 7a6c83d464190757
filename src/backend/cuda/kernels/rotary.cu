/* RoPE. A thread takes a few pairs of one token through all heads, since their angles cost more than rotating them. */
#include "backend/cuda/kernels/view.h"

/* A thread loads so many heads before it stores any: the result may be x, so the compiler cannot overlap them. */
constexpr int HEADS_AT_ONCE = 4;

struct Rotation {
    float sine, cosine;

    DEVICE float real(float a, float b) const
    {
        return fmaf(a, cosine, -b * sine);
    }

    DEVICE float imaginary(float a, float b) const
    {
        return fmaf(a, sine, b * cosine);
    }
};

template <class Operand> struct Rotary {
    Operand x, y;
    View positions, frequencies;
    int heads, head_dim, rotary_dim;
    float direction, scale;

    /* As transformers forms it. */
    DEVICE Rotation of_halves(int row, int pair) const
    {
        Rotation by;
        sincosf(direction * (float)positions.at<int32_t>(row) * frequencies.at(0, pair), &by.sine, &by.cosine);
        return {by.sine * scale, by.cosine * scale};
    }

    DEVICE Rotation of_interleaved(int row, int pair) const
    {
        double sine, cosine;
        sincospi(positions.at<int32_t>(row) * exp10(-8.0 * pair / rotary_dim) * (direction * M_1_PI), &sine, &cosine);
        return {(float)sine, (float)cosine};
    }

    /* Four pairs: a quad from each half of the head. */
    DEVICE void rotate_halves(int row, int col) const
    {
        Four<Rotation> by = {
            {of_halves(row, col), of_halves(row, col + 1), of_halves(row, col + 2), of_halves(row, col + 3)}};
        for (int half = head_dim / 2, left = heads; left > 0; left -= HEADS_AT_ONCE, col += HEADS_AT_ONCE * head_dim) {
            Loaded a[HEADS_AT_ONCE] = {}, b[HEADS_AT_ONCE] = {};
            UNROLLED
            for (int h = 0; h < HEADS_AT_ONCE && h < left; h++) {
                a[h] = x.load(row, col + h * head_dim);
                b[h] = x.load(row, col + h * head_dim + half);
            }
            UNROLLED
            for (int h = 0; h < HEADS_AT_ONCE && h < left; h++) {
                int c = col + h * head_dim;
                y.store(row, c, quad_of([&](int i) { return by[i].real(a[h][i], b[h][i]); }));
                y.store(row, c + half, quad_of([&](int i) { return by[i].imaginary(a[h][i], b[h][i]); }));
            }
        }
    }

    /* Two pairs: one quad. */
    DEVICE void rotate_interleaved(int row, int col) const
    {
        Rotation low = of_interleaved(row, col / 2), high = of_interleaved(row, col / 2 + 1);
        for (int left = heads; left > 0; left -= HEADS_AT_ONCE, col += HEADS_AT_ONCE * head_dim) {
            Loaded a[HEADS_AT_ONCE] = {};
            UNROLLED
            for (int h = 0; h < HEADS_AT_ONCE && h < left; h++)
                a[h] = x.load(row, col + h * head_dim);
            UNROLLED
            for (int h = 0; h < HEADS_AT_ONCE && h < left; h++)
                y.store(row, col + h * head_dim,
                        Quad{{low.real(a[h][0], a[h][1]), low.imaginary(a[h][0], a[h][1]), high.real(a[h][2], a[h][3]),
                              high.imaginary(a[h][2], a[h][3])}});
        }
    }

    /* For heads that are not made of whole quads. */
    DEVICE void rotate_one(int row, int pair) const
    {
        Rotation by = frequencies ? of_halves(row, pair) : of_interleaved(row, pair);
        int apart = frequencies ? head_dim / 2 : 1;
        for (int col = frequencies ? pair : 2 * pair; col < x.cols; col += head_dim) {
            float a = x.load_one(row, col), b = x.load_one(row, col + apart);
            y.store_one(row, col, by.real(a, b));
            y.store_one(row, col + apart, by.imaginary(a, b));
        }
    }
};

template <class Operand> void rotate(Call &call)
{
    const auto &options = call.attributes.rotary;
    int head_dim = (int)call.in[ROTARY_X].cols / options.heads, pairs = options.rotary_dim / 2;
    Rotary<Operand> r = {call.in[ROTARY_X], call.out[0], call.in[ROTARY_POSITIONS], call.in[ROTARY_FREQUENCIES],
                         options.heads,     head_dim,    options.rotary_dim,        options.inverse ? -1.0F : 1.0F,
                         options.scale};
    if (r.rotary_dim < head_dim)
        convert(call, r.x, r.y);
    if (r.frequencies && pairs % 4 == 0)
        for_each_quad(call, r.x.rows, pairs, [=] __device__(int row, int col) { r.rotate_halves(row, col); });
    else if (!r.frequencies && head_dim % 4 == 0 && pairs % 2 == 0)
        for_each_quad(call, r.x.rows, r.rotary_dim,
                      [=] __device__(int row, int col) { r.rotate_interleaved(row, col); });
    else
        for_each_index(call, (int64_t)r.x.rows * pairs,
                       [=] __device__(int64_t index) { r.rotate_one((int)(index / pairs), (int)(index % pairs)); });
}

void run_rotary(Call &call)
{
    all_fit<DenseBf16>(call.in[ROTARY_X], call.out[0]) ? rotate<DenseBf16>(call) : rotate<View>(call);
}
