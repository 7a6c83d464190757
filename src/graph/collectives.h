/* The collectives, as graph nodes. Passes add them; no model does. */
#pragma once

#include "graph/graph.h"

/* The sum of x over the ranks of an axis. With one rank, it is x itself. */
Value all_reduce(Graph *g, Value x, Axis axis);

/* Each adds the node that starts a transfer, and returns the one that waits for it, which the caller adds later. */
Node start_all_to_all(Graph *g, Value whole, Collective collective);
Node start_all_gather(Graph *g, Value part, Value whole, Collective collective);
Node start_gather(Graph *g, Value part, Collective collective);
Node start_scatter(Graph *g, Value whole, Value part, Collective collective);
void add_waits(Graph *g, const Nodes *waits);

/* A view of the columns of `whole` that this rank contributes to an all-gather. */
Value own_columns(Graph *g, Value whole, Collective collective);

/* Stacks the `row` of every data-parallel rank. */
Value all_gather_rows(Graph *g, Value row);
