/* Python's values, as far as templates can tell. They are immutable, except for namespaces.
 *
 * All memory comes from the Sandbox and is freed with it, so an error simply jumps out of the parser or the renderer.
 * Nothing in this folder may hold other memory across a call that can fail. */
#pragma once

#include <setjmp.h>

#include "tokenizer/characters.h"
#include "tokenizer/jinja/jinja.h"

typedef struct {
    ARRAY(void *) blocks;
    char *unused; /* the rest of the last block */
    int64_t unused_bytes;
    int64_t steps;
    int depth, line;
    Error *err;
    jmp_buf escape;
} Sandbox;

/* Returns false if `work` fails. Either way, the memory lasts until sandbox_free(). */
bool sandbox_run(Sandbox *box, void (*work)(Sandbox *, void *), void *argument, Error *err);
void sandbox_free(Sandbox *box);
__attribute__((noreturn)) PRINTF_LIKE(2) void sandbox_fail(Sandbox *box, const char *format, ...);

/* A step is one node or item, or this many bytes read or allocated. */
enum { BYTES_PER_STEP = 32 };
void sandbox_spend(Sandbox *box, int64_t steps);
__attribute__((returns_nonnull)) void *sandbox_allocate(Sandbox *box, int64_t bytes); /* zeroed */

/* Counts one level of recursion, and a step, until the end of the enclosing block. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses): it is a declaration */
#define DESCEND(box) __attribute__((cleanup(sandbox_ascend), unused)) Sandbox *level_ = sandbox_descend(box)
Sandbox *sandbox_descend(Sandbox *box);
void sandbox_ascend(Sandbox **box);

typedef enum {
    PY_UNDEFINED,
    PY_NONE,
    PY_BOOL,
    PY_INT,
    PY_FLOAT,
    PY_STR,
    PY_LIST,
    PY_TUPLE,
    PY_DICT,
    PY_NAMESPACE,
    PY_LOOP,
    PY_BUILTIN,
    PY_MACRO,
} PyType;

/* {0} is undefined. */
typedef struct PyValue PyValue;
struct PyValue {
    PyType type;
    Author author;
    int64_t length; /* in bytes or items */
    union {
        int64_t integer; /* or a bool */
        double real;
        struct {
            const char *bytes;     /* a string, or the name of what is undefined */
            const Author *authors; /* of each byte; NULL if `author` wrote them all */
        };
        struct {
            PyValue *items; /* a dict's are (key, value) tuples, and a namespace's only item is a dict */
            int64_t index;  /* of a loop */
        };
        struct {
            const struct Builtin *builtin;
            const PyValue *self; /* NULL unless it is a method */
        };
        struct {
            const struct Syntax *macro;
            struct Scope *scope;
        };
    };
};

static inline PyValue py_bool(bool value)
{
    return (PyValue){PY_BOOL, .integer = value};
}

static inline PyValue py_int(int64_t value)
{
    return (PyValue){PY_INT, .integer = value};
}

static inline PyValue py_view(StringView text, Author author)
{
    return (PyValue){PY_STR, author, text.length, .bytes = text.bytes};
}

static inline PyValue py_text(const char *text)
{
    return py_view(view_of(text), BY_TEMPLATE);
}

static inline bool py_is_integer(PyValue value)
{
    return value.type == PY_BOOL || value.type == PY_INT;
}

static inline bool py_is_number(PyValue value)
{
    return py_is_integer(value) || value.type == PY_FLOAT;
}

static inline bool py_is_array(PyValue value)
{
    return value.type == PY_LIST || value.type == PY_TUPLE;
}

/* Whether an optional argument was given. */
static inline bool py_is_given(PyValue value)
{
    return value.type > PY_NONE;
}

/* For "%.*s": the start of a string. */
#define PY_SHOWN(string) (int)min64((string).length, 200), (string).length ? (string).bytes : ""

/* Fails, saying that `value` cannot be `verbed`. */
__attribute__((noreturn)) void py_fail_on(Sandbox *box, PyValue value, const char *verbed);

/* These fail on any other type. */
int64_t py_as_integer(Sandbox *box, PyValue value);
double py_as_real(Sandbox *box, PyValue value);
StringView py_as_view(Sandbox *box, PyValue value);

PyValue py_from_json(Sandbox *box, const Json *json, Author author);

/* A string that grows. {0} is empty. */
typedef struct {
    char *bytes;
    Author *authors;
    int64_t length, capacity;
} StringBuilder;

void builder_add(Sandbox *box, StringBuilder *builder, PyValue string);
void builder_add_character(Sandbox *box, StringBuilder *builder, int32_t character, Author author);
PyValue builder_string(const StringBuilder *builder);

/* By bytes. */
PyValue py_substring(PyValue string, int64_t start, int64_t end);
int64_t py_find(Sandbox *box, PyValue string, PyValue part, int64_t from); /* or -1 */
bool py_is_space(int32_t character);

/* For a list or dict that is still being built. */
void py_append(Sandbox *box, PyValue *list, PyValue item);
void py_store(Sandbox *box, PyValue *dict, PyValue key, PyValue value);
/* NULL if the dict lacks the key. */
PyValue *py_lookup(Sandbox *box, PyValue dict, PyValue key);

/* What a loop goes over: items, keys or characters. */
PyValue py_list(Sandbox *box, PyValue iterable);
PyValue py_join(Sandbox *box, PyValue list, PyValue separator);
/* Stable. `keys` is a list with one for each item. */
PyValue py_sorted(Sandbox *box, PyValue list, PyValue keys, bool reverse);
PyValue py_slice(Sandbox *box, PyValue sequence, PyValue start, PyValue stop, PyValue step);

bool py_truth(PyValue value);
bool py_equal(Sandbox *box, PyValue a, PyValue b);
int py_compare(Sandbox *box, PyValue a, PyValue b);
bool py_contains(Sandbox *box, PyValue container, PyValue item);
/* + - * / // % ~ */
PyValue py_arithmetic(Sandbox *box, StringView symbol, PyValue a, PyValue b);

/* In printing.c: str() and json.dumps(). */
PyValue py_str(Sandbox *box, PyValue value);
PyValue py_dumps(Sandbox *box, PyValue value, bool ensure_ascii, PyValue indent, PyValue separators, bool sort_keys);
