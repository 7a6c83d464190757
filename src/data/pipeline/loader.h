/* Gives each rank of a mesh its examples of every training batch, which are the same as in one process.
 *
 * Rank 0 has the stream, but handles only numbers. It walks the index, and the ranks take turns at reading and
 * tokenising chunks (remote_chunks.h). From their lengths it cuts and shuffles the rows. Then the holders send each
 * row's tokens straight to the ranks that train on it, and those make the example. */
#pragma once

#include "data/pipeline/stream.h"

typedef struct DataLoader DataLoader;

typedef struct {
    Grid grid;
    int64_t batch_size, micro_batches; /* data-parallel rank r trains on micro-batches r, r + mesh.data... */
} BatchLayout;

/* Collective. Only rank 0 has a stream, which may be NULL, and which is not to be read once the loader is freed. */
DataLoader *loader_new(Mesh *mesh, Stream *stream, BatchLayout layout);
void loader_free(DataLoader *loader);
DEFINE_AUTO(DataLoader, loader_free)

/* Collective, and otherwise as stream_next(). If rank 0's batch has examples already, it is broadcast instead. */
bool loader_next(DataLoader *loader, Batch *batch, Error *err);
