#include "graph/compile.h"

/* A run that is short of memory casts its weights again in each layer, instead of keeping the bf16 copies. */
static bool is_short_of_memory(CompileOptions options)
{
    return options.activation_checkpointing || (options.sharding && options.sharding->of_weights);
}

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
    if (options.int16) {
        /* In this order, activation checkpointing rounds the same values, and so changes no result. */
        graph_recompute(g, forward_nodes, ALWAYS_RECOMPUTED);
        forward_nodes = graph_save_in_bf16(g, forward_nodes);
    }
    graph_recompute(g, forward_nodes,
                    options.activation_checkpointing ? RECOMPUTED_IF_CHECKPOINTING
                    : is_short_of_memory(options)    ? RECOMPUTED_IF_SHORT_OF_MEMORY
                                                     : ALWAYS_RECOMPUTED);
    graph_fuse_recomputed(g);
    if (data_parallel)
        graph_shard_gradients(g, gradients, options.accumulation);
    return gradients;
}

Program *graph_compile(Graph *g, Backend *backend, CompileOptions options)
{
    if (present(options.output))
        graph_prune(g, options.output);
    if (options.sharding)
        graph_tensor_parallel(g, options.sharding->grid);
    graph_fuse(g);
    if (options.autocast && !options.cache_inputs)
        graph_merge_matmuls(g);
    if (options.cache_inputs)
        *options.cache_inputs = graph_kv_cache(g, options.cache_extents);
    AUTO_FREE Value *gradients = present(options.backward.scale) ? add_backward_pass(g, options) : NULL;
    if (options.sharding && options.sharding->of_weights)
        graph_shard_weights(g);
    if (options.epilogue)
        options.epilogue(g, gradients, options.context);
    graph_lower(g, backend->gpu_count > 0);
    if (options.autocast)
        graph_autocast(g, is_short_of_memory(options));
    if (options.int16)
        graph_multiply_in_int16(g);
    /* Only where the copies last until the backward pass anyway. */
    if (options.autocast && gradients && options.backward_phase == g->nodes.items[0].phase &&
        !is_short_of_memory(options))
        graph_hoist_casts(g);
    return program_new(g, backend);
}
