/* A folder as lines of text, so that two can be compared, and the first difference read. */
#pragma once

typedef enum {
    DIGEST_BYTES,      /* every name, and a checksum of every file */
    DIGEST_EVERYTHING, /* the same of a run, less what depends on the clock */
    DIGEST_RESULT,     /* the same, less checkpoints/ but for the newest checkpoint */
} DigestScope;

char *run_digest(const char *folder, DigestScope scope);
