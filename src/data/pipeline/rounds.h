/* The index of each round of a streamed source, built in the background while the one before it is trained on. */
#pragma once

#include "data/pipeline/indexer.h"

typedef struct Rounds Rounds;

/* With `same_every_epoch`, each epoch has the rounds of the first. */
Rounds *rounds_new(const IndexerOptions *options, RoundOrder order, bool same_every_epoch);
void rounds_free(Rounds *rounds);

/* Lent until the next call. `*count` is how many rounds the epoch has; see indexer_run() for `*damaged_file`. */
const Index *rounds_get(Rounds *rounds, int64_t epoch, int64_t round, int64_t *count, int64_t *damaged_file,
                        Error *err);

/* Starts on the round that will be asked for next. A fault is met again by rounds_get(). */
void rounds_prefetch(Rounds *rounds, int64_t epoch, int64_t round);

/* Makes rounds_get() fail soon. Any thread may call it. */
void rounds_cancel(Rounds *rounds);
