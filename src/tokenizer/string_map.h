/* Distinct strings, numbered in the order in which they were first added. */
#pragma once

#include "tokenizer/characters.h"

/* {0} is empty. */
typedef struct {
    Buffer texts;        /* each with a NUL after it */
    ARRAY(int64_t) ends; /* of each text in `texts`, its NUL included */
    int32_t *slots;      /* open addressing: a number plus one, or 0 */
    int64_t slot_count;  /* a power of two */
} StringMap;

void string_map_free(StringMap *lexicon);
#define AUTO_STRING_MAP __attribute__((cleanup(string_map_free))) StringMap

/* The number of `text`, which is added if it is new. */
int32_t string_map_add(StringMap *lexicon, StringView text);
/* The number of `text`, or -1. */
int32_t string_map_find(const StringMap *lexicon, StringView text);
/* Lent until the next addition. A NUL follows it. */
StringView string_map_text(const StringMap *lexicon, int32_t number);
