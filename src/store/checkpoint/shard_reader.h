/* Every rank reads its own part of the files that rank 0 has found. A file that some rank does not see, as when the
 * hosts share no file system, is left to rank 0. */
#pragma once

#include "base/json.h"
#include "dist/mesh.h"
#include "models/weights.h"

/* Collective. Loads this rank's shards of those tensors that `source`, on rank 0, has row by row in a file, and sets
 * `loaded` for each. */
bool shards_load(Mesh *mesh, Grid grid, ShardedTensors *tensors, TensorSet *source, bool *loaded, Error *err);

/* On rank 0: has all ranks verify the large files of `manifest`, and removes from it those that are sound. The other
 * ranks do their part in shards_finish_verifying(), which rank 0 calls once it has verified what it wants. */
void shards_verify(Mesh *mesh, const char *folder, Json *manifest);
void shards_finish_verifying(Mesh *mesh);
