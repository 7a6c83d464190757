#include "tokenizer/characters.h"

#include <utf8proc.h>

#include "base/utf8.h"

static bool is_continuation(char byte)
{
    return (byte & 0xc0) == 0x80;
}

int32_t character_next(StringView text, int64_t *at)
{
    int32_t character = (uint8_t)text.bytes[*at];
    int64_t size =
        character < 0x80 ? 1 : utf8proc_iterate((const uint8_t *)text.bytes + *at, text.length - *at, &character);
    *at += max64(size, 1);
    return size > 0 ? character : NOT_A_CHARACTER;
}

int32_t character_before(StringView text, int64_t *at)
{
    do
        --*at;
    while (*at > 0 && is_continuation(text.bytes[*at]));
    int64_t start = *at;
    return character_next(text, &start);
}

int character_encode(int32_t character, char bytes[4])
{
    return (int)utf8proc_encode_char(character, (uint8_t *)bytes);
}

void character_append(Buffer *text, int32_t character)
{
    char bytes[4];
    buffer_append(text, bytes, character_encode(character, bytes));
}

bool characters_valid(StringView text)
{
    return leading_utf8(text.bytes, text.length) == text.length;
}

bool is_one_character(StringView text)
{
    int64_t at = 0;
    character_next(text, &at);
    return at == text.length;
}

bool character_is_space(int32_t character)
{
    if (character <= 0x85)
        return character == ' ' || (character >= '\t' && character <= '\r') || character == 0x85;
    utf8proc_category_t category = utf8proc_category(character);
    return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

bool character_is_word(int32_t character)
{
    utf8proc_category_t category = utf8proc_category(character);
    bool letter_mark_or_digit = category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL;
    bool joiner = character == 0x200c || character == 0x200d;
    return letter_mark_or_digit || joiner || category == UTF8PROC_CATEGORY_PC;
}

bool character_is_alphanumeric(int32_t character)
{
    utf8proc_category_t category = utf8proc_category(character);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO) ||
           (category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO);
}

/* Unicode encodes digits in whole runs from 0 to 9. */
int character_digit(int32_t character)
{
    int run = 0;
    while (run <= character && utf8proc_category(character - run) == UTF8PROC_CATEGORY_ND)
        run++;
    return run > 0 ? (run - 1) % 10 : -1;
}

bool character_is_mark(int32_t character)
{
    utf8proc_category_t category = utf8proc_category(character);
    return category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME;
}

bool character_is_punctuation(int32_t character)
{
    utf8proc_category_t category = utf8proc_category(character);
    return category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO;
}

bool character_is_control(int32_t character)
{
    return utf8proc_category(character) >= UTF8PROC_CATEGORY_CC;
}

bool character_is_assigned(int32_t character)
{
    return utf8proc_category(character) != UTF8PROC_CATEGORY_CN;
}

bool character_is_currency(int32_t character)
{
    return utf8proc_category(character) == UTF8PROC_CATEGORY_SC;
}

int character_width(int32_t character)
{
    return utf8proc_charwidth(character);
}

static bool case_ignores(int32_t character)
{
    utf8proc_category_t category = utf8proc_category(character);
    bool inside_words = character == '\'' || character == '.' || character == ':' || character == 0xb7 ||
                        character == 0x387 || character == 0x2018 || character == 0x2019;
    return inside_words || category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
           category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM || category == UTF8PROC_CATEGORY_SK;
}

/* Whether the nearest character that matters to case, going by `step` from `at` to `limit`, has one. */
static bool meets_cased_letter(StringView text, int64_t at, int64_t limit, int32_t (*step)(StringView, int64_t *))
{
    while (at != limit) {
        int32_t character = step(text, &at);
        utf8proc_category_t category = utf8proc_category(character);
        if (!case_ignores(character))
            return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
    }
    return false;
}

bool is_last_letter_of_word(StringView text, int64_t at)
{
    int64_t end = at;
    character_next(text, &end);
    return meets_cased_letter(text, at, 0, character_before) &&
           !meets_cased_letter(text, end, text.length, character_next);
}

/* A copy of `text`, mapped by utf8proc unless it is not UTF-8. Its length is left in `*length`. */
static char *mapped(StringView text, utf8proc_option_t options, int64_t *length)
{
    uint8_t *result = NULL;
    *length = utf8proc_map((const uint8_t *)text.bytes, text.length, &result, options);
    if (*length == UTF8PROC_ERROR_NOMEM)
        out_of_memory();
    if (*length >= 0)
        return (char *)result;
    Buffer copy = {0};
    buffer_append(&copy, text.bytes, *length = text.length);
    return copy.items;
}

void append_composed(Buffer *out, const char *text)
{
    append_view_composed(out, view_of(text));
}

void append_view_composed(Buffer *out, StringView text)
{
    int64_t ascii = 0;
    while (ascii < text.length && (uint8_t)text.bytes[ascii] < 0x80)
        ascii++;
    int64_t length = text.length;
    AUTO_FREE char *composed = ascii < text.length ? mapped(text, UTF8PROC_STABLE | UTF8PROC_COMPOSE, &length) : NULL;
    buffer_append(out, composed ? composed : text.bytes, length);
}

void append_without_accents(Buffer *out, const char *text)
{
    AUTO_FREE char *decomposed = mapped(view_of(text), UTF8PROC_STABLE | UTF8PROC_DECOMPOSE, &(int64_t){0});
    StringView all = view_of(decomposed);
    for (int64_t at = 0, start = 0; at < all.length; start = at)
        if (utf8proc_category(character_next(all, &at)) != UTF8PROC_CATEGORY_MN)
            buffer_append(out, all.bytes + start, at - start);
}

int32_t character_lower(int32_t character)
{
    return utf8proc_tolower(character);
}

int32_t character_upper(int32_t character)
{
    return utf8proc_toupper(character);
}

/* Through the capital, so that both small sigmas are one. */
static int32_t next_without_case(StringView text, int64_t *at)
{
    return character_lower(character_upper(character_next(text, at)));
}

bool views_equal_ignoring_case(StringView a, StringView b)
{
    int64_t i = 0, j = 0;
    while (i < a.length && j < b.length)
        if (next_without_case(a, &i) != next_without_case(b, &j))
            return false;
    return i == a.length && j == b.length;
}

enum { FOLDED = UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD | UTF8PROC_IGNORE };

char *text_folded(const char *text)
{
    return mapped(view_of(text), (utf8proc_option_t)(FOLDED | UTF8PROC_STABLE), &(int64_t){0});
}

char *text_folded_bare(const char *text)
{
    return mapped(view_of(text), (utf8proc_option_t)(FOLDED | UTF8PROC_STRIPMARK), &(int64_t){0});
}

int64_t spaces_after(StringView text, int64_t at)
{
    for (int64_t next = at; next < text.length && character_is_space(character_next(text, &next));)
        at = next;
    return at;
}

int64_t spaces_before(StringView text, int64_t at)
{
    for (int64_t previous = at; previous > 0 && character_is_space(character_before(text, &previous));)
        at = previous;
    return at;
}

StringView view_trimmed(const char *text)
{
    StringView all = view_of(text);
    int64_t start = spaces_after(all, 0);
    return view_part(all, start, max64(spaces_before(all, all.length), start));
}

void append_as_text(Buffer *text, StringView bytes)
{
    buffer_append(text, "", 0);
    for (int64_t at = 0; at < bytes.length;) {
        uint8_t lead = bytes.bytes[at];
        int32_t character = character_next(bytes, &at);
        int allowed = character != NOT_A_CHARACTER || lead > 0xf4 ? 0 : (lead >= 0xe0) + (lead >= 0xf0);
        while (allowed-- > 0 && at < bytes.length && is_continuation(bytes.bytes[at]))
            at++;
        character_append(text, character == NOT_A_CHARACTER ? 0xfffd : character);
    }
}
