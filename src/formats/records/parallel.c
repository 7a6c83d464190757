/* Parallel files, as in machine translation: line n of one is the source, and line n of the other its target. */
#include "formats/records/reader.h"

static bool parallel_open(RecordReader *reader, Error *err)
{
    Window *target = reader->state = NEW(Window);
    if (!window_open_as(target, reader->target_path, reader->target_name, reader->encoding, err))
        return false;
    reader->content_bytes += (double)target->extent;
    return check_is_text(target, err);
}

static void parallel_close(RecordReader *reader)
{
    window_close(reader->state);
}

/* Reads to the end, and raises `*count` to the number of the last line that is not blank. */
static bool count_lines(Window *window, int64_t *count, Error *err)
{
    for (Line line; window_line(window, 0, &line, err); window_take(window, line.end)) {
        if (line.end == 0)
            return true;
        if (!is_blank(line.text, line.length))
            *count = window->line;
    }
    return false;
}

/* A last line without an ending counts too. */
static void take_line(Window *window, const Line *line)
{
    bool unended = line->end > 0 && window->bytes[line->end - 1] != window->newline;
    window_take(window, line->end);
    window->line += unended;
}

static RecordStatus refuse_unequal(Window *source, Window *target, Error *err)
{
    int64_t sources = source->line - 1, targets = target->line - 1;
    if (count_lines(source, &sources, err) && count_lines(target, &targets, err))
        refuse(err, "%s has %" PRId64 " line%s but %s has %" PRId64 "; parallel files must match line by line",
               source->name, sources, sources == 1 ? "" : "s", target->name, targets);
    return RECORD_BROKEN;
}

static RecordStatus parallel_next(RecordReader *reader, Error *err)
{
    Window *source = &reader->window, *target = reader->state;
    reader->line = source->line;
    Line from, to;
    if (!window_line(source, 0, &from, err) || !window_line(target, 0, &to, err))
        return RECORD_BROKEN;
    if (from.end == 0 && to.end == 0)
        return RECORD_END;
    bool blank = is_blank(from.text, from.length) && is_blank(to.text, to.length);
    if (!blank && (from.end == 0 || to.end == 0))
        return refuse_unequal(source, target, err);
    bool sound = reader->skipping || (check_encoding(source, from.text, from.length, err) &&
                                      check_encoding(target, to.text, to.length, err));
    if (sound && !blank && !reader->skipping) {
        reader->row = json_new_object();
        json_set(reader->row, "source", json_new_text(from.text, from.length));
        json_set(reader->row, "target", json_new_text(to.text, to.length));
    }
    take_line(source, &from);
    take_line(target, &to);
    return sound ? RECORD_OK : RECORD_BAD;
}

/* The source's offset alone does not say where the target stands, so both are read up to the place. */
static bool parallel_seek(RecordReader *reader, RecordPlace place, Error *err)
{
    return records_skip_to(reader, place.offset, err);
}

const RecordFormat parallel_format = {
    .open = parallel_open, .next = parallel_next, .close = parallel_close, .seek = parallel_seek};
