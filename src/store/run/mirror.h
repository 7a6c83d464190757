/* A copy of the run folder in a bucket, from which an empty machine continues.
 *
 * A bucket has no rename, so a checkpoint counts there once its manifest, which is uploaded last, has arrived. An empty
 * file .pawl-mirror-ID, in both places, shows that they belong to one run. */
#pragma once

#include "base/disk.h"
#include "base/report.h"

typedef struct Mirror Mirror;

/* Lists the bucket, and refuses one that holds anything but this run. A `run` without checkpoints is any run's. */
Mirror *mirror_open(const char *address, Disk *disk, const char *run, bool has_checkpoints, Error *err);
/* Waits for an upload. */
void mirror_close(Mirror *mirror);

/* The step of the newest checkpoint that the bucket had at opening, or -1. */
int64_t mirror_newest_step(const Mirror *mirror);

/* Marks both places as one run's. So it also shows that the bucket can be written. */
bool mirror_claim(Mirror *mirror, const char *run, Error *err);

/* Downloads the log, and the checkpoints after `step`. */
bool mirror_restore(Mirror *mirror, const char *run, int64_t step, Reporter *reporter, Error *err);

/* Starts to upload the run as it is now, on another thread, and to delete from the bucket what it has pruned. Returns
 * the newest step. Until the upload ends, checkpoints from `first_new_step` to that one must not be pruned; earlier
 * ones are sent only if the bucket lacks them. */
int64_t mirror_start(Mirror *mirror, const char *run, int64_t first_new_step);

typedef enum { UPLOAD_NONE, UPLOAD_UNDER_WAY, UPLOAD_DONE, UPLOAD_FAILED } UploadStatus;

/* DONE and FAILED, which sets `err`, are returned once. */
UploadStatus mirror_poll(Mirror *mirror, bool wait, Error *err);
