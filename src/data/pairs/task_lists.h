/* The layout of Super-NaturalInstructions:
 *
 *     splits/default/train_tasks.txt    the names of tasks, one to a line
 *     splits/default/test_tasks.txt
 *     tasks/NAME.json */
#pragma once

#include "data/sources/listing/listing.h"

#define DEFAULT_LIST_FOLDER "data/splits/default"

/* Whether `path` is such a list, the folder that holds both, or the top of the layout. */
bool has_task_lists(const char *path);

/* The listed task files, those of a folder's test list as NAMED_VALIDATION. `task_dir` may be NULL. */
bool task_lists_find(const char *path, const char *task_dir, Listing *listing, Error *err);
