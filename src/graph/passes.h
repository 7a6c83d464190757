/* Rewrites of a graph. A training graph goes through adapt, fuse, backward, recompute and lower, in that order. */
#pragma once

#include "graph/graph.h"
#include "graph/lora.h"

/* What can be adapted, in the order of the parameters. A head cannot: a model leaves that product to its caller. */
Linears graph_linears(const Graph *g);

/* Declares A and B of each target, in order, after the model's own parameters, and rewrites the products. */
void graph_adapt(Graph *g, const Lora *lora);

/* Folds biases, residual sums and dropout into the op that made their operand, which saves a pass over memory and a
 * buffer. */
void graph_fuse(Graph *g);

typedef struct {
    Value scale; /* F32 [1, 1]: the loss is multiplied by it */
    /* If present (I32 [1, 1]), each gradient is formed from zero and then added to a total, as accumulate() does. */
    Value first;
} BackwardOptions;

/* Appends the gradient of the loss in `totals`, the result of the last node. Returns one value for each of g->params,
 * absent for those that are frozen or that the loss does not depend on, which the caller frees. */
Value *graph_backward(Graph *g, Value totals, BackwardOptions options);

/* Makes the backward pass, which follows the first `forward_nodes` nodes, compute norms and activations again instead
 * of holding their results from the forward pass. With `whole_layers` it holds only what passes between layers, and
 * the results of attention. The bits are the same. */
void graph_recompute(Graph *g, int64_t forward_nodes, bool whole_layers);

/* Replaces the nodes that no back end knows with ones that all do. */
void graph_lower(Graph *g);
