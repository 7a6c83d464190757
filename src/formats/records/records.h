/* The records of one data file, in order, whatever its format and compression. */
#pragma once

#include <stdatomic.h>

#include "base/json.h"
#include "base/words.h"
#include "config/settings.h"

typedef struct {
    const char *name;     /* what messages call the file; its suffix chooses the format. NULL means the path */
    const char *encoding; /* as iconv names it; NULL means UTF-8. Parquet and TFRecords ignore it */
    const char *target_path, *target_name; /* a parallel file: line n of both makes the row {"source", "target"} */
    bool no_header;               /* delimited text has no header row, and its columns are called "1", "2"... */
    const atomic_bool *cancelled; /* once set, records_skip_to() fails; may be NULL */
    DocumentSplit documents;      /* for plain text */
    const char *text_column;      /* for everything else */
    bool whole_rows;              /* give `fields` instead of `text` */
    bool keeps_blank_rows;        /* of JSON and Parquet, where {"text": null} is no accident of saving */
    const char *const *headless;  /* the columns, ended by NULL, of a table in which no row names `text_column` */
    bool gives_ids;               /* the file must be TFRecords */
    bool version_1;        /* give the records that format version 1 found in the file, for a run that it began */
    int64_t whole_batches; /* if not 0, those after its last whole batch of this many are only checked */
} RecordOptions;

/* Lent until the next read. */
typedef struct {
    const char *text;   /* valid UTF-8 with a NUL after it; the same for the same document in any format */
    const int32_t *ids; /* instead of text */
    int64_t length;
    bool continued;      /* the text is a fragment that does not begin its document, whether or not this reader gave the
                            start */
    bool continues;      /* the text is a fragment, and a later record goes on with it. Only a fragment may be blank */
    int64_t stored_at;   /* where exactly these bytes of text stand in the stored file, or -1 */
    const Json *fields;  /* an object of the row's columns */
    int64_t line;        /* where the record starts, from 1; the row, in a format without lines; 0 after a jump */
    int64_t offset;      /* where it starts, in the unit of records_offset() */
    int64_t header_line; /* where the columns are named for the whole file, or 0 */
} Record;

/* "line 12", or "byte 3456" when a jump has left the line unknown. */
Phrase record_where(const Record *record);

typedef enum {
    RECORD_OK,
    RECORD_END,
    RECORD_BAD,    /* `err` names the file, line and cause; reading may go on with the next record */
    RECORD_BROKEN, /* likewise, but nothing more can be read from this file */
} RecordStatus;

typedef struct RecordReader RecordReader;

/* Whether `name` ends in a suffix that we know as data, in any case. Folders are searched for those. */
bool records_known_suffix(const char *name);

/* Whether that suffix is one of Markdown, reStructuredText, TeX or source code, all of which are read as plain text. */
bool records_is_prose_or_code(const char *name);

/* Whether the file is TFRecords, by its name or else by its start. */
bool records_are_ids(const char *path);

RecordReader *records_open(const char *path, const RecordOptions *options, Error *err);
void records_close(RecordReader *reader);
DEFINE_AUTO(RecordReader, records_close)

RecordStatus records_next(RecordReader *reader, Record *record, Error *err);

/* Fails if the values that `fields` gives under this key are not the file's, so that the column must not be used. */
bool records_check_column(const RecordReader *reader, const char *key, Error *err);

/* Whether only white space follows the last record that was read from a text format. */
bool records_at_end(RecordReader *reader);

/* Whether it is rows of cells, as CSV is. */
bool records_are_delimited(const RecordReader *reader);

/* Whether it is plain text in which data.documents=auto has chosen paragraphs. */
bool records_chose_paragraphs(const RecordReader *reader);

/* Slices. An offset counts bytes of content (decompressed, in UTF-8), or rows of Parquet. For any cut points
 * 0 = c[0] < c[1] < ... < c[n] = INT64_MAX, this gives every record once, on one reader or on a fresh one for each i:
 *
 *     records_skip_to(reader, c[i], err);
 *     records_stop_at(reader, c[i + 1]);
 *     while (records_next(reader, &record, err) != RECORD_END) ...
 *
 * Comparing records_offset() with the cut is no substitute for records_stop_at(), since records_next() passes over
 * empty records. Under DOCUMENTS_FILES a slice starts at a line start, or inside a line of more than 512 KiB. */

/* The offset of the end: exact if known, else estimated from the start of the file. It never changes. */
int64_t records_extent(const RecordReader *reader);
/* An estimate of the uncompressed size in bytes. */
double records_content_bytes(const RecordReader *reader);
/* Where the next record starts, counting any blank line or empty record before it. */
int64_t records_offset(const RecordReader *reader);
/* Whether records_skip_to() takes the same time for any distance. */
bool records_can_jump(const RecordReader *reader);
/* Moves forward to the first record that starts at or after `offset`, or to the end. */
bool records_skip_to(RecordReader *reader, int64_t offset, Error *err);
/* Makes records_next() give RECORD_END instead of a record that starts at or after `offset`, until it is called again.
 */
void records_stop_at(RecordReader *reader, int64_t offset);

/* A place between two records. Only `records` means the same in another form of the file; the rest is a short cut. */
typedef struct {
    int64_t records; /* how many came before, bad ones included */
    int64_t offset;  /* in the uncompressed bytes */
    int64_t line;
} RecordPlace;
RecordPlace records_place(const RecordReader *reader);

/* Moves a fresh reader to `place` without parsing what comes before, where the format allows. With an offset of -1 (the
 * file has been edited) it counts records instead. */
bool records_seek(RecordReader *reader, RecordPlace place, Error *err);

/* The share of the stored file that has been consumed, from 0 to 1, for estimates. */
double records_share_read(const RecordReader *reader);
