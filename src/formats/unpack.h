/* The contents of a file that may be compressed with gzip, zlib, zstd or xz. Its first bytes say which, never its name.
 */
#pragma once

#include "base/error.h"
#include "base/memory.h"

typedef struct Unpacker Unpacker;

/* `path` must outlive the unpacker. */
Unpacker *unpack_open(const char *path, Error *err);
void unpack_close(Unpacker *self);
DEFINE_AUTO(Unpacker, unpack_close)

/* Appends the next block to `out`, or nothing at the end. On failure, what came before the damage is still appended,
 * and is the same on every reading. */
bool unpack_block(Unpacker *self, Buffer *out, Error *err);

/* Moves towards `offset` in the contents, as far as is possible without reading, and returns the offset reached. */
int64_t unpack_jump(Unpacker *self, int64_t offset);

/* The share of the stored file that the first `offset` bytes of its contents take, judging by what has been read. */
double unpack_share(const Unpacker *self, int64_t offset);

/* `name` less a final .gz, .zst or .xz, in any case. */
int64_t unpacked_name_length(const char *name);
