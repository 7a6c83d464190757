/* The threads of the CPU back end, and its one parallel loop. */
#pragma once

#include "base/error.h"

typedef struct ThreadPool ThreadPool;

/* The caller of pool_run() counts as one of `size`. */
ThreadPool *pool_start(int size, Error *err);
void pool_stop(ThreadPool *pool);
int pool_size(const ThreadPool *pool);

/* `worker` is below the pool's size, and no two pieces that run at once have the same. It may choose working memory,
 * and nothing else. */
typedef void PieceFunction(const void *context, int64_t piece, int worker);

/* Runs pieces 0 to count - 1 and returns when all are done. `cost` guesses the processor cycles of all of them
 * together: a loop too short to repay sharing stays on the calling thread. */
void pool_run(ThreadPool *pool, int64_t count, int64_t cost, PieceFunction *function, const void *context);
bool pool_would_share(const ThreadPool *pool, int64_t count, int64_t cost);

/* A worker's private memory, which stays in its core's cache from op to op. */
enum { WORKSPACE_BYTES = 1 << 21 };
void *pool_workspace(const ThreadPool *pool, int worker);
