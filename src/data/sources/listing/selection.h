/* Which of the files that a search has reached are data, and telling the user about the rest. */
#pragma once

#include "data/sources/listing/found_files.h"
#include "data/sources/listing/listing.h"

/* Sets `left_out` in each file that is not to be read. */
void select_data_files(FoundFiles *sorted, int64_t root_length, const HubSets *context);

/* Counts what is left out in one note, or refuses if that is most of what `name` stands for. `is_folder` says that
 * a glob can follow `name` after a slash. */
bool report_left_out(const FoundFiles *files, const char *name, bool is_folder, const HubSets *context, Error *err);

/* Whether the file is left out, and is not merely the paperwork of a folder. */
bool is_worth_reporting(const FoundFile *found);

/* Why an archive was not opened, or its member not read. */
extern const char BESIDE_THE_DATA[], ALREADY_UNPACKED[], ON_THE_HUB[];
