#include "base/random.h"

#include <string.h>

uint64_t random_fold_name(uint64_t key, const char *name)
{
    for (; *name; name++)
        key = random_fold(key, (unsigned char)*name);
    return random_fold(key, 0);
}

/* Box-Muller on plain arithmetic: libm's logarithm and sine differ between versions, and do not vectorise. */
enum { PAIRS = 64 };

/* ln(x) for x in (0, 1], from the exponent and the series of atanh on a mantissa within sqrt(2) of 1. */
static inline float logarithm(float x)
{
    int32_t bits;
    memcpy(&bits, &x, sizeof bits);
    int32_t exponent = (bits - 0x3f3504f3) >> 23;
    bits -= exponent * (1 << 23);
    memcpy(&x, &bits, sizeof x);
    float t = (x - 1) / (x + 1), t2 = t * t;
    return (float)exponent * 0.69314718f + 2 * t * (1 + t2 * (1.f / 3 + t2 * (1.f / 5 + t2 * (1.f / 7))));
}

static void normal_block(float *restrict out, uint64_t key, float std)
{
    uint64_t radius_key = random_fold(key, 0), angle_key = random_fold(key, 1);
    for (uint32_t i = 0; i < PAIRS; i++) {
        float uniform = (float)(int32_t)((random_element(radius_key, i) >> 8) + 1) * 0x1p-24f;
        float radius = std * __builtin_sqrtf(-2 * logarithm(uniform));
        /* Half the angle lies within pi/2 of 0, where short Taylor series are exact to float. */
        float h = (float)(int32_t)random_element(angle_key, i) * (1.57079633f * 0x1p-31f), h2 = h * h;
        float s = h * (1 - h2 * (1.f / 6 - h2 * (1.f / 120 - h2 * (1.f / 5040 - h2 * (1.f / 362880)))));
        float c = 1 - h2 * (1.f / 2 - h2 * (1.f / 24 - h2 * (1.f / 720 - h2 * (1.f / 40320 - h2 * (1.f / 3628800)))));
        out[i] = radius * (c * c - s * s);
        out[PAIRS + i] = radius * (2 * s * c);
    }
}

void random_normals(float *out, uint64_t key, int64_t first, int64_t count, float std)
{
    float block[2 * PAIRS];
    for (int64_t done = 0; done < count;) {
        int64_t index = first + done, offset = index % (2 * PAIRS);
        int64_t length = min64(count - done, 2 * PAIRS - offset);
        normal_block(block, random_fold(key, index / (2 * PAIRS)), std);
        memcpy(out + done, block + offset, length * sizeof *out);
        done += length;
    }
}

void random_uniforms(float *out, uint64_t key, int64_t first, int64_t count, float std)
{
    float bound = std * 1.73205081f; /* the square root of 3 */
    for (int64_t i = 0; i < count; i++)
        out[i] = bound * 0x1p-31f * (float)(int32_t)(random_fold(key, first + i) >> 32);
}
