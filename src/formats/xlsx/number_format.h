/* A spreadsheet stores a number, and shows what its format, such as "#,##0.00" or "d mmm yyyy", makes of it. */
#pragma once

#include "base/memory.h"

enum { LONGEST_NUMBER_FORMAT = 255 }; /* as in Excel */

/* The code of a format that a workbook gives only by number. Those that follow the reader's country become ISO 8601. */
const char *builtin_number_format(int64_t id);

/* Appends a finite `value` as an English spreadsheet shows it in a wide column, without padding. A date is the days
 * since the start of 1900 or 1904. */
void format_number(Buffer *text, double value, const char *format, bool from_1904);

/* The number that stands for 2024-02-29 or 2024-02-29T13:05:09; or NaN. */
double iso_date_serial(const char *text, bool from_1904);
