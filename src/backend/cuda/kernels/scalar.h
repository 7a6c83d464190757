/* backend/functions.h, one number at a time. It is built from correctly rounded operations alone, so a GPU gives the
 * same bits as the processor. */
#pragma once

#include <cmath>

#include "backend/cuda/kernels/view.h"

#define INLINE static DEVICE
using Vec = float;

INLINE float splat(float x)
{
    return x;
}

INLINE float multiply_add(float a, float b, float c)
{
    return fmaf(a, b, c);
}

INLINE float choose(bool condition, float a, float b)
{
    return condition ? a : b;
}

/* b, if either is NaN. */
INLINE float larger(float a, float b)
{
    return a > b ? a : b;
}

INLINE float absolute(float x)
{
    return fabsf(x);
}

/* Adding 1.5 * 2^23 leaves a whole number in the low bits. It takes two factors to reach 0 and infinity. */
INLINE float times_power_of_two(float x, float n)
{
    uint32_t exponents = __float_as_uint(n + (0x1.8p23F + 2 * 127)) & 0x1ff, half = exponents >> 1;
    return x * __uint_as_float(half << 23) * __uint_as_float((exponents - half) << 23);
}

#include "backend/functions.h"
