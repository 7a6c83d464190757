/* Plain text, in which a document is a line, or a paragraph that an empty line ends. */
#include "data/readers/reader.h"

/* Takes empty lines, and looks at the one that follows. Its length is 0 at the end of the file. */
static bool find_text(Window *window, Line *line, Error *err)
{
    while (window_line(window, 0, line, err)) {
        if (line->end == 0 || !is_blank(line->text, line->length))
            return true;
        window_take(window, line->end);
    }
    return false;
}

/* Whether an empty line stands between two others in the sample. Its size counts one byte for each line ending, so that
 * the answer is the same with CRLF. */
static bool has_paragraphs(Window *window)
{
    Line line;
    Error met_again_later;
    if (!find_text(window, &line, &met_again_later))
        return false;
    bool after_empty = false;
    for (int64_t from = 0, seen = 0; seen < SAMPLE_SIZE; from = line.end, seen += line.length + 1) {
        if (!window_line(window, from, &line, &met_again_later) || line.end == from)
            return false;
        bool empty = is_blank(line.text, line.length);
        if (after_empty && !empty)
            return true;
        after_empty = empty;
    }
    return false;
}

static bool plain_open(RecordReader *reader, Error *err)
{
    if (reader->documents == DOCUMENTS_FILES && !reader->whole_rows) {
        reader->format = &fragment_format;
        return fragment_format.open(reader, err);
    }
    reader->chose_paragraphs = reader->documents == DOCUMENTS_AUTO && has_paragraphs(&reader->window);
    if (reader->chose_paragraphs)
        reader->documents = DOCUMENTS_PARAGRAPHS;
    return true;
}

/* Adds the lines from `*end` to the text, up to a blank one. `*end` moves past the last, and `*text_end` to its ending.
 */
static bool finish_paragraph(RecordReader *reader, int64_t *end, int64_t *text_end, Error *err)
{
    Window *window = &reader->window;
    for (Line line; window_line(window, *end, &line, err); *end = line.end) {
        if (is_blank(line.text, line.length))
            return true;
        buffer_append(&reader->text, "\n", 1);
        buffer_append(&reader->text, line.text, line.length);
        *text_end = window->newline == '\n' ? line.text + line.length - window->bytes : -1;
    }
    window_explain(window, "the paragraph", err);
    if (!window->ended)
        error_append(err, "; if each line is a document, give data.documents=lines");
    return false;
}

/* A paragraph's record starts at the blank line above it, so that a skip can find one without looking back. */
static RecordStatus plain_next(RecordReader *reader, Error *err)
{
    Window *window = &reader->window;
    bool paragraphs = reader->documents == DOCUMENTS_PARAGRAPHS;
    Line first;
    if (!window_line(window, 0, &first, err))
        return RECORD_BROKEN;
    if (first.end == 0)
        return RECORD_END;
    if (is_blank(first.text, first.length)) {
        window_take(window, first.end);
        if (paragraphs && !window_line(window, 0, &first, err))
            return RECORD_BROKEN;
        if (!paragraphs || is_blank(first.text, first.length))
            return RECORD_OK;
    }
    reader->line = window->line;
    reader->start = window->offset;
    buffer_append(&reader->text, first.text, first.length);
    int64_t end = first.end, text_start = first.text - window->bytes, text_end = text_start + first.length;
    if (paragraphs && !finish_paragraph(reader, &end, &text_end, err))
        return RECORD_BROKEN;
    if (text_end - text_start == reader->text.count)
        reader->text_at = window->offset + text_start;
    bool sound = check_encoding(window, window->bytes, end, err);
    window_take(window, end);
    if (sound && reader->whole_rows) {
        reader->row = json_new_object();
        json_set(reader->row, "text", json_new_text(reader->text.items, reader->text.count));
    }
    return sound ? RECORD_OK : RECORD_BAD;
}

static bool plain_skip(RecordReader *reader, int64_t offset, Error *err)
{
    Window *window = &reader->window;
    if (!skip_lines(reader, offset, err))
        return false;
    for (Line line; reader->documents == DOCUMENTS_PARAGRAPHS; window_take(window, line.end)) {
        if (!check_not_cancelled(reader, err) || !window_line(window, 0, &line, err))
            return false;
        if (is_blank(line.text, line.length))
            break;
    }
    return true;
}

const RecordFormat plain_format = {.open = plain_open, .next = plain_next, .skip = plain_skip};
