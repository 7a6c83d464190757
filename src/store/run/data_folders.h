/* data-folders.json: the folders from which a run's relative data paths start. Checkpoints hold the paths only as they
 * were typed, so that they are the same bytes anywhere. The file is a hint, and a run works without it.
 *
 *     {"data.train=corpus.txt": {"from_run": "../..", "absolute": "/home/me/project"}}
 *
 * An entry is named by its key and value, and older entries stay, since older checkpoints may hold other paths. */
#pragma once

#include "base/json.h"

/* The file's new text, or NULL if `used`, which maps entries to absolute folders, is empty. `run` must exist. */
char *data_folders_text(const char *run, const Json *used);

/* Where to look for an entry's paths, the likeliest first: beside the run as before, at the old absolute place, in the
 * working folder, and in the run's parents. Each is a distinct folder that exists, with its links resolved. */
Strings data_folders_candidates(const char *run, const char *entry);
