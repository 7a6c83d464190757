/* How format version 1 found a table's separator, quoting and header. A run that it began has a checksum of the cells,
 * so these rules must never be improved. */
#pragma once

#include "formats/records/sniffer.h"

/* In place of sniff_layout(). `window` holds the whole file. */
bool version_1_table_layout(Window *window, CsvLayout *layout, Error *err);
