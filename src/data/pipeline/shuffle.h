/* The permutations behind data order. Stored runs depend on them. */
#pragma once

#include "base/random.h"

static inline void shuffle(int64_t *items, int64_t count, uint64_t key)
{
    Random random = {.key = key};
    for (int64_t i = count - 1; i > 0; i--) {
        int64_t other = random_below(&random, i + 1), item = items[i];
        items[i] = items[other];
        items[other] = item;
    }
}

/* A shuffle of 0 to count - 1 that takes no memory, and gives any of its places at once. */
typedef struct {
    int64_t count;
    uint64_t key;
    int half_bits;
} Permutation;

static inline Permutation permutation_new(int64_t count, uint64_t key)
{
    int half_bits = 3; /* narrower halves would reach too few of the orders of a short list */
    while (count > (int64_t)1 << 2 * half_bits)
        half_bits++;
    return (Permutation){count, random_fold_name(key, "permutation"), half_bits};
}

/* A Feistel network permutes all numbers of twice `half_bits` bits. Applying it until the result is below `count`
 * ("cycle walking") leaves a permutation of just those. */
static inline int64_t permutation_at(const Permutation *permutation, int64_t place)
{
    enum { ROUNDS = 8 };
    uint64_t mask = ((uint64_t)1 << permutation->half_bits) - 1, value = place;
    do {
        uint64_t left = value >> permutation->half_bits, right = value & mask;
        for (uint64_t round = 0; round < ROUNDS; round++) {
            uint64_t mixed = left ^ (random_fold(permutation->key, right * ROUNDS + round) & mask);
            left = right;
            right = mixed;
        }
        value = left << permutation->half_bits | right;
    } while (value >= (uint64_t)permutation->count);
    return (int64_t)value;
}
