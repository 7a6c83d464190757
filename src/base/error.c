/* The GPU plug-in compiles this file too, so it must call nothing else of ours. error_hint() is in hint.c. */
#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define FORMAT_INTO(buffer, size, format)           \
    do {                                            \
        va_list arguments;                          \
        va_start(arguments, format);                \
        vsnprintf(buffer, size, format, arguments); \
        va_end(arguments);                          \
    } while (0)

void (*error_on_shortage)(const Error *err, bool is_fatal);
#ifdef PAWL_PLUG_IN /* with CUDA's 8 KiB of thread-local data, it would not fit in the static TLS that dlopen() has */
_Thread_local int shortage_met;
#else
_Thread_local int shortage_met __attribute__((tls_model("initial-exec")));
#endif

void error_set(Error *err, ErrorKind kind, const char *format, ...)
{
    Error fresh = {.kind = kind}; /* an argument may be err's own message */
    FORMAT_INTO(fresh.message, sizeof fresh.message, format);
    *err = fresh;
}

void error_set_errno(Error *err, ErrorKind kind, const char *format, ...)
{
    int cause = errno;
    *err = (Error){.kind = kind};
    FORMAT_INTO(err->message, sizeof err->message, format);
    error_append(err, ": %s", strerror(cause));
    if (cause == EMFILE || cause == ENFILE || cause == ENOMEM) {
        shortage_met = cause;
        err->kind = ERROR_FAILURE;
        error_append(err, "%s", cause == EMFILE ? "; raise the limit with ulimit -n" : "");
        if (error_on_shortage)
            error_on_shortage(err, false);
    }
    errno = cause;
}

void error_prepend(Error *err, const char *format, ...)
{
    Error inner = *err;
    FORMAT_INTO(err->message, sizeof err->message, format);
    int shift = (int)strlen(err->message) + 2;
    error_append(err, ": %s", inner.message);
    for (int i = 0; i < err->hint_count; i++) {
        err->hints[i].start += shift;
        err->hints[i].end += shift;
    }
}

void error_append(Error *err, const char *format, ...)
{
    size_t used = strlen(err->message);
    FORMAT_INTO(err->message + used, sizeof err->message - used, format);
}
