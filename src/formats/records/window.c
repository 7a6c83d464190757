#include "formats/records/window.h"

#include <errno.h>
#include <stdio.h>

#include "formats/records/characters.h"

static bool start_converting(Window *window, const char *encoding, Error *err)
{
    window->converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)window->converter == -1)
        return refuse(err, "data.encoding=%s is not a known encoding; `iconv -l` lists them", encoding);
    window->encoding = encoding;
    return true;
}

static bool open_sheet(Window *window, const char *path, Error *err)
{
    window->newline = SHEET_ROW_END;
    if (!(window->sheet = sheet_open(path, window->name, err)))
        return false;
    while (window->count < SAMPLE_SIZE && window_grow(window))
        continue;
    window->extent = window->ended ? window->count : sheet_estimate(window->sheet, window->count);
    return true;
}

bool window_open_as(Window *window, const char *path, const char *name, const char *encoding, Error *err)
{
    *window = (Window){.bytes = "", .line = 1, .newline = '\n', .name = name};
    if (is_workbook(path, name))
        return open_sheet(window, path, err);
    window->unpacker = unpack_open(path, name, err);
    if (!window->unpacker || (encoding && !start_converting(window, encoding, err)))
        return false;
    while (window->count < SAMPLE_SIZE && window_grow(window))
        continue;
    window->extent = window_complete(window) ? window->count : unpack_estimate(window->unpacker, window->count);
    window_take(window, byte_order_mark_length(window->bytes, window->count));
    if (!memchr(window->bytes, '\n', window->count) && memchr(window->bytes, '\r', max64(window->count - 1, 0)))
        window->newline = '\r';
    return true;
}

bool window_open(Window *window, const char *path, Error *err)
{
    return window_open_as(window, path, path, NULL, err);
}

void window_close(Window *window)
{
    unpack_close(window->unpacker);
    RELEASE(sheet_close, window->sheet);
    if (window->encoding)
        iconv_close(window->converter);
    free(window->storage.items);
    free(window->unconverted.items);
}

/* Moves whole characters from `unconverted` to the storage. False if the encoding does not allow what comes next. */
static bool convert(Window *window, bool last)
{
    Buffer *in = &window->unconverted, *out = &window->storage;
    char *from = in->items;
    size_t left = in->count;
    int problem = E2BIG;
    while (problem == E2BIG) {
        ARRAY_RESERVE(out, 2 * (int64_t)left + KIB);
        char *to = out->items + out->count;
        size_t room = out->capacity - out->count - 1;
        /* A null input flushes a letter that the converter holds back in case an accent follows. */
        problem = iconv(window->converter, last && !left ? NULL : &from, &left, &to, &room) == (size_t)-1 ? errno : 0;
        out->count = to - out->items;
        *to = '\0';
    }
    memmove(in->items, from, left);
    in->count = (int64_t)left;
    return problem == 0 || (problem == EINVAL && !last);
}

static bool encoding_is(const Window *window, const char *prefixes)
{
    for (size_t length = 1; length <= strlen(window->encoding); length++)
        if (word_is_among(window->encoding, length, prefixes))
            return true;
    return false;
}

/* What the file evidently is, if the next `block` of it contradicts data.encoding; otherwise NULL. iconv cannot tell:
 * almost any bytes are valid Latin-1 or UTF-16, and would become mojibake. */
static const char *contradiction(Window *window, const char *block, int64_t count)
{
    bool is_start = window->raw_bytes == 0;
    window->raw_bytes += count;
    if (count == 0 || encoding_is(window, "utf-8 utf8"))
        return NULL;
    if (is_start && byte_order_mark_length(block, count) > 0)
        return "starts with UTF-8's byte order mark";
    bool has_wide_mark = is_start && count > 1 && (!memcmp(block, "\xff\xfe", 2) || !memcmp(block, "\xfe\xff", 2));
    if (encoding_is(window, "utf-16 utf16 utf-32 utf32 ucs unicode"))
        return is_start && !has_wide_mark && !memchr(block, '\0', count) ? "has no byte order mark and no NUL byte"
                                                                         : NULL;
    if (has_wide_mark)
        return "starts with UTF-16's byte order mark";
    for (int64_t at = 0; at < count; at++) {
        for (int64_t end = at + leading_utf8(block + at, count - at); at < end; at++)
            window->utf8_lead += (uint8_t)block[at] >= 0xc0;
        window->utf8_lead -= at < count;
    }
    return window->utf8_lead > 0 ? "holds UTF-8 text" : NULL;
}

/* Appends to the storage. False once the file has no more to give. */
static bool read_block(Window *window)
{
    Buffer *into = window->encoding ? &window->unconverted : &window->storage;
    int64_t before = into->count;
    if (window->sheet)
        return sheet_block(window->sheet, into, &window->damage) && into->count > before;
    bool more = unpack_block(window->unpacker, into, &window->damage) && into->count > before;
    const char *evidence = window->encoding ? contradiction(window, into->items + before, into->count - before) : NULL;
    if (evidence) {
        buffer_append(&window->storage, "", 0);
        return refuse(&window->damage, "%s %s, so it is not in %s; " ENCODING_IS_GLOBAL, window->name, evidence,
                      window->encoding);
    }
    if (!window->encoding || convert(window, !more) || window->damage.kind != ERROR_NONE)
        return more;
    int64_t line = window->line + count_byte(window->storage.items, window->storage.count, window->newline);
    return refuse(&window->damage, "%s, line %" PRId64 ": the text is not in %s, which data.encoding names",
                  window->name, line, window->encoding);
}

bool window_grow(Window *window)
{
    if (window->ended || window->count > RECORD_LIMIT)
        return false;
    Buffer *storage = &window->storage;
    if (window->count < storage->count)
        memmove(storage->items, window->bytes, window->count);
    storage->count = window->count;
    /* Doubling lets a reader start its record again after each growth, and still take linear time. */
    int64_t before = window->count, wanted = min64(2 * before, RECORD_LIMIT);
    do
        window->ended = !read_block(window);
    while (!window->ended && storage->count < wanted);
    window->bytes = storage->items;
    window->count = storage->count;
    return true;
}

bool window_complete(const Window *window)
{
    return window->ended && window->damage.kind == ERROR_NONE;
}

bool window_explain(const Window *window, const char *what, Error *err)
{
    if (window->damage.kind == ERROR_NONE)
        return refuse(err, "%s, %s: %s is longer than %s, the limit for one record", window->name,
                      window_where(window, window->bytes).text, what, human_bytes(RECORD_LIMIT).text);
    *err = window->damage;
    return false;
}

void window_take(Window *window, int64_t count)
{
    if (window->line > 0)
        window->line += count_byte(window->bytes, count, window->newline);
    window->bytes += count;
    window->count -= count;
    window->offset += count;
}

bool window_is_verbatim(const Window *window)
{
    return !window->encoding && !window->sheet && !unpack_is_compressed(window->unpacker);
}

void window_jump(Window *window, int64_t offset)
{
    if (!window_is_verbatim(window) || window->ended || offset <= window->offset + window->count)
        return;
    window->offset = unpack_jump(window->unpacker, offset);
    window->bytes += window->count;
    window->count = window->line = 0;
}

Phrase line_or_byte(int64_t line, int64_t offset)
{
    Phrase where;
    snprintf(where.text, sizeof where.text, "%s %" PRId64, line > 0 ? "line" : "byte", line > 0 ? line : offset);
    return where;
}

Phrase window_where(const Window *window, const char *at)
{
    int64_t ahead = at - window->bytes;
    int64_t line = window->line > 0 ? window->line + count_byte(window->bytes, ahead, window->newline) : 0;
    return line_or_byte(line, window->offset + ahead);
}

bool window_seek(Window *window, int64_t offset, int64_t line, Error *err)
{
    while (window->offset + window->count < offset && !window->ended) {
        window_jump(window, offset);
        window_take(window, window->count);
        window_grow(window);
    }
    if (window->offset + window->count < offset && !window_complete(window))
        return window_explain(window, "the line", err);
    if (window->offset + window->count < offset || offset < window->offset)
        return refuse(err, "%s has changed: no record starts at byte %" PRId64, window->name, offset);
    window_take(window, offset - window->offset);
    window->line = line;
    return true;
}

bool window_line(Window *window, int64_t from, Line *line, Error *err)
{
    const char *stop;
    while (!(stop = memchr(window->bytes + from, window->newline, window->count - from)) && !window_complete(window))
        if (!window_grow(window))
            return window_explain(window, "the line", err);
    line->end = stop ? stop + 1 - window->bytes : window->count;
    line->text = window->bytes + from + byte_order_mark_length(window->bytes + from, line->end - from);
    line->length = window->bytes + line->end - line->text;
    while (line->length > 0 && (line->text[line->length - 1] == '\n' || line->text[line->length - 1] == '\r'))
        line->length--;
    return true;
}
