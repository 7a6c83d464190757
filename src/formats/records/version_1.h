/* What format version 1 guessed about a file. A run that it began holds out every 50th record, so one record more or
 * less would change its validation split. These rules must therefore never be improved. */
#pragma once

#include "formats/records/reader.h"
#include "formats/records/sniffer.h"

/* Whether an empty line stands between two others in the first MiB after any empty lines. */
bool version_1_has_paragraphs(Window *window);

/* Takes the header of delimited text, and any title above it, from the window. Of `layout`, it sets only `dialect` and
 * `quotes_unknown`. */
bool version_1_read_header(RecordReader *reader, char usual, CsvLayout *layout, Strings *names, Error *err);
