/* Recognising a source's files under any name, and noticing when one changes.
 *
 * A file is known by its size and a hash, written "13255500:9f3c0a1be27d4410". The hash is of the whole file, or in a
 * streamed source that lacks "hashed_whole", of its two ends. A source is
 *
 *     {"weight": 1, "held_out": "auto", "size": 0, "streamed": false, "expansion": 2.7, "can_jump": false,
 *      "files": [...]}
 *
 * with its files in the run's order, and with "options" if its entry has a cap, columns or templates. A Dataset
 * whose records name further files also has their number and checksum, under DatasetType.linked_files. */
#pragma once

#include "base/json.h"
#include "base/words.h"
#include "data/sources/source.h"

/* Fills in the hashes of local files; the hub supplies those of remote ones. Files whose size and times are as at an
 * earlier start are not read again. */
bool identity_take(Source *source, const Settings *settings, Reporter *reporter, Error *err);

/* Refuses a file that no longer has its hash. While its size and times stay, that costs one stat(). Any thread may
 * call it. */
bool identity_check_file(const Source *source, int64_t file, Error *err);

Json *identity_of(const Source *source);

/* Gives the source what was measured of it at the run's first start. It comes before identity_take(). */
void identity_recall(Source *source, const Json *stored);

/* Checks that `source` is the `stored` one, and gives it the stored order of files. The file with the stored number
 * `repairable` (-1 for none) may have changed, and is then marked. */
bool identity_match(Source *source, const Json *stored, int64_t repairable, Error *err);

/* The same for the files that a loaded Dataset's records name. */
bool identity_match_linked(const Source *source, const Json *stored, Error *err);
/* The same for the records that pawl generates, once it has. */
bool identity_match_generated(const Source *source, const Json *stored, Error *err);

/* How a file would be written among the `files` of a streamed source. Empty if it cannot be read. */
Phrase identity_streamed_mark(const DataFile *file, int64_t files);

/* "auto", "none", "0.1"... */
Phrase hold_out_name(HoldOut rule);
