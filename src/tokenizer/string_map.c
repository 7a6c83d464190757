#include "tokenizer/string_map.h"

#include "base/checksum.h"

void string_map_free(StringMap *map)
{
    free(map->texts.items);
    free(map->ends.items);
    free(map->slots);
    *map = (StringMap){0};
}

StringView string_map_text(const StringMap *map, int32_t index)
{
    assert(index >= 0 && index < map->ends.count);
    int64_t start = index ? map->ends.items[index - 1] : 0;
    return view_part(view_of_buffer(&map->texts), start, map->ends.items[index] - 1);
}

/* The slot that holds `text`, or the empty one where it belongs. */
static int32_t *slot_of(const StringMap *map, StringView text)
{
    for (uint64_t probe = checksum_of(text.bytes, text.length);; probe++) {
        int32_t *slot = &map->slots[probe & (map->slot_count - 1)];
        if (!*slot)
            return slot;
        StringView stored = string_map_text(map, *slot - 1);
        if (stored.length == text.length && memcmp(stored.bytes, text.bytes, text.length) == 0)
            return slot;
    }
}

static void grow_slots(StringMap *map)
{
    free(map->slots);
    map->slot_count = max64(1024, 2 * map->slot_count);
    map->slots = NEW_ARRAY(int32_t, map->slot_count);
    for (int32_t index = 0; index < map->ends.count; index++)
        *slot_of(map, string_map_text(map, index)) = index + 1;
}

int32_t string_map_add(StringMap *map, StringView text)
{
    if (2 * map->ends.count >= map->slot_count)
        grow_slots(map);
    int32_t *slot = slot_of(map, text);
    if (!*slot) {
        buffer_append(&map->texts, text.bytes, text.length);
        ARRAY_PUSH(&map->ends, ++map->texts.count);
        *slot = (int32_t)map->ends.count;
    }
    return *slot - 1;
}

int32_t string_map_find(const StringMap *map, StringView text)
{
    return map->slots ? *slot_of(map, text) - 1 : -1;
}
