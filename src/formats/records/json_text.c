#include "formats/records/json_text.h"

#include "base/words.h"
#include "formats/records/characters.h"

/* The quote that closes the string whose first character is at `at`, or NULL. */
static const char *closing_quote(const char *at, const char *end)
{
    for (; (at = memchr(at, '"', end - at)); at++) {
        int64_t backslashes = 0;
        while (at[-1 - backslashes] == '\\')
            backslashes++;
        if (backslashes % 2 == 0)
            return at;
    }
    return NULL;
}

int64_t value_length(const char *text, int64_t count)
{
    int64_t depth = 0;
    for (const char *at = text, *end = text + count; at < end; at++) {
        bool closes = *at == '}' || *at == ']';
        if (depth == 0 && (closes || *at == ','))
            return at - text;
        if (*at == '"' && !(at = closing_quote(at + 1, end)))
            return -1;
        depth += (*at == '{' || *at == '[') - closes;
        if (depth == 0 && (closes || *at == '"'))
            return at + 1 - text;
    }
    return -1;
}

const char *find_string(const char *text, int64_t count, const char *string, int64_t length)
{
    const char *end = text + count;
    for (const char *open, *close; (open = memchr(text, '"', end - text)); text = close + 1) {
        if (!(close = closing_quote(open + 1, end)))
            break;
        if (close - open - 1 == length && memcmp(open + 1, string, length) == 0)
            return open + 1;
    }
    return NULL;
}

static const char *after_marks(const char *at)
{
    return at + strspn(at, " \t\r\n:,");
}

static const char *next_value(const char *at, const char *end)
{
    int64_t length = value_length(at, end - at);
    return length > 0 ? after_marks(at + length) : end;
}

int64_t line_of_member(const char *text, int64_t count, const char *key, int64_t item)
{
    AUTO_FREE char *quoted = string_format("\"%s\"", key);
    const char *end = text + count, *at = after_marks(strchr(text, '{') + 1);
    while (at < end && !starts_with(at, quoted))
        at = next_value(next_value(at, end), end);
    at = next_value(at, end);
    if (*at == '[' && item >= 0)
        for (at = after_marks(at + 1); item > 0; item--)
            at = next_value(at, end);
    return at < end ? 1 + count_byte(text, at - text, '\n') : 1;
}
