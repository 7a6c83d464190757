/* JSON records: one to a line, in one array, or indented one after another as jq prints them. A record is an object of
 * columns, or just a string. This file only finds where each one ends, so that an array is never held whole. */
#include <string.h>

#include "data/readers/json_text.h"
#include "data/readers/reader.h"

static bool take_space(Window *window, Error *err)
{
    for (;;) {
        window_take(window, leading_space(window->bytes, window->count));
        if (window->count > 0 || window_complete(window))
            return true;
        if (!window_grow(window))
            return window_explain(window, "the record", err);
    }
}

static bool parse_record(RecordReader *reader, const char *text, int64_t length, Error *err)
{
    const Window *window = &reader->window;
    if (reader->skipping)
        return true;
    if (!check_encoding(window, text, length, err))
        return false;
    Json *value;
    int64_t fault;
    if (!json_parse(text, length, &value, &fault, err))
        return error_in(err, "%s, %s", reader->name, window_where(window, text + fault).text);
    return accept_row(reader, value, err) || refuse_record(reader, err, "%s", err->message);
}

static RecordStatus next_line(RecordReader *reader, Error *err)
{
    Line line;
    reader->line = reader->window.line;
    if (!window_line(&reader->window, 0, &line, err))
        return RECORD_BROKEN;
    if (line.end == 0)
        return RECORD_END;
    bool sound = is_blank(line.text, line.length) || parse_record(reader, line.text, line.length, err);
    window_take(&reader->window, line.end);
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
    if (!take_space(window, err))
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
    if (!take_space(window, err))
        return RECORD_BROKEN;
    reader->line = window->line;
    if (!in_array && window->count == 0)
        return RECORD_END;
    if (in_array && window->bytes[0] == ']')
        return end_array(reader, err);
    int64_t length;
    if (!measure_value(reader, &length, err))
        return RECORD_BROKEN;
    bool sound = parse_record(reader, window->bytes, length, err);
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

static bool json_open(RecordReader *reader, Error *err)
{
    static const RecordFormat array_format = {.next = next_item}, indented_format = {.next = next_indented};
    Window *window = &reader->window;
    if (!take_space(window, err))
        return false;
    const char *stop = memchr(window->bytes, window->newline, window->count);
    if (window->bytes[0] == '[') {
        reader->format = &array_format;
        window_take(window, 1);
    } else if (window->bytes[0] == '{' && stop && is_blank(window->bytes + 1, stop - window->bytes - 1)) {
        reader->format = &indented_format;
    }
    return true;
}

const RecordFormat json_format = {.open = json_open, .next = next_line, .skip = skip_lines};
