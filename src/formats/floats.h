/* The 16-bit floating-point formats of weights files, to and from fp32. */
#pragma once

#include <string.h>

#include "base/dtype.h"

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

/* Element `index` of an array of fp32, bf16 or fp16, which need not be aligned. */
static inline float float_at(const void *elements, int64_t index, DType type)
{
    if (type == TYPE_F32) {
        float value;
        memcpy(&value, (const char *)elements + index * sizeof value, sizeof value);
        return value;
    }
    uint16_t half;
    memcpy(&half, (const char *)elements + index * sizeof half, sizeof half);
    return type == TYPE_BF16 ? float_of_bf16(half) : float_of_f16(half);
}

/* To the nearest, ties to even, as PyTorch rounds. */
static inline uint16_t bf16_of_float(float value)
{
    uint32_t bits = bits_of_float(value);
    if ((bits & 0x7fffffff) > 0x7f800000)
        return 0x7fc0; /* rounding would turn some NaNs into infinity or zero */
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}
