#include "data/pairs/python_literal.h"

#include "base/words.h"
#include "tokenizer/characters.h"

#define SPACE " \t\r\n"

enum { DEEPEST = 8 };

static bool read_value(const char **at, int depth, Json **value);

/* `*at` is just past the backslash. */
static bool read_escape(const char **at, Buffer *text)
{
    static const char names[] = "nrt\\'\"", meanings[] = "\n\r\t\\'\"";
    char kind = *(*at)++;
    const char *name = kind ? strchr(names, kind) : NULL;
    if (name) {
        buffer_append(text, &meanings[name - names], 1);
        return true;
    }
    int length = kind == 'x' ? 2 : kind == 'u' ? 4 : kind == 'U' ? 8 : 0;
    char digits[9] = {0};
    if (length == 0 || strnlen(*at, length) < (size_t)length)
        return false;
    memcpy(digits, *at, length);
    *at += length;
    unsigned long code = strtoul(digits, NULL, 16);
    if (strspn(digits, "0123456789abcdefABCDEF") < (size_t)length || code > 0x10ffff)
        return false;
    character_append(text, code);
    return true;
}

static bool read_string(const char **at, Json **value)
{
    AUTO_FREE Buffer text = {0};
    buffer_append(&text, "", 0);
    for (char quote = *(*at)++, c; (c = *(*at)++) != quote;) {
        if (c == '\0' || (c == '\\' && !read_escape(at, &text)))
            return false;
        if (c != '\\')
            buffer_append(&text, &c, 1);
    }
    *value = json_new_text(text.items, text.count);
    return true;
}

/* NumPy puts no commas between items. */
static bool read_items(const char **at, int depth, Json **value)
{
    bool is_list = *(*at)++ == '[';
    AUTO(Json) *items = is_list ? json_new_array() : json_new_object();
    while (*(*at += strspn(*at, SPACE ",")) != (is_list ? ']' : '}')) {
        AUTO(Json) *key = NULL;
        Json *item;
        if (!is_list && !(read_value(at, depth + 1, &key) && *(*at)++ == ':'))
            return false;
        if (!read_value(at, depth + 1, &item))
            return false;
        if (is_list)
            json_push(items, item);
        else
            json_set(items, json_as_string(key, ""), item);
    }
    ++*at;
    *value = TAKE(items);
    return true;
}

/* Numbers and True and False stay text, which keeps their spelling. */
static bool read_value(const char **at, int depth, Json **value)
{
    *value = NULL;
    *at += strspn(*at, SPACE);
    if (depth > DEEPEST)
        return false;
    if (**at == '\'' || **at == '"')
        return read_string(at, value);
    if (**at == '[' || **at == '{')
        return read_items(at, depth, value);
    if (starts_with(*at, "array(")) { /* array(['a'], dtype=object) */
        *at += strlen("array(");
        if (!read_value(at, depth + 1, value))
            return false;
        *at += strcspn(*at, ")");
        *at += **at == ')';
        return true;
    }
    const char *word = *at;
    size_t length = starts_with(word, "True") || starts_with(word, "None") ? 4
                    : starts_with(word, "False")                           ? 5
                                                                           : strspn(word, "0123456789+-.e");
    *at += length;
    if (length > 0 && *word != 'N')
        *value = json_new_text(word, length);
    return length > 0;
}

Json *python_literal(const Json *cell)
{
    const char *text = json_as_string(cell, "");
    text += strspn(text, SPACE);
    if (*text != '[' && *text != '{')
        return NULL;
    AUTO(Json) *value = NULL;
    Error not_json;
    if (json_parse(text, strlen(text), &value, NULL, &not_json))
        return TAKE(value);
    return read_value(&text, 0, &value) && !text[strspn(text, SPACE)] ? TAKE(value) : NULL;
}
