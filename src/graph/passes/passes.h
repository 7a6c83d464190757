/* Rewrites of a graph. graph_compile() runs them in order. */
#pragma once

#include "graph/graph.h"
#include "graph/passes/lora.h"

/* What can be adapted, in the order of the parameters. A head cannot: a model leaves that product to its caller. */
Linears graph_linears(const Graph *g);

/* Declares A and B of each target, in order, after the model's own parameters, and rewrites the products. */
void graph_lora(Graph *g, const Lora *lora);

/* For each parameter, whether all that read it take a 16-bit operand: products, lookups and heads do. The caller frees
 * the list. */
bool *graph_may_stay_16_bit(const Graph *g);

/* Gives each of the graph's parameters the `frozen` and `type` of the one in its place in `like`, if there is one. */
void graph_freeze(Graph *g, const Params *like);

/* All are the host's to write or read, and have the hook's shape. */
typedef struct {
    Value value;
    Value fed;      /* absent unless it was asked for */
    Value seed;     /* what the caller adds to its gradient; absent until graph_backward() */
    Value gradient; /* the same */
} Probe;

typedef enum { FEED_NOTHING, FEED_ADDEND, FEED_REPLACEMENT } Feeding;

Probe graph_probe(Graph *g, Hook hook, Feeding feeding);

/* Drops the nodes that `result` does not depend on. */
void graph_prune(Graph *g, Value result);

/* Makes it one rank's graph: each parameter that may be cut becomes that rank's block of it, along mesh.tensor. */
void graph_tensor_parallel(Graph *g, Grid grid);

/* Folds biases, residual sums and dropout into the op that made their operand, which saves a pass over memory and a
 * buffer. */
void graph_fuse(Graph *g);

typedef struct {
    Value scale; /* F32 [1, 1]: the loss is multiplied by it */
    /* If present (I32 [1, 1]), each gradient is formed from zero and then added to a total, as accumulate() does. */
    Value first;
    const Value *totals; /* or else, if not NULL, to these: one for each parameter */
    Probe *probes;       /* if not NULL, one for each hook. Those that are present get a seed and a gradient */
} BackwardOptions;

/* Appends the gradient of the loss in `totals`, the result of the last node, which probes make optional.
 * Returns one value for each of g->params, absent for those that are frozen or that the loss does not depend on, which
 * the caller frees. */
Value *graph_backward(Graph *g, Value totals, BackwardOptions options);

/* Makes the backward pass, which follows the first `forward_nodes` nodes, compute norms and activations again instead
 * of holding their results from the forward pass. With `whole_layers` it holds only what passes between layers, and
 * the results of attention. The bits are the same. */
void graph_recompute(Graph *g, int64_t forward_nodes, bool whole_layers);

/* In a round, each rank of mesh.data takes one micro-batch, in the order of the ranks. */
typedef struct {
    Value first, count; /* I32 [1, 1]: whether it is the step's first round, and how many ranks have work in it */
    bool several;
} Accumulation;

/* Replaces each of `gradients`, which are a micro-batch's, with the sum of the rank's own bands over all micro-batches,
 * in their order. */
void graph_shard_gradients(Graph *g, Value *gradients, Accumulation accumulation);

/* Leaves the rank only its own bands of each weight, and collects the rest for as long as a layer reads it. */
void graph_shard_weights(Graph *g);

/* With a KV cache, each beam of each example has a lane: a range of rows in every cache, one row for each position. An
 * example's lanes are adjacent, and share whatever was computed from its source. */
enum {
    PHASE_SOURCE, /* once: all that does not depend on the new tokens */
    PHASE_COPY,   /* moves rows from one lane to another, in every cache */
    PHASE_TOKENS, /* takes any number of new tokens in each lane */
};

typedef struct {
    Extent examples, lanes;
    Extent tokens; /* the new ones, lane after lane */
    Extent cached; /* the rows of a cache, lane after lane */
    Extent copied; /* the rows that one run of PHASE_COPY moves */
} CacheExtents;

/* The inputs that a cached graph gains. All are I32. */
typedef struct {
    Value slots;              /* [tokens, 1]: each new token's row in the caches */
    Value starts;             /* [lanes, 1]: the position of each lane's first new token */
    Value example_offsets;    /* [examples + 1, 1]: of the new tokens */
    Value copy_from, copy_to; /* [copied, 1] */
} CacheInputs;

/* Turns a graph over whole texts into one that goes on from the keys and values that it has kept. */
CacheInputs graph_kv_cache(Graph *g, CacheExtents extents);

/* Replaces the nodes that neither a back end nor the mesh knows. */
void graph_lower(Graph *g);

/* Makes a lowered graph multiply in BF16. A value that must stay F32 is cast once
 * for all of its readers; or, to hold less memory, once for those in each layer. The bits are the same. */
void graph_autocast(Graph *g, bool casts_in_each_layer);
