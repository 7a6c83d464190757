/* A set of tensors as files of a folder: STEM.safetensors, or shards and their index when it is large. */
#pragma once

#include "formats/tensors.h"
#include "store/staging.h"

/* `type` is TYPE_F32 or TYPE_BF16. Streams a piece at a time. */
bool tensor_files_write(Staging *staging, const char *stem, TensorSet *tensors, DType type, Error *err);

TensorSet *tensor_files_open(const char *folder, const char *stem, Error *err);
