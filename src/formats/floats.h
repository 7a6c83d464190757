/* The 16-bit floating-point formats of weights files, to and from fp32. */
#pragma once

#include <string.h>

#include "base/common.h"

static inline float float_of_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t bits_of_float(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_of_bf16(uint16_t half)
{
    return float_of_bits((uint32_t)half << 16);
}

static inline float float_of_f16(uint16_t half)
{
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, exponent = half >> 10 & 31, fraction = half & 1023;
    if (exponent == 0)
        return float_of_bits(sign | bits_of_float((float)fraction * 0x1p-24F));
    return float_of_bits(sign | (exponent == 31 ? 255 : exponent + 127 - 15) << 23 | fraction << 13);
}

/* To the nearest, ties to even, as PyTorch rounds. */
static inline uint16_t bf16_of_float(float value)
{
    uint32_t bits = bits_of_float(value);
    if ((bits & 0x7fffffff) > 0x7f800000)
        return 0x7fc0; /* rounding would turn some NaNs into infinity or zero */
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}
