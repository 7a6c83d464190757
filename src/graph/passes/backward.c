/* Reverse-mode autodiff: appends the backward pass, by the gradient rule of each op in graph/op_info.c. A value with
 * several readers sums their contributions in the reverse of their order. */
#include "graph/formula.h"
#include "graph/op_info.h"
#include "graph/ops.h"
#include "graph/passes/passes.h"

/* The fused loss computes its own gradients while each chunk of logits is in memory, so none is computed twice. */
static void seed_head(Backward *b, Node *loss, Value scale)
{
    loss->in[HEAD_SCALE] = scale;
    for (int i = HEAD_HIDDEN; i <= HEAD_BIAS; i++)
        if (b->requires_grad[loss->in[i].id])
            b->gradients[loss->in[i].id] = loss->out[HEAD_DHIDDEN + i] = value_like(b->g, loss->in[i]);
}

static OpenHook *open_hook_at(OpenHook *open_hooks, Value value)
{
    for (Hook hook = 0; open_hooks && hook < HOOK_COUNT; hook++)
        if (open_hooks[hook].value.id == value.id)
            return &open_hooks[hook];
    return NULL;
}

/* Called once every reader has contributed. */
static void seed_hook(Backward *b, OpenHook *opened)
{
    Value *sum = &b->gradients[opened->value.id];
    opened->seed = graph_value(b->g, shape_of(b->g, opened->value), HOME_HOST);
    opened->gradient = graph_value(b->g, shape_of(b->g, opened->value), HOME_HOST);
    *sum =
        graph_add(b->g, (Node){OP_ADD, .in = {opened->seed, *sum}, .out = {opened->gradient}, .attributes.scale = 1});
}

static Value accumulate_gradient(Graph *g, Value gradient, int64_t param, BackwardOptions options)
{
    if (!options.totals)
        return present(options.first) ? accumulate(g, gradient, options.first) : gradient;
    Value total = options.totals[param];
    return graph_add(g, (Node){OP_ADD, .in = {gradient, total}, .out = {total}, .attributes.scale = 1});
}

/* Marks what needs a gradient, and gives each value the first node that reads it: the last to add to its gradient. */
static void trace_forward(Backward *b, const BackwardOptions *options, int64_t *first_reader)
{
    const Graph *g = b->g;
    for (int64_t p = 0; p < g->params.count; p++)
        b->requires_grad[g->param_values.items[p].id] = !g->params.items[p].frozen && !options->skips_params;
    for (int64_t n = 0; n < g->nodes.count; n++) {
        const Node *node = &g->nodes.items[n];
        bool requires_grad = open_hook_at(options->open_hooks, node->out[0]) != NULL;
        for (int i = 0; i < OP_MAX_INPUTS; i++)
            requires_grad |= b->requires_grad[node->in[i].id];
        for (int i = 0; i < OP_MAX_OUTPUTS; i++)
            b->requires_grad[node->out[i].id] = requires_grad && present(node->out[i]) && !op_stops_gradient(node);
    }
    for (int64_t n = g->nodes.count - 1; n >= 0; n--)
        for (int i = 0; i < OP_MAX_INPUTS; i++)
            first_reader[g->nodes.items[n].in[i].id] = n;
}

Value *graph_backward(Graph *g, Value totals, BackwardOptions options)
{
    AUTO_FREE bool *requires_grad = NEW_ARRAY(bool, g->values.count);
    AUTO_FREE Value *gradients = NEW_ARRAY(Value, g->values.count);
    AUTO_FREE Value *whole_softmax = NEW_ARRAY(Value, g->values.count);
    AUTO_FREE int64_t *first_reader = NEW_ARRAY(int64_t, g->values.count);
    Backward b = {g, requires_grad, gradients, whole_softmax};
    trace_forward(&b, &options, first_reader);

    int64_t last = g->nodes.count - 1;
    g->pass = PASS_BACKWARD;
    assert(present(totals) ? g->nodes.items[last].out[0].id == totals.id : options.open_hooks != NULL);
    if (g->nodes.items[last].kind == NODE_HEAD_LOSS)
        seed_head(&b, &g->nodes.items[last], options.scale);
    else if (present(totals))
        gradients[totals.id] =
            times(g, options.scale, row_constant(g, (float[STAT_COUNT]){[STAT_LOSS] = 1}, STAT_COUNT));

    Value *results = NEW_ARRAY(Value, g->params.count);
    for (int64_t n = last; n >= 0; n--) {
        Node node = g->nodes.items[n]; /* a copy: rules grow the list */
        g->layer = node.layer;
        if (open_hook_at(options.open_hooks, node.out[0]))
            seed_hook(&b, open_hook_at(options.open_hooks, node.out[0]));
        if (requires_grad[node.out[0].id] && present(gradients[node.out[0].id]))
            op_info(node.kind)->gradient(&b, &node, gradients[node.out[0].id]);

        /* A gradient joins its total as soon as it is whole, so that its memory is soon free again. */
        for (int i = 0; i < OP_MAX_INPUTS; i++) {
            Value input = node.in[i];
            if (requires_grad[input.id] && present(gradients[input.id]) && info_of(g, input)->home == HOME_PARAM &&
                first_reader[input.id] == n) {
                int64_t param = info_of(g, input)->index;
                results[param] = accumulate_gradient(g, gradients[input.id], param, options);
            }
        }
    }
    return results;
}
