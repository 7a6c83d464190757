#include "data/readers/window.h"

#include "base/words.h"
#include "data/readers/characters.h"

bool window_open(Window *window, const char *path, Error *err)
{
    *window = (Window){.bytes = "", .line = 1, .newline = '\n', .path = path, .unpacker = unpack_open(path, err)};
    if (!window->unpacker)
        return false;
    while (window->count < SAMPLE_SIZE && window_grow(window))
        continue;
    window_take(window, byte_order_mark_length(window->bytes, window->count));
    if (!memchr(window->bytes, '\n', window->count) && memchr(window->bytes, '\r', max64(window->count - 1, 0)))
        window->newline = '\r';
    return true;
}

void window_close(Window *window)
{
    unpack_close(window->unpacker);
    free(window->storage.items);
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
    do {
        int64_t count = storage->count;
        window->ended = !unpack_block(window->unpacker, storage, &window->damage) || storage->count == count;
    } while (!window->ended && storage->count < wanted);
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
        return refuse(err, "%s, line %" PRId64 ": %s is longer than %s, the limit for one record", window->path,
                      window->line, what, human_bytes(RECORD_LIMIT).text);
    *err = window->damage;
    return false;
}

void window_take(Window *window, int64_t count)
{
    window->line += count_byte(window->bytes, count, window->newline);
    window->bytes += count;
    window->count -= count;
    window->offset += count;
}

bool window_seek(Window *window, int64_t offset, int64_t line, Error *err)
{
    while (window->offset + window->count < offset && !window->ended) {
        window->offset = unpack_jump(window->unpacker, offset);
        window->count = 0;
        window_grow(window);
    }
    if (window->offset + window->count < offset && !window_complete(window))
        return window_explain(window, "the line", err);
    if (window->offset + window->count < offset || offset < window->offset)
        return refuse(err, "%s has changed: no record starts at byte %" PRId64, window->path, offset);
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
