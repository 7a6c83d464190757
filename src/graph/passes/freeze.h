/* Parameters that never change, and so can stay in the 16 bits that a file holds them in. */
#pragma once

#include "graph/graph.h"

/* For each parameter, whether all that read it take a 16-bit operand: products, lookups and heads do. The caller frees
 * the list. */
bool *graph_may_stay_16_bit(const Graph *g);

/* Gives each of the graph's parameters the `frozen` and `type` of the one in its place in `like`, if there is one. */
void graph_freeze(Graph *g, const Params *like);
