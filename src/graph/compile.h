/* From a model's forward graph to a program that runs. This is the only place that knows the order of the passes. */
#pragma once

#include "graph/passes/passes.h"
#include "graph/program.h"

/* {0} is a forward pass in fp32, on one process. */
typedef struct {
    const Sharding *sharding; /* tensor parallel, data parallel and FSDP */
    Value output;             /* if present, the nodes that it does not depend on are dropped */
    bool autocast;            /* matmuls and attention in bf16 */
    bool int16;               /* or in int16, on a CPU */

    /* Training. The backward pass is derived if `backward.scale` is present. */
    Value loss; /* the last node's result, [1, STAT_COUNT]; with open hooks it may be absent */
    BackwardOptions backward;
    int backward_phase;
    bool activation_checkpointing; /* of whole layers; layer norms and activations are always recomputed */
    Accumulation accumulation;     /* of micro-batches; it sets `backward.first` */

    /* Decoding. The KV cache is added if `cache_inputs` is not NULL, and its inputs are returned there. */
    CacheExtents cache_extents;
    CacheInputs *cache_inputs;

    /* If not NULL, appends nodes to the rank's sharded graph, such as the optimizer's. `gradients` has a value for each
     * parameter, absent if it gets no gradient. It is NULL without a backward pass. */
    void (*epilogue)(Graph *g, const Value *gradients, void *context);
    void *context;
} CompileOptions;

/* The program takes the graph over. */
Program *graph_compile(Graph *g, Backend *backend, CompileOptions options);
