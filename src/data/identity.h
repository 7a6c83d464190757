/* Recognising a source's files under any name.
 *
 * A file is known by its size and a hash of its two ends, written "13255500:9f3c0a1be27d4410". A source is
 *
 *     {"weight": 1, "holds_out": true, "size": 0, "files": [...]}
 *
 * with its files in reading order, and with "options" if its entry has a cap, columns or templates. A source of
 * questions also has "tables", the number and the checksum of those that it names. */
#pragma once

#include "base/json.h"
#include "data/source.h"

/* Fills in the hashes of local files; the hub gives those of its own. */
bool identity_take(Source *source, Error *err);

Json *identity_of(const Source *source);

/* Checks that `source` is the `stored` one, and gives it the stored order of files and the stored size. The file with
 * the stored number `repairable` (-1 for none) may have changed, and is then marked. */
bool identity_match(Source *source, const Json *stored, int64_t repairable, Error *err);

/* The same for the tables of an examined source, if it has any. */
bool identity_match_tables(const Source *source, const Json *stored, Error *err);
