/* Files in Amazon S3, in anything that speaks its protocol, and in Google Cloud Storage. rclone does the work, and
 * finds the credentials where the clouds' own tools do, so pawl never sees them. */
#pragma once

#include "base/error.h"
#include "base/memory.h"

/* Refuses all but s3://BUCKET/FOLDER and gs://BUCKET/FOLDER. The functions below take only those. */
bool bucket_check_address(const char *address, Error *err);

/* Every file below `address`, by its path from there. */
bool bucket_list(const char *address, Strings *files, Error *err);

/* Each copies those of `files` that exist and differ, in any order. A file appears in a bucket whole or not at all; one
 * that is growing is uploaded as long as it was at first. Ctrl-C does not reach an upload. */
bool bucket_upload(const char *folder, const char *address, const Strings *files, Error *err);
bool bucket_download(const char *address, const char *folder, const Strings *files, Error *err);

bool bucket_delete(const char *address, const Strings *files, Error *err);
