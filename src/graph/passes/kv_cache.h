/* The decoding cache, derived from a model's ordinary graph.
 *
 * A text that is being generated has a lane: a run of rows in every cache, one for each of its positions. An example
 * has a lane for each beam. They lie side by side, and share whatever was made from the example's source. */
#pragma once

#include "graph/graph.h"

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
