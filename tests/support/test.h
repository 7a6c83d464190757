/* What every C test starts from: cmocka, scratch folders, and the files that not every machine has. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/report.h"

/* For a call that takes `&err`: fails the test with its message. */
#define assert_ok(call, err)                   \
    do {                                       \
        if (!(call))                           \
            test_abandon("%s", (err).message); \
    } while (0)

/* The call must fail as bad input, with `words` in its message. */
#define assert_refused(call, err, words)           \
    do {                                           \
        assert_false(call);                        \
        assert_contains((err).message, words);     \
        assert_int_equal((err).kind, ERROR_INPUT); \
    } while (0)

#define assert_contains(text, words)                                     \
    do {                                                                 \
        if (!text_contains(text, words))                                 \
            test_abandon("\"%s\" does not contain \"%s\"", text, words); \
    } while (0)

/* fail_msg(), in a form that analysers know does not return. */
#define test_abandon(...)        \
    do {                         \
        fail_msg(__VA_ARGS__);   \
        __builtin_unreachable(); \
    } while (0)

bool text_contains(const char *text, const char *words);

/* A path in this program's scratch folder, which is removed at exit. The string lasts until then. */
PRINTF_LIKE(1) const char *scratch_path(const char *format, ...);
/* Writes a scratch file, making its folders, and returns its path. */
const char *scratch_file(const char *name, const void *bytes, int64_t count);
const char *scratch_text(const char *name, const char *text);
void remove_tree(const char *path);

/* A path in the repository. */
const char *source_path(const char *relative);
/* A path in ../shared. Without that folder the test is skipped, or fails under CI; so call this before allocating. */
const char *shared_path(const char *relative);

/* A Reporter that keeps the messages, one a line. */
typedef struct {
    Reporter reporter;
    char text[16 * KIB];
} Transcript;
Transcript transcript_new(void);
