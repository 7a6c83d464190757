/* Values as text. Python's repr() and json.dumps() differ only in details, so one walk does both. */
#include <math.h>

#include "tokenizer/jinja/value.h"

typedef struct {
    Sandbox *box;
    StringBuilder out;
    bool is_json, ensure_ascii, sort_keys;
    PyValue indent; /* a string, if items go on lines of their own */
    PyValue comma, colon;
} Printer;

static void put(Printer *printer, const char *text, Author author)
{
    builder_add(printer->box, &printer->out, py_view(view_of(text), author));
}

/* The fewest digits that read back as the same number. */
static void put_float(Printer *printer, PyValue value)
{
    char text[40];
    if (!isfinite(value.real))
        sandbox_fail(printer->box, "a number is not finite");
    int decimals = -1;
    do
        snprintf(text, sizeof text, "%.*e", ++decimals, value.real);
    while (strtod(text, NULL) != value.real && decimals < 16);
    sandbox_spend(printer->box, 8 * decimals);
    int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent >= -4 && exponent < 16)
        snprintf(text, sizeof text, "%.*f", (int)max64(decimals - exponent, 1), value.real);
    put(printer, text, value.author);
}

/* Leaves `escape` empty if the character stands for itself. */
static void escape_character(const Printer *printer, int32_t c, char quote, char escape[static 24])
{
    const char *controls = printer->is_json ? "\n\r\t\b\f" : "\n\r\t";
    const char *control = c > 0 && c < ' ' ? strchr(controls, c) : NULL;
    bool is_shown = printer->is_json
                        ? c >= ' ' && (c < 0x7f || !printer->ensure_ascii)
                        : c == ' ' || (character_is_assigned(c) && !character_is_control(c) && !py_is_space(c));
    unsigned code = c == NOT_A_CHARACTER ? 0xfffd : c;
    if (control || c == quote || c == '\\')
        snprintf(escape, 24, "\\%c", control ? "nrtbf"[control - controls] : c);
    else if (is_shown)
        escape[0] = '\0';
    else if (printer->is_json && code > 0xffff)
        snprintf(escape, 24, "\\u%04x\\u%04x", 0xd7c0 + (code >> 10), 0xdc00 + (code & 0x3ff));
    else
        snprintf(escape, 24, code > 0xffff ? "\\U%08x" : code > 0xff || printer->is_json ? "\\u%04x" : "\\x%02x", code);
}

static void put_quoted(Printer *printer, PyValue string)
{
    StringView text = py_as_view(printer->box, string);
    bool doubled = printer->is_json || (memchr(text.bytes, '\'', text.length) && !memchr(text.bytes, '"', text.length));
    const char *quote = doubled ? "\"" : "'";
    put(printer, quote, string.author);
    for (int64_t start = 0, end = 0; start < text.length; start = end) {
        char escape[24];
        escape_character(printer, character_next(text, &end), *quote, escape);
        PyValue character = py_substring(string, start, end);
        builder_add(printer->box, &printer->out, *escape ? py_view(view_of(escape), character.author) : character);
    }
    put(printer, quote, string.author);
}

static void put_line_break(Printer *printer, int level, Author author)
{
    if (printer->indent.type != PY_STR)
        return;
    put(printer, "\n", author);
    sandbox_spend(printer->box, level);
    for (int i = 0; i < level; i++)
        builder_add(printer->box, &printer->out, printer->indent);
}

static void put_value(Printer *printer, PyValue value, int level);

static void put_container(Printer *printer, PyValue value, int level)
{
    Sandbox *box = printer->box;
    bool is_dict = value.type == PY_DICT, is_tuple = value.type == PY_TUPLE && !printer->is_json;
    PyValue items = is_dict && printer->sort_keys ? py_sorted(box, value, py_list(box, value), false) : value;
    put(printer, is_dict ? "{" : is_tuple ? "(" : "[", value.author);
    for (int64_t i = 0; i < items.length; i++) {
        PyValue item = items.items[i];
        if (i > 0)
            builder_add(box, &printer->out, printer->comma);
        put_line_break(printer, level + 1, value.author);
        if (is_dict) {
            PyValue key = item.items[0];
            put_value(printer, printer->is_json && key.type == PY_INT ? py_str(box, key) : key, level + 1);
            builder_add(box, &printer->out, printer->colon);
        }
        put_value(printer, is_dict ? item.items[1] : item, level + 1);
    }
    if (items.length > 0)
        put_line_break(printer, level, value.author);
    put(printer, is_dict ? "}" : !is_tuple ? "]" : items.length == 1 ? ",)" : ")", value.author);
}

static void put_value(Printer *printer, PyValue value, int level)
{
    DESCEND(printer->box);
    static const char *const truths[2][2] = {{"False", "True"}, {"false", "true"}};
    char digits[24];
    switch (value.type) {
    case PY_NONE:
        put(printer, printer->is_json ? "null" : "None", value.author);
        break;
    case PY_BOOL:
        put(printer, truths[printer->is_json][value.integer], value.author);
        break;
    case PY_INT:
        snprintf(digits, sizeof digits, "%" PRId64, value.integer);
        put(printer, digits, value.author);
        break;
    case PY_FLOAT:
        put_float(printer, value);
        break;
    case PY_STR:
        put_quoted(printer, value);
        break;
    case PY_LIST:
    case PY_TUPLE:
    case PY_DICT:
        put_container(printer, value, level);
        break;
    default:
        py_fail_on(printer->box, value, printer->is_json ? "written as JSON" : "printed");
    }
}

PyValue py_str(Sandbox *box, PyValue value)
{
    if (value.type == PY_STR || value.type == PY_UNDEFINED)
        return value.type == PY_STR ? value : py_text("");
    Printer printer = {box, .comma = py_text(", "), .colon = py_text(": ")};
    put_value(&printer, value, 0);
    return builder_string(&printer.out);
}

PyValue py_dumps(Sandbox *box, PyValue value, bool ensure_ascii, PyValue indent, PyValue separators, bool sort_keys)
{
    Printer printer = {box, .is_json = true, ensure_ascii, sort_keys, indent, .colon = py_text(": ")};
    printer.comma = py_text(py_is_given(indent) ? "," : ", ");
    if (py_is_integer(indent))
        printer.indent = py_arithmetic(box, view_of("*"), py_text(" "), indent);
    if (py_is_given(separators)) {
        if (!py_is_array(separators) || separators.length != 2)
            py_fail_on(box, separators, "used as a pair of separators");
        printer.comma = separators.items[0];
        printer.colon = separators.items[1];
    }
    put_value(&printer, value, 0);
    return builder_string(&printer.out);
}
