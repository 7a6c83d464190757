#include "base/hint.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"

static void add_word(Hint *hint, const char *format, va_list arguments)
{
    int room = (int)sizeof hint->words - hint->size;
    hint->size += (int)min64(vsnprintf(hint->words + hint->size, room, format, arguments) + 1, room);
}

void hint_add(Hint *hint, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    add_word(hint, format, arguments);
    va_end(arguments);
}

Hint hint_word(const char *format, ...)
{
    Hint hint = {.kind = HINT_WORDS};
    va_list arguments;
    va_start(arguments, format);
    add_word(&hint, format, arguments);
    va_end(arguments);
    return hint;
}

Hint hint_of(HintKind kind, const char *const *words)
{
    Hint hint = {.kind = kind};
    for (; *words; words++)
        hint_add(&hint, "%s", *words);
    return hint;
}

const char *hint_next(const Hint *hint, const char *word)
{
    word = word ? word + strlen(word) + 1 : hint->words;
    return word < hint->words + hint->size ? word : NULL;
}

char *hint_describe(const Hint *hint)
{
    AUTO_FREE Buffer given = {0}, removed = {0};
    if (hint->kind == HINT_SUBCOMMAND)
        buffer_printf(&given, "pawl");
    for (const char *word = NULL; (word = hint_next(hint, word));) {
        Buffer *list = hint->kind == HINT_RERUN && !strchr(word, '=') ? &removed : &given;
        buffer_printf(list, "%s%s", list->count == 0 ? "" : hint->kind == HINT_RERUN ? ", " : " ", word);
    }
    if (hint->kind != HINT_RERUN)
        return TAKE(given.items);
    Buffer text = {0};
    buffer_printf(&text, "the same settings");
    if (given.count)
        buffer_printf(&text, " with %s", given.items);
    if (removed.count)
        buffer_printf(&text, "%s without %s", given.count ? " and" : "", removed.items);
    if (hint->ranks)
        buffer_printf(&text, ", on %d processes", hint->ranks);
    return text.items;
}

void error_hint(Error *err, const char *label, Hint hint)
{
    AUTO_FREE char *text = hint_describe(&hint);
    int start = (int)(strlen(err->message) + strlen(label));
    error_append(err, "%s%s", label, text);
    if (err->hint_count < (int)COUNT_OF(err->hints))
        err->hints[err->hint_count++] = (ErrorHint){hint, start, start + (int)strlen(text)};
}
