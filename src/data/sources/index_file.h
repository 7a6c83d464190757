/* NAME.index lists data files, one a line. */
#pragma once

#include "data/sources/data_file.h"

bool is_index_file(const char *path);

/* Appends the files in the index's order. */
bool index_file_read(const char *path, DataFiles *files, Error *err);
