/* Reads a file that may be compressed with gzip, zlib, zstd, xz or bzip2. The format is detected from its magic bytes,
 * not its name. */
#pragma once

#include "base/error.h"
#include "base/memory.h"

typedef struct Unpacker Unpacker;

/* `name` is what messages call the file, and must outlive the unpacker. */
Unpacker *unpack_open(const char *path, const char *name, Error *err);
void unpack_close(Unpacker *self);
DEFINE_AUTO(Unpacker, unpack_close)

/* Appends the next block to `out`, or nothing at the end. On failure, what came before the damage is still appended,
 * and is the same on every reading. */
bool unpack_block(Unpacker *self, Buffer *out, Error *err);

bool unpack_is_compressed(const Unpacker *self);
bool unpack_is_bzip2(const Unpacker *self);

/* Moves to `offset` in an uncompressed file, or to its end, and returns the offset reached. */
int64_t unpack_jump(Unpacker *self, int64_t offset);

/* Scales `so_far`, a measure of the contents that have been read, up to the whole file. */
int64_t unpack_estimate(const Unpacker *self, int64_t so_far);

/* `name` less a final .gz, .zst, .xz or .bz2, in any case. */
int64_t unpacked_name_length(const char *name);
