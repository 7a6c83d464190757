/* The documents or pairs of one source, in the order of each epoch.
 *
 * Pairs are shuffled one by one, over the whole index. Text is shuffled in blocks of consecutive pieces, several rows
 * long, so that a row keeps its context; the blocks' edges move with each epoch. A streamed source does the same in
 * each of its rounds. Stored runs depend on this order. */
#pragma once

#include "data/pipeline/raw_pieces.h"
#include "data/sources/source.h"
#include "formats/records/records.h"

typedef enum {
    READS_SPLIT,      /* training data without what is held out, or for a held-out source just that */
    READS_SAMPLE,     /* the same, but of a streamed source only its sample */
    READS_EVERYTHING, /* that the files hold */
} Coverage;

typedef struct {
    const Settings *settings;
    const Source *source; /* that corpus_prepare() has indexed */
    InputSpec input_spec; /* for pairs; its tokenizer also has a say in where pieces of text end */
    Coverage coverage;
    bool shuffle;
    uint64_t key;
    int64_t block_bytes; /* of shuffled text */
    bool wants_answers;
    Reporter *reporter;
} ReadOptions;

/* TFRecords hold sequences that were cut and shuffled when they were written. So they are read
 * in order, and for training without each file's last partial batch. */
static inline bool reads_sequences(const ReadOptions *reading)
{
    return reading->source->tokenised && !reads_pairs(reading->settings);
}

/* Only for a model without an encoder is "<|endoftext|>" in a corpus read as the end token, and version 1 never did. */
static inline EncodeMode corpus_encode_mode(const Settings *settings, bool version_1)
{
    return task_data(settings)->is_causal && !version_1 ? ENCODE_LM_CORPUS : ENCODE_CORPUS;
}

PieceFormat piece_format(const ReadOptions *reading);

/* A place between two pieces; {0} is the beginning. The counts are of this epoch. */
typedef struct {
    int64_t epoch;
    int64_t round;
    int64_t entered; /* 1 once the round's bad records have been reported */
    int64_t block;   /* how many came before in the round's order; a pair is a block */
    int64_t entry;   /* how many came before in the block */

    int64_t file; /* TFRecords have these two instead */
    RecordPlace place;

    int64_t documents, bad;
    int64_t cut_sources, cut_targets; /* the prefetcher counts these, since they take tokenising */
} Position;

typedef enum {
    DOCUMENT_OK,
    DOCUMENT_BAD,    /* records that can be skipped, which Position.bad counts; `err` describes the first */
    DOCUMENT_END,    /* of the epoch; the next read begins another */
    DOCUMENT_FAILED, /* `err` says why there is no going on */
} DocumentStatus;

typedef struct Documents Documents;

Documents *documents_open(const ReadOptions *reading, Position start);
void documents_close(Documents *documents);
DEFINE_AUTO(Documents, documents_close)

/* The piece is lent until the next read. */
DocumentStatus documents_next(Documents *documents, Piece *piece, Error *err);
/* The same, but a piece of an index is only appended to `raw`, and `piece` then has just its `bytes`. */
DocumentStatus documents_next_raw(Documents *documents, RawPieces *raw, Piece *piece, Error *err);
Position documents_position(const Documents *documents);

/* Makes a download or the indexing of a round fail soon, so that the thread in documents_next() can be stopped. */
void documents_interrupt(Documents *documents);

/* After DOCUMENT_BAD or DOCUMENT_FAILED: the number of the file that may be repaired, or -1. */
int64_t documents_damaged_file(const Documents *documents);

/* How much of the epoch has been read, from 0 to 1. */
double documents_share_read(const Documents *documents);

/* Warns if any of the source's `pairs`, all of them or just its first, were cut. */
void report_cuts(const ReadOptions *reading, int64_t sources, int64_t targets, int64_t pairs, bool all);
