#include "base/checksum.h"

#include <xxhash.h>

#include "base/memory.h"
#include "base/random.h"

uint64_t checksum_of(const void *bytes, int64_t count)
{
    return XXH3_64bits(bytes, count);
}

Checksum *checksum_new(void)
{
    XXH3_state_t *state = XXH3_createState();
    if (!state)
        abort();
    XXH3_64bits_reset(state);
    return (Checksum *)state;
}

void checksum_add(Checksum *checksum, const void *bytes, int64_t count)
{
    XXH3_64bits_update((XXH3_state_t *)checksum, bytes, count);
}

uint64_t checksum_value(const Checksum *checksum)
{
    return XXH3_64bits_digest((const XXH3_state_t *)checksum);
}

void checksum_free(Checksum *checksum)
{
    XXH3_freeState((XXH3_state_t *)checksum);
}

/* 0 marks a free slot, so it shares a slot with 1. */
static uint64_t *slot_of(const HashSet *set, uint64_t hash)
{
    uint64_t mask = (uint64_t)set->size - 1, at = random_mix(hash) & mask;
    while (set->slots[at] && set->slots[at] != hash)
        at = (at + 1) & mask;
    return &set->slots[at];
}

bool hash_set_has(const HashSet *set, uint64_t hash)
{
    return set->count > 0 && *slot_of(set, hash ? hash : 1);
}

void hash_set_add(HashSet *set, uint64_t hash)
{
    hash = hash ? hash : 1;
    if (2 * set->count >= set->size) {
        HashSet old = *set;
        set->size = max64(2 * old.size, 64);
        set->slots = NEW_ARRAY(uint64_t, set->size);
        for (int64_t i = 0; i < old.size; i++)
            if (old.slots[i])
                *slot_of(set, old.slots[i]) = old.slots[i];
        free(old.slots);
    }
    uint64_t *slot = slot_of(set, hash);
    set->count += !*slot;
    set->digest += *slot ? 0 : random_mix(hash);
    *slot = hash;
}

void hash_set_free(HashSet *set)
{
    free(set->slots);
    *set = (HashSet){0};
}
