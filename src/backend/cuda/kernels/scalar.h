/* backend/functions.h, one number at a time. */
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

#define GATE_UNIT ((float)M_LOG2E)
#include "backend/functions.h"

/* It rounds x once more, so it suits an x that is itself a rounded result. */
INLINE float quick_exponential(float x)
{
    return power_of_two(x * (float)M_LOG2E);
}

/* On the hardware's exponential and reciprocal. The power stays finite, and where it is largest the gate is 0. */
INLINE Curve gelu_gate(float scaled)
{
    float power = power_of_two(fminf(-scaled, 127)), gate = reciprocal_of(1 + power);
    return {gate, power * gate * gate};
}
