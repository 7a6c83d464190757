/* Activation checkpointing: the backward pass recomputes a value just before it first needs it, instead of keeping it.
 */
#include "graph/op_info.h"
#include "graph/ops.h"
#include "graph/passes/passes.h"

typedef struct {
    Graph *g;
    const Node **producers; /* by forward value, if it is not kept */
    Value *recomputed;      /* by forward value */
} Recomputation;

/* Drops every value that no other layer reads, so that recomputing one never reaches outside its layer. */
static void drop_inner_values(const Recomputation *r, const Node *nodes, int64_t count)
{
    for (const Node *node = nodes; node < nodes + count; node++) {
        for (int i = 0; i < OP_MAX_INPUTS; i++) {
            const Node **producer = &r->producers[node->in[i].id];
            if (*producer && (*producer)->layer != node->layer)
                *producer = NULL;
        }
        for (int o = 0; o < OP_MAX_OUTPUTS && op_info(node->kind)->recompute != ALWAYS_KEPT; o++)
            if (present(node->out[o]) && info_of(r->g, node->out[o])->home == HOME_ARENA)
                r->producers[node->out[o].id] = node;
    }
}

/* Recomputes those of the node's inputs that were dropped, recursively, and makes the node read the new values. */
static void recompute_inputs(const Recomputation *r, Node *node)
{
    for (int i = 0; i < OP_MAX_INPUTS; i++) {
        int id = node->in[i].id;
        if (r->producers[id] && !present(r->recomputed[id])) {
            Node again = *r->producers[id];
            again.layer = node->layer;
            again.pass = node->pass;
            recompute_inputs(r, &again);
            for (Value *out = again.out; out < again.out + OP_MAX_OUTPUTS; out++) {
                Value original = *out;
                if (!present(original))
                    continue;
                *out = r->recomputed[original.id] = value_like(r->g, original);
                info_of(r->g, *out)->recomputes = original;
            }
            graph_add(r->g, again);
        }
        if (r->producers[id])
            node->in[i] = r->recomputed[id];
    }
}

void graph_recompute(Graph *g, int64_t forward_nodes, RecomputeRule least)
{
    bool whole_layers = least == RECOMPUTED_IF_CHECKPOINTING;
    AUTO_FREE const Node **producers = NEW_ARRAY(const Node *, g->values.count);
    AUTO_FREE Value *recomputed = NEW_ARRAY(Value, g->values.count);
    AUTO_FREE Nodes nodes = graph_take_nodes(g);
    Recomputation r = {g, producers, recomputed};
    if (whole_layers)
        drop_inner_values(&r, nodes.items, forward_nodes);
    for (int64_t n = 0; n < nodes.count; n++) {
        Node node = nodes.items[n];
        g->phase = node.phase;
        if (n >= forward_nodes)
            recompute_inputs(&r, &node);
        else if (!whole_layers && op_info(node.kind)->recompute >= least) /* or else a layer's output norm stays kept */
            producers[node.out[0].id] = &nodes.items[n];
        graph_add(g, node);
    }
}
