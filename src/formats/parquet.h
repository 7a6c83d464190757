/* The rows of a Parquet file, in order, a few thousand in memory at a time. */
#pragma once

#include "base/json.h"

typedef struct Parquet Parquet;

/* `name` is what messages call the file, and must outlive the reader. */
Parquet *parquet_open(const char *path, const char *name, Error *err);
void parquet_close(Parquet *self);
DEFINE_AUTO(Parquet, parquet_close)

const Strings *parquet_columns(const Parquet *self);
int64_t parquet_row_count(const Parquet *self);
/* The uncompressed size of all its columns, as its metadata gives it. */
double parquet_content_bytes(const Parquet *self);

/* Starts reading at `first_row`: one column, or with -1 all of them. */
bool parquet_start(Parquet *self, int64_t column, int64_t first_row, Error *err);

/* An object of the columns read, or NULL after the last row. Dates, decimals and the like come as text, or as null
 * inside a list or a struct. Raw bytes are null, except that a column read alone gives them as an unchecked string. */
bool parquet_next(Parquet *self, Json **row, Error *err);
