#include "train/prefault.h"

#include <stdatomic.h>

#include "base/threads.h"

enum { CHUNK_BYTES = 16 * MIB };

typedef struct {
    char *data;
    int64_t bytes;
    _Atomic int64_t claimed;
} Region;

struct Prefault {
    Region regions[2];
    ARRAY(pthread_t) threads;
};

static void *populate(void *argument)
{
    Prefault *prefault = argument;
    for (Region *region = prefault->regions; region < prefault->regions + COUNT_OF(prefault->regions); region++)
        for (int64_t at; (at = atomic_fetch_add(&region->claimed, CHUNK_BYTES)) < region->bytes;)
            platform_populate_pages(region->data + at, min64(CHUNK_BYTES, region->bytes - at));
    return NULL;
}

Prefault *prefault_start(const Engine *engine, bool with_arena)
{
    if (engine->backend->gpu_count > 0)
        return NULL;
    const DeviceBlock *state = engine->optimizer.local->block;
    int64_t arena_bytes = with_arena ? program_arena_bytes(engine->train_step->program) : 0;
    Prefault *prefault = NEW(Prefault);
    *prefault = (Prefault){.regions = {{state->data, state->bytes, 0}, {engine->arena->data, arena_bytes, 0}}};
    int64_t helpers = min64(engine->backend->threads - 1, (state->bytes + arena_bytes) / CHUNK_BYTES);
    ARRAY_RESERVE(&prefault->threads, helpers);
    for (pthread_t thread; prefault->threads.count < helpers && thread_start(&thread, populate, prefault);)
        ARRAY_PUSH(&prefault->threads, thread);
    return prefault;
}

void prefault_finish(Prefault *prefault)
{
    populate(prefault);
    for (int64_t i = 0; i < prefault->threads.count; i++)
        thread_join(prefault->threads.items[i]);
    free(prefault->threads.items);
    free(prefault);
}
