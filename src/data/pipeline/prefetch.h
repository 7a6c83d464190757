/* Reads and tokenises sources ahead of their use, on background threads.
 *
 * One thread at a time reads a source, a chunk at a time; any number tokenise. Chunks come out in reading order, and
 * an error travels with the chunk that met it, so the number of threads changes only the speed. */
#pragma once

#include "data/pipeline/documents.h"
#include "graph/program.h"
#include "tokenizer/tokenizer.h"

typedef struct {
    Position start, end; /* `end` is before the end of an epoch, but after a bad record */
    Batch pairs;         /* if the task reads pairs; otherwise: */
    Ids tokens;          /* documents end to end, each with its end token */
    int64_t documents, bytes, unknown;
    ExampleLimits longest; /* of these pairs; INT32_MAX if one may be longer in another epoch */
    int64_t targets_with_unknown;
    double share_read;

    DocumentStatus then; /* what came after these tokens; DOCUMENT_OK if more simply follow */
    Error *error;        /* with DOCUMENT_BAD and DOCUMENT_FAILED */
    int64_t file;        /* with those: the one that may be repaired, or -1 */
} Chunk;

void chunk_free(Chunk *chunk);
DEFINE_AUTO(Chunk, chunk_free)

typedef struct Prefetcher Prefetcher;

/* A prefetcher has one queue for each source, which is idle until it is started. Without a tokenizer, text is only
 * counted. */
Prefetcher *prefetcher_new(int64_t queues, const Tokenizer *tokenizer, EncodeMode mode, int threads, Error *err);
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

/* For data/pipeline/shared_tokenizing.h. */

const Tokenizer *prefetcher_tokenizer(const Prefetcher *prefetcher, EncodeMode *mode);

/* From now on the chunks of text go to `ranks` in turn, of which this is 0, and it reads `tokens` further ahead. */
void prefetcher_share(Prefetcher *prefetcher, int ranks, int64_t tokens);

/* Appends each other rank's new chunks to its buffer in `texts`, and returns whether there were any. */
bool prefetcher_lend(Prefetcher *prefetcher, Buffer *texts);
/* On that rank. It leaves out a chunk that fails. */
void tokenise_lent(const Tokenizer *tokenizer, EncodeMode mode, const Buffer *texts, Buffer *tokens);
/* Returns how many of the chunks were still needed. */
int64_t prefetcher_take_back(Prefetcher *prefetcher, const Buffer *tokens);
