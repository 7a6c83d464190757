/* All ranks tokenize the training text. Before each step, rank 0 scatters the chunks that it has read ahead, and
 * gathers the tokens of those before; in between, a thread on each rank tokenizes its share. Rank 0 never waits for a
 * chunk: if it needs one sooner, it tokenizes that itself. So the ranks change only the speed. */
#pragma once

#include "data/pipeline/prefetch.h"
#include "data/pipeline/stream.h"

typedef struct SharedTokenizing SharedTokenizing;

/* Collective; only rank 0 has a stream, from which it takes `batch_size` examples a step. Returns NULL if there is one
 * rank, or no text. */
SharedTokenizing *shared_tokenizing_new(Mesh *mesh, Stream *stream, int64_t batch_size);
void shared_tokenizing_free(SharedTokenizing *shared);
DEFINE_AUTO(SharedTokenizing, shared_tokenizing_free)

/* Collective. */
void shared_tokenizing_exchange(SharedTokenizing *shared);

/* stream.c. NULL unless the stream tokenizes text. */
Prefetcher *stream_text_prefetcher(const Stream *stream);
