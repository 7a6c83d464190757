/* DuckDB's values as JSON. Dates, times, decimals and the like become text, at any depth. */
#pragma once

#include "base/json.h"
#include "formats/records/duckdb.h"

/* The SQL type to which a column of `type` must be cast for duck_value(), or NULL if it needs no cast. Destroys `type`.
 */
char *duck_readable_type(const Duck *duck, void *type);

/* Bytes that are not UTF-8 are written as \xNN, unless `raw_bytes` asks for the column's own bytes unchecked. */
Json *duck_value(const Duck *duck, void *vector, int64_t index, bool raw_bytes);

/* The same two for format version 1. It gave null for bytes and for a date, decimal or map within a list or struct, and
 * widened a float to a double. */
char *duck_version_1_type(const Duck *duck, void *type);
Json *duck_version_1_value(const Duck *duck, void *vector, int64_t index);
