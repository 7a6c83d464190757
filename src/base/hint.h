/* What the user could do about an error or a note, as data. Only cli/ turns a hint into a shell command, with its
 * quoting; any other caller sees hint_describe(). */
#pragma once

#include "base/memory.h"

typedef enum {
    HINT_WORDS,      /* something to type, such as a setting or a glob */
    HINT_SUBCOMMAND, /* a subcommand of pawl, then its arguments */
    HINT_RERUN,      /* the same run with other settings: key=value sets a key, and a bare key removes it */
} HintKind;

/* It owns no memory, so an Error that holds one can be copied, or sent to another rank. */
typedef struct {
    HintKind kind;
    int ranks;        /* if above 0, the command needs this many processes */
    int size;         /* bytes used in `words` */
    char words[1024]; /* one after another, each ended by a NUL */
} Hint;

/* `words` end with NULL. */
Hint hint_of(HintKind kind, const char *const *words);
#define HINT(kind, ...) hint_of(kind, (const char *const[]){__VA_ARGS__, NULL})
/* One word to type. */
PRINTF_LIKE(1) Hint hint_word(const char *format, ...);
PRINTF_LIKE(2) void hint_add(Hint *hint, const char *format, ...);

/* The word after `word`, or the first if that is NULL. Returns NULL after the last. */
const char *hint_next(const Hint *hint, const char *word);

/* Plain text, with no shell syntax: "the same settings with seed=2 and without stop.step". */
char *hint_describe(const Hint *hint);
