/* A table of text with one header row, read from a file as a spreadsheet saves it. */
#pragma once

#include "base/error.h"
#include "base/memory.h"
#include "config/settings.h"

enum { MOST_TABLE_CELLS = 1 << 26, MOST_TABLE_BYTES = 1 << 30 };

typedef struct {
    char *path;
    int64_t rows, columns; /* at least one of each; the header is not counted */
    Buffer text;           /* the header's cells and then each row's, with a NUL after each */
    Ids starts;            /* of the cells in `text` */

    /* What the file has besides. */
    Ids skipped_rows; /* that are empty or not data: their numbers among the file's rows, in order */
    int64_t repeated_headers, summary_rows; /* of those; see summary_rows.h */
    int64_t skipped_columns;                /* empty ones on the left */
    int64_t header_line;                    /* if titles stand above it; otherwise 0 */

    uint64_t usual_hash; /* if it keeps rows that are usually dropped, the table_hash() without them; otherwise 0 */
} Table;

/* {0} is the default. */
typedef struct {
    const char *name;     /* what messages call the file, if not its path */
    const char *encoding; /* NULL for UTF-8 */
    bool version_1;       /* for a run that began in that format version */
    bool keeps_summary_rows, keeps_repeated_headers;
} TableReading;

static inline TableReading table_reading(const Settings *settings)
{
    return (TableReading){.encoding = settings->data.encoding, .keeps_summary_rows = settings->data.keep_totals};
}

/* `path` may name a sheet, as in "sales.xlsx/2024". */
Table *table_read(const char *path, TableReading reading, Error *err);
void table_free(Table *table);
DEFINE_AUTO(Table, table_free)

/* A copy of the header and of these rows, of which there is at least one, in these columns, or all for NULL. */
Table *table_excerpt(const Table *table, const Ids *rows, const Ids *columns);

/* Of its text, and never 0. It tells which tables are copies of each other. */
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
