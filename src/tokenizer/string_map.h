/* Distinct strings, numbered in the order in which they were first added. */
#pragma once

#include "tokenizer/characters.h"

/* {0} is empty. */
typedef struct {
    Buffer texts;        /* each with a NUL after it */
    ARRAY(int64_t) ends; /* of each text in `texts`, its NUL included */
    int32_t *slots;      /* open addressing: a number plus one, or 0 */
    int64_t slot_count;  /* a power of two */
} Lexicon;

void lexicon_free(Lexicon *lexicon);
#define AUTO_LEXICON __attribute__((cleanup(lexicon_free))) Lexicon

/* The number of `text`, which is added if it is new. */
int32_t lexicon_add(Lexicon *lexicon, Span text);
/* The number of `text`, or -1. */
int32_t lexicon_find(const Lexicon *lexicon, Span text);
/* Lent until the next addition. A NUL follows it. */
Span lexicon_text(const Lexicon *lexicon, int32_t number);
