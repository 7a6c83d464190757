#include "formats/crc32c.h"

#include <pthread.h>
#include <string.h>

enum { SLICES = 8 };

/* slices[s][b] is the CRC of the byte b followed by s zero bytes. */
static uint32_t slices[SLICES][256];

static void fill_slices(void)
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 1; bit <= 8 * SLICES; bit++) {
            crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
            if (bit % 8 == 0)
                slices[bit / 8 - 1][byte] = crc;
        }
    }
}

uint32_t crc32c_extend(uint32_t crc, const void *data, int64_t count)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_slices);
    const uint8_t *bytes = data;
    crc = ~crc;
    for (; count >= SLICES; bytes += SLICES, count -= SLICES) {
        uint64_t word;
        memcpy(&word, bytes, sizeof word);
        word ^= crc;
        crc = 0;
#pragma GCC unroll 8
        for (int i = 0; i < SLICES; i++)
            crc ^= slices[SLICES - 1 - i][word >> 8 * i & 255];
    }
    for (int64_t i = 0; i < count; i++)
        crc = crc >> 8 ^ slices[0][(crc ^ bytes[i]) & 255];
    return ~crc;
}
