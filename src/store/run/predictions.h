/* Files of predictions, which appear whole or not at all. */
#pragma once

#include "base/disk.h"
#include "base/memory.h"

/* `folder` is made if need be. Once this returns true, the file survives a power cut. */
bool predictions_write(Disk *disk, const char *folder, const char *name, const Buffer *lines, Error *err);

/* Those of a run's evaluation at `step`. */
bool predictions_write_step(Disk *disk, const char *run, int64_t step, const Buffer *lines, Error *err);

/* The path of a run's latest predictions up to `last_step`, and their step; or NULL. */
char *predictions_newest(const char *run, int64_t last_step, int64_t *step);

/* Removes a run's predictions of later steps, and any that a crash left half written. */
bool predictions_drop_after(Disk *disk, const char *run, int64_t step, Error *err);
