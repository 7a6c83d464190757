#include "data/pipeline/cursor.h"

static const struct {
    const char *name;
    size_t offset;
} fields[] = {
    {"rows", offsetof(Cursor, rows)},
    {"window", offsetof(Cursor, window)},
    {"index", offsetof(Cursor, index)},
    {"skipped", offsetof(Cursor, skipped)},
    {"epoch", offsetof(Cursor, start.epoch)},
    {"round", offsetof(Cursor, start.round)},
    {"entered", offsetof(Cursor, start.entered)},
    {"block", offsetof(Cursor, start.block)},
    {"entry", offsetof(Cursor, start.entry)},
    {"file", offsetof(Cursor, start.file)},
    {"record", offsetof(Cursor, start.place.records)},
    {"offset", offsetof(Cursor, start.place.offset)},
    {"line", offsetof(Cursor, start.place.line)},
    {"skip", offsetof(Cursor, skip)},
    {"documents", offsetof(Cursor, start.documents)},
    {"bad", offsetof(Cursor, start.bad)},
    {"cut_sources", offsetof(Cursor, start.cut_sources)},
    {"cut_targets", offsetof(Cursor, start.cut_targets)},
};

Json *cursor_to_json(const Cursor *cursor)
{
    Json *json = json_new_object();
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        json_set(json, fields[i].name, json_new_integer(*(const int64_t *)((const char *)cursor + fields[i].offset)));
    return json;
}

bool cursor_from_json(const Json *json, Cursor *cursor, Error *err)
{
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        int64_t *field = (int64_t *)((char *)cursor + fields[i].offset);
        *field = json_as_integer(json_get(json, fields[i].name), INT64_MIN);
        if (*field < (field == &cursor->start.place.offset ? -1 : 0) || *field > INT64_MAX / 4)
            return refuse(err, "the stored data position has no valid \"%s\"", fields[i].name);
    }
    return true;
}
