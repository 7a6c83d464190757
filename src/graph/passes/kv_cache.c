#include "graph/passes/passes.h"

#include "graph/ops.h"

static bool lies_over(const Graph *g, Value value, Extent extent)
{
    return shape_of(g, value).rows.extent == extent;
}

/* For each node, whether it depends on `tokens`. */
static bool *find_dependents(const Graph *g, Extent tokens)
{
    bool *nodes = NEW_ARRAY(bool, g->nodes.count);
    AUTO_FREE bool *values = NEW_ARRAY(bool, g->values.count);
    for (int64_t n = 0; n < g->nodes.count; n++) {
        const Node *node = &g->nodes.items[n];
        for (int i = 0; i < OP_MAX_INPUTS; i++)
            if (present(node->in[i]))
                nodes[n] |= lies_over(g, node->in[i], tokens) || values[graph_root(g, node->in[i]).id];
        for (int o = 0; o < OP_MAX_OUTPUTS; o++)
            if (present(node->out[o]))
                values[graph_root(g, node->out[o]).id] |= nodes[n];
    }
    return nodes;
}

static CacheInputs declare_inputs(Graph *g, CacheExtents extents)
{
    CacheInputs inputs = {0};
    inputs.slots = graph_value(g, shape_over(g, extents.tokens, 1, TYPE_I32), HOME_HOST);
    inputs.starts = graph_value(g, shape_over(g, extents.lanes, 1, TYPE_I32), HOME_HOST);
    inputs.copy_from = graph_value(g, shape_over(g, extents.copied, 1, TYPE_I32), HOME_HOST);
    inputs.copy_to = graph_value(g, shape_over(g, extents.copied, 1, TYPE_I32), HOME_HOST);
    if (extents.source) {
        inputs.source_slots = graph_value(g, shape_over(g, extents.source, 1, TYPE_I32), HOME_HOST);
        inputs.example_offsets =
            graph_value(g, shape_of(g, g->extents.items[extents.cached_sources].offsets), HOME_HOST);
    }
    return inputs;
}

static void scatter(Graph *g, Value rows, Value places, Value table)
{
    graph_add(g, (Node){OP_SCATTER, .in = {rows, places}, .out = {table}});
}

static bool is_self_attention(const Graph *g, const Node *node, Extent tokens)
{
    return node->kind == OP_ATTENTION && lies_over(g, node->in[ATTENTION_K], tokens);
}

static Value new_cache(Graph *g, Value rows, Extent cached)
{
    return graph_value(g, shape_over(g, cached, shape_of(g, rows).cols, shape_of(g, rows).type), HOME_CARRIED);
}

/* Stores the new tokens' keys and values, and attends to all those in the lane. */
static void attend_to_lane(Graph *g, Node node, const Value *caches, Extent cached, const CacheInputs *inputs)
{
    assert(node.attributes.attention.causal); /* which also hides the rows not yet filled */
    for (int i = ATTENTION_K; i <= ATTENTION_V; i++) {
        Value cache = caches[node.in[i].id];
        scatter(g, node.in[i], inputs->slots, cache);
        node.in[i] = cache;
    }
    node.in[ATTENTION_K_OFFSETS] = g->extents.items[cached].offsets;
    node.in[ATTENTION_Q_STARTS] = inputs->starts;
    node.attributes.attention.max_keys = g->extents.items[cached].longest;
    graph_add(g, node);
}

/* Cross-attention: the beams of an example count as one sequence of queries, so its keys are stored and read once. */
static void attend_to_source(Graph *g, Node node, const Value *caches, CacheExtents extents, const CacheInputs *inputs)
{
    assert(!present(node.in[ATTENTION_BIAS]) && !node.attributes.attention.window); /* these go by position */
    int64_t examples = (shape_of(g, inputs->example_offsets).rows.capacity - 1) / 2;
    for (int i = ATTENTION_K; i <= ATTENTION_V; i++) {
        assert(info_of(g, node.in[i])->home == HOME_ARENA); /* a node's result, which PHASE_SOURCE has cached */
        node.in[i] = caches[node.in[i].id];
    }
    node.in[ATTENTION_Q_OFFSETS] = inputs->example_offsets;
    node.in[ATTENTION_K_OFFSETS] = g->extents.items[extents.cached_sources].offsets;
    node.attributes.attention.max_queries *= (int)(g->extents.items[extents.lanes].capacity / examples);
    graph_add(g, node);
}

CacheInputs graph_kv_cache(Graph *g, CacheExtents extents)
{
    AUTO_FREE bool *depends = find_dependents(g, extents.tokens);
    AUTO_FREE Value *caches = NEW_ARRAY(Value, g->values.count);
    AUTO_FREE Nodes nodes = graph_take_nodes(g);
    CacheInputs inputs = declare_inputs(g, extents);
    for (int64_t n = 0; n < nodes.count; n++) {
        const Node *node = &nodes.items[n];
        for (int i = ATTENTION_K; i <= ATTENTION_V && depends[n] && node->kind == OP_ATTENTION; i++)
            caches[node->in[i].id] = new_cache(
                g, node->in[i], is_self_attention(g, node, extents.tokens) ? extents.cached : extents.cached_sources);
    }

    g->phase = PHASE_SOURCE;
    for (int64_t n = 0; n < nodes.count; n++) {
        if (depends[n])
            continue;
        Value result = graph_add(g, nodes.items[n]);
        if (present(caches[result.id]))
            scatter(g, result, inputs.source_slots, caches[result.id]);
    }

    g->phase = PHASE_COPY;
    for (const Node *node = nodes.items; node < nodes.items + nodes.count; node++) {
        for (int i = ATTENTION_K; i <= ATTENTION_V && is_self_attention(g, node, extents.tokens); i++) {
            Value cache = caches[node->in[i].id];
            scatter(g, embedding(g, cache, inputs.copy_from), inputs.copy_to, cache);
        }
    }

    g->phase = PHASE_TOKENS;
    for (int64_t n = 0; n < nodes.count; n++) {
        if (!depends[n])
            continue;
        if (is_self_attention(g, &nodes.items[n], extents.tokens))
            attend_to_lane(g, nodes.items[n], caches, extents.cached, &inputs);
        else if (nodes.items[n].kind == OP_ATTENTION)
            attend_to_source(g, nodes.items[n], caches, extents, &inputs);
        else
            graph_add(g, nodes.items[n]);
    }
    return inputs;
}
