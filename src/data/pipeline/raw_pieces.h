/* Pieces as an index stores them, before they are decoded and tokenised. They refer to no index, so another thread or
 * another rank can take them over, and can even do the reading. */
#pragma once

#include "data/pairs/pairs.h"
#include "data/pipeline/index.h"

/* A decoded piece. It borrows from whatever gave it. */
typedef struct {
    const char *text;   /* not ended by a NUL */
    const int32_t *ids; /* instead of text, for sequences */
    int64_t length;
    bool first, last;     /* of its document */
    const Pair *pair;     /* instead of text, if the task reads pairs */
    const Answer *answer; /* of a pair of text, if it is wanted */
    int64_t bytes;        /* how much was read, the same in any format */
} Piece;

/* All that decoding depends on. */
typedef struct {
    InputSpec input_spec;
    EncodeMode mode;
    bool are_pairs;
    const char *task; /* for the answers; NULL if none are wanted */
} PieceFormat;

/* Its bytes lie between those of the entries before and after it, if a token could span the cuts. */
typedef struct {
    uint32_t before, length, after;
    uint32_t flags; /* of its entry */
    uint64_t key;   /* of a pair's random choices */
} RawPiece;

/* Bytes that are still in a file. */
typedef struct {
    int64_t offset;
    uint64_t hash;
    uint32_t length;
    uint32_t path;  /* where its name starts in `paths` */
    uint32_t place; /* where they belong in `bytes` */
} DeferredRead;

/* {0} is empty. */
typedef struct {
    bool defers_reading;
    ARRAY(RawPiece) pieces;
    Buffer bytes; /* of the pieces, end to end */
    ARRAY(DeferredRead) reads;
    Buffer paths;
} RawPieces;

/* Leaves it empty. */
void raw_pieces_free(RawPieces *raw);

/* Appends an entry's bytes, or notes where they are. */
bool raw_pieces_add_bytes(RawPieces *raw, IndexReader *reader, const IndexEntry *entry, Error *err);

/* Does the deferred reads. It fails if this host does not have the same bytes at those paths. */
bool raw_pieces_read(RawPieces *raw);

/* `bytes` start with those before the piece. `pair` is overwritten. */
bool raw_piece_decode(const RawPiece *raw, const char *bytes, const PieceFormat *format, Pair *pair, Piece *piece,
                      Error *err);

Piece piece_of_pair(const Pair *pair, bool wants_answer);
