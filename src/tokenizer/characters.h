/* Views of UTF-8 text, and the classes of characters that tokenizers care about. */
#pragma once

#include <string.h>

#include "base/memory.h"

typedef struct {
    const char *bytes;
    int64_t length;
} StringView;

static inline StringView view_of(const char *text)
{
    return (StringView){text, (int64_t)strlen(text)};
}

static inline StringView view_of_buffer(const Buffer *buffer)
{
    return (StringView){buffer->items, buffer->count};
}

static inline StringView view_part(StringView text, int64_t start, int64_t end)
{
    return (StringView){text.bytes + start, end - start};
}

static inline bool view_has_at(StringView text, int64_t at, const char *word)
{
    size_t length = strlen(word);
    return at + (int64_t)length <= text.length && memcmp(text.bytes + at, word, length) == 0;
}

enum { CODE_POINTS = 0x110000, NOT_A_CHARACTER = -1 };

/* The code point at `*at`, which then moves past it. Where the bytes are not UTF-8, it moves past one. */
int32_t character_next(StringView text, int64_t *at);
/* The code point that ends at `*at`, which then moves to its start. */
int32_t character_before(StringView text, int64_t *at);
/* Returns how many bytes it takes. */
int character_encode(int32_t character, char bytes[4]);
void character_append(Buffer *text, int32_t character);
bool characters_valid(StringView text);
bool is_one_character(StringView text);

/* As in Unicode's regular expressions: \s and \w. */
bool character_is_space(int32_t character);
bool character_is_word(int32_t character);

/* A letter or a number of any kind, as Python's isalnum() has it. */
bool character_is_alphanumeric(int32_t character);
/* The value of a decimal digit in any script, or -1. */
int character_digit(int32_t character);

/* An accent or vowel sign, which belongs to the character before it. */
bool character_is_mark(int32_t character);

/* By Unicode's categories. Invisible formatting and private use count as controls. */
bool character_is_punctuation(int32_t character);
bool character_is_control(int32_t character);
bool character_is_assigned(int32_t character);
bool character_is_currency(int32_t character);

/* Columns on a terminal. */
int character_width(int32_t character);

/* Unicode's condition for a final sigma, of the character that starts at `at`. */
bool is_last_letter_of_word(StringView text, int64_t at);

/* These take valid UTF-8, and append its NFC, or its NFD less the marks that take no space. */
void append_composed(Buffer *out, const char *text);
void append_without_accents(Buffer *out, const char *text);

/* The same NFC, of a text that may hold NULs. */
void append_view_composed(Buffer *out, StringView text);

/* Unicode's simple mapping, one character to one. */
int32_t character_lower(int32_t character);
int32_t character_upper(int32_t character);
/* Whether they differ at most in case, in any script. */
bool views_equal_ignoring_case(StringView a, StringView b);

/* The form in which texts are compared without regard to case or encoding: Unicode's NFKC_Casefold. */
char *text_folded(const char *text);
/* The same, and without accents. */
char *text_folded_bare(const char *text);

/* Where the white space that starts at `at` ends, and where the white space that ends at `at` starts. */
int64_t spaces_after(StringView text, int64_t at);
int64_t spaces_before(StringView text, int64_t at);

/* `text` without the white space around it. */
StringView view_trimmed(const char *text);

/* Appends `bytes` with U+FFFD for each broken or unfinished character. */
void append_as_text(Buffer *text, StringView bytes);
