#include "graph/passes/freeze.h"

#include "graph/op_info.h"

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
