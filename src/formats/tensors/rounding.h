/* Rounds weights to the narrow types that ggml has too. */
#pragma once

#include "base/dtype.h"

/* To the nearest, ties to even. */
uint16_t f16_of_float(float value);

/* One block of Q8_0. Returns its F16 scale, which is not finite if a value is not, so that the fault shows. */
uint16_t quantize_block(int8_t *restrict quants, const float *restrict values);
