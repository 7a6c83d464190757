#include "tasks/tables/answers.h"

#include <math.h>

#include "base/checksum.h"
#include "base/platform.h"
#include "base/words.h"
#include "formats/records/characters.h"
#include "tokenizer/characters.h"

#define DIGITS "0123456789"

/* Copies the whole part of a number without its thousands marks, and returns what follows; NULL if a mark is not where
 * thousands are, or India's lakhs. */
static const char *copy_whole_part(const char *text, char mark, Buffer *plain)
{
    int64_t digits = strspn(text, DIGITS);
    buffer_append(plain, text, digits);
    const char *at = text + digits;
    if (*at == ' ' && strspn(at + 1, DIGITS) > 0)
        mark = ' ';
    if (*at != mark || strspn(at + 1, DIGITS) == 0)
        return at;
    if (digits < 1 || digits > 3 || *text == '0')
        return NULL;
    for (; *at == mark && strspn(at + 1, DIGITS) > 0; at += 1 + digits) {
        digits = strspn(at + 1, DIGITS);
        if (digits != 3 && !(digits == 2 && mark == ',' && at[3] == ','))
            return NULL;
        buffer_append(plain, at + 1, digits);
    }
    return digits == 3 ? at : NULL;
}

double number_with_point(const char *text, char point)
{
    AUTO_FREE Buffer plain = {0};
    text += leading_space(text, strlen(text));
    buffer_append(&plain, text, *text == '+' || *text == '-');
    if (!(text = copy_whole_part(text + plain.count, point == '.' ? ',' : '.', &plain)))
        return NAN;
    buffer_append(&plain, ".", *text == point);
    text += *text == point;
    int64_t length = strspn(text, DIGITS "+-eE");
    buffer_append(&plain, text, length);
    char *end;
    double number = strtod(plain.items, &end);
    return end > plain.items && !*end && isfinite(number) && is_blank(text + length, strlen(text + length)) ? number
                                                                                                            : NAN;
}

double answer_number(const char *text)
{
    double number = number_with_point(text, '.');
    return isnan(number) ? number_with_point(text, ',') : number;
}

static int32_t plain_punctuation(int32_t character)
{
    if (character == '`' || character == L'‘' || character == L'’')
        return '\'';
    if (character == L'“' || character == L'”')
        return '"';
    if ((character >= L'‐' && character <= L'—') || character == L'−')
        return '-';
    return character_is_space(character) ? ' ' : character;
}

static StringView trimmed(StringView text)
{
    int64_t start = spaces_after(text, 0);
    return view_part(text, start, max64(start, spaces_before(text, text.length)));
}

/* Takes off one of: a footnote's sign, "[1]", " (details)", or quotes around the whole. */
static StringView less_one_ornament(StringView text)
{
    int64_t last = text.length;
    int32_t end = last > 0 ? character_before(text, &last) : 0;
    if (end == '*' || end == '#' || end == '+' || end == L'•' || end == L'♦' || end == L'†' || end == L'‡')
        return view_part(text, 0, last);
    const char *opening = end == ']' || end == ')' ? memrchr(text.bytes, end == ']' ? '[' : '(', last) : NULL;
    if (opening && opening > text.bytes && (end == ']' || opening[-1] == ' '))
        return view_part(text, 0, opening - text.bytes);
    if (end == '"' && last > 0 && memrchr(text.bytes, '"', last) == text.bytes)
        return view_part(text, 1, last);
    return text;
}

char *answer_normalised(const char *text)
{
    AUTO_FREE char *bare = text_folded_bare(text);
    AUTO_FREE Buffer plain = {0};
    StringView span = view_of(bare);
    buffer_append(&plain, "", 0);
    for (int64_t at = 0; at < span.length;) {
        int32_t character = plain_punctuation(character_next(span, &at));
        if (character != ' ' || (plain.count > 0 && plain.items[plain.count - 1] != ' '))
            character_append(&plain, character == NOT_A_CHARACTER ? '?' : character);
    }
    span = view_of_buffer(&plain);
    for (int64_t before = -1; span.length != before;) {
        before = span.length;
        span = less_one_ornament(trimmed(span));
    }
    span.length -= span.length > 0 && span.bytes[span.length - 1] == '.';
    return string_format("%.*s", (int)span.length, span.bytes);
}

/* Without case, and with space only where it parts two words. */
static char *answer_folded(const char *text)
{
    AUTO_FREE char *folded = text_folded(text);
    StringView span = view_of(folded);
    Buffer words = {0};
    buffer_append(&words, "", 0);
    bool after_word = false, after_space = false;
    for (int64_t at = 0, start = 0; at < span.length; start = at) {
        int32_t character = character_next(span, &at);
        if (!character_is_space(character)) {
            buffer_append(&words, " ", after_word && after_space && character_is_word(character));
            buffer_append(&words, folded + start, at - start);
            after_word = character_is_word(character);
        }
        after_space = character_is_space(character);
    }
    return words.items;
}

/* 0 if nothing is left of it. */
static uint64_t hash_in_form(const char *text, int form)
{
    static char *(*const forms[ANSWER_FORMS])(const char *) = {string_copy, answer_folded, answer_normalised};
    AUTO_FREE char *formed = forms[form](text);
    return *formed ? checksum_of(formed, strlen(formed)) : 0;
}

void cell_finder_free(CellFinder *finder)
{
    for (int form = 0; form < ANSWER_FORMS; form++)
        free(finder->hashes[form]);
}

int64_t find_cell(CellFinder *finder, const char *answer, Coordinate *cell)
{
    const Table *table = finder->table;
    int64_t cells = table->rows * table->columns, matches = 0;
    for (int form = 0; form < ANSWER_FORMS && matches == 0; form++) {
        if (!finder->hashes[form]) {
            finder->hashes[form] = NEW_ARRAY(uint64_t, cells);
            for (int64_t c = 0; c < cells; c++)
                finder->hashes[form][c] = hash_in_form(table_cell(table, c / table->columns, c % table->columns), form);
        }
        uint64_t hash = hash_in_form(answer, form);
        for (int64_t c = 0; c < cells && hash; c++)
            if (finder->hashes[form][c] == hash && matches++ == 0)
                *cell = (Coordinate){(int32_t)(c / table->columns), (int32_t)(c % table->columns)};
    }
    return matches;
}
