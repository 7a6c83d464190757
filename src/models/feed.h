/* A model's inputs in a graph, and how a batch's examples get into them. */
#pragma once

#include "data/batch.h"
#include "graph/program.h"
#include "models/family.h"

typedef struct {
    Extent examples, source, target;
    Value source_ids, target_ids, labels;
    Head head;
} Feed;

/* Adds the model's forward pass, for up to `examples` at a time. */
Feed feed_model(Graph *g, const Model *model, int64_t examples, ExampleLimits limits, bool with_dropout);

/* Examples [first, first + count) of a batch. */
typedef struct {
    const Batch *batch;
    int64_t first, count;
    uint64_t dropout_key; /* of the step */
} Slice;

/* Binds the extents, and writes the sources, the labels, and the labels again, one place late, as the target's input.
 */
void feed_slice(Program *program, const Feed *feed, const Model *model, Slice slice);

/* Only the examples and their sources, for decoding. */
void feed_sources(Program *program, const Feed *feed, Slice slice);

/* The labels that are not ignored. */
int64_t count_labels(const Batch *batch);
