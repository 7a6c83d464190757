/* What torch.save() writes: a pickle in which each tensor is a view (offset, shape, strides) of a numbered storage,
 * and the storages' bytes. There are two containers:
 *
 *     since 1.6   a ZIP archive of NAME/data.pkl and NAME/data/KEY..., not compressed
 *     before      | magic number | version | machine | the object | a list of KEYs |   five pickles, and then
 *                 | elements: 8 bytes | data |                                         for each KEY */
#pragma once

#include "base/json.h"
#include "formats/tensors/tensors.h"

/* The keys and positions that lead to a tensor, joined by dots, are its name: "state.0.exp_avg". If `numbers` is not
 * NULL, it is an object that receives the file's plain numbers, named in the same way. */
TensorSet *pytorch_open(const char *path, Json *numbers, Error *err);
