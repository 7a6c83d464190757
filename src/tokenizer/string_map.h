/* A hash map from strings to their indexes, in the order of insertion. */
#pragma once

#include "tokenizer/characters.h"

/* {0} is empty. */
typedef struct {
    Buffer texts;        /* each with a NUL after it */
    ARRAY(int64_t) ends; /* of each text in `texts`, its NUL included */
    int32_t *slots;      /* open addressing: an index plus one, or 0 */
    int64_t slot_count;  /* a power of two */
} StringMap;

void string_map_free(StringMap *map);
#define AUTO_STRING_MAP __attribute__((cleanup(string_map_free))) StringMap

/* The index of `text`, which is added if it is new. */
int32_t string_map_add(StringMap *map, StringView text);
/* The index of `text`, or -1. */
int32_t string_map_find(const StringMap *map, StringView text);
/* Valid until the next addition. A NUL follows it. */
StringView string_map_text(const StringMap *map, int32_t index);
