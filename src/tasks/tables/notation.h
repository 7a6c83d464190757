/* How a table spells its numbers and dates. Only other cells show what 1.200 and 01/02/2024 mean. */
#pragma once

#include "tasks/tables/table.h"

/* {0} is English. */
typedef struct {
    bool decimal_comma, day_first;
} Notation;

/* Judges by a sample of the column, or if that leaves it open, of the table's other columns. */
Notation column_notation(const Table *table, int64_t column);

/* The whole cell as a number, or NaN. It may have a currency or percent sign, or an accountant's brackets. */
double cell_number(const char *cell, Notation notation);

/* Whether the cell stands for no value: it is blank, a dash, "n/a" or a spreadsheet's error. */
bool cell_is_missing(const char *cell);
