/* Reads and tokenises sources ahead of their use, on background threads.
 *
 * One thread at a time reads a source, a chunk at a time; any number tokenise. Chunks come out in reading order, and
 * an error travels with the chunk that met it, so the number of threads changes only the speed. */
#pragma once

#include "data/pipeline/chunk.h"
#include "graph/program.h"

typedef struct Prefetcher Prefetcher;

/* A prefetcher has one queue for each source, which is idle until it is started. */
Prefetcher *prefetcher_new(int64_t queues, int threads, Error *err);
void prefetcher_free(Prefetcher *prefetcher);
DEFINE_AUTO(Prefetcher, prefetcher_free)

/* Drops whatever the queue has read, and sets it to read from `start` for ever, or to the end of that epoch. */
void prefetcher_start(Prefetcher *prefetcher, int64_t number, const ReadOptions *reading, Position start,
                      bool for_ever);

/* Lets the queue run ahead by about so many tokens. */
void prefetcher_look_ahead(Prefetcher *prefetcher, int64_t number, int64_t tokens);

/* From now on prefetcher_take() asks `interrupt` whether to give up, at once and then often. NULL ends that. */
void prefetcher_watch(Prefetcher *prefetcher, Interrupt *interrupt);

/* Waits for the queue's next chunk; NULL if interrupted. Nothing follows a DOCUMENT_FAILED, or the last DOCUMENT_END.
 */
Chunk *prefetcher_take(Prefetcher *prefetcher, int64_t number);

/* The other ranks of a mesh, as workers. */
typedef struct Workers Workers;
struct Workers {
    int ranks; /* this one included */
    /* Takes the chunks of prefetcher_take_unsent(), and makes those of the call before CHUNK_DONE or CHUNK_DECLINED.
     * prefetcher_take() calls it when it cannot wait any longer. */
    void (*exchange)(Workers *self);
};

/* From now on the ranks take turns at the chunks of indexed sources, and it reads `tokens` further ahead. Once a rank
 * has declined a chunk, this one reads that source for all, and after a second time it tokenises it too. So a fault in
 * the data is met here, just as in one process. */
void prefetcher_share(Prefetcher *prefetcher, Workers *workers, int64_t tokens);

/* Appends references to the chunks that wait to be sent to their holders. */
void prefetcher_take_unsent(Prefetcher *prefetcher, Chunks *chunks);

/* A source that other ranks have failed to read, or NULL. */
const Source *prefetcher_declined_source(const Prefetcher *prefetcher);
