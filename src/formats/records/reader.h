/* What formats/records/records.c and the reader of each format share. */
#pragma once

#include "formats/records/characters.h"
#include "formats/records/columns.h"
#include "formats/records/records.h"
#include "formats/records/window.h"

typedef struct {
    /* Reads any header, and sets `state`. */
    bool (*open)(RecordReader *reader, Error *err);
    /* Reads exactly one record. Sets `line`, and `row`, `text` or `ids` as the options ask; leaving them empty passes
     * over an empty record. */
    RecordStatus (*next)(RecordReader *reader, Error *err);

    /* The rest is optional: by default `state` is freed, and places are the window's. */
    void (*close)(RecordReader *reader);
    /* records_skip_to(), for a format that can find a record without parsing those before it. */
    bool (*skip)(RecordReader *reader, int64_t offset, Error *err);
    bool (*seek)(RecordReader *reader, RecordPlace place, Error *err);
    RecordPlace (*place)(const RecordReader *reader);
    double (*share_read)(const RecordReader *reader);
} RecordFormat;

extern const RecordFormat plain_format, fragment_format, parallel_format, json_format, csv_format, tsv_format,
    parquet_format, tfrecord_format;

struct RecordReader {
    char *path, *name, *encoding, *target_path, *target_name, *text_column;
    DocumentSplit documents;
    bool chose_paragraphs;
    bool whole_rows, keeps_blank_rows, no_header, gives_ids, version_1;
    int64_t whole_batches;
    const char *const *headless;
    const atomic_bool *cancelled;

    const RecordFormat *format;
    void *state;
    Window window;
    int64_t records, header_line;
    int64_t extent, stop;
    int64_t line_end; /* of a line with several records, which a slice does not cut */
    double content_bytes;
    bool skipping; /* records are being discarded, so a reader need only find where each ends */

    /* The record being read. */
    int64_t line, start;
    Buffer text;
    int64_t text_at; /* the window's offset at which the text stands verbatim, or -1 */
    bool is_fragment, continued, continues;
    Ids ids;
    Json *row;
};

/* Refuses with "<path>, line <line>: " before the message. */
#define refuse_record(reader, err, ...)        \
    (error_set(err, ERROR_INPUT, __VA_ARGS__), \
     error_in(err, "%s, %s", (reader)->name, line_or_byte((reader)->line, (reader)->start).text))

/* Names what a file is, if its start shows that it is not UTF-8 text. Other faults are met record by record. */
bool check_is_text(const Window *window, Error *err);

bool check_not_cancelled(const RecordReader *reader, Error *err);

/* Moves the window forward to exactly `offset`, or to the end. */
bool skip_bytes(RecordReader *reader, int64_t offset, Error *err);

/* The same, to the first line that starts at or after `offset`. */
bool skip_lines(RecordReader *reader, int64_t offset, Error *err);

/* Checks that bytes in the window are UTF-8 and hold no NUL. */
bool check_encoding(const Window *window, const char *bytes, int64_t count, Error *err);

/* find_column() for the text's. */
int64_t find_text_column(const RecordReader *reader, const Strings *names, Error *err);

/* Makes `value` the record: an object of columns, or just the text. It takes ownership. A message does not say where.
 */
bool accept_row(RecordReader *reader, Json *value, Error *err);
