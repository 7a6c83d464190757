/* Plain text as one document, of any size, given in fragments.
 *
 * A fragment is a run of pieces. A piece is a line, except that a very long line is also cut at multiples of GRID.
 * Where a piece ends depends only on the GRID bytes before that place, so a reader that has jumped finds the same. */
#include "formats/records/reader.h"

enum {
    GRID = 512 * KIB,
    SLACK = 8, /* a cut moves this far at most, to keep a character or a CRLF whole */
    FRAGMENT_SIZE = 2 * GRID,
};

typedef struct {
    bool blank;    /* the file has no document */
    int64_t start; /* of the document: after any bad lines at the top */
} Fragments;

/* Where the piece that starts `from` bytes into the window ends: `from` itself at the end of the file, or -1 if the
 * window cannot show it. */
static int64_t piece_end(Window *window, int64_t from)
{
    int64_t cut = round_up(window->offset + from + GRID - SLACK, GRID) - window->offset, end;
    for (;;) {
        const char *newline = memchr(window->bytes + from, window->newline, min64(cut, window->count) - from);
        end = newline ? newline + 1 - window->bytes : min64(cut, window->count);
        if (end + (end == cut ? SLACK : 0) < window->count || window_complete(window))
            break;
        if (!window_grow(window))
            return -1;
    }
    const char *bytes = window->bytes;
    if (end == cut && bytes[end - 1] != window->newline)
        while (end < cut + 3 && (bytes[end] & 0xc0) == 0x80)
            end++;
    return end + (end > from && bytes[end - 1] == '\r' && bytes[end] == '\n');
}

static bool is_text(const char *bytes, int64_t count)
{
    return leading_utf8(bytes, strnlen(bytes, count)) == count;
}

/* Where the first piece from `from` on starts that is text, and is not blank unless `blank_counts`; or -1. If the
 * window cannot show that far, text is taken to follow. */
static int64_t find_text(Window *window, int64_t from, bool blank_counts)
{
    for (int64_t end; (end = piece_end(window, from)) != from; from = end) {
        const char *piece = window->bytes + from;
        if (end < 0 || (is_text(piece, end - from) && (blank_counts || !is_blank(piece, end - from))))
            return from;
    }
    return -1;
}

static bool fragments_open(RecordReader *reader, Error *err)
{
    (void)err;
    Fragments *state = reader->state = NEW(Fragments);
    state->blank = find_text(&reader->window, 0, false) < 0;
    state->start = reader->window.offset + find_text(&reader->window, 0, true);
    return true;
}

/* CRLF and CR become LF, as in Python's text mode. */
static void append_with_lf(Buffer *text, const char *at, const char *end)
{
    for (const char *cr; (cr = memchr(at, '\r', end - at)); at = cr + 1 + (cr + 1 < end && cr[1] == '\n')) {
        buffer_append(text, at, cr - at);
        buffer_append(text, "\n", 1);
    }
    buffer_append(text, at, end - at);
}

static RecordStatus fragments_next(RecordReader *reader, Error *err)
{
    Window *window = &reader->window;
    const Fragments *state = reader->state;
    reader->line = window->line;
    int64_t length = piece_end(window, 0);
    if (length < 0) {
        window_explain(window, "the line", err);
        return RECORD_BROKEN;
    }
    if (length == 0)
        return RECORD_END;
    bool sound = check_encoding(window, window->bytes, length, err);
    while (sound && window->offset + length < reader->stop) {
        int64_t end = piece_end(window, length);
        if (end <= length || end > FRAGMENT_SIZE || !is_text(window->bytes + length, end - length))
            break;
        length = end;
    }
    if (sound && !state->blank) {
        reader->is_fragment = true;
        reader->continued = window->offset > state->start;
        reader->continues = find_text(window, length, true) >= 0;
        reader->text_at = memchr(window->bytes, '\r', length) ? -1 : window->offset;
        append_with_lf(&reader->text, window->bytes, window->bytes + length);
    }
    window_take(window, length);
    return sound ? RECORD_OK : RECORD_BAD;
}

static bool fragments_skip(RecordReader *reader, int64_t offset, Error *err)
{
    Window *window = &reader->window;
    if (!skip_bytes(reader, offset - GRID - SLACK, err))
        return false;
    for (int64_t end; window->offset < offset && (end = piece_end(window, 0)) != 0; window_take(window, end))
        if (end < 0)
            return window_explain(window, "the line", err);
    return true;
}

const RecordFormat fragment_format = {.open = fragments_open, .next = fragments_next, .skip = fragments_skip};
