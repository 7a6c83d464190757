/* Paths in Google Cloud Storage, which pawl does not read. */
#pragma once

#include "base/error.h"

bool is_bucket_path(const char *path);

/* Refuses `path` with the command that copies it into `folder`. */
bool refuse_bucket_path(const char *path, const char *folder, Error *err);
