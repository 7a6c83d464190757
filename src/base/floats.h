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

/* With masks instead of branches, here and in its inverse, so that loops over them are vectorised. */
static inline float float_of_f16(uint16_t half)
{
    uint32_t size = half & 0x7fff, rebias = (127 - 15) << 23;
    uint32_t is_subnormal = -(uint32_t)(size < 0x400), is_not_finite = -(uint32_t)(size >= 0x7c00);
    uint32_t subnormal = bits_of_float((float)(int32_t)size * 0x1p-24F);
    uint32_t other = (size << 13) + rebias + (rebias & is_not_finite);
    return float_of_bits((uint32_t)(half & 0x8000) << 16 | (subnormal & is_subnormal) | (other & ~is_subnormal));
}

/* Only for a value that f16 holds exactly. */
static inline uint16_t f16_of_exact_float(float value)
{
    uint32_t bits = bits_of_float(value), size = bits & 0x7fffffff, rebias = (127 - 15) << 10;
    uint32_t is_subnormal = -(uint32_t)(size < 0x38800000), is_not_finite = -(uint32_t)(size >= 0x7f800000);
    /* In 0.5 + x, the last bit stands for 2^-24, as it does in a subnormal f16. */
    uint32_t subnormal = bits_of_float(float_of_bits(size) + 0.5F) - bits_of_float(0.5F);
    uint32_t other = (size >> 13) - rebias - (rebias & is_not_finite);
    return (uint16_t)((bits >> 16 & 0x8000) | (subnormal & is_subnormal) | (other & ~is_subnormal));
}

/* Element `index` of an array of fp32, bf16, fp16, bytes or 64-bit integers, which need not be aligned. */
static inline float float_at(const void *elements, int64_t index, DType type)
{
    if (type == TYPE_U8)
        return ((const uint8_t *)elements)[index];
    if (type == TYPE_I64) {
        int64_t value;
        memcpy(&value, (const char *)elements + index * sizeof value, sizeof value);
        return (float)value;
    }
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
