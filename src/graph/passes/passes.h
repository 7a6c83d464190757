/* Rewrites of a graph. graph_compile() runs them in order. */
#pragma once

#include "graph/op_info.h"
#include "graph/passes/lora.h"

/* The layers that can have an adapter, in the order of the parameters. The head is not one: a model leaves that matmul
 * to its caller. */
Linears graph_linears(const Graph *g);

/* Declares A and B of each target, in order, after the model's parameters, and rewrites the matmuls. */
void graph_lora(Graph *g, const Lora *lora);

/* For each parameter, whether every op that reads it accepts a 16-bit weight. The caller frees the list. */
bool *graph_may_stay_16_bit(const Graph *g);
/* Those of them that can be Q8_0: their rows are whole blocks, and they have no views. */
bool *graph_may_quantize(const Graph *g);

/* Gives each of the graph's parameters the `frozen` and `type` of the one in its place in `like`, if there is one. */
void graph_freeze(Graph *g, const Params *like);

/* A hook that is open to the caller of the step API. The host writes or reads all four values, in the hook's shape. */
typedef struct {
    Value value;
    Value fed;      /* absent unless it was asked for */
    Value seed;     /* what the caller adds to its gradient; absent until graph_backward() */
    Value gradient; /* the same */
} OpenHook;

typedef enum { HOOK_INPUT_NONE, HOOK_INPUT_ADDED, HOOK_INPUT_REPLACES } HookInput;

OpenHook graph_open_hook(Graph *g, Hook hook, HookInput hook_input);

/* Drops the nodes that `result` does not depend on. */
void graph_prune(Graph *g, Value result);

/* Turns the graph into one tensor-parallel rank's part of it. */
void graph_tensor_parallel(Graph *g, Grid grid);

/* Fuses biases, residual adds and dropout into the op that produced their input, which saves a buffer and a pass over
 * memory. */
void graph_fuse(Graph *g);

/* Joins the linear layers that share an input into one matmul. Their weights are copied side by side, which costs
 * nothing under autocast, where the copy is the cast. */
void graph_merge_matmuls(Graph *g);

typedef struct {
    Value scale; /* F32 [1, 1]: the loss is multiplied by it */
    /* If present (I32 [1, 1]), each gradient is formed from zero and then added to a total, as accumulate() does. */
    Value first;
    const Value *totals;  /* or else, if not NULL, to these: one for each parameter */
    OpenHook *open_hooks; /* if not NULL, one for each hook. Those that are present get a seed and a gradient */
    bool skips_params;    /* no parameter gets a gradient, as if all were frozen */
} BackwardOptions;

/* Appends the gradient of the loss in `totals`, the result of the last node, which open hooks make optional.
 * Returns one value for each of g->params, absent for those that are frozen or that the loss does not depend on, which
 * the caller frees. */
Value *graph_backward(Graph *g, Value totals, BackwardOptions options);

/* Makes the backward pass, which follows the first `forward_nodes` nodes, recompute the results whose rule is `least`
 * or above, instead of keeping them. RECOMPUTED_IF_CHECKPOINTING keeps only what passes between layers, and attention's
 * results. The results are the same to the bit. */
void graph_recompute(Graph *g, int64_t forward_nodes, RecomputeRule least);

/* Gives the backward pass BF16 copies of the forward values that it reads only as AS_SAVED. Returns the new count of
 * forward nodes. */
int64_t graph_save_in_bf16(Graph *g, int64_t forward_nodes);

/* Has an activation's gradient also write the recomputed activation, from the operands that it reads anyway. */
void graph_fuse_recomputed(Graph *g);

/* Gradient accumulation. In each round, every data-parallel rank takes one micro-batch, in the order of the ranks. */
typedef struct {
    Value first, count; /* I32 [1, 1]: whether it is the step's first round, and how many ranks have work in it */
    bool several;
} Accumulation;

/* Replaces each of `gradients`, which are one micro-batch's, with the sum over all micro-batches, in their order, of
 * the rows that this rank owns. */
void graph_shard_gradients(Graph *g, Value *gradients, Accumulation accumulation);

/* FSDP: the rank keeps only the rows that it owns of each weight, and all-gathers the rest while a layer needs it. */
void graph_shard_weights(Graph *g);

/* With a KV cache, each beam of each example has a lane: a range of rows in every cache, one row for each position. An
 * example's lanes are adjacent, and share the cached keys and values of its source. */
enum {
    PHASE_SOURCE, /* all that does not depend on the new tokens; it caches the sources that it is given */
    PHASE_COPY,   /* moves rows from one lane to another, in every cache */
    PHASE_TOKENS, /* takes any number of new tokens in each lane */
};

typedef struct {
    Extent lanes;
    Extent tokens; /* the new ones, lane after lane */
    Extent cached; /* the rows of a cache, lane after lane */
    Extent copied; /* the rows that one run of PHASE_COPY moves */
    /* With an encoder: */
    Extent source; /* the tokens that one run of PHASE_SOURCE takes */
    Extent
        cached_sources; /* the rows of their caches, in two ranges for each example: its source, and the spare rows */
} CacheExtents;

/* The inputs that a cached graph gains. All are I32. */
typedef struct {
    Value slots;              /* [tokens, 1]: each new token's row in the caches */
    Value starts;             /* [lanes, 1]: the position of each lane's first new token */
    Value copy_from, copy_to; /* [copied, 1] */
    /* With an encoder: */
    Value source_slots;    /* [source, 1] */
    Value example_offsets; /* of the new tokens, for each range of `cached_sources`; spare rows get none */
} CacheInputs;

/* Turns a graph over whole sequences into one that decodes incrementally, with a KV cache. */
CacheInputs graph_kv_cache(Graph *g, CacheExtents extents);

/* Replaces the nodes that neither a back end nor the mesh knows. */
void graph_lower(Graph *g, bool for_gpu);

/* Makes a lowered graph multiply in BF16. A value that must stay F32 is cast once for all of its readers or, to save
 * memory, once in each layer. The results are the same to the bit. */
void graph_autocast(Graph *g, bool casts_in_each_layer);

/* Makes a lowered graph multiply in int16 wherever that repays quantizing. It changes no value's type. */
void graph_multiply_in_int16(Graph *g);

/* Moves the casts of weights to the start of their phase, where a GPU runs many in one launch. */
void graph_hoist_casts(Graph *g);
