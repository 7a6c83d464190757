/* Plain text, in which a document is a line, or a paragraph that an empty line ends. */
#include "formats/records/reader.h"
#include "formats/records/sniffer.h"
#include "formats/records/version_1.h"

/* Whether the empty lines in the sample part paragraphs, rather than stray among one-line documents. Its size counts
 * one byte for each line ending, so that the answer is the same with CRLF. */
static bool has_paragraphs(Window *window)
{
    enum { PARAGRAPH_LINES = 20, MANY_CHAPTERS = 10, CHAPTER_LINES = 500 };
    int64_t lines = 0, paragraphs = 1;
    bool after_empty = false;
    Line line;
    Error met_again_later;
    for (int64_t from = 0, seen = 0; seen<SAMPLE_SIZE; from = line.end, seen += lines> 0 ? line.length + 1 : 0) {
        if (!window_line(window, from, &line, &met_again_later) || line.end == from)
            break;
        bool empty = is_blank(line.text, line.length);
        paragraphs += after_empty && !empty && lines > 1; /* a first line that stands alone may be a title */
        lines += !empty;
        after_empty = empty;
    }
    return paragraphs > 1 && lines <= paragraphs * (paragraphs < MANY_CHAPTERS ? PARAGRAPH_LINES : CHAPTER_LINES);
}

/* Excel saves tab-separated text as .txt. fastText's label may be followed by a tab too, but its lines have no header.
 */
static bool holds_table(const RecordReader *reader)
{
    const Window *window = &reader->window;
    return !records_is_prose_or_code(reader->name) &&
           !starts_with(window->bytes + leading_space(window->bytes, window->count), "__label__") &&
           sniff_table(window);
}

static RecordStatus cannot_hold(const RecordReader *reader, const char *what, Error *err)
{
    window_explain(&reader->window, what, err);
    if (reader->window.damage.kind == ERROR_NONE && !reader->whole_rows)
        error_append(err, "; give data.documents=files if the file is one document%s",
                     reader->documents == DOCUMENTS_PARAGRAPHS ? ", or data.documents=lines if each line is one" : "");
    return RECORD_BROKEN;
}

static bool plain_open(RecordReader *reader, Error *err)
{
    if (reader->whole_rows ? !reader->version_1 && holds_table(reader) : reader->documents == DOCUMENTS_FILES) {
        reader->format = reader->whole_rows ? &tsv_format : &fragment_format;
        return reader->format->open(reader, err);
    }
    reader->chose_paragraphs =
        reader->documents == DOCUMENTS_AUTO &&
        (reader->version_1 ? version_1_has_paragraphs(&reader->window) : has_paragraphs(&reader->window));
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
    return false;
}

/* A paragraph's record starts at the blank line above it, so that a skip can find one without looking back. */
static RecordStatus plain_next(RecordReader *reader, Error *err)
{
    Window *window = &reader->window;
    bool paragraphs = reader->documents == DOCUMENTS_PARAGRAPHS;
    Line first;
    if (!window_line(window, 0, &first, err))
        return cannot_hold(reader, "the line", err);
    if (first.end == 0)
        return RECORD_END;
    if (is_blank(first.text, first.length)) {
        window_take(window, first.end);
        if (paragraphs && !window_line(window, 0, &first, err))
            return cannot_hold(reader, "the line", err);
        if (!paragraphs || is_blank(first.text, first.length))
            return RECORD_OK;
    }
    reader->line = window->line;
    reader->start = window->offset;
    buffer_append(&reader->text, first.text, first.length);
    int64_t end = first.end, text_start = first.text - window->bytes, text_end = text_start + first.length;
    if (paragraphs && !finish_paragraph(reader, &end, &text_end, err))
        return cannot_hold(reader, "the paragraph", err);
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
