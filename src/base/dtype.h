/* Element types of tensors. */
#pragma once

#include "base/common.h"

/* U8 and I64 are only found in files: old ones hold attention masks, as bytes or as booleans, and position ids. */
typedef enum { TYPE_F32, TYPE_BF16, TYPE_F16, TYPE_U8, TYPE_I64, TYPE_I32, TYPE_U64, TYPE_Q8_0 } DType;

/* Q8_0 has ggml's values: a row is made of blocks, whose elements are int8 multiples of the block's F16 scale. Unlike
 * in ggml, the scales lie apart, after the last row, so that the rows stay aligned. */
enum { Q8_BLOCK = 32 };

/* Without Q8_0's scales. */
static inline int64_t dtype_size(DType type)
{
    return type == TYPE_U64 || type == TYPE_I64    ? 8
           : type == TYPE_BF16 || type == TYPE_F16 ? 2
           : type == TYPE_U8 || type == TYPE_Q8_0  ? 1
                                                   : 4;
}

static inline int64_t dtype_bytes(DType type, int64_t elements)
{
    return elements * dtype_size(type) + (type == TYPE_Q8_0 ? elements / Q8_BLOCK * dtype_size(TYPE_F16) : 0);
}
