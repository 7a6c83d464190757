#include "graph/passes/passes.h"

/* Whether `maker` can also do `sum`, an OP_ADD of its result. If so, it is changed to. */
static bool absorb_sum(Node *maker, const Node *sum)
{
    Value addend = sum->in[ADD_ADDEND], row_keys = sum->in[ADD_ROW_KEYS];
    if (sum->attributes.scale != 1 || present(addend) == present(row_keys))
        return false;
    if (present(addend) && maker->kind == OP_MATMUL && !present(maker->in[MATMUL_ADDEND])) {
        maker->in[MATMUL_ADDEND] = addend;
    } else if (present(addend) && maker->kind == OP_ADD && !present(maker->in[ADD_ADDEND])) {
        maker->in[ADD_ADDEND] = addend;
    } else if (present(row_keys) && maker->kind == OP_ACTIVATION && !present(maker->in[ACTIVATION_ROW_KEYS])) {
        maker->in[ACTIVATION_ROW_KEYS] = row_keys;
        maker->attributes.dropout = sum->attributes.dropout;
    } else {
        return false;
    }
    return true;
}

static bool absorb_bias(Node *maker, const Node *sum)
{
    if (maker->kind != OP_MATMUL || present(maker->in[MATMUL_BIAS]))
        return false;
    maker->in[MATMUL_BIAS] = sum->in[BIAS_ROW];
    return true;
}

static bool absorb(Node *maker, const Node *node)
{
    return node->kind == OP_ADD ? absorb_sum(maker, node) : node->kind == OP_ADD_BIAS && absorb_bias(maker, node);
}

void graph_fuse(Graph *g)
{
    AUTO_FREE int *readers = NEW_ARRAY(int, g->values.count);
    for (int64_t n = 0; n < g->nodes.count; n++)
        for (int i = 0; i < OP_MAX_INPUTS; i++)
            readers[g->nodes.items[n].in[i].id]++;

    AUTO_FREE Nodes nodes = graph_take_nodes(g);
    for (int64_t n = 0; n < nodes.count; n++) {
        const Node *node = &nodes.items[n];
        /* Only neighbours: then everything that the sum reads is ready before the op that takes it over. */
        Node *previous = n > 0 ? &g->nodes.items[g->nodes.count - 1] : NULL;
        Value x = node->in[0];
        bool sole_reader = previous && previous->out[0].id == x.id && readers[x.id] == 1 &&
                           node->pass == PASS_FORWARD && previous->phase == node->phase &&
                           info_of(g, x)->home == HOME_ARENA;
        if (sole_reader && absorb(previous, node))
            previous->out[0] = node->out[0];
        else
            ARRAY_PUSH(&g->nodes, *node);
    }
}
