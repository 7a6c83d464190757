/* The rows of a Parquet file, in order, a few thousand in memory at a time. */
#pragma once

#include "base/json.h"

typedef struct Parquet Parquet;

/* `name` is what messages call the file, and must outlive the reader. `version_1` is as in RecordOptions. */
Parquet *parquet_open(const char *path, const char *name, bool version_1, Error *err);
void parquet_close(Parquet *self);
DEFINE_AUTO(Parquet, parquet_close)

const Strings *parquet_columns(const Parquet *self);
/* Fails if the column has values that DuckDB would read wrongly. */
bool parquet_check_column(const Parquet *self, int64_t column, Error *err);
int64_t parquet_row_count(const Parquet *self);
/* The uncompressed size of all its columns, as its metadata gives it. */
double parquet_content_bytes(const Parquet *self);

/* Starts reading at `first_row`: one column, or with -1 all of them. */
bool parquet_start(Parquet *self, int64_t column, int64_t first_row, Error *err);

/* An object of the columns read, under `keys`, or NULL after the last row. Dates, decimals and bytes come as text.
 * Bytes that are not UTF-8 are written as \xNN, except in a column read alone, which the caller must check. */
bool parquet_next(Parquet *self, const Strings *keys, Json **row, Error *err);
