/* Continuing a run of format version 1, which read its data from front to back.
 *
 * The remaining order is new. Everything else about the data stays as that run had it: the same files, documents and
 * columns, and the same ones held out. To that end its identity stays in every later checkpoint, as "version_1". */
#pragma once

#include "data/pipeline/cursor.h"
#include "data/sources/splits.h"

enum { DATA_FORMAT_VERSION = 2 }; /* the member "version" of an identity and of a cursor */

/* Whether a stored identity or cursor is itself of version 1. */
static inline bool is_version_1(const Json *stored)
{
    return stored && !json_has(stored, "version");
}

/* The identity that the run had under version 1, in today's form, or NULL if it began later. */
Json *migration_identity(const Json *stored);

/* Sorts an unfiltered listing for `split` into the files that the run trained and was evaluated on; the rest go.
 * `stop` is its cursor's "stopped_at", or NULL. */
void migration_choose_files(const Json *version_1, const Json *stop, Split split, Listing *listing);

/* A folder may also hold a file that the run had only through another entry. This takes those out. */
void migration_drop_surplus(const Json *version_1, Split split, Sources *sources);

/* Before the source is matched with the `stored` one: it is read by version 1's rules, and holds out what the run did.
 */
void migration_adopt(Source *source, const Json *stored);

/* Afterwards: settles those of the rules that depend on its files or on the settings. */
bool migration_keep_reading(Source *source, const Settings *settings, Error *err);

/* Reads a source's cursor of version 1. TFRecords and tables keep their places, and other data starts a new epoch. */
bool migration_cursor(const Json *stored, const ReadOptions *reading, int64_t row_length, Cursor *cursor, Error *err);
