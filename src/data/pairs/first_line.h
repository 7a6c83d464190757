/* Whether the first line of a table is a header or a pair. That is open only when the user numbers the columns. */
#pragma once

#include "formats/records/records.h"

/* `line` is where the reader found a header; `options` are those that it had. */
bool line_is_header(const char *path, const RecordOptions *options, int64_t line);

/* These judge by the names alone, for a row that was read with the first line as its header. */
bool has_usual_header(const Json *row);
bool is_lone_sentence(const Json *row);
bool may_be_pairs_without_header(const Json *row);

/* Appends how to number the columns of such a row. */
void advise_on_numbers(const Json *row, Error *err);
