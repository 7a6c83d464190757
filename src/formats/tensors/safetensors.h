/* The safetensors container:
 *
 *     | N: 8 bytes, little-endian | N bytes of JSON | the tensors' bytes, end to end |
 *
 * The JSON maps each name to {"dtype", "shape", "data_offsets": [begin, end]}, counted from the end of the JSON. */
#pragma once

#include "base/files.h"
#include "formats/tensors/tensors.h"

/* Checks every length and offset against the file. Tensors are listed in the header's order. */
TensorSet *safetensors_open(const char *path, Error *err);

/* Streams tensors [first, end) as one file. `type` is TYPE_F32 or TYPE_BF16. */
bool safetensors_write(ByteSink sink, TensorSet *tensors, int first, int end, DType type, Error *err);
/* Only what precedes the values. */
bool safetensors_write_header(ByteSink sink, const TensorSet *tensors, int first, int end, DType type, Error *err);
