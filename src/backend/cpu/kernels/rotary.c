/* RoPE. A token's angles serve all of its heads. */
#include "backend/cpu/kernels/kernels.h"

enum { PAIRS = LANES / 2 };

INLINE Vec swap_neighbours(Vec x)
{
    typedef uint64_t Pairs __attribute__((vector_size(sizeof(Vec))));
    return (Vec)((Pairs)x << 32 | (Pairs)x >> 32);
}

/* The vector that starts at `col` of each head. The angles are taken in double, since a float would already be off by
 * 1e-4 at position 2,048. */
static void rotate_columns(const Call *call, Block block, int64_t col)
{
    int heads = call->attributes->rotary.heads, rotary_dim = call->attributes->rotary.rotary_dim;
    int64_t left = rotary_dim - col, pairs = min64(left / 2, PAIRS);
    double frequencies[PAIRS];
    for (int i = 0; i < pairs; i++)
        frequencies[i] = (call->attributes->rotary.inverse ? -1 : 1) * pow(10000, -(double)(col + 2 * i) / rotary_dim);
    for (int64_t r = block.row; r < block.row_end; r++) {
        Vec cosines = splat(0), sines = splat(0);
        for (int i = 0; i < pairs; i++) {
            double angle = integer_at(&call->in[ROTARY_POSITIONS], r) * frequencies[i];
            cosines[2 * i] = cosines[2 * i + 1] = (float)cos(angle);
            sines[2 * i + 1] = (float)sin(angle);
            sines[2 * i] = -sines[2 * i + 1];
        }
        for (int64_t c = col; c < block.col_end; c += block.col_end / heads) {
            Vec x = load_at(row_at(&call->in[ROTARY_X], r), c, left);
            store_at(row_at(&call->out[0], r), c, left, multiply_add(x, cosines, swap_neighbours(x) * sines));
        }
    }
}

static void rotate_interleaved(const Call *call, Block block)
{
    for (int64_t r = block.row; r < block.row_end && call->out[0].data != call->in[ROTARY_X].data; r++)
        for (int64_t c = 0, left = block.col_end; left > 0; c += LANES, left -= LANES)
            store_at(row_at(&call->out[0], r), c, left, load_at(row_at(&call->in[ROTARY_X], r), c, left));
    for (int64_t col = 0; col < call->attributes->rotary.rotary_dim; col += LANES)
        rotate_columns(call, block, col);
}

typedef struct {
    Vec sine, cosine;
} Rotation;

/* A quarter of the reduced angle is small enough for short Taylor series, and is then doubled twice. In double, that is
 * within 1e-10. */
INLINE Rotation rotation_by(Vec angles, float scale)
{
    typedef double Wide __attribute__((vector_size(2 * sizeof(Vec))));
    const double rounder = 0x1.8p52; /* a sum with it has no fraction */
    Wide turns = __builtin_convertvector(angles, Wide) * (M_1_PI / 2);
    Wide x = (turns - (turns + rounder - rounder)) * M_PI_2, xx = x * x;
    Wide sine = 1 - xx * (1.0 / 110), cosine = 1 - xx * (1.0 / 132);
    static const double inverses[] = {1.0 / 90, 1.0 / 72, 1.0 / 56, 1.0 / 42, 1.0 / 30, 1.0 / 20, 1.0 / 12, 1.0 / 6};
    for (int i = 0; i < 8; i += 2) {
        cosine = 1 - xx * inverses[i] * cosine;
        sine = 1 - xx * inverses[i + 1] * sine;
    }
    sine *= x;
    cosine = 1 - xx * 0.5 * cosine;
    for (int i = 0; i < 2; i++) {
        Wide doubled = 2 * sine * cosine;
        cosine = 1 - 2 * sine * sine;
        sine = doubled;
    }
    return (Rotation){__builtin_convertvector(sine * (double)scale, Vec),
                      __builtin_convertvector(cosine * (double)scale, Vec)};
}

static void rotate_halves(const Call *call, Block block)
{
    const float *frequencies = call->in[ROTARY_FREQUENCIES].data;
    int64_t half = call->attributes->rotary.rotary_dim / 2;
    float direction = call->attributes->rotary.inverse ? -1 : 1;
    for (int64_t r = block.row; r < block.row_end; r++) {
        Row x = row_at(&call->in[ROTARY_X], r), y = row_at(&call->out[0], r);
        float position = direction * (float)integer_at(&call->in[ROTARY_POSITIONS], r);
        for (int64_t col = 0, left = half; left > 0; col += LANES, left -= LANES) {
            Rotation by = rotation_by(load_part(frequencies + col, left) * position, call->attributes->rotary.scale);
            for (int64_t c = col; c < block.col_end; c += 2 * half) {
                Vec real = load_at(x, c, left), imaginary = load_at(x, c + half, left);
                store_at(y, c, left, multiply_add(real, by.cosine, -imaginary * by.sine));
                store_at(y, c + half, left, multiply_add(real, by.sine, imaginary * by.cosine));
            }
        }
    }
}

void run_rotary(const Call *call)
{
    for_each_block(call, partition_rows(&call->in[ROTARY_X]),
                   call->in[ROTARY_FREQUENCIES].data ? rotate_halves : rotate_interleaved);
}
