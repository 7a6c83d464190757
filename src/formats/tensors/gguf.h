/* Writes GGUF, version 3, the file format of llama.cpp. All of it is little-endian.
 *
 *     | "GGUF" | version | tensor count | key count | keys and values | tensor descriptions | tensors |
 *
 * A string is a 64-bit length and its bytes. A tensor's description is its name, rank, shape from the last axis to the
 * first, type, and offset among the tensors. Each tensor starts at a multiple of 32 bytes. */
#pragma once

#include "base/files.h"
#include "base/json.h"
#include "formats/tensors/tensors.h"

typedef enum { GGUF_U8, GGUF_U32 = 4, GGUF_I32, GGUF_F32, GGUF_BOOL, GGUF_STRING, GGUF_ARRAY } GgufType;

/* The keys and values, as they will be stored. {0} is empty, and AUTO_FREE releases it. */
typedef struct {
    Buffer bytes;
    int64_t count;
} GgufMetadata;

/* Takes a string, a bool, an integer (as U32) or a real (as F32). NULL adds nothing. */
void gguf_put(GgufMetadata *metadata, const char *key, Json *scalar);
/* With GGUF_STRING, `items` is NULL, and `count` calls of gguf_put_string() follow. */
void gguf_put_array(GgufMetadata *metadata, const char *key, GgufType type, const void *items, int64_t count);
void gguf_put_string(GgufMetadata *metadata, const char *bytes, int64_t length);

/* Each tensor is written in its `stored_type`: F32, BF16, F16, or Q8_0 if its rows are whole blocks. A value that the
 * type cannot hold is refused. */
bool gguf_write(ByteSink sink, const GgufMetadata *metadata, TensorSet *tensors, Error *err);
