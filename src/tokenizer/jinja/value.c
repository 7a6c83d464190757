#include "tokenizer/jinja/value.h"

#include <stdarg.h>

#include "base/words.h"

/* ---- The sandbox ---- */

enum { MAX_STEPS = 1 << 22, MAX_DEPTH = 400, BLOCK_BYTES = 16 * KIB };

bool sandbox_run(Sandbox *box, void (*work)(Sandbox *, void *), void *argument, Error *err)
{
    box->err = err;
    if (setjmp(box->escape))
        return false;
    work(box, argument);
    return true;
}

void sandbox_free(Sandbox *box)
{
    for (int64_t i = 0; i < box->blocks.count; i++)
        free(box->blocks.items[i]);
    free(box->blocks.items);
}

void sandbox_fail(Sandbox *box, const char *format, ...)
{
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    refuse(box->err, "line %d: %s", box->line, message);
    longjmp(box->escape, 1);
}

void sandbox_spend(Sandbox *box, int64_t steps)
{
    if (steps > MAX_STEPS - box->steps)
        sandbox_fail(box, "it takes more than %d steps", MAX_STEPS);
    box->steps += steps;
}

void *sandbox_allocate(Sandbox *box, int64_t bytes)
{
    bytes = round_up(max64(bytes, 1), BYTES_PER_STEP);
    sandbox_spend(box, bytes / BYTES_PER_STEP);
    if (bytes > box->unused_bytes) {
        box->unused_bytes = max64(bytes, BLOCK_BYTES);
        box->unused = allocate(box->unused_bytes, 1);
        ARRAY_PUSH(&box->blocks, box->unused);
    }
    box->unused_bytes -= bytes;
    box->unused += bytes;
    return box->unused - bytes;
}

Sandbox *sandbox_descend(Sandbox *box)
{
    sandbox_spend(box, 1);
    if (++box->depth > MAX_DEPTH)
        sandbox_fail(box, "it nests too deeply");
    return box;
}

void sandbox_ascend(Sandbox **box)
{
    (*box)->depth--;
}

/* ---- Conversions ---- */

void py_fail_on(Sandbox *box, PyValue value, const char *verbed)
{
    static const char *const names[] = {
        [PY_NONE] = "none",     [PY_BOOL] = "a boolean",     [PY_INT] = "an integer",
        [PY_FLOAT] = "a float", [PY_STR] = "a string",       [PY_LIST] = "a list",
        [PY_TUPLE] = "a tuple", [PY_DICT] = "a dict",        [PY_NAMESPACE] = "a namespace",
        [PY_LOOP] = "the loop", [PY_BUILTIN] = "a function", [PY_MACRO] = "a macro"};
    if (value.type == PY_UNDEFINED && value.length > 0)
        sandbox_fail(box, "\"%.*s\" is undefined, and cannot be %s", PY_SHOWN(value), verbed);
    sandbox_fail(box, "%s cannot be %s", value.type == PY_UNDEFINED ? "an undefined value" : names[value.type], verbed);
}

int64_t py_as_integer(Sandbox *box, PyValue value)
{
    if (!py_is_integer(value))
        py_fail_on(box, value, "used as an integer");
    return value.integer;
}

double py_as_real(Sandbox *box, PyValue value)
{
    if (!py_is_number(value))
        py_fail_on(box, value, "used as a number");
    return value.type == PY_FLOAT ? value.real : (double)value.integer;
}

StringView py_as_view(Sandbox *box, PyValue value)
{
    if (value.type != PY_STR)
        py_fail_on(box, value, "used as a string");
    sandbox_spend(box, value.length / BYTES_PER_STEP);
    return (StringView){value.bytes, value.length};
}

static PyValue py_pair(Sandbox *box, PyValue key, PyValue value)
{
    PyValue pair = {PY_TUPLE, .length = 2, .items = sandbox_allocate(box, 2 * sizeof(PyValue))};
    pair.items[0] = key;
    pair.items[1] = value;
    return pair;
}

PyValue py_from_json(Sandbox *box, const Json *json, Author author)
{
    PyValue value = {json_kind(json) == JSON_OBJECT ? PY_DICT : PY_LIST, .author = author};
    switch (json_kind(json)) {
    case JSON_NULL:
        return (PyValue){PY_NONE, .author = author};
    case JSON_BOOL:
        return (PyValue){PY_BOOL, author, .integer = json_as_bool(json, false)};
    case JSON_INTEGER:
        return (PyValue){PY_INT, author, .integer = json_as_integer(json, 0)};
    case JSON_REAL:
        return (PyValue){PY_FLOAT, author, .real = json_as_real(json, 0)};
    case JSON_STRING:
        return py_view((StringView){json_as_string(json, ""), json_length(json)}, author);
    case JSON_ARRAY:
        for (int64_t i = 0; i < json_length(json); i++)
            py_append(box, &value, py_from_json(box, json_at(json, i), author));
        break;
    case JSON_OBJECT:
        for (JsonMember m = json_first(json); m.key; m = json_next(m))
            py_append(box, &value, py_pair(box, py_view(view_of(m.key), author), py_from_json(box, m.value, author)));
        break;
    }
    return value;
}

/* ---- Strings ---- */

void builder_add(Sandbox *box, StringBuilder *builder, PyValue string)
{
    int64_t length = builder->length + py_as_view(box, string).length;
    if (length > JINJA_MAX_OUTPUT)
        sandbox_fail(box, "it makes more than %s of text", human_bytes(JINJA_MAX_OUTPUT).text);
    if (length > builder->capacity) {
        PyValue so_far = builder_string(builder);
        int64_t capacity = max64(length + 32, 2 * builder->capacity);
        *builder = (StringBuilder){sandbox_allocate(box, capacity), .capacity = capacity};
        builder->authors = sandbox_allocate(box, capacity * (int64_t)sizeof(Author));
        builder_add(box, builder, so_far);
    }
    assert(string.length == 0 || (string.bytes && builder->bytes));
    for (int64_t i = 0; i < string.length; i++) {
        builder->bytes[builder->length + i] = string.bytes[i];
        builder->authors[builder->length + i] = string.authors ? string.authors[i] : string.author;
    }
    builder->length = length;
}

void builder_add_character(Sandbox *box, StringBuilder *builder, int32_t character, Author author)
{
    char bytes[4];
    builder_add(box, builder, py_view((StringView){bytes, character_encode(character, bytes)}, author));
}

PyValue builder_string(const StringBuilder *builder)
{
    return builder->bytes
               ? (PyValue){PY_STR, .length = builder->length, .bytes = builder->bytes, .authors = builder->authors}
               : py_text("");
}

PyValue py_substring(PyValue string, int64_t start, int64_t end)
{
    Author first = string.authors && start < end ? string.authors[start] : string.author;
    return (PyValue){PY_STR, first, end - start, .bytes = string.bytes + start,
                     .authors = string.authors ? string.authors + start : NULL};
}

int64_t py_find(Sandbox *box, PyValue string, PyValue part, int64_t from)
{
    StringView wanted = py_as_view(box, part);
    const char *found = memmem(string.bytes + from, string.length - from, wanted.bytes, wanted.length);
    sandbox_spend(box, ((found ? found - string.bytes : string.length) - from) / BYTES_PER_STEP);
    return found ? found - string.bytes : -1;
}

bool py_is_space(int32_t character)
{
    return character_is_space(character) || (character >= 0x1c && character <= 0x1f);
}

/* ---- Lists and dicts ---- */

/* The capacity is the length, rounded up to a power of two. */
void py_append(Sandbox *box, PyValue *list, PyValue item)
{
    if ((list->length & (list->length - 1)) == 0) {
        PyValue *items = sandbox_allocate(box, max64(2 * list->length, 1) * (int64_t)sizeof(PyValue));
        for (int64_t i = 0; i < list->length; i++)
            items[i] = list->items[i];
        list->items = items;
    }
    list->items[list->length++] = item;
}

PyValue *py_lookup(Sandbox *box, PyValue dict, PyValue key)
{
    for (int64_t i = 0; i < dict.length; i++)
        if (py_equal(box, dict.items[i].items[0], key))
            return &dict.items[i].items[1];
    return NULL;
}

void py_store(Sandbox *box, PyValue *dict, PyValue key, PyValue value)
{
    PyValue *slot = py_lookup(box, *dict, key);
    if (slot)
        *slot = value;
    else
        py_append(box, dict, py_pair(box, key, value));
}

PyValue py_list(Sandbox *box, PyValue iterable)
{
    PyValue list = {.type = PY_LIST};
    if (py_is_array(iterable)) {
        list = iterable;
        list.type = PY_LIST;
        sandbox_spend(box, list.length);
    } else if (iterable.type == PY_DICT) {
        for (int64_t i = 0; i < iterable.length; i++)
            py_append(box, &list, iterable.items[i].items[0]);
    } else if (iterable.type == PY_STR) {
        for (int64_t start = 0, end = 0; start < iterable.length; start = end) {
            character_next((StringView){iterable.bytes, iterable.length}, &end);
            py_append(box, &list, py_substring(iterable, start, end));
        }
    } else if (iterable.type != PY_UNDEFINED) {
        py_fail_on(box, iterable, "iterated over");
    }
    return list;
}

PyValue py_join(Sandbox *box, PyValue list, PyValue separator)
{
    StringBuilder joined = {0};
    for (int64_t i = 0; i < list.length; i++) {
        if (i > 0)
            builder_add(box, &joined, separator);
        builder_add(box, &joined, py_str(box, list.items[i]));
    }
    return builder_string(&joined);
}

/* By insertion: templates sort the parameters of a tool. */
PyValue py_sorted(Sandbox *box, PyValue list, PyValue keys, bool reverse)
{
    int64_t *order = sandbox_allocate(box, list.length * (int64_t)sizeof *order);
    for (int64_t i = 0, at; i < list.length; i++) {
        for (at = i; at > 0 && py_compare(box, keys.items[order[at - 1]], keys.items[i]) == (reverse ? -1 : 1); at--)
            order[at] = order[at - 1];
        order[at] = i;
    }
    PyValue sorted = {.type = PY_LIST};
    for (int64_t i = 0; i < list.length; i++)
        py_append(box, &sorted, list.items[order[i]]);
    return sorted;
}

static int64_t slice_bound(Sandbox *box, PyValue bound, int64_t length, bool backwards, int64_t otherwise)
{
    if (bound.type == PY_NONE)
        return otherwise;
    int64_t index = py_as_integer(box, bound);
    return max64(-backwards, min64(index < 0 ? index + length : index, length - backwards));
}

PyValue py_slice(Sandbox *box, PyValue sequence, PyValue start, PyValue stop, PyValue step)
{
    if (sequence.type != PY_STR && !py_is_array(sequence))
        py_fail_on(box, sequence, "sliced");
    PyValue all = py_list(box, sequence), part = {.type = sequence.type == PY_TUPLE ? PY_TUPLE : PY_LIST};
    int64_t stride = step.type == PY_NONE ? 1 : min64(py_as_integer(box, step), INT32_MAX);
    if (stride == 0)
        sandbox_fail(box, "a slice's step cannot be zero");
    bool backwards = stride < 0;
    int64_t end = slice_bound(box, stop, all.length, backwards, backwards ? -1 : all.length);
    for (int64_t i = slice_bound(box, start, all.length, backwards, backwards ? all.length - 1 : 0);
         backwards ? i > end : i < end; i += stride)
        py_append(box, &part, all.items[i]);
    return sequence.type == PY_STR ? py_join(box, part, py_text("")) : part;
}

/* ---- Operators ---- */

bool py_truth(PyValue value)
{
    if (py_is_number(value))
        return value.type == PY_FLOAT ? value.real != 0 : value.integer != 0;
    return value.type > PY_DICT || (value.type > PY_NONE && value.length > 0);
}

bool py_equal(Sandbox *box, PyValue a, PyValue b)
{
    DESCEND(box);
    if (py_is_number(a) && py_is_number(b))
        return py_compare(box, a, b) == 0;
    if (a.type != b.type || a.type <= PY_NONE)
        return a.type == b.type;
    if (a.type > PY_DICT)
        py_fail_on(box, a, "compared");
    if (a.length != b.length)
        return false;
    if (a.type == PY_STR)
        return py_compare(box, a, b) == 0;
    for (int64_t i = 0; i < a.length; i++) {
        const PyValue *other = a.type == PY_DICT ? py_lookup(box, b, a.items[i].items[0]) : &b.items[i];
        if (!other || !py_equal(box, a.type == PY_DICT ? a.items[i].items[1] : a.items[i], *other))
            return false;
    }
    return true;
}

#define SIGN_OF_DIFFERENCE(a, b) (((a) > (b)) - ((a) < (b)))

int py_compare(Sandbox *box, PyValue a, PyValue b)
{
    sandbox_spend(box, 1);
    if (py_is_integer(a) && py_is_integer(b))
        return SIGN_OF_DIFFERENCE(a.integer, b.integer);
    if (a.type != PY_STR)
        return SIGN_OF_DIFFERENCE(py_as_real(box, a), py_as_real(box, b));
    int order = memcmp(a.bytes, py_as_view(box, b).bytes, min64(a.length, b.length));
    return order ? SIGN_OF_DIFFERENCE(order, 0) : SIGN_OF_DIFFERENCE(a.length, b.length);
}

bool py_contains(Sandbox *box, PyValue container, PyValue item)
{
    if (container.type == PY_STR)
        return py_find(box, container, item, 0) >= 0;
    PyValue list = py_list(box, container);
    for (int64_t i = 0; i < list.length; i++)
        if (py_equal(box, list.items[i], item))
            return true;
    return false;
}

static PyValue concatenated(Sandbox *box, const PyValue parts[2], int64_t times)
{
    StringBuilder text = {0};
    PyValue list = {.type = parts[0].type};
    for (int64_t i = 0; i < 2 * times; i++) {
        PyValue part = parts[i % 2];
        sandbox_spend(box, 1);
        if (part.type != list.type)
            py_fail_on(box, part, list.type == PY_STR ? "added to a string" : "added to a list");
        if (part.type == PY_STR)
            builder_add(box, &text, part);
        for (int64_t k = 0; part.type != PY_STR && k < part.length; k++)
            py_append(box, &list, part.items[k]);
    }
    return list.type == PY_STR ? builder_string(&text) : list;
}

/* Division rounds down, so a remainder has the divisor's sign. */
static PyValue integer_arithmetic(Sandbox *box, char symbol, __int128 a, __int128 b)
{
    __int128 result = symbol == '+' ? a + b : symbol == '-' ? a - b : a * b;
    if (symbol == '/' || symbol == '%') {
        __int128 remainder = (a % b + b) % b;
        result = symbol == '%' ? remainder : (a - remainder) / b;
    }
    if (result != (int64_t)result)
        sandbox_fail(box, "integers beyond 64 bits are not supported");
    return py_int((int64_t)result);
}

PyValue py_arithmetic(Sandbox *box, StringView symbol, PyValue a, PyValue b)
{
    char first = symbol.bytes[0];
    bool is_sequence = a.type == PY_STR || py_is_array(a), true_division = first == '/' && symbol.length == 1;
    if (first == '~')
        return concatenated(box, (PyValue[]){py_str(box, a), py_str(box, b)}, 1);
    if (is_sequence && first == '+')
        return concatenated(box, (PyValue[]){a, b}, 1);
    if (is_sequence && first == '*')
        return concatenated(box, (PyValue[]){a, {a.type, .bytes = ""}},
                            max64(min64(py_as_integer(box, b), INT32_MAX), 0));
    if (a.type == PY_STR && first == '%')
        sandbox_fail(box, "formatting with %% is not supported");
    if (b.type == PY_STR && first == '+')
        py_fail_on(box, a, "added to a string");
    double x = py_as_real(box, a), y = py_as_real(box, b);
    if (y == 0 && (first == '/' || first == '%'))
        sandbox_fail(box, "division by zero");
    if (py_is_integer(a) && py_is_integer(b) && !true_division)
        return integer_arithmetic(box, first, a.integer, b.integer);
    if (first == '%' || symbol.length > 1)
        sandbox_fail(box, "%.*s is not supported on floats", (int)symbol.length, symbol.bytes);
    return (PyValue){PY_FLOAT, .real = first == '+' ? x + y : first == '-' ? x - y : first == '*' ? x * y : x / y};
}
