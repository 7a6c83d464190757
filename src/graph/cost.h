/* What a node takes, given its operands. These are for plans and profiles, never for a choice. */
#pragma once

#include "graph/graph.h"

/* Only products and attention count. */
double flops_of(const Op *op);

/* Each operand, once. */
double bytes_touched(const Op *op);

/* By one rank, to the others. */
double bytes_sent(const Node *node, const Op *op, Grid grid);
