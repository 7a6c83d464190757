/* Files in a shared cache are written under a name of the writer's own, and then renamed. A lock is not enough: on
 * Lustre and some NFS mounts flock() succeeds for everyone, which must cost no more than work done twice. */
#pragma once

#include "base/common.h"

/* A name beside `path` that no other thread or machine uses. It removes the drafts of `path` whose writers have gone,
 * except that with `resume` one of them gets the new name. */
char *draft_claim(const char *path, bool resume);

/* Leaves an unfinished draft for whoever next claims one. */
void draft_abandon(const char *path, const char *draft);

/* The size of the largest draft of `path`, whoever is writing it. */
int64_t draft_progress(const char *path);

/* Removes every draft of `path`. */
void drafts_remove(const char *path);
