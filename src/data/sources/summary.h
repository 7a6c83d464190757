/* How much a corpus has to train on, how much is held out, and how much of that was trained on after all. The start-up
 * summary and pawl inspect both take their counts from here. */
#pragma once

#include "data/sources/corpus.h"

typedef struct {
    Amount training, held_out;
    Amount copies;     /* of held-out data, which are neither trained on nor scored twice */
    int64_t documents; /* of the training sources, with what they hold out; one can lie on both sides */
    bool estimated;    /* a streamed source is judged by its sample */
} DataCounts;

/* Of the prepared sources. False for TFRecords and custom records, which have no index to count. */
bool corpus_count(const Corpus *corpus, DataCounts *counts);

/* "138 pairs to train on, and 15 held out" */
char *describe_counts(const DataCounts *counts, bool pairs);

typedef struct {
    int64_t total;      /* records or pieces of text that were compared; 0 if they could not be */
    int64_t trained_on; /* of those */
} StreamOverlap;

/* Compares the prepared evaluation data of `corpus` with the training data of `trained_on`, which may be the same
 * corpus. Whatever goes wrong only leaves them not compared. */
StreamOverlap corpus_overlap(const Corpus *corpus, Corpus *trained_on, InputSpec input_spec);
