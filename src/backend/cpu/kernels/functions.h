/* The shared functions, and dropout's masks, a vector at a time. */
#pragma once

#include "backend/cpu/kernels/vector.h"
#include "backend/functions.h"
#include "base/random.h"

enum { MOST_INTERLEAVED = 4 };

/* e^x for x below 88, in half of exponential()'s instructions. Its relative error grows as |x| 2^-24, which a softmax's
 * x already has from its own rounding. The series is a minimax fit of 2^r for |r| <= 1/2, good to 1e-7.
 *
 * Each is one long chain, and a processor overlaps too few of those unless their steps are interleaved. */
INLINE void softmax_exponentials(Vec *x, const int vectors)
{
    static const float series[] = {0.00132647272F, 0.00967151281F, 0.0555073374F, 0.240222421F, 0.693146978F, 1};
    const float to_exponent = 0x1.8p23F + 127; /* leaves a whole number, with a float's bias, in the low bits */
    Vec exponent[MOST_INTERLEAVED], r[MOST_INTERLEAVED];
    UNROLLED
    for (int v = 0; v < vectors; v++) {
        x[v] = larger(splat(-88), x[v]); /* whose exponent is that of 0 */
        exponent[v] = multiply_add(x[v], splat((float)M_LOG2E), splat(to_exponent));
    }
    UNROLLED
    for (int v = 0; v < vectors; v++) {
        r[v] = multiply_add(x[v], splat((float)M_LOG2E), to_exponent - exponent[v]);
        x[v] = splat(series[0]);
    }
    UNROLLED
    for (int n = vectors; n < vectors * (int)COUNT_OF(series); n++)
        x[n % vectors] = multiply_add(x[n % vectors], r[n % vectors], splat(series[n / vectors]));
    UNROLLED
    for (int v = 0; v < vectors; v++)
        x[v] *= (Vec)((VecBits)exponent[v] << 23);
}

INLINE Vec softmax_exponential(Vec x)
{
    softmax_exponentials(&x, 1);
    return x;
}

/* Dropout for one row key in each lane. */
typedef struct {
    VecBits key_low, key_high;
    uint32_t threshold; /* 0 if nothing is dropped */
    float gain;
} Mask;

static inline Mask mask_without_keys(Dropout dropout)
{
    return (Mask){.threshold = dropout_threshold(dropout.rate), .gain = 1 / (1 - dropout.rate)};
}

/* The same key in every lane. */
INLINE Mask mask_with_key(Dropout dropout, uint64_t key)
{
    Mask mask = mask_without_keys(dropout);
    mask.key_low += (uint32_t)key;
    mask.key_high += (uint32_t)(key >> 32);
    return mask;
}

/* What dropout multiplies by: random_element() in every lane. */
INLINE Vec mask_factors(const Mask *mask, VecBits columns)
{
    VecBits x = columns + mask->key_low;
    x = (x ^ (x >> 16)) * (uint32_t)RANDOM_ELEMENT_FIRST;
    x ^= mask->key_high;
    x = (x ^ (x >> 15)) * (uint32_t)RANDOM_ELEMENT_SECOND;
    return choose((x ^ (x >> 16)) < mask->threshold, splat(0), splat(mask->gain));
}
