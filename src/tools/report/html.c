#include "tools/report/html.h"

#include <string.h>

#include "base/utf8.h"

enum { COLOURS = 8 /* in page.css */, LONGEST_VALUE = 4000 };

static void append_escaped(Buffer *page, const char *text, int64_t length)
{
    AUTO_FREE char *mended = utf8_mended(text, length);
    for (const char *letter = mended; *letter; letter++) {
        if (strchr("<>&\"'", *letter))
            buffer_printf(page, "&#%d;", *letter);
        else
            buffer_append(page, letter, 1);
    }
}

void html_wrap(Buffer *page, const char *before, const char *text, const char *after)
{
    buffer_printf(page, "%s", before);
    append_escaped(page, text, (int64_t)strlen(text));
    buffer_printf(page, "%s", after);
}

static int64_t start_of_character(const char *text, int64_t at)
{
    while (at > 0 && (text[at] & 0xc0) == 0x80)
        at--;
    return at;
}

void html_value(Buffer *page, const Json *value)
{
    AUTO_FREE char *literal = value ? json_line(value) : string_copy("–");
    const char *text = json_as_string(value, literal);
    int64_t length = text == literal ? (int64_t)strlen(literal) : json_length(value), rest = 0;
    if (length > LONGEST_VALUE) {
        append_escaped(page, text, start_of_character(text, LONGEST_VALUE / 2));
        buffer_printf(page, " […] ");
        rest = start_of_character(text, length - LONGEST_VALUE / 2);
    }
    append_escaped(page, text + rest, length - rest);
}

void html_data(Buffer *page, const Json *data)
{
    AUTO_FREE char *line = json_line(data), *mended = utf8_mended(line, (int64_t)strlen(line));
    for (const char *letter = mended; *letter; letter++) {
        if (*letter == '<')
            buffer_printf(page, "\\u003c");
        else
            buffer_append(page, letter, 1);
    }
}

void html_run_name(Buffer *page, int64_t index, const char *name)
{
    buffer_printf(page, "<span class=\"run colour-%d\">", (int)(index % COLOURS));
    html_wrap(page, "<bdi>", name, "</bdi></span>");
}
