/* The records of a source of TFRecords, in the order of the files. They need no index. */
#pragma once

#include "data/pipeline/documents.h"

typedef struct Sequences Sequences;

/* `reading` must outlive it. */
Sequences *sequences_new(const ReadOptions *reading);
void sequences_free(Sequences *sequences);

/* Gives the record at `at`, and moves `at` past it. At DOCUMENT_END the caller begins the next epoch. */
DocumentStatus sequences_next(Sequences *sequences, Position *at, Piece *piece, int64_t *damaged_file, Error *err);

/* Needed before `at` is moved by anything else. */
void sequences_close_file(Sequences *sequences);

double sequences_share_read(const Sequences *sequences, const Position *at);

/* Makes a download fail soon. Any thread may call it. */
void sequences_cancel(Sequences *sequences);
