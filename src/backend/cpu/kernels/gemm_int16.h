/* GEMMs on operands that are quantized to 16-bit integers, which x86 multiplies twice as fast as floats.
 *
 * Each row of a and each column of b is scaled so that its L2 norm along K is just under 2^15, and rounded. By the
 * Cauchy-Schwarz inequality no 32-bit sum can then overflow, so the sums are exact. A NaN or an infinity makes the
 * scale one too, and so reaches the result.
 *
 * A quantized row or column is a run of 32-bit words: its scale, and then pairs of neighbours along K. Words move as
 * floats do, so Call.gemm_int16 takes gemm()'s arguments and layouts, with `k` counting the pairs. */
#pragma once

#include "backend/cpu/kernels/gemm.h"

static inline int64_t int16_pairs(int64_t k_count)
{
    return ceil_div(k_count, 2);
}

static inline int64_t int16_words(int64_t k_count)
{
    return 1 + int16_pairs(k_count);
}

/* Both take F32, and write rows that are `stride` apart. In the first, K runs along the rows of `from`. */
void quantize_rows(float *to, int64_t stride, Patch from) SHARED(quantize_rows);

/* K runs down its columns. Rows are padded to whole vectors. `to` may be `from`, if it has room for two rows. */
void quantize_columns(float *to, int64_t stride, Patch from) SHARED(quantize_columns);
