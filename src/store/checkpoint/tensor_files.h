/* A set of tensors as files of a folder: STEM.safetensors, or shards and their index when it is large. */
#pragma once

#include "base/json.h"
#include "formats/tensors/tensors.h"
#include "store/atomic/staging.h"

#define SHARD_BYTES INT64_C(5000000000) /* transformers 4's "5GB" */

/* `type` is TYPE_F32 or TYPE_BF16. Streams a piece at a time. */
bool tensor_files_write(Staging *staging, const char *stem, TensorSet *tensors, DType type, Error *err);

/* The same, in shards of at most `shard_bytes` of data. A larger tensor gets a shard to itself. */
bool tensor_files_write_shards(Staging *staging, const char *stem, TensorSet *tensors, DType type, int64_t shard_bytes,
                               Error *err);

bool tensor_files_exist(const char *folder, const char *stem);

/* The tensors come in the order in which they were written. */
TensorSet *tensor_files_open(const char *folder, const char *stem, Error *err);

/* One NAME.safetensors, one file of PyTorch's, or the NAME.index.json that lists shards beside it. */
TensorSet *tensor_file_open(const char *path, Error *err);

/* Indented, as transformers writes an index or a config. */
bool add_json_file(Staging *staging, const char *name, const Json *json, Error *err);
