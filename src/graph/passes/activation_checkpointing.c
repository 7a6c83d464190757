/* Values that the backward pass makes again, just before it first needs them, instead of having them kept for it. */
#include "graph/op_info.h"
#include "graph/ops.h"
#include "graph/passes/passes.h"

typedef struct {
    Graph *g;
    const Node **makers; /* by forward value, if it is not kept */
    Value *remade;       /* by forward value */
} Remaking;

/* Gives up every value that no other layer reads, so that remaking one never reaches beyond its layer. */
static void give_up_inner_values(const Remaking *r, const Node *nodes, int64_t count)
{
    for (const Node *node = nodes; node < nodes + count; node++) {
        for (int i = 0; i < OP_MAX_INPUTS; i++) {
            const Node **maker = &r->makers[node->in[i].id];
            if (*maker && (*maker)->layer != node->layer)
                *maker = NULL;
        }
        for (int o = 0; o < OP_MAX_OUTPUTS && op_info(node->kind)->recompute != ALWAYS_KEPT; o++)
            if (present(node->out[o]) && info_of(r->g, node->out[o])->home == HOME_ARENA)
                r->makers[node->out[o].id] = node;
    }
}

/* Turns the node's inputs into values that are at hand, after repeating whatever it takes to make them. */
static void remake_inputs(const Remaking *r, Node *node)
{
    for (int i = 0; i < OP_MAX_INPUTS; i++) {
        int id = node->in[i].id;
        if (r->makers[id] && !present(r->remade[id])) {
            Node again = *r->makers[id];
            again.layer = node->layer;
            again.pass = node->pass;
            remake_inputs(r, &again);
            for (Value *out = again.out; out < again.out + OP_MAX_OUTPUTS; out++) {
                Value original = *out;
                if (!present(original))
                    continue;
                *out = r->remade[original.id] = value_like(r->g, original);
                info_of(r->g, *out)->recomputes = original;
            }
            graph_add(r->g, again);
        }
        if (r->makers[id])
            node->in[i] = r->remade[id];
    }
}

void graph_recompute(Graph *g, int64_t forward_nodes, bool whole_layers)
{
    AUTO_FREE const Node **makers = NEW_ARRAY(const Node *, g->values.count);
    AUTO_FREE Value *remade = NEW_ARRAY(Value, g->values.count);
    AUTO_FREE Nodes nodes = graph_take_nodes(g);
    Remaking r = {g, makers, remade};
    if (whole_layers)
        give_up_inner_values(&r, nodes.items, forward_nodes);
    for (int64_t n = 0; n < nodes.count; n++) {
        Node node = nodes.items[n];
        g->phase = node.phase;
        if (n >= forward_nodes)
            remake_inputs(&r, &node);
        else if (!whole_layers && op_info(node.kind)->recompute ==
                                      ALWAYS_RECOMPUTED) /* a norm that ends a layer would reach back into it */
            makers[node.out[0].id] = &nodes.items[n];
        graph_add(g, node);
    }
}
