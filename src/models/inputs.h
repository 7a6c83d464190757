/* A model's inputs in a graph, and how a batch's examples get into them. */
#pragma once

#include "data/batch.h"
#include "graph/program.h"
#include "models/family.h"

/* A model without an encoder has no `source` or `source_ids`: its `target` begins with the source. */
typedef struct {
    Extent examples, source, target;
    Extent documents; /* if not 0, the target's offsets part these instead of the examples */
    Value source_ids, target_ids, labels;
    Value labelled_rows; /* if some rows have no label: those that have, which alone reach the head */
    Head head;
} ModelInputs;

/* Adds the model's forward pass, for up to `examples` at a time. */
ModelInputs inputs_through_model(Graph *g, const Model *model, int64_t examples, ExampleLimits limits,
                                 bool with_dropout);

/* Examples [first, first + count) of a batch. */
typedef struct {
    const Batch *batch;
    int64_t first, count;
    uint64_t dropout_key; /* of the step */
} Slice;

/* Binds the extents, and writes the ids and the labels. */
void inputs_write(Program *program, const ModelInputs *inputs, const Model *model, Slice slice);

/* Only the examples and what an encoder reads, for decoding. */
void inputs_write_sources(Program *program, const ModelInputs *inputs, Slice slice);

/* The labels that are not ignored. */
int64_t count_labels(const Batch *batch);
