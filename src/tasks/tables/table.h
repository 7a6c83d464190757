/* A table of text with one header row, read from a file as a spreadsheet saves it. */
#pragma once

#include "base/error.h"
#include "base/memory.h"

enum { MOST_TABLE_CELLS = 1 << 22 };

typedef struct {
    char *path;
    int64_t rows, columns; /* at least one of each; the header is not counted */
    Buffer text;           /* the header's cells and then each row's, with a NUL after each */
    ARRAY(int64_t) starts; /* of the cells in `text` */

    /* What the file has besides. */
    Ids skipped_rows;        /* of empty cells, or repeating the header: their numbers among the file's rows */
    int64_t skipped_columns; /* empty ones on the left */
    int64_t header_line;     /* if titles stand above it; otherwise 0 */
} Table;

/* `encoding` is data.encoding: NULL for UTF-8. */
Table *table_read(const char *path, const char *encoding, Error *err);
/* The same for a file that messages call `name`. */
Table *table_read_as(const char *path, const char *name, const char *encoding, Error *err);
/* For a run that began in format version 1. */
Table *table_read_as_version_1(const char *path, Error *err);
void table_free(Table *table);
DEFINE_AUTO(Table, table_free)

/* A copy of the header and of these rows, of which there is at least one, in these columns, or all for NULL. */
Table *table_excerpt(const Table *table, const Ids *rows, const Ids *columns);

/* Of its text, and never 0. */
uint64_t table_hash(const Table *table);

enum { HEADER_ROW = -1 };

/* Valid UTF-8. */
static inline const char *table_cell(const Table *table, int64_t row, int64_t column)
{
    return table->text.items + table->starts.items[(row + 1) * table->columns + column];
}

/* From 0; the header is not counted. */
typedef struct {
    int32_t row, column;
} Coordinate;
typedef ARRAY(Coordinate) Coordinates;

/* Where a cell is if the file's skipped rows and columns are counted. */
Coordinate table_file_coordinate(const Table *table, Coordinate cell);
