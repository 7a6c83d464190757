/* A model's inputs in a graph, and how a batch's examples get into them. */
#pragma once

#include "data/batch.h"
#include "graph/program.h"
#include "models/family.h"

/* What the heads of a model that reads tables give, each if it has that head. */
typedef struct {
    Value tokens, cells;               /* [tokens, 1] and [cells, 1] */
    Value columns, operators, classes; /* a row for each example */
} HeadLogits;

enum { MOST_EXTRA_INPUTS = 32 };

/* A model without an encoder has no `source` or `source_ids`: its `target` begins with the source. */
typedef struct {
    Extent examples, source, target;
    Extent documents; /* if not 0, the target's offsets delimit these instead of the examples */
    Value source_ids, target_ids, labels;
    Value labelled_rows;            /* if some rows have no label: those that have, which alone reach the head */
    Value extra[MOST_EXTRA_INPUTS]; /* any further inputs, as the family numbers them */
    Head head;
    HeadLogits logits;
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

/* Adds the loss, as the last node: its sum and the other statistics' over the examples, [1, STAT_COUNT]. */
Value inputs_loss(Graph *g, const Model *model, const ModelInputs *inputs, LossTerms terms);

/* What that sum is divided by for a whole batch, however it is split. */
int64_t inputs_divisor(const Model *model, const Batch *batch);

/* Only the examples and what an encoder reads, for decoding. */
void inputs_write_sources(Program *program, const ModelInputs *inputs, Slice slice);

/* The rest is for families: each has its way to do the four things above. */
struct InputRules {
    ModelInputs (*build)(Graph *g, const Model *model, int64_t examples, ExampleLimits limits, bool with_dropout);
    void (*write)(Program *program, const ModelInputs *inputs, const Model *model, Slice slice);
    Value (*loss)(Graph *g, const Model *model, const ModelInputs *inputs, LossTerms terms);
    int64_t (*divisor)(const Model *model, const Batch *batch);
};

/* A number for each row, which the host writes. */
Value inputs_column(Graph *g, Extent rows, DType type);

/* `offsets` delimit the sequences for attention and positions: the examples, or the documents within them. */
void inputs_bind_tokens(Program *program, Extent tokens, const Ids *offsets, const Ids *example_offsets, Slice slice);
