#include "graph/passes/passes.h"

/* Whether `maker` can also do `sum`, an OP_ADD of its result. If so, it is changed to. */
static bool fuse_add(Node *producer, const Node *sum)
{
    Value addend = sum->in[ADD_ADDEND], row_keys = sum->in[ADD_ROW_KEYS];
    if (sum->attributes.scale != 1 || present(addend) == present(row_keys))
        return false;
    if (present(addend) && producer->kind == OP_MATMUL && !present(producer->in[MATMUL_ADDEND])) {
        producer->in[MATMUL_ADDEND] = addend;
    } else if (present(addend) && producer->kind == OP_ADD && !present(producer->in[ADD_ADDEND])) {
        producer->in[ADD_ADDEND] = addend;
    } else if (present(row_keys) && producer->kind == OP_ACTIVATION && !present(producer->in[ACTIVATION_ROW_KEYS])) {
        producer->in[ACTIVATION_ROW_KEYS] = row_keys;
        producer->attributes.dropout = sum->attributes.dropout;
    } else {
        return false;
    }
    return true;
}

static bool fuse_bias(Node *producer, const Node *sum)
{
    if (producer->kind != OP_MATMUL || present(producer->in[MATMUL_BIAS]))
        return false;
    producer->in[MATMUL_BIAS] = sum->in[BIAS_ROW];
    return true;
}

static bool fuse(Node *producer, const Node *node)
{
    return node->kind == OP_ADD ? fuse_add(producer, node) : node->kind == OP_ADD_BIAS && fuse_bias(producer, node);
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
        if (sole_reader && fuse(previous, node))
            previous->out[0] = node->out[0];
        else
            ARRAY_PUSH(&g->nodes, *node);
    }
}
