/* The permutation behind data order. Stored runs depend on it. */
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
