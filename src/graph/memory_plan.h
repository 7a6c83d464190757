/* Where each value of a graph lies. Arena values share memory whenever their lifetimes allow, and an op that may work
 * in place does so on an operand that it is the last to read. */
#pragma once

#include "graph/graph.h"

enum { TENSOR_ALIGNMENT = 64 };

typedef struct {
    int64_t *offsets; /* by value: in the arena, or for HOME_HOST in a block of their own */
    int64_t arena_bytes, host_bytes;
} MemoryPlan;

/* The caller frees `offsets`. */
MemoryPlan plan_memory(const Graph *g);
