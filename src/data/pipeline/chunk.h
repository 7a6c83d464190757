/* Consecutive pieces of a source, about 32 KiB of them: the unit of work for a thread or a rank. */
#pragma once

#include "data/pipeline/documents.h"

enum { CHUNK_BYTES = 32 * KIB };

typedef struct {
    int64_t documents, bytes;
    int64_t tokens, unknown;

    /* Of pairs. */
    int64_t labels, cut_sources, cut_targets, targets_with_unknown;
    ExampleLimits longest; /* INT32_MAX if one may be longer in another epoch */
} ChunkCounts;

typedef struct {
    int32_t source, target;
} PairLengths;

typedef struct {
    Position start, end; /* `end` is before the end of an epoch, but after a bad record */
    double share_read;
    DocumentStatus then; /* what came after these pieces; DOCUMENT_OK if more simply follow */
    Error *error;        /* with DOCUMENT_BAD and DOCUMENT_FAILED */
    int64_t file;        /* with those: the one that may be repaired, or -1 */

    RawPieces raw; /* until they are tokenised */

    /* After that. The order of the data depends on nothing else. */
    ChunkCounts counts;
    ARRAY(PairLengths) pairs;

    /* Only on the rank that is the holder. */
    Ids tokens; /* documents end to end, each with its end token; or each pair's source and target */
    ARRAY(Answer) answers;

    int holder;
    int64_t number; /* among the chunks that rank 0 has sent to other holders */
    enum { CHUNK_IN_HAND, CHUNK_TO_SEND, CHUNK_SENT, CHUNK_DECLINED, CHUNK_DONE } state;
    int other_users;
} Chunk;
typedef ARRAY(Chunk *) Chunks;

Chunk *chunk_read(Documents *documents, bool defers_reading);

/* On failure, the chunk ends there with DOCUMENT_FAILED. Without a tokenizer, text is only counted. */
bool chunk_tokenise(Chunk *chunk, const PieceFormat *format);

/* Another reference, to free. All belong to one thread. */
Chunk *chunk_share(Chunk *chunk);
void chunk_free(Chunk *chunk);
DEFINE_AUTO(Chunk, chunk_free)

/* Some of a chunk's tokens: a whole pair, or all or part of a row of text. */
typedef struct {
    Chunk *chunk;
    int32_t first, count;
    int32_t source; /* how many of them are the pair's source */
} Span;
