#include "base/checksum.h"

#include <xxhash.h>

#include "base/memory.h"
#include "base/random.h"

uint64_t checksum_of(const void *bytes, int64_t count)
{
    return XXH3_64bits(bytes, count);
}

uint64_t checksum_of_block(const void *bytes, int64_t count, int64_t number)
{
    return XXH3_64bits_withSeed(bytes, count, number);
}

struct Checksum {
    XXH3_state_t *state; /* of the last block */
    int64_t block_bytes, total;
    uint64_t earlier_blocks;
};

Checksum *checksum_new_in_blocks(int64_t block_bytes)
{
    Checksum *checksum = NEW(Checksum);
    *checksum = (Checksum){XXH3_createState(), .block_bytes = block_bytes};
    if (!checksum->state)
        out_of_memory();
    XXH3_64bits_reset(checksum->state);
    return checksum;
}

Checksum *checksum_new(void)
{
    return checksum_new_in_blocks(INT64_MAX);
}

void checksum_add(Checksum *checksum, const void *bytes, int64_t count)
{
    for (int64_t done = 0, taken; done < count; done += taken, checksum->total += taken) {
        int64_t filled = checksum->total % checksum->block_bytes;
        if (filled == 0 && checksum->total > 0) {
            checksum->earlier_blocks = checksum_value(checksum);
            XXH3_64bits_reset_withSeed(checksum->state, checksum->total / checksum->block_bytes);
        }
        taken = min64(count - done, checksum->block_bytes - filled);
        XXH3_64bits_update(checksum->state, (const char *)bytes + done, taken);
    }
}

uint64_t checksum_value(const Checksum *checksum)
{
    return checksum->earlier_blocks + XXH3_64bits_digest(checksum->state);
}

void checksum_free(Checksum *checksum)
{
    XXH3_freeState(checksum->state);
    free(checksum);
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
