/* Shrinks what int16 training keeps for its backward pass. The forward pass still reads the fp32 values, so the loss is
 * unchanged, and no layer amplifies the rounding of an earlier one as it does under autocast. */
#include "graph/passes/passes.h"

typedef struct {
    bool is_read, needs_f32; /* by the backward pass */
    Value copy;
} Saved;

static Value add_copy(Graph *g, Value value)
{
    Shape shape = shape_of(g, value);
    shape.type = TYPE_BF16;
    return graph_add(g,
                     (Node){OP_ADD, .in = {value}, .out = {graph_value(g, shape, HOME_ARENA)}, .attributes.scale = 1});
}

int64_t graph_save_in_bf16(Graph *g, int64_t forward_nodes)
{
    AUTO_FREE Saved *saved = NEW_ARRAY(Saved, g->values.count);
    AUTO_FREE Nodes nodes = graph_take_nodes(g);
    Node *backward = nodes.items + forward_nodes, *end = nodes.items + nodes.count;
    for (const Node *node = backward; node < end; node++) {
        for (int i = 0; i < OP_MAX_INPUTS; i++) {
            saved[node->in[i].id].is_read = true;
            saved[node->in[i].id].needs_f32 |= !(op_info(node->kind)->in[i] & AS_SAVED);
        }
    }

    for (const Node *node = nodes.items; node < backward; node++) {
        graph_follow(g, node);
        Value result = graph_add(g, *node);
        if (saved[result.id].is_read && !saved[result.id].needs_f32 && info_of(g, result)->home == HOME_ARENA)
            saved[result.id].copy = add_copy(g, result);
    }
    forward_nodes = g->nodes.count;

    for (Node *node = backward; node < end; node++) {
        for (Value *in = node->in; in < node->in + OP_MAX_INPUTS; in++)
            *in = present(saved[in->id].copy) ? saved[in->id].copy : *in;
        graph_follow(g, node);
        graph_add(g, *node);
    }
    return forward_nodes;
}
