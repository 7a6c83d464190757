/* What must hold when any file at all is read as records. */
#pragma once

#include "formats/records/records.h"

/* Reads to the end. Each text must be sound and each fault a refusal that names the file; and from the place before
 * every `stride`th record, a fresh reader must find the same record again, by its offset and by its number. Returns how
 * many were good. */
int64_t check_records(const char *path, const RecordOptions *options, int64_t stride);

/* Checks that slices at random cuts, read by fresh or reused readers, give every record and every bad one once. */
void check_slices(const char *path, const RecordOptions *options, uint64_t seed);
