#include "data/readers/reader.h"

#include "base/words.h"

bool check_encoding(const RecordReader *reader, const char *bytes, int64_t count, Error *err)
{
    int64_t sound = leading_utf8(bytes, strnlen(bytes, count));
    if (sound == count)
        return true;
    int64_t line = reader->line + count_byte(bytes, sound, reader->window.newline);
    if (bytes[sound] == '\0')
        return refuse(err, "%s, line %" PRId64 ": a NUL byte, so this is binary data and not UTF-8 text", reader->path,
                      line);
    return refuse(err,
                  "%s, line %" PRId64 ": the text is not UTF-8 (byte 0x%02x); if the file is in Latin-1 or "
                  "Windows-1252, convert it with `iconv -f WINDOWS-1252 -t UTF-8`",
                  reader->path, line, (uint8_t)bytes[sound]);
}

bool is_column(const char *name, const char *wanted)
{
    name += leading_space(name, strlen(name));
    size_t length = strlen(wanted);
    return strncasecmp(name, wanted, length) == 0 && is_blank(name + length, strlen(name + length));
}

/* Names come from the file, so only the printable start of each is shown. */
static void append_names(Error *err, const Strings *names)
{
    enum { MOST_NAMES = 24, LONGEST_NAME = 60 };
    for (int64_t i = 0; i < min64(names->count, MOST_NAMES); i++) {
        const char *name = names->items[i];
        int length = 0;
        while (length < LONGEST_NAME && (uint8_t)name[length] >= ' ')
            length++;
        length = leading_utf8(name, length);
        error_append(err, "%s\"%.*s%s\"", i ? ", " : "", length, name, name[length] ? "..." : "");
    }
    if (names->count > MOST_NAMES)
        error_append(err, " and %" PRId64 " more", names->count - MOST_NAMES);
}

int64_t find_column(const Strings *names, const char *wanted, Error *err)
{
    int64_t matches = 0, found = -1;
    for (int exact = 1; exact >= 0 && matches == 0; exact--) {
        for (int64_t i = 0; i < names->count; i++) {
            if (exact ? equal(names->items[i], wanted) : is_column(names->items[i], wanted)) {
                found = i;
                matches++;
            }
        }
    }
    if (matches == 1)
        return found;
    refuse(err, "there is %s column \"%s\" among ", matches ? "more than one" : "no", wanted);
    append_names(err, names);
    error_append(err, "; name the one that holds the text with data.text_column");
    return -1;
}

static const char *kind_name(const Json *value)
{
    static const char *const names[] = {[JSON_BOOL] = "true or false",
                                        [JSON_INTEGER] = "a number",
                                        [JSON_REAL] = "a number",
                                        [JSON_ARRAY] = "a list",
                                        [JSON_OBJECT] = "an object"};
    return names[json_kind(value)];
}

static bool pick_text(RecordReader *reader, const Json *row, Error *err)
{
    const char *column = reader->text_column;
    AUTO_STRINGS names = {0};
    if (!json_has(row, column)) {
        for (JsonMember m = json_first(row); m.key; m = json_next(m))
            ARRAY_PUSH(&names, string_copy(m.key));
        int64_t found = find_column(&names, column, err);
        if (found < 0)
            return false;
        column = names.items[found];
    }
    const Json *text = json_get(row, column);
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
    if (is_empty_row(row))
        return true;
    if (!reader->whole_rows)
        return pick_text(reader, row, err);
    reader->row = TAKE(row);
    return true;
}
