/* The backward pass, derived from the forward one by a rule for each op.
 *
 * A value with several readers gathers their contributions in the reverse of their order. Where an op takes an addend,
 * the sum so far goes in there, and the planner then does it in place. */
#include "graph/ops.h"
#include "graph/passes.h"

typedef struct {
    Graph *g;
    bool *wanted;     /* by forward value: it depends on a parameter that trains */
    Value *gradients; /* by forward value: the contributions so far */
} Backward;

static void contribute(Backward *b, Value value, Value gradient)
{
    Value *sum = &b->gradients[value.id];
    if (b->wanted[value.id])
        *sum = present(*sum) ? add(b->g, *sum, gradient) : gradient;
}

static void add_rule(Backward *b, const Node *node, Value dy)
{
    Value x = node->in[0], addend = node->in[1], row_keys = node->in[2];
    contribute(b, addend, dy);
    if (!present(row_keys) && node->attributes.scale == 1)
        contribute(b, x, dy);
    else if (b->wanted[x.id])
        b->gradients[x.id] = graph_add(b->g, (Node){OP_ADD, .in = {dy, b->gradients[x.id], row_keys},
                                                    .out = {value_like(b->g, x)}, .attributes = node->attributes});
}

static void gather_rule(Backward *b, const Node *node, Value dy)
{
    Value table = node->in[0], ids = node->in[1];
    b->gradients[table.id] = graph_add(
        b->g, (Node){OP_GATHER_GRAD, .in = {dy, ids, b->gradients[table.id]}, .out = {value_like(b->g, table)}});
}

static void linear_rule(Backward *b, const Node *node, Value dy)
{
    Value x = node->in[0], weight = node->in[1], addend = node->in[2];
    assert(!node->attributes.matmul.transpose_a && node->attributes.matmul.transpose_b);
    contribute(b, addend, dy);
    /* The weight's first: x may then be dead, and its memory free for dx. */
    Value *dweight = &b->gradients[weight.id], *dx = &b->gradients[x.id];
    if (b->wanted[weight.id])
        *dweight = matmul(b->g, dy, x, (Product){.transpose_a = true, .addend = *dweight});
    if (b->wanted[x.id])
        *dx = matmul(b->g, dy, weight, (Product){.addend = *dx});
}

static void rms_norm_rule(Backward *b, const Node *node, Value dy)
{
    Value x = node->in[0], weight = node->in[1], inverse_rms = node->out[1];
    Value dx = value_like(b->g, x);
    Value dweight = value_like(b->g, weight);
    b->gradients[x.id] = graph_add(
        b->g, (Node){OP_RMS_NORM_GRAD, .in = {dy, x, weight, inverse_rms, b->gradients[x.id]}, .out = {dx, dweight}});
    contribute(b, weight, dweight);
}

/* Adds `gradient`, a node whose outputs are the gradients of `operands`, in order. */
static void add_gradient_node(Backward *b, Node gradient, const Value *operands, int count)
{
    for (int i = 0; i < count; i++)
        gradient.out[i] = present(operands[i]) ? value_like(b->g, operands[i]) : NO_VALUE;
    graph_add(b->g, gradient);
    for (int i = 0; i < count; i++)
        contribute(b, operands[i], gradient.out[i]);
}

static void activation_rule(Backward *b, const Node *node, Value dy)
{
    Node gradient = {OP_ACTIVATION_GRAD, .in = {dy, node->in[0], node->in[1], node->in[2]},
                     .attributes = node->attributes};
    add_gradient_node(b, gradient, node->in, 2);
}

static void attention_rule(Backward *b, const Node *node, Value dy)
{
    Node gradient = *node;
    gradient.kind = OP_ATTENTION_GRAD;
    gradient.in[ATTENTION_OUT] = node->out[0];
    gradient.in[ATTENTION_LSE] = node->out[1];
    gradient.in[ATTENTION_D_OUT] = dy;
    gradient.in[ATTENTION_D_LSE] = b->gradients[node->out[1].id];
    Value operands[] = {node->in[ATTENTION_Q], node->in[ATTENTION_K], node->in[ATTENTION_V], node->in[ATTENTION_BIAS]};
    add_gradient_node(b, gradient, operands, COUNT_OF(operands));
}

static void (*const rules[NODE_KIND_COUNT])(Backward *, const Node *, Value dy) = {
    [OP_ADD] = add_rule,           [OP_GATHER] = gather_rule,         [OP_MATMUL] = linear_rule,
    [OP_RMS_NORM] = rms_norm_rule, [OP_ACTIVATION] = activation_rule, [OP_ATTENTION] = attention_rule,
};

/* The loss makes its own gradients while each chunk of logits is at hand, so that none is computed twice. */
static void seed(Backward *b, Node *loss, Value scale)
{
    assert(loss->kind == NODE_HEAD_LOSS);
    loss->in[3] = scale;
    for (int i = 0; i < 2; i++)
        if (b->wanted[loss->in[i].id])
            b->gradients[loss->in[i].id] = loss->out[1 + i] = value_like(b->g, loss->in[i]);
}

/* Marks what needs a gradient, and gives each value the first node that reads it: the last to add to its gradient. */
static void trace_forward(Backward *b, int64_t *first_reader)
{
    const Graph *g = b->g;
    for (int64_t p = 0; p < g->params.count; p++)
        b->wanted[g->param_values.items[p].id] = !g->params.items[p].frozen;
    for (int64_t n = 0; n < g->nodes.count; n++) {
        const Node *node = &g->nodes.items[n];
        bool wanted = false;
        for (int i = 0; i < OP_MAX_INPUTS; i++)
            wanted |= b->wanted[node->in[i].id];
        for (int i = 0; i < OP_MAX_OUTPUTS; i++)
            b->wanted[node->out[i].id] = wanted && present(node->out[i]);
    }
    for (int64_t n = g->nodes.count - 1; n >= 0; n--)
        for (int i = 0; i < OP_MAX_INPUTS; i++)
            first_reader[g->nodes.items[n].in[i].id] = n;
}

Value *graph_backward(Graph *g, Value totals, BackwardOptions options)
{
    AUTO_FREE bool *wanted = NEW_ARRAY(bool, g->values.count);
    AUTO_FREE Value *gradients = NEW_ARRAY(Value, g->values.count);
    AUTO_FREE int64_t *first_reader = NEW_ARRAY(int64_t, g->values.count);
    Backward b = {g, wanted, gradients};
    trace_forward(&b, first_reader);

    int64_t last = g->nodes.count - 1;
    assert(g->nodes.items[last].out[0].id == totals.id);
    seed(&b, &g->nodes.items[last], options.scale);

    Value *results = NEW_ARRAY(Value, g->params.count);
    for (int64_t n = last; n >= 0; n--) {
        Node node = g->nodes.items[n]; /* a copy: rules grow the list */
        if (wanted[node.out[0].id] && present(gradients[node.out[0].id]))
            rules[node.kind](&b, &node, gradients[node.out[0].id]);

        /* A gradient joins its total as soon as it is whole, so that its memory is soon free again. */
        for (int i = 0; i < OP_MAX_INPUTS; i++) {
            Value input = node.in[i];
            if (wanted[input.id] && info_of(g, input)->home == HOME_PARAM && first_reader[input.id] == n) {
                Value whole = gradients[input.id];
                whole = present(options.first) ? accumulate(g, whole, options.first) : whole;
                results[info_of(g, input)->index] = whole;
            }
        }
    }
    return results;
}
