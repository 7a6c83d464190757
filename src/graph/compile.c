#include "graph/compile.h"

static Value *add_backward_pass(Graph *g, CompileOptions options)
{
    /* Data-parallel ranks accumulate only the rows that they own, after an all-to-all. A single micro-batch needs no
     * accumulator: its gradients can take the memory of activations as those die. */
    bool data_parallel = g->grid.size[AXIS_DATA] > 1;
    if (options.accumulation.several && !data_parallel)
        options.backward.first = options.accumulation.first;

    int64_t forward_nodes = g->nodes.count;
    g->phase = options.backward_phase;
    Value *gradients = graph_backward(g, options.loss, options.backward);
    graph_recompute(g, forward_nodes, options.activation_checkpointing);
    if (data_parallel)
        graph_shard_gradients(g, gradients, options.accumulation);
    return gradients;
}

Program *graph_compile(Graph *g, Backend *backend, CompileOptions options)
{
    bool shards_weights = options.sharding && options.sharding->of_weights;
    if (present(options.output))
        graph_prune(g, options.output);
    if (options.sharding)
        graph_tensor_parallel(g, options.sharding->grid);
    graph_fuse(g);
    if (options.cache_inputs)
        *options.cache_inputs = graph_kv_cache(g, options.cache_extents);
    AUTO_FREE Value *gradients = present(options.backward.scale) ? add_backward_pass(g, options) : NULL;
    if (shards_weights)
        graph_shard_weights(g);
    if (options.epilogue)
        options.epilogue(g, gradients, options.context);
    graph_lower(g);
    /* A run that is short of memory casts again in each layer, instead of keeping the bf16 copies. */
    if (options.autocast)
        graph_autocast(g, options.activation_checkpointing || shards_weights);
    return program_new(g, backend);
}
