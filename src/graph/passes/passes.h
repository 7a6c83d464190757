/* Rewrites of a graph. graph_compile() runs them in order. */
#pragma once

#include "graph/graph.h"
#include "graph/passes/hooks.h"
#include "graph/passes/lora.h"

/* What can be adapted, in the order of the parameters. A head cannot: a model leaves that product to its caller. */
Linears graph_linears(const Graph *g);

/* Declares A and B of each target, in order, after the model's own parameters, and rewrites the products. */
void graph_lora(Graph *g, const Lora *lora);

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

/* Replaces the nodes that neither a back end nor the mesh knows. */
void graph_lower(Graph *g);

/* Makes a lowered graph multiply in BF16. A value that must stay F32 is cast once
 * for all of its readers; or, to hold less memory, once for those in each layer. The bits are the same. */
void graph_autocast(Graph *g, bool casts_in_each_layer);
