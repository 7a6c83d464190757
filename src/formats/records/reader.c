#include "formats/records/reader.h"

#include "base/words.h"

bool check_is_text(const Window *window, Error *err)
{
    enum { BINARY_WITHIN = 512 }; /* a tar header */
    static const struct {
        const char *start, *what;
    } foreign[] = {
        {"\xff\xfe", "UTF-16; give data.encoding=UTF-16 (" ENCODING_IS_GLOBAL ")"},
        {"\xfe\xff", "UTF-16; give data.encoding=UTF-16 (" ENCODING_IS_GLOBAL ")"},
        {"PK\x03\x04", "a ZIP archive or an Office file; unpack it, or save it as text or CSV"},
        {"\xd0\xcf\x11\xe0", "an older Office file, or one with a password; save it as .xlsx without one, or as CSV"},
        {"%PDF-", "a PDF file; extract its text first"},
        {"ARROW1", "an Arrow file; save it as Parquet or JSON Lines"},
        {"\xff\xff\xff\xff", "an Arrow file; save it as Parquet or JSON Lines"},
        {"version https://git-lfs.", "a Git LFS pointer; fetch the real file with `git lfs pull`"},
    };
    if (window->count >= 4 && memcmp(window->bytes, "\xff\xfe\0\0", 4) == 0) /* starts as UTF-16's mark does */
        return refuse(err, "%s is not UTF-8 text: it is UTF-32; give data.encoding=UTF-32 (" ENCODING_IS_GLOBAL ")",
                      window->name);
    for (size_t i = 0; i < COUNT_OF(foreign); i++)
        if (starts_with(window->bytes, foreign[i].start))
            return refuse(err, "%s is not UTF-8 text: it is %s", window->name, foreign[i].what);
    if (count_byte(window->bytes, min64(window->count, BINARY_WITHIN), '\0') > 1)
        return refuse(err,
                      "%s is not UTF-8 text: it holds NUL bytes; if it is not binary data but UTF-16, give "
                      "data.encoding=UTF-16%s (" ENCODING_IS_GLOBAL ")",
                      window->name, window->bytes[0] ? "LE" : "BE");
    return true;
}

bool check_encoding(const Window *window, const char *bytes, int64_t count, Error *err)
{
    int64_t sound = leading_utf8(bytes, strnlen(bytes, count));
    if (sound == count)
        return true;
    Phrase where = window_where(window, bytes + sound);
    if (bytes[sound] == '\0')
        return refuse(err, "%s, %s: a NUL byte, so this is binary data and not UTF-8 text", window->name, where.text);
    return refuse(err,
                  "%s, %s: the text is not UTF-8 (byte 0x%02x); if the file is in Latin-1 or Windows-1252, give "
                  "data.encoding=WINDOWS-1252 (" ENCODING_IS_GLOBAL ")",
                  window->name, where.text, (uint8_t)bytes[sound]);
}

bool check_not_cancelled(const RecordReader *reader, Error *err)
{
    return !reader->cancelled || !atomic_load(reader->cancelled) ||
           failure(err, "reading %s was cancelled", reader->name);
}

/* Drops all that is in view and reads on. */
static bool skip_view(RecordReader *reader, Error *err)
{
    Window *window = &reader->window;
    window_take(window, window->count);
    return check_not_cancelled(reader, err) && (window_grow(window) || window_explain(window, "the line", err));
}

bool skip_bytes(RecordReader *reader, int64_t offset, Error *err)
{
    Window *window = &reader->window;
    window_jump(window, offset);
    while (window->offset + window->count < offset && !window_complete(window))
        if (!skip_view(reader, err))
            return false;
    window_take(window, min64(max64(offset - window->offset, 0), window->count));
    return true;
}

bool skip_lines(RecordReader *reader, int64_t offset, Error *err)
{
    Window *window = &reader->window;
    if (!skip_bytes(reader, offset - 1, err))
        return false;
    const char *end;
    while (!(end = memchr(window->bytes, window->newline, window->count)) && !window_complete(window))
        if (!skip_view(reader, err))
            return false;
    window_take(window, end ? end + 1 - window->bytes : window->count);
    return true;
}

static bool advise_on_text_column(Error *err)
{
    error_append(err, "; name the one that holds the text with data.text_column, or give task=ft if each row is a "
                      "source and its target");
    return false;
}

int64_t find_text_column(const RecordReader *reader, const Strings *names, Error *err)
{
    int64_t found = find_column(names, reader->text_column, err);
    if (found < 0)
        advise_on_text_column(err);
    return found;
}

static bool pick_text(RecordReader *reader, const Json *row, Error *err)
{
    const char *column = reader->text_column;
    const Json *text;
    if (!find_member(row, column, &text, err))
        return advise_on_text_column(err);
    if (text && json_kind(text) != JSON_STRING)
        return refuse(err, "\"%s\" is %s, not text", column, kind_name(text));
    buffer_append(&reader->text, json_as_string(text, ""), json_length(text));
    return true;
}

static bool is_empty_row(const Json *row)
{
    for (JsonMember m = json_first(row); m.key; m = json_next(m))
        if (m.value &&
            !(json_kind(m.value) == JSON_STRING && is_blank(json_as_string(m.value, ""), json_length(m.value))))
            return false;
    return true;
}

bool accept_row(RecordReader *reader, Json *value, Error *err)
{
    AUTO(Json) *row = value;
    if (json_kind(value) == JSON_STRING) {
        row = json_new_object();
        json_set(row, reader->text_column, value);
    }
    if (row && json_kind(row) != JSON_OBJECT)
        return refuse(err, "the record is %s, not an object such as {\"text\": \"...\"}", kind_name(row));
    if (is_empty_row(row) && !(reader->keeps_blank_rows && json_length(row) > 0))
        return true;
    if (!reader->whole_rows)
        return pick_text(reader, row, err);
    reader->row = TAKE(row);
    return true;
}
