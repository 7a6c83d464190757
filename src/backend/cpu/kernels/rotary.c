/* RoPE. A token's angles serve all of its heads. They are taken in double, since a float would
 * already be off by 1e-4 at position 2,048. */
#include "backend/cpu/kernels/kernels.h"

enum { PAIRS = LANES / 2 };

INLINE Vec swap_neighbours(Vec x)
{
    typedef uint64_t Pairs __attribute__((vector_size(sizeof(Vec))));
    return (Vec)((Pairs)x << 32 | (Pairs)x >> 32);
}

/* The vector that starts at `col` of each head. */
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

static void rotary_block(const Call *call, Block block)
{
    for (int64_t r = block.row; r < block.row_end && call->out[0].data != call->in[ROTARY_X].data; r++)
        for (int64_t c = 0, left = block.col_end; left > 0; c += LANES, left -= LANES)
            store_at(row_at(&call->out[0], r), c, left, load_at(row_at(&call->in[ROTARY_X], r), c, left));
    for (int64_t col = 0; col < call->attributes->rotary.rotary_dim; col += LANES)
        rotate_columns(call, block, col);
}

void run_rotary(const Call *call)
{
    for_each_block(call, partition_rows(&call->in[ROTARY_X]), rotary_block);
}
