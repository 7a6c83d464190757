#include "tokenizer/jinja/builtins.h"

#include <time.h>

#include "base/words.h"

enum { MAX_PARAMETERS = 4, MAX_RANGE = 100000 /* as in Jinja's sandbox */ };

typedef struct {
    Sandbox *box;
    int variant; /* of a function that serves several names */
    PyValue self;
    PyValue given[MAX_PARAMETERS]; /* undefined where an argument was left out */
    Arguments arguments;
} Call;

typedef struct Builtin {
    const char *name;
    const char *parameters; /* separated by spaces; NULL takes any */
    PyValue (*run)(const Call *call);
    int variant;
} Builtin;

static bool is_named(PyValue name, const char *text)
{
    return name.type == PY_STR && (int64_t)strlen(text) == name.length && memcmp(name.bytes, text, name.length) == 0;
}

/* ---- Strings ---- */

enum { LEFT = 1, RIGHT = 2 };

static bool is_stripped(const Call *call, PyValue text, int64_t *at, int32_t (*step)(StringView, int64_t *))
{
    int64_t from = *at;
    int32_t character = step((StringView){text.bytes, text.length}, at);
    sandbox_spend(call->box, 1);
    return py_is_given(call->given[0])
               ? py_contains(call->box, call->given[0], py_substring(text, min64(from, *at), max64(from, *at)))
               : py_is_space(character);
}

static PyValue strip(const Call *call)
{
    PyValue text = py_str(call->box, call->self);
    int64_t start = 0, end = text.length;
    for (int64_t at = start; call->variant & LEFT && at < end && is_stripped(call, text, &at, character_next);)
        start = at;
    for (int64_t at = end; call->variant & RIGHT && at > start && is_stripped(call, text, &at, character_before);)
        end = max64(at, start);
    return py_substring(text, start, end);
}

enum { LOWER, UPPER, CAPITALIZE, TITLE };

/* One character to one, so "ß" does not become "SS". */
static PyValue change_case(const Call *call)
{
    PyValue text = py_str(call->box, call->self);
    StringBuilder changed = {0};
    bool in_word = false;
    for (int64_t start = 0, end = 0; start < text.length; start = end) {
        int32_t character = character_next((StringView){text.bytes, text.length}, &end);
        int32_t lower = character_lower(character), upper = character_upper(character);
        bool raises = call->variant == UPPER || (call->variant != LOWER && !in_word);
        builder_add_character(call->box, &changed, raises ? upper : lower, py_substring(text, start, end).author);
        in_word = call->variant != TITLE || lower != upper;
        sandbox_spend(call->box, 1);
    }
    return builder_string(&changed);
}

static PyValue has_affix(const Call *call)
{
    PyValue text = call->self, affixes = call->given[0];
    bool several = affixes.type == PY_TUPLE, found = false;
    for (int64_t i = 0; i < (several ? affixes.length : 1); i++) {
        StringView affix = py_as_view(call->box, several ? affixes.items[i] : affixes);
        int64_t spare = text.length - affix.length;
        found |= spare >= 0 && memcmp(text.bytes + (call->variant == LEFT ? 0 : spare), affix.bytes, affix.length) == 0;
        sandbox_spend(call->box, 1);
    }
    return py_bool(found);
}

/* A negative `most` is no limit. */
static PyValue split_at(Sandbox *box, PyValue text, PyValue separator, PyValue most)
{
    if (py_as_view(box, separator).length == 0)
        sandbox_fail(box, "an empty separator is not supported");
    PyValue parts = {.type = PY_LIST};
    int64_t start = 0, limit = py_is_given(most) ? py_as_integer(box, most) : -1;
    for (int64_t end; parts.length != limit && (end = py_find(box, text, separator, start)) >= 0;) {
        py_append(box, &parts, py_substring(text, start, end));
        start = end + separator.length;
    }
    py_append(box, &parts, py_substring(text, start, text.length));
    return parts;
}

static PyValue split(const Call *call)
{
    if (py_is_given(call->given[0]))
        return split_at(call->box, call->self, call->given[0], call->given[1]);
    StringView text = py_as_view(call->box, call->self);
    PyValue words = {.type = PY_LIST};
    int64_t start = 0, limit = py_is_given(call->given[1]) ? py_as_integer(call->box, call->given[1]) : -1;
    for (int64_t at = 0, next = 0; at < text.length; at = next) {
        if (!py_is_space(character_next(text, &next)) || (at > start && words.length == limit))
            continue;
        if (at > start)
            py_append(call->box, &words, py_substring(call->self, start, at));
        start = next;
    }
    if (start < text.length)
        py_append(call->box, &words, py_substring(call->self, start, text.length));
    return words;
}

static PyValue replace(const Call *call)
{
    Sandbox *box = call->box;
    PyValue parts = split_at(box, py_str(box, call->self), py_str(box, call->given[0]), call->given[2]);
    return py_join(box, parts, py_str(box, call->given[1]));
}

static PyValue join_method(const Call *call)
{
    return py_join(call->box, py_list(call->box, call->given[0]), call->self);
}

static PyValue to_string(const Call *call)
{
    return py_str(call->box, call->self);
}

static PyValue to_json(const Call *call)
{
    const PyValue *given = call->given;
    return py_dumps(call->box, call->self, py_truth(given[0]), given[1], given[2], py_truth(given[3]));
}

/* What is not a number gives the default. */
static PyValue to_number(const Call *call)
{
    PyValue value = call->self;
    char text[64] = {0}, *end = text;
    if (value.type == PY_STR && value.length < (int64_t)sizeof text)
        memcpy(text, value.bytes, value.length);
    double real = py_is_number(value) ? py_as_real(call->box, value) : strtod(text, &end);
    bool is_number = py_is_number(value) || (end > text && end[strspn(end, " \t\r\n")] == '\0');
    if (!is_number && call->given[0].type != PY_UNDEFINED)
        return call->given[0];
    real = is_number ? real : 0;
    if (call->variant == PY_FLOAT)
        return (PyValue){PY_FLOAT, value.author, .real = real};
    if (!(real > -0x1p53 && real < 0x1p53))
        sandbox_fail(call->box, "a number is out of range");
    return (PyValue){PY_INT, value.author, .integer = (int64_t)real};
}

/* ---- Lists and dicts ---- */

static PyValue to_list(const Call *call)
{
    return py_list(call->box, call->self);
}

static PyValue length(const Call *call)
{
    if (call->self.type != PY_STR)
        return py_int(py_list(call->box, call->self).length);
    StringView text = py_as_view(call->box, call->self);
    int64_t characters = 0;
    for (int64_t at = 0; at < text.length; characters++)
        character_next(text, &at);
    return py_int(characters);
}

static PyValue item_at(const Call *call)
{
    return jinja_item(call->box, py_list(call->box, call->self), py_int(call->variant));
}

static PyValue reversed(const Call *call)
{
    PyValue none = {.type = PY_NONE}, self = call->self;
    return py_slice(call->box, self.type == PY_STR ? self : py_list(call->box, self), none, none, py_int(-1));
}

static PyValue or_default(const Call *call)
{
    if (call->self.type != PY_UNDEFINED && (py_truth(call->self) || !py_truth(call->given[1])))
        return call->self;
    return call->arguments.positional.length > 0 || call->given[0].type != PY_UNDEFINED ? call->given[0] : py_text("");
}

enum { KEYS, VALUES, ITEMS };

static PyValue dict_view(Sandbox *box, PyValue dict, int part)
{
    PyValue list = {.type = PY_LIST};
    if (dict.type != PY_DICT && dict.type != PY_UNDEFINED)
        py_fail_on(box, dict, "used as a dict");
    for (int64_t i = 0; dict.type == PY_DICT && i < dict.length; i++)
        py_append(box, &list, part == ITEMS ? dict.items[i] : dict.items[i].items[part]);
    return list;
}

static PyValue view(const Call *call)
{
    return dict_view(call->box, call->self, call->variant);
}

static PyValue get(const Call *call)
{
    const PyValue *found = py_lookup(call->box, call->self, call->given[0]);
    return found ? *found : call->arguments.positional.length > 1 ? call->given[1] : (PyValue){.type = PY_NONE};
}

/* The items, or what a path such as "function.name" leads to in each. */
static PyValue attributes_of(Sandbox *box, PyValue iterable, PyValue path, bool ignore_case)
{
    PyValue list = py_list(box, iterable), found = {.type = PY_LIST}, keys = {.type = PY_LIST};
    if (path.type == PY_STR)
        keys = split_at(box, path, py_text("."), py_int(-1));
    else if (py_is_given(path))
        py_append(box, &keys, path);
    for (int64_t i = 0; i < list.length; i++) {
        PyValue value = list.items[i];
        for (int64_t k = 0; k < keys.length; k++)
            value = jinja_item(box, value, keys.items[k]);
        py_append(box, &found,
                  ignore_case && value.type == PY_STR ? change_case(&(Call){box, LOWER, .self = value}) : value);
    }
    return found;
}

static PyValue join(const Call *call)
{
    Sandbox *box = call->box;
    return py_join(box, attributes_of(box, call->self, call->given[1], false), py_str(box, call->given[0]));
}

static PyValue sort(const Call *call)
{
    PyValue keys = attributes_of(call->box, call->self, call->given[2], !py_truth(call->given[1]));
    return py_sorted(call->box, py_list(call->box, call->self), keys, py_truth(call->given[0]));
}

static PyValue dictsort(const Call *call)
{
    PyValue keys = attributes_of(call->box, call->self, (PyValue){0}, !py_truth(call->given[0]));
    return py_sorted(call->box, dict_view(call->box, call->self, ITEMS), keys, false);
}

static PyValue unique(const Call *call)
{
    PyValue list = py_list(call->box, call->self), seen = {.type = PY_DICT};
    PyValue keys = attributes_of(call->box, list, call->given[1], !py_truth(call->given[0]));
    for (int64_t i = 0; i < list.length; i++)
        if (!py_lookup(call->box, seen, keys.items[i]))
            py_store(call->box, &seen, keys.items[i], list.items[i]);
    return dict_view(call->box, seen, VALUES);
}

/* Removes the first positional argument, and returns it if there is one. */
static PyValue shift(Arguments *arguments)
{
    if (arguments->positional.length == 0)
        return (PyValue){0};
    arguments->positional.length--;
    return *arguments->positional.items++;
}

static PyValue map(const Call *call)
{
    Sandbox *box = call->box;
    Arguments rest = call->arguments;
    PyValue filter = shift(&rest), mapped = {.type = PY_LIST};
    const PyValue *path = py_is_given(filter) ? NULL : py_lookup(box, rest.keywords, py_text("attribute"));
    const PyValue *otherwise = py_lookup(box, rest.keywords, py_text("default"));
    PyValue list = attributes_of(box, py_truth(call->self) ? call->self : mapped, path ? *path : (PyValue){0}, false);
    for (int64_t i = 0; i < list.length; i++) {
        PyValue item = list.items[i].type == PY_UNDEFINED && otherwise ? *otherwise : list.items[i];
        py_append(box, &mapped, path ? item : jinja_filter(box, filter, item, rest));
    }
    return mapped;
}

enum { REJECT = 1, BY_ATTRIBUTE = 2 };

static PyValue select_items(const Call *call)
{
    Sandbox *box = call->box;
    Arguments rest = call->arguments;
    PyValue kept = {.type = PY_LIST}, list = py_truth(call->self) ? py_list(box, call->self) : kept;
    PyValue tested = attributes_of(box, list, call->variant & BY_ATTRIBUTE ? shift(&rest) : (PyValue){0}, false);
    PyValue test = shift(&rest);
    for (int64_t i = 0; i < list.length; i++) {
        bool passes = py_is_given(test) ? jinja_test(box, test, tested.items[i], rest) : py_truth(tested.items[i]);
        if (passes != (call->variant & REJECT))
            py_append(box, &kept, list.items[i]);
    }
    return kept;
}

/* ---- Tests ---- */

#define IS(type) (1 << PY_##type)
#define IS_COLLECTION (IS(UNDEFINED) | IS(STR) | IS(LIST) | IS(TUPLE) | IS(DICT))

static PyValue has_type(const Call *call)
{
    return py_bool(call->variant & (1 << call->self.type));
}

static PyValue is_boolean(const Call *call)
{
    return py_bool(call->self.type == PY_BOOL && call->self.integer == call->variant);
}

static PyValue is_same(const Call *call)
{
    if (call->given[0].type != PY_NONE && call->given[0].type != PY_BOOL)
        py_fail_on(call->box, call->given[0], "compared with sameas");
    return py_bool(call->self.type == call->given[0].type && py_truth(call->self) == py_truth(call->given[0]));
}

static PyValue is_equal(const Call *call)
{
    return py_bool(py_equal(call->box, call->self, call->given[0]) == call->variant);
}

enum { LESS = 1, SAME = 2, MORE = 4 };

static PyValue is_in_order(const Call *call)
{
    return py_bool(call->variant & (1 << (py_compare(call->box, call->self, call->given[0]) + 1)));
}

static PyValue is_in(const Call *call)
{
    return py_bool(py_contains(call->box, call->given[0], call->self));
}

static PyValue has_remainder(const Call *call)
{
    PyValue divisor = py_is_given(call->given[0]) ? call->given[0] : py_int(2);
    return py_bool(py_truth(py_arithmetic(call->box, view_of("%"), call->self, divisor)) == call->variant);
}

/* ---- Functions ---- */

static PyValue range(const Call *call)
{
    Sandbox *box = call->box;
    bool has_start = py_is_given(call->given[1]);
    int64_t stop = py_as_integer(box, call->given[has_start]);
    int64_t step = py_is_given(call->given[2]) ? py_as_integer(box, call->given[2]) : 1;
    PyValue list = {.type = PY_LIST};
    for (__int128 i = has_start ? py_as_integer(box, call->given[0]) : 0; step < 0 ? i > stop : i < stop; i += step) {
        if (list.length == MAX_RANGE)
            sandbox_fail(box, "a range may have at most %d items", MAX_RANGE);
        py_append(box, &list, py_int((int64_t)i));
    }
    return list;
}

static PyValue make_dict(const Call *call)
{
    Sandbox *box = call->box;
    Arguments rest = call->arguments;
    PyValue dict = {.type = PY_DICT}, namespace = {.type = PY_NAMESPACE};
    PyValue sources[] = {dict_view(box, shift(&rest), ITEMS), rest.keywords};
    for (size_t s = 0; s < COUNT_OF(sources); s++)
        for (int64_t i = 0; i < sources[s].length; i++)
            py_store(box, &dict, sources[s].items[i].items[0], sources[s].items[i].items[1]);
    py_append(box, &namespace, dict);
    return call->variant == PY_DICT ? dict : namespace;
}

static PyValue raise_exception(const Call *call)
{
    PyValue message = py_str(call->box, call->given[0]);
    sandbox_fail(call->box, "it says \"%.*s\"", PY_SHOWN(message));
}

/* No result may depend on the clock. This is the day that Llama 3's templates fall back on. */
static PyValue strftime_now(const Call *call)
{
    enum { MAX_DATE = 256 };
    const struct tm now = {
        .tm_year = 2024 - 1900, .tm_mon = 6, .tm_mday = 26, .tm_wday = 5, .tm_yday = 207, .tm_zone = ""};
    StringView format = py_as_view(call->box, call->given[0]);
    char *terminated = memcpy(sandbox_allocate(call->box, format.length + 1), format.bytes, format.length);
    char *date = sandbox_allocate(call->box, MAX_DATE);
    return py_view((StringView){date, (int64_t)strftime(date, MAX_DATE, terminated, &now)}, BY_TEMPLATE);
}

/* ---- The tables ---- */

static const Builtin filters[] = {
    {"capitalize", "", change_case, CAPITALIZE},
    {"count", "", length, 0},
    {"default", "default_value boolean", or_default, 0},
    {"dictsort", "case_sensitive", dictsort, 0},
    {"first", "", item_at, 0},
    {"float", "default", to_number, PY_FLOAT},
    {"int", "default", to_number, PY_INT},
    {"items", "", view, ITEMS},
    {"join", "d attribute", join, 0},
    {"last", "", item_at, -1},
    {"length", "", length, 0},
    {"list", "", to_list, 0},
    {"lower", "", change_case, LOWER},
    {"map", NULL, map, 0},
    {"reject", NULL, select_items, REJECT},
    {"rejectattr", NULL, select_items, REJECT | BY_ATTRIBUTE},
    {"replace", "old new count", replace, 0},
    {"reverse", "", reversed, 0},
    {"safe", "", to_string, 0},
    {"select", NULL, select_items, 0},
    {"selectattr", NULL, select_items, BY_ATTRIBUTE},
    {"sort", "reverse case_sensitive attribute", sort, 0},
    {"string", "", to_string, 0},
    {"title", "", change_case, TITLE},
    {"tojson", "ensure_ascii indent separators sort_keys", to_json, 0},
    {"trim", "chars", strip, LEFT | RIGHT},
    {"unique", "case_sensitive attribute", unique, 0},
    {"upper", "", change_case, UPPER},
    {0},
};

static const Builtin tests[] = {
    {"==", "other", is_equal, true},
    {"!=", "other", is_equal, false},
    {"<", "other", is_in_order, LESS},
    {"<=", "other", is_in_order, LESS | SAME},
    {">", "other", is_in_order, MORE},
    {">=", "other", is_in_order, MORE | SAME},
    {"boolean", "", has_type, IS(BOOL)},
    {"defined", "", has_type, ~IS(UNDEFINED)},
    {"divisibleby", "num", has_remainder, false},
    {"eq", "other", is_equal, true},
    {"equalto", "other", is_equal, true},
    {"even", "", has_remainder, false},
    {"false", "", is_boolean, false},
    {"float", "", has_type, IS(FLOAT)},
    {"in", "seq", is_in, 0},
    {"integer", "", has_type, IS(INT)},
    {"iterable", "", has_type, IS_COLLECTION},
    {"mapping", "", has_type, IS(DICT)},
    {"ne", "other", is_equal, false},
    {"none", "", has_type, IS(NONE)},
    {"number", "", has_type, IS(BOOL) | IS(INT) | IS(FLOAT)},
    {"odd", "", has_remainder, true},
    {"sameas", "other", is_same, 0},
    {"sequence", "", has_type, IS_COLLECTION},
    {"string", "", has_type, IS(STR)},
    {"true", "", is_boolean, true},
    {"undefined", "", has_type, IS(UNDEFINED)},
    {0},
};

static const Builtin string_methods[] = {
    {"capitalize", "", change_case, CAPITALIZE},
    {"endswith", "suffix", has_affix, RIGHT},
    {"join", "iterable", join_method, 0},
    {"lower", "", change_case, LOWER},
    {"lstrip", "chars", strip, LEFT},
    {"replace", "old new count", replace, 0},
    {"rstrip", "chars", strip, RIGHT},
    {"split", "sep maxsplit", split, 0},
    {"startswith", "prefix", has_affix, LEFT},
    {"strip", "chars", strip, LEFT | RIGHT},
    {"title", "", change_case, TITLE},
    {"upper", "", change_case, UPPER},
    {0},
};

static const Builtin dict_methods[] = {
    {"get", "key default", get, 0},
    {"items", "", view, ITEMS},
    {"keys", "", view, KEYS},
    {"values", "", view, VALUES},
    {0},
};

static const Builtin functions[] = {
    {"dict", NULL, make_dict, PY_DICT},
    {"namespace", NULL, make_dict, PY_NAMESPACE},
    {"raise_exception", "message", raise_exception, 0},
    {"range", "start stop step", range, 0},
    {"strftime_now", "format", strftime_now, 0},
    {0},
};

/* ---- Calls and look-ups ---- */

static const Builtin *find_builtin(const Builtin *table, PyValue name)
{
    while (table->name && !is_named(name, table->name))
        table++;
    return table->name ? table : NULL;
}

static PyValue run_builtin(Sandbox *box, const Builtin *builtin, PyValue self, Arguments arguments)
{
    DESCEND(box);
    Call call = {box, builtin->variant, self, .arguments = arguments};
    int64_t unused = arguments.positional.length + arguments.keywords.length;
    const char *names = builtin->parameters;
    for (int i = 0; names && *names; i++) {
        StringView name = {names, (int64_t)strcspn(names, " ")};
        const PyValue *given = i < arguments.positional.length
                                   ? &arguments.positional.items[i]
                                   : py_lookup(box, arguments.keywords, py_view(name, BY_TEMPLATE));
        call.given[i] = given ? *given : (PyValue){0};
        unused -= given != NULL;
        names += name.length + (names[name.length] == ' ');
    }
    if (names && unused > 0)
        sandbox_fail(box, "%s() is supported only with the arguments (%s)", builtin->name, builtin->parameters);
    return builtin->run(&call);
}

static const Builtin *required_builtin(Sandbox *box, const Builtin *table, PyValue name, const char *kind)
{
    const Builtin *builtin = find_builtin(table, name);
    name = py_str(box, name);
    if (!builtin)
        sandbox_fail(box, "the %s \"%.*s\" is not supported", kind, PY_SHOWN(name));
    return builtin;
}

PyValue jinja_filter(Sandbox *box, PyValue name, PyValue value, Arguments arguments)
{
    return run_builtin(box, required_builtin(box, filters, name, "filter"), value, arguments);
}

bool jinja_test(Sandbox *box, PyValue name, PyValue value, Arguments arguments)
{
    return py_truth(run_builtin(box, required_builtin(box, tests, name, "test"), value, arguments));
}

static PyValue undefined(PyValue name)
{
    return name.type == PY_STR ? (PyValue){PY_UNDEFINED, .length = name.length, .bytes = name.bytes} : (PyValue){0};
}

PyValue jinja_function(PyValue name)
{
    const Builtin *function = find_builtin(functions, name);
    return function ? (PyValue){PY_BUILTIN, .builtin = function} : undefined(name);
}

PyValue jinja_call(Sandbox *box, PyValue builtin, Arguments arguments)
{
    if (builtin.type == PY_UNDEFINED)
        sandbox_fail(box, "%.*s() is not supported", PY_SHOWN(builtin));
    if (builtin.type != PY_BUILTIN)
        py_fail_on(box, builtin, "called");
    return run_builtin(box, builtin.builtin, builtin.self ? *builtin.self : (PyValue){0}, arguments);
}

static PyValue method_of(Sandbox *box, PyValue object, PyValue name)
{
    const Builtin *method = object.type == PY_STR    ? find_builtin(string_methods, name)
                            : object.type == PY_DICT ? find_builtin(dict_methods, name)
                                                     : NULL;
    if (!method)
        return undefined(name);
    PyValue *self = sandbox_allocate(box, sizeof object);
    *self = object;
    return (PyValue){PY_BUILTIN, .builtin = method, .self = self};
}

static PyValue loop_attribute(PyValue loop, PyValue name)
{
    int64_t i = loop.index, left = loop.length - i - 1;
    const struct {
        const char *name;
        PyValue value;
    } attributes[] = {
        {"index0", py_int(i)},
        {"index", py_int(i + 1)},
        {"revindex0", py_int(left)},
        {"revindex", py_int(left + 1)},
        {"first", py_bool(i == 0)},
        {"last", py_bool(left == 0)},
        {"length", py_int(loop.length)},
        {"previtem", i > 0 ? loop.items[i - 1] : undefined(name)},
        {"nextitem", left > 0 ? loop.items[i + 1] : undefined(name)},
    };
    for (size_t k = 0; k < COUNT_OF(attributes); k++)
        if (is_named(name, attributes[k].name))
            return attributes[k].value;
    return undefined(name);
}

PyValue jinja_item(Sandbox *box, PyValue object, PyValue key)
{
    if (object.type == PY_UNDEFINED)
        py_fail_on(box, object, "looked into");
    if (object.type == PY_LOOP)
        return loop_attribute(object, key);
    if (object.type == PY_DICT || object.type == PY_NAMESPACE) {
        const PyValue *found = py_lookup(box, object.type == PY_DICT ? object : object.items[0], key);
        if (found)
            return *found;
    } else if (py_is_integer(key) && (py_is_array(object) || object.type == PY_STR)) {
        PyValue list = object.type == PY_STR ? py_list(box, object) : object;
        int64_t index = key.integer < 0 ? key.integer + list.length : key.integer;
        if (index >= 0 && index < list.length)
            return list.items[index];
    }
    return method_of(box, object, key);
}

PyValue jinja_attribute(Sandbox *box, PyValue object, PyValue key)
{
    PyValue method = method_of(box, object, key);
    return method.type == PY_BUILTIN ? method : jinja_item(box, object, key);
}
