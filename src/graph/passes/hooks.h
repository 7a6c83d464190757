/* Opens a model's hooks to a caller who reads them, feeds them, and exchanges gradients there. */
#pragma once

#include "graph/graph.h"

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
