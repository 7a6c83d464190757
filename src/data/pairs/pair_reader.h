/* The source/target pairs of one data file, in order. */
#pragma once

#include "data/batch.h"
#include "data/pairs/pair_format.h"
#include "formats/records/records.h"

typedef struct PairReader PairReader;

/* `options` gives name, encoding, target_path, cancelled and version_1; the reader sets the rest. `format` must have
 * passed pair_format_check(). Settings that do not fit the file are reported by the first pair_reader_next(). */
PairReader *pair_reader_open(const char *path, const RecordOptions *options, const PairFormat *format, Error *err);
void pair_reader_close(PairReader *reader);
DEFINE_AUTO(PairReader, pair_reader_close)

/* Lent until the next read. */
typedef struct {
    const Answer *text;       /* prompt, references and benchmark; NULL for the next two */
    const Json *conversation; /* see chats.h */
    const Json *ids;          /* the row with input_ids, else NULL */
    const Json *row;          /* that it was made from, even if that failed; NULL if none could be read */
    int64_t line;
} PairRecord;

/* Messages name the file and line. RECORD_BAD loses one pair. RECORD_BROKEN means that the whole file is unusable, as
 * when the settings name a column that the header or the first row lacks. */
RecordStatus pair_reader_next(PairReader *reader, PairRecord *pair, Error *err);

/* The caller may skip or stop it between reads. The layout still comes from the file's first row, and the pairs that
 * remain of a row that holds several are still given. */
RecordReader *pair_reader_records(PairReader *reader);

/* "Alpaca", "SQuAD"..., or NULL for plain columns or templates. */
const char *pair_reader_layout(const PairReader *reader);
/* Whether that layout lists lettered choices in each source. */
bool pair_reader_has_choices(const PairReader *reader);

/* The named columns of the first row that neither side uses. */
const Strings *pair_reader_unused_columns(const PairReader *reader);
const char *pair_reader_unusual_source(const PairReader *reader);
Strings pair_reader_unusual_targets(const PairReader *reader);

/* What the reader had to decide about the file, for the start-up summary ("line 1 is read as a header"), or NULL. */
const char *pair_reader_note(const PairReader *reader);

/* Whether the file, with no settings, is evidently pairs rather than running text. */
bool file_holds_pairs(const char *path, const RecordOptions *options);
