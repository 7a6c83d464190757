/* The nodes that pass values between ranks. Passes add them; no model does. */
#pragma once

#include "graph/graph.h"

/* The sum of x over the ranks of an axis. Along an axis of one, it is x. */
Value sum_over(Graph *g, Value x, Axis axis);

/* Each adds the node that starts a transfer, and returns the one that waits for it, which the caller adds later. */
Node start_dealing(Graph *g, Value whole, Exchange exchange);
Node start_collecting(Graph *g, Value part, Value whole, Exchange exchange);
Node start_pooling(Graph *g, Value part, Exchange exchange);
Node start_handing_out(Graph *g, Value whole, Value part, Exchange exchange);
void add_waits(Graph *g, const Nodes *waits);

/* The `row` of each rank of mesh.data, one below the other. */
Value rows_of_all(Graph *g, Value row);
