/* Finds added tokens in text as transformers does: the leftmost first, and of those the longest. */
#pragma once

#include "tokenizer/models/model.h"
#include "tokenizer/spec.h"

typedef struct {
    char *text;
    int32_t id;
    Token flags;
    TextPosition next_position; /* of the text after it */
} Pattern;

/* {0} finds nothing. */
typedef struct {
    ARRAY(Pattern) patterns;
    bool starts[256]; /* whether any pattern starts with this byte */
} Matcher;

/* Add every pattern, and then finish once. The text is copied. */
void matcher_add(Matcher *matcher, StringView text, int32_t id, Token flags, TextPosition next_position);
void matcher_finish(Matcher *matcher);
void matcher_free(Matcher *matcher);

typedef struct {
    const Pattern *pattern; /* NULL if there is none; `start` and `end` are then the end of the text */
    int64_t start, end;     /* with any white space that the token swallows */
} Match;

/* `special` is the id of the only special token to look for, or one of these. */
enum { NO_SPECIAL_TOKEN = -1, EVERY_SPECIAL_TOKEN = -2 };
Match matcher_find(const Matcher *matcher, StringView text, int64_t from, int32_t special);
