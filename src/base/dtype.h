/* Element types of tensors. */
#pragma once

#include "base/common.h"

/* U8 and I64 are only found in files: old ones hold attention masks, as bytes or as booleans, and position ids. */
typedef enum { TYPE_F32, TYPE_BF16, TYPE_F16, TYPE_U8, TYPE_I64, TYPE_I32, TYPE_U64 } DType;

static inline int64_t dtype_size(DType type)
{
    return type == TYPE_U64 || type == TYPE_I64    ? 8
           : type == TYPE_BF16 || type == TYPE_F16 ? 2
           : type == TYPE_U8                       ? 1
                                                   : 4;
}
