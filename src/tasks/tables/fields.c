#include "tasks/tables/fields.h"

#include <math.h>

#include "tasks/tables/answers.h"
#include "tokenizer/characters.h"

#define SPACE " \t\r\n"

static int32_t hexadecimal(const char *text, int digits)
{
    char copy[9] = "";
    strncat(copy, text, digits);
    if (strspn(copy, "0123456789abcdefABCDEF") != (size_t)digits)
        return 0;
    int64_t value = strtoll(copy, NULL, 16);
    return value < CODE_POINTS && (value < 0xd800 || value > 0xdfff) ? (int32_t)value : 0;
}

/* Appends what the escape after a backslash stands for, and returns its length. An unknown one stays as it is. */
static int read_escape(const char *text, Buffer *item)
{
    static const char letters[] = "ntr\\'\"/", meanings[] = "\n\t\r\\'\"/";
    int digits = *text == 'x' ? 2 : *text == 'u' ? 4 : *text == 'U' ? 8 : 0;
    if (digits && hexadecimal(text + 1, digits)) {
        character_append(item, hexadecimal(text + 1, digits));
        return 1 + digits;
    }
    const char *letter = *text ? strchr(letters, *text) : NULL;
    buffer_append(item, letter ? &meanings[letter - letters] : "\\", 1);
    return letter != NULL;
}

/* Returns what follows the item, or NULL. */
static const char *read_item(const char *at, Buffer *item)
{
    at += at[0] == 'u' && (at[1] == '\'' || at[1] == '"');
    char quote = *at;
    buffer_append(item, "", 0);
    if (quote != '\'' && quote != '"') {
        buffer_append(item, at, strcspn(at, ",]" SPACE));
        return isnan(answer_number(item->items)) ? NULL : at + item->count;
    }
    for (at++; *at && *at != quote; at++) {
        if (*at == '\\')
            at += read_escape(at + 1, item);
        else
            buffer_append(item, at, 1);
    }
    return *at ? at + 1 : NULL;
}

static const char *skip_space(const char *at)
{
    return at + strspn(at, SPACE);
}

bool parse_list(const char *text, Strings *items)
{
    AUTO_STRINGS found = {0};
    const char *at = skip_space(text);
    if (*at != '[')
        return false;
    for (at = skip_space(at + 1); *at != ']'; at = skip_space(at + (*at == ','))) {
        Buffer item = {0};
        at = read_item(at, &item);
        ARRAY_PUSH(&found, item.items);
        if (!at)
            return false;
        at = skip_space(at);
        if (*at != ',' && *at != ']')
            return false;
    }
    if (*skip_space(at + 1))
        return false;
    for (int64_t i = 0; i < found.count; i++)
        ARRAY_PUSH(items, TAKE(found.items[i]));
    return true;
}

char *wtq_unescaped(const char *text)
{
    static const char letters[] = "np\\", meanings[] = "\n|\\";
    char *plain = string_copy(text), *out = plain;
    for (; *text; text++) {
        const char *letter = text[0] == '\\' && text[1] ? strchr(letters, text[1]) : NULL;
        *out++ = *(letter ? &meanings[letter - letters] : text);
        text += letter != NULL;
    }
    *out = '\0';
    return plain;
}

void split_items(const char *text, char separator, Strings *items)
{
    for (const char *end; *(text = skip_space(text)); text = end + (*end != '\0')) {
        end = text + strcspn(text, (char[]){separator, 0});
        int64_t length = spaces_before((StringView){text, end - text}, end - text);
        if (length > 0)
            ARRAY_PUSH(items, string_format("%.*s", (int)length, text));
    }
}

bool parse_coordinates(const char *text, Coordinates *cells)
{
    static const char punctuation[] = "[]()'\",;u" SPACE;
    int32_t pair[2];
    int have = 0;
    for (char *end; *(text += strspn(text, punctuation)); text = end) {
        int64_t value = strtoll(text, &end, 10);
        if (end == text || value != (int32_t)value)
            return false;
        pair[have++] = (int32_t)value;
        if (have == 2)
            ARRAY_PUSH(cells, (Coordinate){pair[0], pair[1]});
        have %= 2;
    }
    return have == 0;
}

int32_t parse_index(const char *text)
{
    double number = answer_number(text);
    return number >= 0 && number <= UINT16_MAX && number == floor(number) ? (int32_t)number : -1;
}
