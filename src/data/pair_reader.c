#include "data/pair_reader.h"

#include "data/glue.h"
#include "data/readers/columns.h"

/* So many bad records before any good one mean a wrong format. */
enum { MOST_BAD_RECORDS = 1000 };

struct PairReader {
    char *name;
    PairFormat format;
    RecordReader *records;
    bool holds_ids;
    Error unusable;
    Strings unused;
    Answer text;
};

static RecordStatus first_row(RecordReader *records, Record *record)
{
    Error ignored;
    RecordStatus status = RECORD_BAD;
    for (int bad = 0; status == RECORD_BAD && bad < MOST_BAD_RECORDS; bad++)
        status = records_next(records, record, &ignored);
    return status;
}

PairReader *pair_reader_open(const char *path, const RecordOptions *options, const PairFormat *format, Error *err)
{
    const GlueTask *glue = format->source.template ? glue_task(format->source.template) : NULL;
    const char *template = glue ? glue->hub.source : format->source.template;
    AUTO_TEMPLATE source = {0};
    if (template && !template_parse(template, &source, err))
        return NULL;
    RecordOptions own = *options;
    own.text_column = source.holes.count ? source.holes.items[0].column : format->source.column;
    own.whole_rows = true;
    own.headless = glue ? glue->headless : NULL;
    AUTO(RecordReader) *probe = records_open(path, &own, err);
    if (!probe)
        return NULL;
    AUTO(PairReader) *reader = NEW(PairReader);
    reader->name = string_copy(path);
    reader->format = *format;
    Record first;
    if (first_row(probe, &first) == RECORD_OK) {
        Error why;
        reader->holds_ids = is_pre_tokenised(format, first.fields);
        if (!reader->holds_ids && pair_format_fill(format, first.fields, &reader->text, &why) == FILL_NO_COLUMN)
            refuse(&reader->unusable, "%s, line %" PRId64 ": %s", path,
                   first.header_line ? first.header_line : first.line, why.message);
    }
    reader->records = records_open(path, &own, err);
    return reader->records ? TAKE(reader) : NULL;
}

void pair_reader_close(PairReader *reader)
{
    if (!reader)
        return;
    records_close(reader->records);
    answer_free(&reader->text);
    free(reader->name);
    free(reader);
}

RecordStatus pair_reader_next(PairReader *reader, PairRecord *pair, Error *err)
{
    *pair = (PairRecord){0};
    if (reader->unusable.kind != ERROR_NONE) {
        *err = reader->unusable;
        return RECORD_BROKEN;
    }
    Record record;
    RecordStatus status = records_next(reader->records, &record, err);
    pair->line = record.line;
    if (status != RECORD_OK)
        return status;
    if (reader->holds_ids) {
        pair->ids = record.fields;
        return RECORD_OK;
    }
    answer_free(&reader->text);
    if (pair_format_fill(&reader->format, record.fields, &reader->text, err) != FILLED) {
        error_prepend(err, "%s, line %" PRId64, reader->name, record.line);
        return RECORD_BAD;
    }
    pair->text = &reader->text;
    return RECORD_OK;
}

RecordReader *pair_reader_records(PairReader *reader)
{
    return reader->records;
}

const char *pair_reader_layout(const PairReader *reader)
{
    (void)reader;
    return NULL;
}

const Strings *pair_reader_unused_columns(const PairReader *reader)
{
    return &reader->unused;
}

const char *pair_reader_note(const PairReader *reader)
{
    (void)reader;
    return NULL;
}

bool file_holds_pairs(const char *path, const RecordOptions *options)
{
    Error ignored;
    AUTO(PairReader) *reader = pair_reader_open(path, options, &(PairFormat){0}, &ignored);
    Record first;
    const Json *text;
    return reader && reader->unusable.kind == ERROR_NONE && first_row(reader->records, &first) == RECORD_OK &&
           (reader->holds_ids || !find_member(first.fields, "text", &text, &ignored));
}
