/* What loader.c needs of a training stream, so that other ranks can make its examples. */
#pragma once

#include "data/pipeline/prefetch.h"
#include "data/pipeline/stream.h"

typedef struct {
    int64_t example;
    uint64_t key; /* of its noise */
    Span span;
} PlannedSpan;

/* A batch without its tokens. The spans are in the order of the examples, and each has a reference to its chunk. A
 * synthetic example has none. */
typedef struct {
    int64_t examples;
    ARRAY(PlannedSpan) spans;
} BatchPlan;

void batch_plan_free(BatchPlan *plan);

/* As stream_next(), into an empty plan. */
bool stream_plan(Stream *stream, int64_t examples, BatchPlan *plan, Error *err);

typedef struct {
    const Settings *settings;
    PieceFormat format;
    bool is_synthetic;
    Prefetcher *prefetcher; /* NULL if the examples come from a Dataset, and so cannot be planned */
    Reporter *reporter;
} StreamParts;

StreamParts stream_parts(const Stream *stream);

/* Adds the example that a row's tokens make. Without an `objective` they are a pair, of which `source` are the source.
 */
void batch_add_row(Batch *batch, const ObjectiveMix *objective, const Ids *tokens, int64_t source, uint64_t key);
