/* JSON records: one to a line, in one array, or indented one after another as jq prints them. A record is an object of
 * columns, or just a string. This file only finds where each one ends, so that an array is never held whole. */
#include <string.h>

#include "formats/records/json_text.h"
#include "formats/records/reader.h"

static bool take_space(RecordReader *reader, Error *err)
{
    Window *window = &reader->window;
    for (;;) {
        if (!reader->version_1)
            window_take(window, byte_order_mark_length(window->bytes, window->count)); /* left by joining files */
        window_take(window, leading_space(window->bytes, window->count));
        if (window->count > 0 || window_complete(window))
            return true;
        if (!window_grow(window))
            return window_explain(window, "the record", err);
    }
}

/* Whether text that is not a sound record may have swallowed another: it has an object that is not a member's value. */
static bool may_hold_records(const char *text, int64_t length)
{
    for (const char *at = text; (at = memchr(at + 1, '{', text + length - at - 1));) {
        const char *before = at - 1;
        while (before > text && is_blank(before, 1))
            before--;
        if (*before != ':')
            return true;
    }
    return false;
}

/* `*whole` tells whether the text is exactly one object or string, whatever else is wrong with it. */
static bool parse_record(RecordReader *reader, const char *text, int64_t length, bool *whole, Error *err)
{
    const Window *window = &reader->window;
    AUTO(Json) *value = NULL;
    int64_t fault;
    bool parsed = json_parse(text, length, &value, &fault, err);
    *whole = parsed && json_kind(value) != JSON_ARRAY;
    if (!check_encoding(window, text, length, err))
        return false;
    if (!parsed)
        return error_in(err, "%s, %s", reader->name, window_where(window, text + fault).text);
    if (reader->whole_rows && !reader->version_1)
        json_keep_spelling(value, text, length);
    if (!accept_row(reader, TAKE(value), err))
        return refuse_record(reader, err, "%s", err->message);
    const char *verbatim =
        window_is_verbatim(window) ? find_string(text, length, reader->text.items, reader->text.count) : NULL;
    reader->text_at = verbatim ? window->offset + (verbatim - window->bytes) : -1;
    return true;
}

/* The length of the object that starts the text, if another follows it at once; otherwise 0. */
static int64_t joined_length(const char *text, int64_t count)
{
    int64_t length = *text == '{' ? value_length(text, count) : 0;
    if (length <= 0)
        return 0;
    length += byte_order_mark_length(text + length, count - length);
    length += leading_space(text + length, count - length);
    return length < count && text[length] == '{' ? length : 0;
}

/* A line holds several records where files without a final line break were joined. */
static RecordStatus next_on_line(RecordReader *reader, Error *err)
{
    Window *window = &reader->window;
    int64_t rest = reader->line_end - window->offset, joined = joined_length(window->bytes, rest);
    bool whole,
        sound = parse_record(reader, window->bytes, joined ? value_length(window->bytes, rest) : rest, &whole, err);
    window_take(window, joined ? joined : rest);
    return sound ? RECORD_OK : RECORD_BAD;
}

static RecordStatus next_line(RecordReader *reader, Error *err)
{
    Window *window = &reader->window;
    reader->line = window->line;
    if (window->offset < reader->line_end)
        return next_on_line(reader, err);
    Line line;
    if (!window_line(window, 0, &line, err))
        return RECORD_BROKEN;
    if (line.end == 0)
        return RECORD_END;
    bool whole, sound = is_blank(line.text, line.length) || parse_record(reader, line.text, line.length, &whole, err);
    if (!sound && !reader->version_1 && joined_length(line.text, line.length) > 0) {
        reader->line_end = window->offset + line.end;
        window_take(window, line.text - window->bytes);
        return next_on_line(reader, err);
    }
    window_take(window, line.end);
    return sound ? RECORD_OK : RECORD_BAD;
}

/* The bracket is left in the window, so that the place after the last record is like any other. */
static RecordStatus end_array(RecordReader *reader, Error *err)
{
    Window *window = &reader->window;
    while (is_blank(window->bytes + 1, window->count - 1)) {
        if (window_complete(window))
            return RECORD_END;
        if (!window_grow(window)) {
            window_explain(window, "the space after the array", err);
            return RECORD_BROKEN;
        }
    }
    refuse_record(reader, err, "broken JSON (more follows the end of the array)");
    return RECORD_BROKEN;
}

static bool measure_value(RecordReader *reader, int64_t *length, Error *err)
{
    Window *window = &reader->window;
    while ((*length = value_length(window->bytes, window->count)) < 0) {
        if (window_complete(window))
            return refuse_record(reader, err, "broken JSON (the file is cut short, or a quote or bracket is open)");
        if (!window_grow(window))
            return window_explain(window, "the JSON value", err);
    }
    return *length > 0 || refuse_record(reader, err, "broken JSON (unexpected '%c')", window->bytes[0]);
}

/* Takes the comma after an item of the array. */
static bool take_comma(RecordReader *reader, Error *err)
{
    Window *window = &reader->window;
    if (!take_space(reader, err))
        return false;
    if (window->bytes[0] == ',')
        window_take(window, 1);
    else if (window->count > 0 && window->bytes[0] != ']')
        return refuse(err, "%s, line %" PRId64 ": broken JSON (expected ',' or ']')", reader->name, window->line);
    return true;
}

static RecordStatus next_value(RecordReader *reader, bool in_array, Error *err)
{
    Window *window = &reader->window;
    if (!take_space(reader, err))
        return RECORD_BROKEN;
    reader->line = window->line;
    if (!in_array && window->count == 0)
        return RECORD_END;
    if (in_array && window->bytes[0] == ']')
        return end_array(reader, err);
    int64_t length;
    if (!measure_value(reader, &length, err))
        return RECORD_BROKEN;
    bool whole, sound = reader->skipping || parse_record(reader, window->bytes, length, &whole, err);
    if (!sound && !whole && !reader->version_1 && may_hold_records(window->bytes, length)) {
        error_append(err, "; the records after it cannot be told apart");
        return RECORD_BROKEN;
    }
    window_take(window, length);
    Error later; /* a fault inside the record explains more than what it leads to */
    if (in_array && !take_comma(reader, sound ? err : &later))
        return RECORD_BROKEN;
    return sound ? RECORD_OK : RECORD_BAD;
}

static RecordStatus next_item(RecordReader *reader, Error *err)
{
    return next_value(reader, true, err);
}

static RecordStatus next_indented(RecordReader *reader, Error *err)
{
    return next_value(reader, false, err);
}

/* Whether the object at the start of the file shows that lines are not records: it runs over several, or shares its
 * own. */
static bool ignores_lines(Window *window)
{
    Line first;
    if (!window_line(window, 0, &first, &(Error){0}))
        return window->damage.kind == ERROR_NONE;
    if (is_blank(first.text + 1, first.length - 1) || joined_length(first.text, first.length) > 0)
        return true;
    int64_t length;
    while ((length = value_length(window->bytes, window->count)) < 0 && window_grow(window))
        continue;
    AUTO(Json) *value = NULL;
    return length > first.end && json_parse(window->bytes, length, &value, NULL, &(Error){0});
}

/* Format version 1 went by this alone. */
static bool brace_stands_alone(const Window *window)
{
    const char *end = memchr(window->bytes, window->newline, window->count);
    return end && is_blank(window->bytes + 1, end - window->bytes - 1);
}

static bool json_open(RecordReader *reader, Error *err)
{
    static const RecordFormat array_format = {.next = next_item}, indented_format = {.next = next_indented};
    Window *window = &reader->window;
    if (!take_space(reader, err))
        return false;
    if (window->bytes[0] == '[') {
        reader->format = &array_format;
        window_take(window, 1);
    } else if (window->bytes[0] == '{' && (reader->version_1 ? brace_stands_alone(window) : ignores_lines(window))) {
        reader->format = &indented_format;
    }
    return true;
}

const RecordFormat json_format = {.open = json_open, .next = next_line, .skip = skip_lines};
