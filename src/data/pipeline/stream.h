/* Batches of the task's examples. Their order and noise are a function of the seed and the documents, and never of file
 * names, formats, thread counts or where a run was stopped. */
#pragma once

#include "data/batch.h"
#include "data/pipeline/pair_needs.h"
#include "data/sources/corpus.h"
#include "data/sources/summary.h"
#include "graph/program.h"
#include "tokenizer/tokenizer.h"

typedef struct Stream Stream;

typedef struct {
    Split split;
    const Tokenizer *tokenizer; /* NULL is refused unless the data is already ids */
    int64_t model_vocabulary;   /* a larger id in the data is a bad record */
    bool source_is_prompt;      /* the model has no encoder */
    int64_t max_positions;      /* the most tokens that it has positions for, or 0 for any number */
    const void *model_traits;   /* for a DatasetType */
    const Json *cursor;         /* from stream_cursor(), or NULL to start at the beginning */
    int threads;                /* for tokenising ahead */
    int64_t window_divisor;     /* 0, except that tests shrink the windows to cross many of them */
    Corpus *trained_on;         /* for stream_overlap(), if the model's training data is not the stream's own corpus */
} StreamOptions;

/* Indexes the data, and refuses it if it is empty, too short or at odds with the settings. A held-out stream may be
 * empty. The corpus, tokenizer and reporter must outlive the stream. */
Stream *stream_open(Corpus *corpus, const StreamOptions *options, Reporter *reporter, Error *err);
void stream_close(Stream *stream);
DEFINE_AUTO(Stream, stream_close)

ExampleLimits stream_limits(const Stream *stream);

/* Replaces `batch` with the next `examples` examples. Training data repeats for ever, in a new order each epoch; unless
 * it is text, an epoch's last batch may be short. Held-out data is read once, in order and with the same noise
 * every time, and ends with an empty batch.
 *
 * On failure the stream has not moved, and its cursor is still good to save. Take the training stream's cursor anew
 * after either stream has failed: it then names the file that may be repaired. */
bool stream_next(Stream *stream, int64_t examples, Batch *batch, Error *err);

/* Makes stream_next() fail as soon as `interrupt` asks, while it waits for a download or for tokens. NULL ends that. */
void stream_watch(Stream *stream, Interrupt *interrupt);

/* Takes a held-out stream back to its first example. */
void stream_rewind(Stream *stream);

/* Moves a stream of one source of TFRecords past the first `records` of its file number `file`. */
void stream_skip_to(Stream *stream, int64_t file, int64_t records);

/* What DatasetType.open made for source `number`, or NULL past the last. */
const void *stream_dataset_examples(const Stream *stream, int64_t number);

/* The place after the last batch. Small and cheap: the loop takes it at every step. */
Json *stream_cursor(const Stream *stream);

/* How much of a held-out stream's data was trained on. */
StreamOverlap stream_overlap(const Stream *stream);

/* Examples in one epoch. The estimate costs nothing. The count is exact for indexed pairs and for up to 32 MiB of text;
 * beyond that it comes from a fixed sample, and a note says so. */
double stream_estimate_examples(const Stream *stream);
bool stream_count_examples(Stream *stream, int64_t *examples, Error *err);

/* Bad records passed over so far, under data.on_error=skip. */
int64_t stream_skipped(const Stream *stream);

/* Indexes a split of pairs, and adds it to `needs`. It passes over Natural Instructions, whose published scores are for
 * T5's own vocabulary and for truncated prompts. */
bool stream_find_needs(Corpus *corpus, const StreamOptions *options, PairNeeds *needs, Reporter *reporter, Error *err);
