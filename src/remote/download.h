/* One file of a repository, brought to the disk whole and verified or not at all. */
#pragma once

#include <stdatomic.h>

#include "remote/repo.h"

bool has_size(const char *path, int64_t size);

/* Fetches `file` to `path` unless it is there. Whoever holds `lock_path` does the work while others wait; what an
 * earlier attempt left in PATH.incomplete is kept. Setting `*cancel`, if given, makes it fail within a second. */
bool repo_download(const Repo *repo, const HubFile *file, const char *path, const char *lock_path,
                   const atomic_bool *cancel, Error *err);
