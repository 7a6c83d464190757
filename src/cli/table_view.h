/* Tables on a terminal. No cell can move the cursor, change colours or reorder the line. */
#pragma once

#include "tasks/tables/table.h"

/* Appends `text` as one harmless line. */
void append_printable(Buffer *out, const char *text);

/* Appends the header and the rows, each after a newline, with a star before the `marked` cells. Those are in the order
 * of the table. Of a long table it shows only the first rows that have a mark, each with its number from 1. */
void append_table(Buffer *out, const Table *table, const Coordinates *marked);
