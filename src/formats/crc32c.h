/* The checksum of TensorFlow's files: CRC-32C, stored rotated and offset. */
#pragma once

#include "base/common.h"

/* The CRC of earlier bytes, which is 0 for none, and then these. */
uint32_t crc32c_extend(uint32_t crc, const void *data, int64_t count);

static inline uint32_t crc32c_masked(uint32_t crc)
{
    return (crc >> 15 | crc << 17) + 0xa282ead8;
}
