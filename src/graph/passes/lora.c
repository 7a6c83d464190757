#include "graph/passes/lora.h"

#include <math.h>
#include <stdio.h>

#include "base/words.h"
#include "graph/op_info.h"
#include "graph/ops.h"
#include "graph/passes/passes.h"

/* The index of the parameter that `node` multiplies by, or -1. */
static int64_t weight_of(const Graph *g, const Node *node)
{
    const ValueInfo *right = node->kind == OP_MATMUL ? info_of(g, node->in[MATMUL_B]) : NULL;
    return right && right->home == HOME_PARAM ? right->index : -1;
}

static Linear linear_of(const Graph *g, const Node *node)
{
    Linear found = {weight_of(g, node), .in = shape_of(g, node->in[MATMUL_A]).cols,
                    .out = shape_of(g, node->out[0]).cols, .in_by_out = !node->attributes.matmul.transpose_b};
    const char *name = g->params.items[found.weight].name;
    size_t length = strlen(name) - (ends_with(name, ".weight") ? strlen(".weight") : 0);
    assert(length < sizeof found.module);
    memcpy(found.module, name, length);
    return found;
}

Linears graph_linears(const Graph *g)
{
    AUTO_FREE const Node **matmuls = NEW_ARRAY(const Node *, g->params.count);
    for (const Node *node = g->nodes.items; node < g->nodes.items + g->nodes.count; node++)
        if (weight_of(g, node) >= 0)
            matmuls[weight_of(g, node)] = node;
    Linears linears = {0};
    for (int64_t p = 0; p < g->params.count; p++)
        if (matmuls[p])
            ARRAY_PUSH(&linears, linear_of(g, matmuls[p]));
    return linears;
}

/* B starts at zero, so the adapted model starts as its base. A is uniform within in^-0.5. */
Param lora_factor(const Lora *lora, const Linear *target, Factor factor)
{
    Param param = {
        .rank = 2, .rows = target->out, .cols = lora->rank, .decays = true, .hidden = true, .is_adapter = true};
    if (factor == FACTOR_A) {
        param.rows = lora->rank;
        param.cols = target->in;
        param.init = (Init){.std = 1 / sqrtf(3 * (float)target->in), .uniform = true};
    }
    snprintf(param.name, sizeof param.name, "%s.lora_%c.weight", target->module, "AB"[factor]);
    return param;
}

typedef struct {
    const Linear *target;
    Value a, b;
} Adapter;

/* The scale is applied to the low-rank activations, and the adapter's output is the addend of the base matmul. */
static void add_adapted(Graph *g, const Lora *lora, const Adapter *adapter, Node node)
{
    Value x = dropout(g, node.in[MATMUL_A], (float)lora->dropout, adapter->target->module);
    Value low_rank = scaled(g, linear(g, x, adapter->a), lora_scale(lora));
    node.in[MATMUL_ADDEND] =
        matmul(g, low_rank, adapter->b, (MatmulOptions){.transpose_b = true, .addend = node.in[MATMUL_ADDEND]});
    graph_add(g, node);
}

void graph_lora(Graph *g, const Lora *lora)
{
    AUTO_FREE Adapter *by_weight = NEW_ARRAY(Adapter, g->params.count);
    for (int64_t t = 0; t < lora->targets.count; t++) {
        const Linear *target = &lora->targets.items[t];
        Param a = lora_factor(lora, target, FACTOR_A), b = lora_factor(lora, target, FACTOR_B);
        Adapter *adapter = &by_weight[target->weight];
        adapter->target = target;
        g->layer = g->params.items[target->weight].layer;
        adapter->a = graph_param(g, &a);
        adapter->b = graph_param(g, &b);
    }

    leave_scope(g); /* a module's whole name is its dropout site */
    int last_layer = g->layer;
    AUTO_FREE Nodes nodes = graph_take_nodes(g);
    for (const Node *node = nodes.items; node < nodes.items + nodes.count; node++) {
        int64_t weight = weight_of(g, node);
        graph_follow(g, node);
        if (weight >= 0 && by_weight[weight].target)
            add_adapted(g, lora, &by_weight[weight], *node);
        else
            graph_add(g, *node);
    }
    g->layer = last_layer;
}

bool *graph_may_stay_16_bit(const Graph *g)
{
    bool *may = NEW_ARRAY(bool, g->params.count);
    for (int64_t p = 0; p < g->params.count; p++)
        may[p] = g->params.items[p].rank == 2;
    for (const Node *node = g->nodes.items; node < g->nodes.items + g->nodes.count; node++) {
        for (int i = 0; i < OP_MAX_INPUTS; i++) {
            const ValueInfo *root = present(node->in[i]) ? info_of(g, graph_root(g, node->in[i])) : NULL;
            if (root && root->home == HOME_PARAM)
                may[root->index] &= (op_info(node->kind)->in[i] & AS_STORED) != 0;
        }
    }
    return may;
}

bool *graph_may_quantize(const Graph *g)
{
    bool *may = graph_may_stay_16_bit(g);
    for (int v = 1; v < g->values.count; v++) {
        const ValueInfo *root = info_of(g, graph_root(g, (Value){v}));
        if (root->home == HOME_PARAM)
            may[root->index] &= g->values.items[v].home != HOME_VIEW && root->shape.cols % Q8_BLOCK == 0;
    }
    return may;
}

void graph_freeze(Graph *g, const Params *like)
{
    for (int64_t p = 0; p < min64(g->params.count, like->count); p++) {
        g->params.items[p].frozen = like->items[p].frozen;
        g->params.items[p].type = like->items[p].type;
    }
    for (int v = 1; v < g->values.count; v++) {
        const ValueInfo *root = info_of(g, graph_root(g, (Value){v}));
        if (root->home == HOME_PARAM)
            g->values.items[v].shape.type = g->params.items[root->index].type;
    }
}
