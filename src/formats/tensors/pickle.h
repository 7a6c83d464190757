/* Python's pickles, read as data. Nothing is imported or called: a call becomes a value that records what would have
 * been called, and only names that the caller expects may appear at all. */
#pragma once

#include <stdio.h>

#include "base/error.h"
#include "base/memory.h"

enum { PICKLE_MAX_BYTES = 16 * MIB, PICKLE_MAX_VALUES = 1000000 };

typedef enum {
    PICKLE_NONE,
    PICKLE_BOOL,       /* integer */
    PICKLE_INTEGER,    /* integer */
    PICKLE_REAL,       /* real */
    PICKLE_TEXT,       /* text; also the little-endian bytes of an integer beyond 64 bits */
    PICKLE_TUPLE,      /* items */
    PICKLE_LIST,       /* items */
    PICKLE_DICT,       /* items: key, value, key, value... An OrderedDict is one too. */
    PICKLE_NAME,       /* text: "module.name" */
    PICKLE_CALL,       /* items: a name, and a tuple of arguments */
    PICKLE_PERSISTENT, /* items: the id of something that is stored outside the pickle */
} PickleKind;

/* Values may be shared, and a container may hold itself, so whoever walks them must set a bound. */
typedef struct Pickled Pickled;
struct Pickled {
    PickleKind kind;
    int64_t integer;
    double real;
    char *text;
    ARRAY(const Pickled *) items;
};

typedef struct {
    const Pickled *root;
    ARRAY(Pickled *) values;
} Pickle;

/* Reads one pickle of protocol 2 to 5, and leaves `file` just after it. Messages do not name the file. */
Pickle *pickle_read(FILE *file, bool (*is_expected)(const char *name), Error *err);
void pickle_free(Pickle *pickle);
DEFINE_AUTO(Pickle, pickle_free)

/* An item of `value`, if both exist and the item is of that kind; else NULL. */
const Pickled *pickled_item(const Pickled *value, int64_t index, PickleKind kind);
