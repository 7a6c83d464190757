/* The decoding cache, derived from a model's ordinary graph. */
#include "graph/passes.h"

/* Nothing of another extent is ever made from the new tokens, so a node's result tells which side it is on. */
static bool makes_rows_of(const Graph *g, const Node *node, Extent tokens)
{
    return shape_of(g, node->out[0]).rows.extent == tokens;
}

/* Stores the new tokens' rows, and returns those of all tokens so far. */
static Value remember(Graph *g, Value rows, Value slots, Extent cached)
{
    Value cache = graph_value(g, shape_over(g, cached, shape_of(g, rows).cols, shape_of(g, rows).type), HOME_CARRIED);
    return graph_add(g, (Node){OP_SCATTER, .in = {rows, slots}, .out = {cache}});
}

CacheInputs graph_cache(Graph *g, Extent examples, Extent tokens, int length)
{
    CacheInputs inputs = {.cached = graph_tokens(g, examples, length, false)};
    inputs.slots = graph_value(g, shape_over(g, tokens, 1, TYPE_I32), HOME_HOST);
    inputs.positions = graph_value(g, shape_over(g, examples, 1, TYPE_I32), HOME_HOST);

    AUTO_FREE Nodes nodes = graph_take_nodes(g);
    g->phase = PHASE_PROMPT;
    for (int64_t n = 0; n < nodes.count; n++)
        if (!makes_rows_of(g, &nodes.items[n], tokens))
            graph_add(g, nodes.items[n]);

    g->phase = PHASE_TOKEN;
    for (int64_t n = 0; n < nodes.count; n++) {
        Node node = nodes.items[n];
        if (!makes_rows_of(g, &node, tokens))
            continue;
        if (node.kind == OP_ATTENTION && shape_of(g, node.in[ATTENTION_K]).rows.extent == tokens) {
            assert(node.attributes.attention.causal); /* which also hides the slots not yet filled */
            node.in[ATTENTION_K] = remember(g, node.in[ATTENTION_K], inputs.slots, inputs.cached);
            node.in[ATTENTION_V] = remember(g, node.in[ATTENTION_V], inputs.slots, inputs.cached);
            node.in[ATTENTION_K_OFFSETS] = g->extents.items[inputs.cached].offsets;
            node.in[ATTENTION_Q_STARTS] = inputs.positions;
            node.attributes.attention.max_keys = length;
        }
        graph_add(g, node);
    }
    return inputs;
}
