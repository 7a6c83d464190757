#include "formats/tensors/rounding.h"

#include <math.h>

#include "base/floats.h"

uint16_t f16_of_float(float value)
{
    float size = fabsf(value);
    if (!(size < 65520))
        return f16_of_exact_float(value * INFINITY);
    /* In the sum, the last bit stands for what it does in the F16. */
    float shift = 0x1p13F * float_of_bits(bits_of_float(size < 0x1p-14F ? 0x1p-14F : size) & 0x7f800000);
    return f16_of_exact_float(copysignf((size + shift) - shift, value));
}

/* ggml's rule: the values are multiplied by the reciprocal of the scale before it is rounded, and halves round away
 * from 0. */
uint16_t quantize_block(int8_t *restrict quants, const float *restrict values)
{
    int32_t largest = 0; /* sizes are in the order of their bits, with NaN last */
    for (int i = 0; i < Q8_BLOCK; i++) {
        int32_t size = (int32_t)(bits_of_float(values[i]) & INT32_MAX);
        largest = size > largest ? size : largest;
    }
    float scale = float_of_bits(largest) / INT8_MAX;
    if (!isnormal(scale)) {
        memset(quants, 0, Q8_BLOCK);
        return f16_of_float(scale);
    }
    float twice_inverse = 2 * (1 / scale);
    for (int i = 0; i < Q8_BLOCK; i++) {
        int32_t halves = (int32_t)(values[i] * twice_inverse);
        quants[i] = (int8_t)(halves - halves / 2);
    }
    return f16_of_float(scale);
}
