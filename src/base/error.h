/* Errors are values: one sentence for the user, and whose fault it was.
 *
 * A function that can fail takes an Error * last and returns false or NULL. The macros here yield false, so that
 * `return refuse(err, ...)` both describes and reports the failure. */
#pragma once

#include "base/hint.h"

/* The values are the command's exit statuses. */
typedef enum {
    ERROR_NONE = 0,
    ERROR_FAILURE = 1, /* the machine let us down: a full disk, a lost connection */
    ERROR_INPUT = 2,   /* the user can mend it: a bad key, file or record */
} ErrorKind;

typedef struct {
    Hint hint;
    int start, end; /* the part of the message that describes it, which cli/ replaces with a shell command */
} ErrorHint;

typedef struct {
    ErrorKind kind;
    char message[2048]; /* starts in lower case and has no final stop */
    int hint_count;
    ErrorHint hints[4];
} Error;

PRINTF_LIKE(3) void error_set(Error *err, ErrorKind kind, const char *format, ...);
/* The same, followed by ": " and the text of errno. */
PRINTF_LIKE(3) void error_set_errno(Error *err, ErrorKind kind, const char *format, ...);
PRINTF_LIKE(2) void error_prepend(Error *err, const char *format, ...);
PRINTF_LIKE(2) void error_append(Error *err, const char *format, ...);
/* Appends `label`, and then the hint. */
void error_hint(Error *err, const char *label, Hint hint);

/* If set, this hears of every failure for want of memory or file descriptors, also of one that the caller ignores.
 * After a fatal one the process aborts. */
extern void (*error_on_shortage)(const Error *err, bool is_fatal);

/* Macros, so that compilers and analysers see the constant result. */
#define failure(err, ...) (error_set(err, ERROR_FAILURE, __VA_ARGS__), error_result())
#define failure_errno(err, ...) (error_set_errno(err, ERROR_FAILURE, __VA_ARGS__), error_result())
#define refuse(err, ...) (error_set(err, ERROR_INPUT, __VA_ARGS__), error_result())
#define refuse_errno(err, ...) (error_set_errno(err, ERROR_INPUT, __VA_ARGS__), error_result())
/* Puts "<place>: " before an error that a callee has set. */
#define error_in(err, ...) (error_prepend(err, __VA_ARGS__), error_result())

static inline bool error_result(void)
{
    return false;
}
