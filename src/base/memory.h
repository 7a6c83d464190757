/* Allocation, growing arrays and byte buffers.
 *
 * These call out_of_memory() when the machine is out of memory. A size that comes from a user's file is checked against
 * the file or a stated limit first, and tensors are allocated by the back end, which returns an error. */
#pragma once

#include <stdlib.h>

#include "base/common.h"

/* Ends the process, or under pawl.h only the call (see api/call.h). */
__attribute__((noreturn)) void out_of_memory(void);
/* For what another library has allocated: `memory`, unless that is NULL. */
__attribute__((returns_nonnull)) void *required(void *memory);

/* Zeroed. */
__attribute__((malloc, returns_nonnull)) void *allocate(size_t count, size_t size);
__attribute__((returns_nonnull)) void *reallocate(void *memory, size_t count, size_t size);
#define NEW(Type) ((Type *)allocate(1, sizeof(Type)))
#define NEW_ARRAY(Type, count) ((Type *)allocate(count, sizeof(Type)))

static inline void auto_free(void *owner)
{
    free(*(void **)owner);
}
#define AUTO_FREE __attribute__((cleanup(auto_free)))

/* A growing array; {0} is empty. free(array.items) releases it, and so does AUTO_FREE on the array itself. */
#define ARRAY(Type)       \
    struct {              \
        Type *items;      \
        int64_t count;    \
        int64_t capacity; \
    }

__attribute__((returns_nonnull)) void *array_grown(void *items, int64_t *capacity, int64_t needed, size_t item_size);

/* Makes room for `extra` more items. */
#define ARRAY_RESERVE(array, extra) \
    ((array)->items = array_grown((array)->items, &(array)->capacity, (array)->count + (extra), sizeof *(array)->items))

#define ARRAY_PUSH(array, ...)                             \
    do {                                                   \
        __typeof__(*(array)->items) pushed_ = __VA_ARGS__; \
        ARRAY_RESERVE(array, 1);                           \
        (array)->items[(array)->count++] = pushed_;        \
    } while (0)

typedef ARRAY(int32_t) Ids;
void ids_append(Ids *ids, const int32_t *values, int64_t count);

/* Bytes or text. After any append, even of nothing, a NUL follows the last byte. */
typedef ARRAY(char) Buffer;
void buffer_append(Buffer *buffer, const void *bytes, int64_t count);
PRINTF_LIKE(2) void buffer_printf(Buffer *buffer, const char *format, ...);

/* Strings that the array owns. */
typedef ARRAY(char *) Strings;
void strings_free(Strings *strings);
#define AUTO_STRINGS __attribute__((cleanup(strings_free))) Strings

__attribute__((returns_nonnull)) char *string_copy(const char *text);
__attribute__((returns_nonnull)) PRINTF_LIKE(1) char *string_format(const char *format, ...);

static inline char *string_copy_or_null(const char *text)
{
    return text ? string_copy(text) : NULL;
}
