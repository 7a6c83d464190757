#include "base/checksum.h"

#include <stdlib.h>
#include <xxhash.h>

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
