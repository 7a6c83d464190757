/* Counter-based random numbers, as in JAX: pure functions of a key, in integer arithmetic that is the same on every
 * device.
 *
 * A key is built by folding in, one at a time, whatever the number may depend on: the seed, a named purpose, the step,
 * an example's index. There is no generator state to save. Stored runs depend on these exact functions. */
#pragma once

#include "base/common.h"

/* SplitMix64's finaliser: a bijection in which every input bit affects every output bit. */
ON_ANY_DEVICE static inline uint64_t random_mix(uint64_t x)
{
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9U;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebU;
    return x ^ (x >> 31);
}

ON_ANY_DEVICE static inline uint64_t random_fold(uint64_t key, uint64_t value)
{
    return random_mix(random_mix(key + 0x9e3779b97f4a7c15U) + value);
}

uint64_t random_fold_name(uint64_t key, const char *name);

/* 32 bits for one element of a row, cheap enough to be recomputed in vector registers wherever a dropout mask is
 * needed. */
enum { RANDOM_ELEMENT_FIRST = 0x7feb352d, RANDOM_ELEMENT_SECOND = 0x31848bab };
ON_ANY_DEVICE static inline uint32_t random_element(uint64_t row_key, uint32_t index)
{
    uint32_t x = index + (uint32_t)row_key;
    x = (x ^ (x >> 16)) * RANDOM_ELEMENT_FIRST;
    x ^= (uint32_t)(row_key >> 32);
    x = (x ^ (x >> 15)) * RANDOM_ELEMENT_SECOND;
    return x ^ (x >> 16);
}

/* The sequence random_fold(key, 0), random_fold(key, 1)... */
typedef struct {
    uint64_t key, drawn;
} Random;

static inline uint64_t random_next(Random *random)
{
    return random_fold(random->key, random->drawn++);
}

/* Uniform in [0, bound). */
static inline uint64_t random_below(Random *random, uint64_t bound)
{
    return (uint64_t)(((unsigned __int128)random_next(random) * bound) >> 64);
}

/* Uniform in [0, 1). */
static inline double random_uniform(Random *random)
{
    return (double)(random_next(random) >> 11) * 0x1p-53;
}

/* Elements [first, first + count) of the infinite normal sequence for `key`, with standard deviation `std`. */
void random_normals(float *out, uint64_t key, int64_t first, int64_t count, float std);
/* The same, but uniform around 0. */
void random_uniforms(float *out, uint64_t key, int64_t first, int64_t count, float std);
