/* Element types of tensors. */
#pragma once

#include "base/common.h"

typedef enum { TYPE_F32, TYPE_BF16, TYPE_F16, TYPE_I32, TYPE_U64 } DType;

static inline int64_t dtype_size(DType type)
{
    return type == TYPE_U64 ? 8 : type == TYPE_BF16 || type == TYPE_F16 ? 2 : 4;
}
