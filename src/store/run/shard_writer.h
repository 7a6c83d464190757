/* Every rank writes its own part of a checkpoint's tensor files, whose bytes depend on no mesh.
 *
 * The files are cut into blocks, and each block is written by one of the ranks that hold some of it. Those that hold
 * the rest send it there first, as in MPI-IO's two-phase writes. So no two hosts write to one page, which NFS would
 * corrupt, and a file's checksum is the sum of what its writers find. With one process, this is a copy of the files in
 * memory, which a thread writes out. */
#pragma once

#include "dist/mesh.h"
#include "models/weights.h"
#include "store/atomic/staging.h"

typedef struct ShardWriter ShardWriter;

/* Everything is borrowed. `grid` has this rank's place. */
ShardWriter *shard_writer_new(Mesh *mesh, Grid grid, Disk *disk, const ShardedTensors *weights,
                              const ShardedTensors *optimizer);
void shard_writer_free(ShardWriter *writer);
DEFINE_AUTO(ShardWriter, shard_writer_free)

/* Collective. Starts to write the tensor files of `draft` (see staging_draft()) into `staging`. Both are rank 0's, and
 * the writer takes the draft over. Once it returns, the tensors may change. Unless it is `in_background` and every rank
 * has memory for a copy, they are also written by then. It returns false, and writes nothing, if some rank does not see
 * the folder. */
bool shard_writer_start(ShardWriter *writer, Staging *draft, const Staging *staging, bool in_background);

/* Collective. Whether every rank has ended its part, well or badly, after waiting for that if asked. */
bool shard_writer_poll(ShardWriter *writer, bool wait);

/* After that, on any thread of rank 0: adds all of the draft's files to `staging`, or gives the first rank's error. */
bool shard_writer_stage(ShardWriter *writer, Staging *staging, Error *err);

/* For a plan: the bytes that the busiest rank would write, with rank 0's two ends of each file added. */
int64_t shard_writer_largest_share(const Params *tensors, Grid grid);
