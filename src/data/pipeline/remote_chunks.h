/* Chunks that ranks other than 0 read, tokenise and keep. Rank 0 sends each holder the places of its pieces, a thread
 * there does the work during the next step, and only the numbers of tokens come back. */
#pragma once

#include "data/pipeline/prefetch.h"

typedef struct RemoteChunks RemoteChunks;

/* On rank 0, whose prefetcher then reads `tokens` further ahead. Its stream cannot be read once this is freed. */
RemoteChunks *remote_chunks_lead(Mesh *mesh, Prefetcher *prefetcher, int64_t tokens);
/* On the others. */
RemoteChunks *remote_chunks_follow(Mesh *mesh, PieceFormat format);
void remote_chunks_free(RemoteChunks *remote);

/* Rank 0 sends out the work that is due, and the prefetcher does so again whenever it must. The other ranks do their
 * part within remote_chunks_serve(), until rank 0 calls that too. */
void remote_chunks_exchange(RemoteChunks *remote);
void remote_chunks_serve(RemoteChunks *remote);

/* On its holder, by Chunk.number. */
const Chunk *remote_chunks_find(const RemoteChunks *remote, int64_t number);
