/* The derivatives of the ops in graph/formula.h, written in those same ops. */
#pragma once

#include "graph/graph.h"

/* False for comparisons and for what is held constant. */
bool formula_passes_gradient(const Node *node);

/* The gradient of input `operand` of an OP_MAP, OP_REDUCE_ROWS or OP_COLUMN_SUMS, given that of its result. */
Value formula_gradient(Graph *g, const Node *node, int operand, Value dy);
