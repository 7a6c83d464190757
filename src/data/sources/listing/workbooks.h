/* A workbook stands for its sheets, as an archive does for its members. */
#pragma once

#include "data/sources/listing/file_search.h"

/* Adds the sheet of `book` that is called `path`, as in "sales.xlsx/2024". */
void add_found_sheet(FoundFiles *files, const DataFile *book, const char *path);

/* Replaces each workbook that is to be read with its sheets, and leaves out the others. */
bool open_found_workbooks(FileSearch *search, Error *err);
