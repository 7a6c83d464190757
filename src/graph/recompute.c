/* Values that are cheaper to make again for the backward pass than to keep for it. */
#include "graph/ops.h"
#include "graph/passes.h"

/* One pass over memory, on operands that the op's own gradient keeps alive anyway. */
static bool is_cheap(const Node *node)
{
    return node->kind == OP_RMS_NORM || node->kind == OP_ACTIVATION;
}

static Value repeat(Graph *g, Node maker)
{
    for (int o = 0; o < OP_MAX_OUTPUTS; o++)
        if (present(maker.out[o]))
            maker.out[o] = value_like(g, maker.out[o]);
    return graph_add(g, maker);
}

void graph_recompute(Graph *g, int64_t forward_nodes)
{
    AUTO_FREE const Node **makers = NEW_ARRAY(const Node *, g->values.count);
    AUTO_FREE Value *remade = NEW_ARRAY(Value, g->values.count);
    AUTO_FREE Nodes nodes = graph_take_nodes(g);
    for (int64_t n = 0; n < nodes.count; n++) {
        Node node = nodes.items[n];
        g->phase = node.phase;
        if (n < forward_nodes && is_cheap(&node))
            makers[node.out[0].id] = &nodes.items[n];
        for (int i = 0; n >= forward_nodes && i < OP_MAX_INPUTS; i++) {
            int id = node.in[i].id;
            if (makers[id] && !present(remade[id]))
                remade[id] = repeat(g, *makers[id]);
            if (makers[id])
                node.in[i] = remade[id];
        }
        graph_add(g, node);
    }
}
