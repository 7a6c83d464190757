/* Data parallelism and FSDP (ZeRO; Rajbhandari et al., 2020). Collectives only move data, so sums keep their order on
 * any number of ranks. Each one overlaps with the compute of a neighbouring layer. */
#include "graph/collectives.h"
#include "graph/passes/passes.h"

static const Node *end_of_layer(const Node *first, const Nodes *nodes)
{
    const Node *node = first, *end = nodes->items + nodes->count;
    while (node < end && node->layer == first->layer && node->pass == first->pass && node->phase == first->phase)
        node++;
    return node;
}

static void add_all(Graph *g, Nodes *nodes)
{
    for (int64_t n = 0; n < nodes->count; n++)
        graph_add(g, nodes->items[n]);
    nodes->count = 0;
}

static Collective over_data_ranks(const Graph *g, int64_t p)
{
    return (Collective){AXIS_DATA, .division = param_shard(&g->params.items[p], g->grid).bands};
}

/* An all-to-all, and then a sum in the order of the ranks, which is returned. The nodes that finish it are left in
 * `later`. */
static Value reduce_scatter(Graph *g, int64_t p, Value gradient, Accumulation accumulation, Nodes *later)
{
    ParamShard shard = param_shard(&g->params.items[p], g->grid);
    Node wait = start_all_to_all(g, gradient, over_data_ranks(g, p));
    Shape shape = shape_fixed(shard.owned.count, shard.cols, TYPE_F32);
    Value total = graph_value(g, shape, accumulation.several ? HOME_CARRIED : HOME_ARENA);
    ARRAY_PUSH(later, wait);
    ARRAY_PUSH(later, (Node){OP_ACCUMULATE, .in = {wait.in[WAIT_RESULT], accumulation.first, accumulation.count},
                             .out = {total}});
    return total;
}

void graph_shard_gradients(Graph *g, Value *gradients, Accumulation accumulation)
{
    AUTO_FREE int64_t *owner = NEW_ARRAY(int64_t, g->values.count); /* by gradient: its parameter, from 1 */
    for (int64_t p = 0; p < g->params.count; p++) {
        assert(owner[gradients[p].id] == 0);
        owner[gradients[p].id] = present(gradients[p]) ? p + 1 : 0;
    }
    AUTO_FREE Nodes nodes = graph_take_nodes(g), due = {0};
    for (const Node *node = nodes.items; node < nodes.items + nodes.count;) {
        Nodes begun = {0};
        graph_follow(g, node);
        for (const Node *end = end_of_layer(node, &nodes); node < end; node++) {
            graph_add(g, *node);
            for (const Value *out = node->out; out < node->out + OP_MAX_OUTPUTS; out++)
                if (owner[out->id] > 0)
                    gradients[owner[out->id] - 1] = reduce_scatter(g, owner[out->id] - 1, *out, accumulation, &begun);
        }
        add_all(g, &due);
        free(due.items);
        due = begun;
    }
    add_all(g, &due);
}

/* Starts to all-gather the weights of the layer at `first`, and makes its nodes read the gathered copies. */
static void all_gather_weights(Graph *g, Node *first, const Nodes *nodes, Nodes *waits)
{
    for (Node *node = first, *end = (Node *)end_of_layer(first, nodes); node < end; node++) {
        for (Value *in = node->in; in < node->in + OP_MAX_INPUTS; in++) {
            if (!present(*in) || info_of(g, *in)->home != HOME_PARAM)
                continue;
            int64_t w = 0, p = info_of(g, *in)->index;
            while (w < waits->count && waits->items[w].in[WAIT_SOURCE].id != in->id)
                w++;
            if (w == waits->count) {
                ParamShard shard = param_shard(&g->params.items[p], g->grid);
                Value block = graph_value(g, shape_fixed(shard.rows, shard.cols, shape_of(g, *in).type), HOME_ARENA);
                ARRAY_PUSH(waits, start_all_gather(g, *in, block, over_data_ranks(g, p)));
            }
            *in = waits->items[w].in[WAIT_RESULT];
        }
    }
}

void graph_shard_weights(Graph *g)
{
    for (int64_t p = 0; p < g->params.count; p++) {
        g->params.items[p].sharded = true;
        Range held = param_shard(&g->params.items[p], g->grid).held;
        info_of(g, g->param_values.items[p])->shape.rows = shape_fixed(held.count, 1, TYPE_F32).rows;
    }
    AUTO_FREE Nodes nodes = graph_take_nodes(g), waits = {0};
    for (Node *node = nodes.items; node < nodes.items + nodes.count;) {
        Node *next = (Node *)end_of_layer(node, &nodes);
        graph_follow(g, node);
        if (node == nodes.items ||
            node[-1].phase != node->phase) /* a phase may run many times, so it gathers its own */
            all_gather_weights(g, node, &nodes, &waits);
        add_all(g, &waits);
        if (next < nodes.items + nodes.count && next->phase == node->phase)
            all_gather_weights(g, next, &nodes, &waits);
        while (node < next)
            graph_add(g, *node++);
    }
}
