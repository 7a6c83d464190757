/* Paths in Google Cloud Storage, which pawl neither reads nor writes. */
#pragma once

#include "base/error.h"

bool is_bucket_path(const char *path);

/* Refuses `path` with the command that copies it into `folder`. */
bool refuse_bucket_path(const char *path, const char *folder, Error *err);

/* Refuses to write to gs://b/run, or any such address, which the system would take for a folder named "gs:". */
bool check_local_destination(const char *path, Error *err);
