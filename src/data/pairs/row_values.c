#include "data/pairs/row_values.h"

#include <ctype.h>
#include <math.h>

#include "base/words.h"
#include "formats/records/characters.h"

static bool is_named(const char *column, const char *name, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        column += i ? strspn(column, " _-") : (size_t)leading_space(column, strlen(column));
        if (name[i] != '_' && tolower((unsigned char)*column++) != tolower((unsigned char)name[i]))
            return false;
    }
    return is_blank(column, strlen(column));
}

bool is_one_of(const char *column, const char *names)
{
    for (size_t length; (length = strcspn(names, "|")) > 0; names += length + (names[length] == '|'))
        if (is_named(column, names, length))
            return true;
    return false;
}

const char *first_column_of(const Json *row, const char *names, const Strings *taken)
{
    for (size_t length; (length = strcspn(names, "|")) > 0; names += length + (names[length] == '|'))
        for (JsonMember m = json_first(row); m.key; m = json_next(m))
            if (is_named(m.key, names, length) && !(taken && has_string(taken, m.key)))
                return m.key;
    return NULL;
}

bool has_string(const Strings *strings, const char *wanted)
{
    for (int64_t i = 0; i < strings->count; i++)
        if (equal(strings->items[i], wanted))
            return true;
    return false;
}

/* Drops NULs, and the CRs that only some formats would have kept at the ends of lines. */
static void append_string(Buffer *text, const Json *string)
{
    const char *bytes = json_as_string(string, "");
    int64_t length = json_length(string);
    if (strcspn(bytes, "\r") == (size_t)length) {
        buffer_append(text, bytes, length);
        return;
    }
    ARRAY_RESERVE(text, length + 1);
    for (int64_t i = 0; i < length; i++)
        if (bytes[i] && !(bytes[i] == '\r' && bytes[i + 1] == '\n'))
            text->items[text->count++] = bytes[i];
    text->items[text->count] = '\0';
}

static bool append_item(Buffer *text, int64_t start, const char *column, const Json *item, const char *separator,
                        Error *err)
{
    if (is_blank_value(item))
        return true;
    if (text->count > start)
        buffer_append(text, separator, strlen(separator));
    return append_value(text, column, item, separator, err);
}

bool append_value(Buffer *text, const char *column, const Json *value, const char *separator, Error *err)
{
    int64_t start = text->count;
    buffer_append(text, "", 0);
    switch (json_kind(value)) {
    case JSON_NULL:
        break;
    case JSON_STRING:
        append_string(text, value);
        if (leading_utf8(text->items + start, text->count - start) < text->count - start)
            return refuse(err, "\"%s\" is not UTF-8", column);
        break;
    case JSON_BOOL:
        buffer_printf(text, "%s", json_as_bool(value, false) ? "true" : "false");
        break;
    case JSON_INTEGER:
    case JSON_REAL:
        if (!is_blank_value(value)) {
            AUTO_FREE char *as_written = json_line(value);
            buffer_append(text, as_written, strlen(as_written));
        }
        break;
    case JSON_ARRAY:
        for (int64_t i = 0; i < json_length(value); i++)
            if (!append_item(text, start, column, json_at(value, i), separator, err))
                return false;
        break;
    case JSON_OBJECT:
        for (JsonMember m = json_first(value); m.key; m = json_next(m))
            if (!append_item(text, start, column, m.value, separator, err))
                return false;
        break;
    }
    return true;
}

bool is_blank_value(const Json *value)
{
    if (json_kind(value) == JSON_STRING)
        return is_blank(json_as_string(value, ""), json_length(value));
    return !value || isnan(json_as_real(value, 0)); /* pandas writes a missing value as NaN */
}

char *trimmed_copy(const char *text)
{
    text += leading_space(text, strlen(text));
    int64_t length = strlen(text);
    while (length > 0 && is_blank(text + length - 1, 1))
        length--;
    return string_format("%.*s", (int)length, text);
}

bool read_number(const char *text, double *number)
{
    char *rest;
    *number = strtod(text, &rest);
    return rest > text && is_blank(rest, strlen(rest)) && isfinite(*number);
}
