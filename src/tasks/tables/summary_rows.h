/* Rows that describe a table's data and are not part of it: totals and averages, a row of units, and the second row of
 * a header. Left in, a total would be the largest of its column and be added to every sum. */
#pragma once

#include "tasks/tables/table.h"

/* Moves them to `skipped_rows`. At least one row is left. */
void drop_summary_rows(Table *table);
