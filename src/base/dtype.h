/* Element types of tensors. */
#pragma once

#include "base/common.h"

/* U8 is only found in files: old ones hold attention masks, as bytes or as booleans. */
typedef enum { TYPE_F32, TYPE_BF16, TYPE_F16, TYPE_U8, TYPE_I32, TYPE_U64 } DType;

static inline int64_t dtype_size(DType type)
{
    return type == TYPE_U64 ? 8 : type == TYPE_BF16 || type == TYPE_F16 ? 2 : type == TYPE_U8 ? 1 : 4;
}
