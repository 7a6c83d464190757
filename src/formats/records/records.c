/* Chooses a file's reader, and gives every format's records one form: empty ones are passed over and not counted, and
 * lines inside a text end in LF. */
#include "formats/records/records.h"

#include "base/words.h"
#include "formats/records/reader.h"
#include "formats/tfrecord.h"

/* Whether the suffix of `name`, less any for compression, is among the space-separated `suffixes`. */
static bool has_suffix_in(const char *name, const char *suffixes)
{
    int64_t end = unpacked_name_length(name);
    for (int64_t length; *suffixes; suffixes += length + (suffixes[length] == ' ')) {
        length = strcspn(suffixes, " ");
        if (length <= end && strncasecmp(name + end - length, suffixes, length) == 0)
            return true;
    }
    return false;
}

bool records_is_prose_or_code(const char *name)
{
    return has_suffix_in(name,
                         ".md .markdown .mdx .rst .adoc .org .tex .html .htm .css .scss .vue .svelte "
                         ".py .pyi .pyx .c .h .cc .cpp .cxx .hh .hpp .hxx .cu .cuh .cs .m .mm .js .mjs .cjs .jsx "
                         ".ts .tsx .go .rs .java .kt .scala .swift .dart .rb .php .pl .pm .lua .r .jl .hs .ml .ex "
                         ".exs .erl .clj .lisp .el .zig .f90 .asm .sql .sh .bash .zsh .ps1 .bat .cmake .proto");
}

static const RecordFormat *format_by_name(const char *name)
{
    static const struct {
        const char *suffixes;
        const RecordFormat *format;
    } known[] = {
        {".txt .text", &plain_format},     {".json .jsonl .ndjson", &json_format},
        {".csv .xlsx .xlsm", &csv_format}, {".tsv", &tsv_format},
        {".parquet .pq", &parquet_format}, {".tfrecords .tfrecord", &tfrecord_format},
    };
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (has_suffix_in(name, known[i].suffixes))
            return known[i].format;
    return records_is_prose_or_code(name) ? &plain_format : NULL;
}

bool records_known_suffix(const char *name)
{
    return format_by_name(name) != NULL;
}

static bool holds_tfrecords(const Window *window)
{
    return format_by_name(window->name) == &tfrecord_format ||
           (window->count >= TFRECORD_HEADER && tfrecord_payload_length(window->bytes) >= 0);
}

bool records_are_ids(const char *path)
{
    if (is_workbook(path, path))
        return false;
    __attribute__((cleanup(window_close))) Window window;
    window_open(&window, path, &(Error){0}); /* without the file there is still its name */
    return holds_tfrecords(&window);
}

/* Whether the text starts as a JSON object does, alone or in an array. */
static bool looks_like_json(const char *text)
{
    static const char space[] = " \t\r\n";
    text += strspn(text, space);
    if (*text == '[')
        text += 1 + strspn(text + 1, space);
    return *text == '{' && text[1 + strspn(text + 1, space)] == '"';
}

static bool open_format(RecordReader *reader, bool is_text, Error *err)
{
    Window *window = &reader->window;
    reader->extent = window->extent;
    reader->content_bytes = (double)window->extent;
    if ((!is_text || check_is_text(window, err)) && reader->format->open(reader, err))
        return true;
    if (window->damage.kind != ERROR_NONE) /* the likelier cause */
        *err = window->damage;
    return false;
}

static bool start_reading(RecordReader *reader, Error *err)
{
    Window *window = &reader->window;
    if (!window_open_as(window, reader->path, reader->name, NULL, err))
        return false;
    if (window->sheet) {
        reader->format = &csv_format;
        return open_format(reader, false, err);
    }
    if (reader->version_1 && unpack_is_bzip2(window->unpacker)) /* its documents would renumber the held-out ones */
        return refuse(err, "%s is compressed with bzip2, which pawl did not read when this run began", reader->name);
    reader->format = reader->target_path ? &parallel_format : format_by_name(reader->name);
    if (starts_with(window->bytes, "PAR1\x15")) /* whatever its name: pandas' manual suggests .parquet.gzip */
        reader->format = &parquet_format;
    if (holds_tfrecords(window))
        reader->format = &tfrecord_format;
    else if (reader->gives_ids)
        return refuse(err, "%s is not a TFRecord file, as the first of its source is", reader->name);
    bool binary = reader->format == &parquet_format || reader->format == &tfrecord_format;
    if (!binary && reader->encoding) {
        window_close(window);
        if (!window_open_as(window, reader->path, reader->name, reader->encoding, err))
            return false;
    }
    if (!reader->format || (reader->version_1 && !binary && records_is_prose_or_code(reader->name)))
        reader->format = looks_like_json(window->bytes) ? &json_format : &plain_format;
    return open_format(reader, !binary, err);
}

static bool needs_conversion(const char *encoding)
{
    return encoding && *encoding && strcasecmp(encoding, "UTF-8") != 0 && strcasecmp(encoding, "UTF8") != 0;
}

RecordReader *records_open(const char *path, const RecordOptions *options, Error *err)
{
    AUTO(RecordReader) *reader = NEW(RecordReader);
    reader->path = string_copy(path);
    reader->name = string_copy(options->name ? options->name : path);
    reader->encoding = needs_conversion(options->encoding) ? string_copy(options->encoding) : NULL;
    if (options->target_path) {
        reader->target_path = string_copy(options->target_path);
        reader->target_name = string_copy(options->target_name ? options->target_name : options->target_path);
    }
    reader->text_column = string_copy(options->text_column ? options->text_column : "text");
    reader->documents = options->documents;
    reader->keeps_blank_rows = options->keeps_blank_rows;
    reader->whole_rows = options->whole_rows || options->target_path;
    reader->no_header = options->no_header;
    reader->gives_ids = options->gives_ids;
    reader->version_1 = options->version_1;
    reader->whole_batches = max64(options->whole_batches, 1);
    reader->headless = options->headless;
    reader->cancelled = options->cancelled;
    reader->stop = INT64_MAX;
    return start_reading(reader, err) ? TAKE(reader) : NULL;
}

void records_close(RecordReader *reader)
{
    if (!reader)
        return;
    if (reader->state && reader->format->close)
        reader->format->close(reader);
    window_close(&reader->window);
    json_free(reader->row);
    free(reader->state);
    free(reader->text.items);
    free(reader->ids.items);
    free(reader->text_column);
    free(reader->target_name);
    free(reader->target_path);
    free(reader->encoding);
    free(reader->name);
    free(reader->path);
    free(reader);
}

/* Drops what a text file could not have kept: a byte order mark, and CRs at the ends of lines. */
static void normalise(Buffer *text)
{
    int64_t from = byte_order_mark_length(text->items, text->count), kept = 0;
    if (from == 0 && !memchr(text->items, '\r', text->count))
        return;
    for (; from <= text->count; from++) {
        if (from == text->count || text->items[from] == '\n')
            while (kept > 0 && text->items[kept - 1] == '\r')
                kept--;
        text->items[kept++] = text->items[from];
    }
    text->count = kept - 1;
}

/* Reads one record, which may be empty. */
static RecordStatus read_one(RecordReader *reader, Error *err)
{
    json_free(TAKE(reader->row));
    reader->text.count = reader->ids.count = 0;
    buffer_append(&reader->text, "", 0);
    reader->is_fragment = reader->continued = reader->continues = false;
    reader->text_at = -1;
    reader->start = records_offset(reader);
    return reader->format->next(reader, err);
}

static RecordStatus read_record(RecordReader *reader, Error *err)
{
    while (records_offset(reader) < max64(reader->stop, reader->line_end)) {
        RecordStatus status = read_one(reader, err);
        if (status != RECORD_OK || reader->is_fragment)
            return status;
        int64_t length = reader->text.count;
        normalise(&reader->text);
        if (reader->text.count != length)
            reader->text_at = -1;
        if (reader->row || reader->ids.count > 0 || !is_blank(reader->text.items, reader->text.count))
            return status;
    }
    return RECORD_END;
}

RecordStatus records_next(RecordReader *reader, Record *record, Error *err)
{
    RecordStatus status = read_record(reader, err);
    reader->records += status == RECORD_OK || status == RECORD_BAD;
    *record =
        (Record){.stored_at = -1, .line = reader->line, .offset = reader->start, .header_line = reader->header_line};
    if (status == RECORD_OK && reader->whole_rows) {
        record->fields = reader->row;
    } else if (status == RECORD_OK && reader->gives_ids) {
        record->ids = reader->ids.items;
        record->length = reader->ids.count;
    } else if (status == RECORD_OK) {
        record->text = reader->text.items;
        record->length = reader->text.count;
        record->continued = reader->continued;
        record->continues = reader->continues;
        record->stored_at = window_is_verbatim(&reader->window) ? reader->text_at : -1;
    } else if (status == RECORD_BAD && reader->window.damage.kind != ERROR_NONE) {
        /* A decoder gives nonsense for a while before it notices damage. */
        error_append(err, "; also, %s", reader->window.damage.message);
    }
    return status;
}

bool records_at_end(RecordReader *reader)
{
    Window *window = &reader->window;
    while (is_blank(window->bytes, window->count))
        if (!window_grow(window))
            return window_complete(window);
    return false;
}

bool records_are_delimited(const RecordReader *reader)
{
    return reader->format == &csv_format || reader->format == &tsv_format;
}

bool records_chose_paragraphs(const RecordReader *reader)
{
    return reader->chose_paragraphs;
}

Phrase record_where(const Record *record)
{
    return line_or_byte(record->line, record->offset);
}

int64_t records_extent(const RecordReader *reader)
{
    return reader->extent;
}

double records_content_bytes(const RecordReader *reader)
{
    return reader->content_bytes;
}

int64_t records_offset(const RecordReader *reader)
{
    return records_place(reader).offset;
}

bool records_can_jump(const RecordReader *reader)
{
    return reader->format == &parquet_format || (reader->format->skip && window_is_verbatim(&reader->window));
}

bool records_skip_to(RecordReader *reader, int64_t offset, Error *err)
{
    if (records_offset(reader) >= offset)
        return true;
    if (reader->format->skip)
        return reader->format->skip(reader, offset, err);
    RecordStatus status = RECORD_OK;
    reader->skipping = true;
    while (status != RECORD_END && status != RECORD_BROKEN && records_offset(reader) < offset)
        status = check_not_cancelled(reader, err) ? read_one(reader, err) : RECORD_BROKEN;
    reader->skipping = false;
    return status != RECORD_BROKEN;
}

void records_stop_at(RecordReader *reader, int64_t offset)
{
    reader->stop = offset;
}

RecordPlace records_place(const RecordReader *reader)
{
    if (reader->format->place)
        return reader->format->place(reader);
    return (RecordPlace){reader->records, reader->window.offset, reader->window.line};
}

static bool count_records(RecordReader *reader, int64_t count, Error *err)
{
    while (reader->records < count) {
        Record record;
        RecordStatus status = records_next(reader, &record, err);
        if (status == RECORD_BROKEN)
            return false;
        if (status == RECORD_END)
            return refuse(err, "%s has changed: it has %" PRId64 " records, but %" PRId64 " were read from it before",
                          reader->name, reader->records, count);
    }
    return true;
}

bool records_seek(RecordReader *reader, RecordPlace place, Error *err)
{
    if (place.offset < 0 || place.records == 0)
        return count_records(reader, place.records, err);
    reader->records = place.records;
    if (reader->format->seek)
        return reader->format->seek(reader, place, err);
    return window_seek(&reader->window, place.offset, place.line, err);
}

double records_share_read(const RecordReader *reader)
{
    if (reader->format->share_read)
        return reader->format->share_read(reader);
    return reader->window.offset < reader->extent ? (double)reader->window.offset / reader->extent : 1;
}
