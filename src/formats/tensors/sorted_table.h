/* LevelDB's table of sorted keys and values, in which TensorFlow indexes a checkpoint.
 *
 *     file    | data blocks... | meta-index block | index block | two handles, padded to 40 bytes | magic: 8 |
 *     block   | entries... | restart offsets: 4 each | their count: 4 |   then   | Snappy?: 1 | checksum: 4 |
 *     entry   | bytes shared with the key before | new bytes | bytes of value | the new bytes | the value |
 *
 * An entry's three counts are varints, and so are a handle's offset and size. The index block's values are the handles
 * of the data blocks. */
#pragma once

#include "base/error.h"
#include "base/memory.h"
#include "formats/protobuf.h"

typedef bool TableVisitor(void *context, const Buffer *key, Message value, Error *err);

/* Visits each entry of a file's `contents` in order. A message does not name the file. */
bool sorted_table_visit(const Buffer *contents, TableVisitor *visit, void *context, Error *err);
