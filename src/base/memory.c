#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"

void out_of_memory(void)
{
    static const Error err = {ERROR_FAILURE,
                              .message = "out of memory; free some, or raise ulimit -v or the job's limit"};
    if (error_on_shortage)
        error_on_shortage(&err, true);
    fprintf(stderr, "pawl: %s\n", err.message);
    abort();
}

void *required(void *memory)
{
    if (!memory)
        out_of_memory();
    return memory;
}

void *allocate(size_t count, size_t size)
{
    return required(calloc(count ? count : 1, size));
}

void *reallocate(void *memory, size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count ? count : 1, size, &bytes))
        out_of_memory();
    return required(realloc(memory, bytes));
}

void *array_grown(void *items, int64_t *capacity, int64_t needed, size_t item_size)
{
    if (items && needed <= *capacity)
        return items;
    *capacity = max64(max64(needed, 8), *capacity + *capacity / 2);
    return reallocate(items, *capacity, item_size);
}

void ids_append(Ids *ids, const int32_t *values, int64_t count)
{
    ARRAY_RESERVE(ids, count);
    if (count > 0)
        memcpy(ids->items + ids->count, values, count * sizeof *values);
    ids->count += count;
}

void buffer_append(Buffer *buffer, const void *bytes, int64_t count)
{
    ARRAY_RESERVE(buffer, count + 1);
    if (count > 0)
        memcpy(buffer->items + buffer->count, bytes, count);
    buffer->count += count;
    buffer->items[buffer->count] = '\0';
}

static char *formatted(const char *format, va_list arguments)
{
    char *text = NULL;
    return required(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

void buffer_printf(Buffer *buffer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    AUTO_FREE char *text = formatted(format, arguments);
    va_end(arguments);
    buffer_append(buffer, text, strlen(text));
}

void strings_free(Strings *strings)
{
    for (int64_t i = 0; i < strings->count; i++)
        free(strings->items[i]);
    free(strings->items);
    *strings = (Strings){0};
}

char *string_copy(const char *text)
{
    return required(strdup(text));
}

char *string_format(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = formatted(format, arguments);
    va_end(arguments);
    return text;
}
