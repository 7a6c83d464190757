#include "graph/passes/passes.h"

/* Whether `producer` can also do `sum`, an OP_ADD of its result. If so, it is changed to. */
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
    AUTO_FREE int *readers = graph_count_readers(g);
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

static bool reads_any(const Node *node, const bool *values)
{
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        if (present(node->in[i]) && values[node->in[i].id])
            return true;
    return false;
}

static void mark_outputs(const Node *node, bool *values, bool mark)
{
    for (int o = 0; o < OP_MAX_OUTPUTS; o++)
        values[node->out[o].id] = mark;
}

static bool is_gradient_of(const Node *node, const Node *activation)
{
    return node->kind == OP_ACTIVATION_GRAD && node->in[ACTIVATION_GRAD_X].id == activation->in[ACTIVATION_X].id &&
           node->in[ACTIVATION_GRAD_UP].id == activation->in[ACTIVATION_UP].id &&
           node->in[ACTIVATION_GRAD_ROW_KEYS].id == activation->in[ACTIVATION_ROW_KEYS].id;
}

/* Adds the nodes from `activation` to its gradient, with those that need its result moved to the end. Returns the last
 * of them, or NULL, with nothing added, if the gradient itself needs that result. */
static Node *add_with_gradient(Graph *g, Node *activation, const Node *end, bool *postponed)
{
    Node *gradient = activation + 1;
    mark_outputs(activation, postponed, true);
    for (; gradient < end && gradient->layer == activation->layer && !is_gradient_of(gradient, activation); gradient++)
        mark_outputs(gradient, postponed, reads_any(gradient, postponed));
    bool fuses = gradient < end && is_gradient_of(gradient, activation) && !reads_any(gradient, postponed);
    if (fuses) {
        gradient->out[ACTIVATION_GRAD_Y] = activation->out[0];
        for (int late = 0; late <= 1; late++)
            for (const Node *node = activation + 1; node <= gradient; node++)
                if (reads_any(node, postponed) == late)
                    ARRAY_PUSH(&g->nodes, *node);
    }
    for (const Node *node = activation; node < gradient; node++)
        mark_outputs(node, postponed, false);
    return fuses ? gradient : NULL;
}

void graph_fuse_recomputed(Graph *g)
{
    AUTO_FREE bool *postponed = NEW_ARRAY(bool, g->values.count);
    AUTO_FREE Nodes nodes = graph_take_nodes(g);
    for (Node *node = nodes.items, *end = node + nodes.count; node < end; node++) {
        bool recomputed = node->kind == OP_ACTIVATION && node->pass == PASS_BACKWARD;
        Node *last = recomputed ? add_with_gradient(g, node, end, postponed) : NULL;
        if (last)
            node = last;
        else
            ARRAY_PUSH(&g->nodes, *node);
    }
}
