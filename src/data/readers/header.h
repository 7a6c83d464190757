/* Finds the header of delimited text, and how its rows are written, from the start of the file. */
#pragma once

#include "data/readers/cells.h"
#include "data/readers/reader.h"

typedef struct {
    Dialect dialect;
    bool quotes_unknown; /* the sample did not show whether quotes are special */
    Strings names;       /* empty if the file is */
} Header;

/* Excel for Mac ends rows with CR, and lines inside a cell with LF. */
bool rows_end_in_cr(const char *text);

/* Takes the header, and any title above it, from the window. `usual` is the separator that the file's name suggests. */
bool header_read(RecordReader *reader, char usual, Header *header, Error *err);
