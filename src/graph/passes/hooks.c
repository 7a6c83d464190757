#include "graph/passes/passes.h"

#include "graph/ops.h"

/* An extra node produces the hook's value, so that its readers stay unchanged, and the backward pass has a node to stop
 * at even if nothing before it trains. */
OpenHook graph_open_hook(Graph *g, Hook hook, HookInput hook_input)
{
    OpenHook opened = {.value = g->hooks[hook]};
    if (hook_input != HOOK_INPUT_NONE)
        opened.fed = graph_value(g, shape_of(g, opened.value), HOME_HOST);
    graph_keep(g, opened.value);

    AUTO_FREE Nodes nodes = graph_take_nodes(g);
    for (Node *node = nodes.items; node < nodes.items + nodes.count; node++) {
        graph_follow(g, node);
        if (node->out[0].id != opened.value.id) {
            graph_add(g, *node);
            continue;
        }
        node->out[0] = value_like(g, opened.value);
        Value made = graph_add(g, *node);
        Node sum = {OP_ADD, .in = {made, opened.fed}, .out = {opened.value}, .attributes.scale = 1};
        if (hook_input == HOOK_INPUT_REPLACES)
            sum = (Node){OP_ADD, .in = {opened.fed}, .out = {opened.value}, .attributes.scale = 1};
        graph_add(g, sum);
    }
    return opened;
}

void graph_prune(Graph *g, Value result)
{
    AUTO_FREE bool *needed = NEW_ARRAY(bool, g->values.count);
    AUTO_FREE Nodes nodes = graph_take_nodes(g);
    needed[result.id] = true;
    /* A node's other outputs are never needed without its first. */
    for (int64_t n = nodes.count - 1; n >= 0; n--)
        for (int i = 0; i < OP_MAX_INPUTS && needed[nodes.items[n].out[0].id]; i++)
            needed[nodes.items[n].in[i].id] = true;
    for (int64_t n = 0; n < nodes.count; n++)
        if (needed[nodes.items[n].out[0].id])
            ARRAY_PUSH(&g->nodes, nodes.items[n]);
}
