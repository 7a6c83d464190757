#include "tokenizer/string_map.h"

#include "base/checksum.h"

void string_map_free(StringMap *lexicon)
{
    free(lexicon->texts.items);
    free(lexicon->ends.items);
    free(lexicon->slots);
    *lexicon = (StringMap){0};
}

StringView string_map_text(const StringMap *lexicon, int32_t number)
{
    assert(number >= 0 && number < lexicon->ends.count);
    int64_t start = number ? lexicon->ends.items[number - 1] : 0;
    return view_part(view_of_buffer(&lexicon->texts), start, lexicon->ends.items[number] - 1);
}

/* The slot that holds `text`, or the empty one where it belongs. */
static int32_t *slot_of(const StringMap *lexicon, StringView text)
{
    for (uint64_t probe = checksum_of(text.bytes, text.length);; probe++) {
        int32_t *slot = &lexicon->slots[probe & (lexicon->slot_count - 1)];
        if (!*slot)
            return slot;
        StringView held = string_map_text(lexicon, *slot - 1);
        if (held.length == text.length && memcmp(held.bytes, text.bytes, text.length) == 0)
            return slot;
    }
}

static void grow_slots(StringMap *lexicon)
{
    free(lexicon->slots);
    lexicon->slot_count = max64(1024, 2 * lexicon->slot_count);
    lexicon->slots = NEW_ARRAY(int32_t, lexicon->slot_count);
    for (int32_t number = 0; number < lexicon->ends.count; number++)
        *slot_of(lexicon, string_map_text(lexicon, number)) = number + 1;
}

int32_t string_map_add(StringMap *lexicon, StringView text)
{
    if (2 * lexicon->ends.count >= lexicon->slot_count)
        grow_slots(lexicon);
    int32_t *slot = slot_of(lexicon, text);
    if (!*slot) {
        buffer_append(&lexicon->texts, text.bytes, text.length);
        ARRAY_PUSH(&lexicon->ends, ++lexicon->texts.count);
        *slot = (int32_t)lexicon->ends.count;
    }
    return *slot - 1;
}

int32_t string_map_find(const StringMap *lexicon, StringView text)
{
    return lexicon->slots ? *slot_of(lexicon, text) - 1 : -1;
}
