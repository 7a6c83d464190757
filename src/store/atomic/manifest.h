/* The manifest of a checkpoint or a finished model: what the folder is, and the size and checksum of every file in it.
 * Its last member is a checksum of all the bytes before that member, so damage to the manifest itself is found too. */
#pragma once

#include "base/json.h"
#include "store/atomic/staging.h"

#define MANIFEST_NAME "pawl-manifest.json"
enum { MANIFEST_VERSION = 2 };

typedef enum {
    SOUND,
    DAMAGED,    /* a file is missing, or is not what was written */
    UNREADABLE, /* of a newer format, or not accessible now; it may be intact, so leave it alone */
} Soundness;

/* Adds the manifest: the format version, the members of `facts`, and the files staged so far. */
bool manifest_write(Staging *staging, const Json *facts, Error *err);

/* Whatever is not SOUND below sets `err`, which names the folder and the file. */

/* Reads the manifest, and checks only that. */
Soundness manifest_read(const char *folder, Json **manifest, Error *err);
/* The same for text in memory; `path` is for the message. */
Soundness manifest_parse(const char *text, int64_t length, const char *path, Json **manifest, Error *err);

typedef enum { CHECK_SIZES, CHECK_CONTENTS } CheckLevel;
Soundness manifest_check(const char *folder, const Json *manifest, CheckLevel level, Error *err);
/* Reads the manifest and checks the contents of every file. `*manifest` is NULL unless it is SOUND. */
Soundness manifest_verify(const char *folder, Json **manifest, Error *err);

/* Stages a copy of the listed file `name`, checking it on the way. */
bool manifest_copy_file(const char *folder, const Json *manifest, const char *name, Staging *staging, Error *err);

/* The name of something in `folder` that pawl did not write, or NULL. */
char *manifest_find_unlisted(const char *folder, const Json *manifest);

int64_t manifest_total_bytes(const Json *manifest);
/* Of a member of "files": the blocks that its checksum is summed over, or INT64_MAX. */
int64_t manifest_block_bytes(const Json *listed);

/* A checksum as manifests spell it: 16 hexadecimal digits, since many JSON readers would round a number. */
Json *manifest_new_checksum(uint64_t checksum);
