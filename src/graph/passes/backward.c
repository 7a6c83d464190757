/* The backward pass, derived from the forward one by a rule for each op.
 *
 * A value with several readers gathers their contributions in the reverse of their order. Where an op takes an addend,
 * the sum so far goes in there, and the planner then does it in place. */
#include "graph/collectives.h"
#include "graph/formula.h"
#include "graph/formula_rules.h"
#include "graph/ops.h"
#include "graph/passes/passes.h"

typedef struct {
    Graph *g;
    bool *wanted;     /* by forward value: it depends on a parameter that trains */
    Value *gradients; /* by forward value: the contributions so far */
    Value *completed; /* by forward value: for attention's results that became a prior, those of the whole softmax */
    Probe *probes;    /* or NULL */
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

static void add_to_bias(Backward *b, Value bias, Value dy)
{
    if (b->wanted[bias.id])
        b->gradients[bias.id] =
            graph_add(b->g, (Node){OP_COLUMN_SUMS, .in = {dy, b->gradients[bias.id]}, .out = {value_like(b->g, bias)}});
}

static void add_bias_rule(Backward *b, const Node *node, Value dy)
{
    add_to_bias(b, node->in[1], dy);
    contribute(b, node->in[0], dy);
}

static void gather_rule(Backward *b, const Node *node, Value dy)
{
    Value table = node->in[0], ids = node->in[1];
    b->gradients[table.id] = graph_add(b->g, (Node){OP_EMBEDDING_GRAD, .in = {dy, ids, b->gradients[table.id]},
                                                    .out = {value_like(b->g, table)}, .attributes = node->attributes});
}

static void segment_sums_rule(Backward *b, const Node *node, Value dy)
{
    contribute(b, node->in[0], embedding(b->g, dy, node->in[1]));
}

static void linear_rule(Backward *b, const Node *node, Value dy)
{
    Value x = node->in[0], weight = node->in[1], addend = node->in[2];
    bool out_in = node->attributes.matmul.transpose_b;
    assert(!node->attributes.matmul.transpose_a);
    contribute(b, addend, dy);
    add_to_bias(b, node->in[3], dy);
    /* The weight's first: x may then be dead, and its memory free for dx. */
    Value *dweight = &b->gradients[weight.id], *dx = &b->gradients[x.id];
    if (b->wanted[weight.id])
        *dweight =
            matmul(b->g, out_in ? dy : x, out_in ? x : dy, (MatmulOptions){.transpose_a = true, .addend = *dweight});
    if (b->wanted[x.id])
        *dx = matmul(b->g, dy, weight, (MatmulOptions){.transpose_b = !out_in, .addend = *dx});
}

static void norm_rule(Backward *b, const Node *node, Value dy)
{
    Value x = node->in[0], weight = node->in[1], stats = node->out[1];
    add_to_bias(b, node->in[2], dy);
    Value dx = value_like(b->g, x);
    Value dweight = b->wanted[weight.id] ? value_like(b->g, weight) : NO_VALUE;
    OpKind kind = node->kind == OP_RMS_NORM ? OP_RMS_NORM_GRAD : OP_LAYER_NORM_GRAD;
    b->gradients[x.id] =
        graph_add(b->g, (Node){kind, .in = {dy, x, weight, stats, b->gradients[x.id]}, .out = {dx, dweight}});
    contribute(b, weight, dweight);
}

static void rotary_rule(Backward *b, const Node *node, Value dy)
{
    Node back = {OP_ROTARY, .in = {dy, node->in[1]}, .out = {value_like(b->g, dy)}, .attributes = node->attributes};
    back.attributes.rotary.back = true;
    contribute(b, node->in[0], graph_add(b->g, back));
}

static void split_rule(Backward *b, const Node *node, Value dy)
{
    Node join = {NODE_CONCAT, .in = {dy}, .out = {value_like(b->g, node->in[0])}};
    for (int i = 1; i < OP_MAX_OUTPUTS && present(node->out[i]); i++)
        join.in[i] = b->gradients[node->out[i].id];
    contribute(b, node->in[0], graph_add(b->g, join));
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
    gradient.pass = PASS_BACKWARD;
    gradient.in[ATTENTION_D_OUT] = dy;
    gradient.in[ATTENTION_D_LSE] = b->gradients[node->out[1].id];
    /* The keys behind a prior are under the same softmax, so their gradient starts from the same results. */
    for (int i = 0; i < 2; i++) {
        Value prior = node->in[ATTENTION_OUT + i], own = node->out[i];
        Value whole = present(b->completed[own.id]) ? b->completed[own.id] : own;
        gradient.in[ATTENTION_OUT + i] = whole;
        if (present(prior)) {
            b->completed[prior.id] = whole;
            b->gradients[prior.id] = b->gradients[own.id];
        }
    }
    Value bias = b->wanted[node->in[ATTENTION_BIAS].id] ? node->in[ATTENTION_BIAS] : NO_VALUE;
    Value operands[] = {node->in[ATTENTION_Q], node->in[ATTENTION_K], node->in[ATTENTION_V], bias};
    add_gradient_node(b, gradient, operands, COUNT_OF(operands));
}

static void formula_rule(Backward *b, const Node *node, Value dy)
{
    for (int i = 0; i < 2; i++)
        if (b->wanted[node->in[i].id])
            contribute(b, node->in[i], formula_gradient(b->g, node, i, dy));
}

static void fan_out_rule(Backward *b, const Node *node, Value dy)
{
    contribute(b, node->in[0], all_reduce(b->g, dy, AXIS_TENSOR));
}

static void sum_rule(Backward *b, const Node *node, Value dy)
{
    contribute(b, node->in[0], dy);
}

static void (*const rules[NODE_KIND_COUNT])(Backward *, const Node *, Value dy) = {
    [OP_ADD] = add_rule,
    [OP_ADD_BIAS] = add_bias_rule,
    [OP_EMBEDDING] = gather_rule,
    [OP_EMBEDDING_GRAD] = segment_sums_rule,
    [OP_MATMUL] = linear_rule,
    [OP_RMS_NORM] = norm_rule,
    [OP_LAYER_NORM] = norm_rule,
    [OP_ROTARY] = rotary_rule,
    [OP_ACTIVATION] = activation_rule,
    [OP_ATTENTION] = attention_rule,
    [OP_MAP] = formula_rule,
    [OP_REDUCE_ROWS] = formula_rule,
    [OP_COLUMN_SUMS] = formula_rule,
    [NODE_SPLIT] = split_rule,
    [NODE_COPY_TO_TP] = fan_out_rule,
    [NODE_ALL_REDUCE] = sum_rule,
};

/* A head's loss makes its own gradients while each chunk of logits is at hand, so that none is computed twice. */
static void seed_head(Backward *b, Node *loss, Value scale)
{
    loss->in[HEAD_SCALE] = scale;
    for (int i = HEAD_HIDDEN; i <= HEAD_BIAS; i++)
        if (b->wanted[loss->in[i].id])
            b->gradients[loss->in[i].id] = loss->out[1 + i] = value_like(b->g, loss->in[i]);
}

static Probe *probe_at(const Backward *b, Value value)
{
    for (Hook hook = 0; b->probes && hook < HOOK_COUNT; hook++)
        if (b->probes[hook].value.id == value.id)
            return &b->probes[hook];
    return NULL;
}

/* Once every reader has contributed. */
static void seed_probe(Backward *b, Probe *probe)
{
    Value *sum = &b->gradients[probe->value.id];
    probe->seed = graph_value(b->g, shape_of(b->g, probe->value), HOME_HOST);
    probe->gradient = graph_value(b->g, shape_of(b->g, probe->value), HOME_HOST);
    *sum = graph_add(b->g, (Node){OP_ADD, .in = {probe->seed, *sum}, .out = {probe->gradient}, .attributes.scale = 1});
}

static Value join_total(Graph *g, Value gradient, int64_t param, BackwardOptions options)
{
    if (!options.totals)
        return present(options.first) ? accumulate(g, gradient, options.first) : gradient;
    Value total = options.totals[param];
    return graph_add(g, (Node){OP_ADD, .in = {gradient, total}, .out = {total}, .attributes.scale = 1});
}

/* Marks what needs a gradient, and gives each value the first node that reads it: the last to add to its gradient. */
static void trace_forward(Backward *b, int64_t *first_reader)
{
    const Graph *g = b->g;
    for (int64_t p = 0; p < g->params.count; p++)
        b->wanted[g->param_values.items[p].id] = !g->params.items[p].frozen;
    for (int64_t n = 0; n < g->nodes.count; n++) {
        const Node *node = &g->nodes.items[n];
        bool wanted = probe_at(b, node->out[0]) != NULL;
        for (int i = 0; i < OP_MAX_INPUTS; i++)
            wanted |= b->wanted[node->in[i].id];
        for (int i = 0; i < OP_MAX_OUTPUTS; i++)
            b->wanted[node->out[i].id] = wanted && present(node->out[i]) && formula_passes_gradient(node);
    }
    for (int64_t n = g->nodes.count - 1; n >= 0; n--)
        for (int i = 0; i < OP_MAX_INPUTS; i++)
            first_reader[g->nodes.items[n].in[i].id] = n;
}

Value *graph_backward(Graph *g, Value totals, BackwardOptions options)
{
    AUTO_FREE bool *wanted = NEW_ARRAY(bool, g->values.count);
    AUTO_FREE Value *gradients = NEW_ARRAY(Value, g->values.count);
    AUTO_FREE Value *completed = NEW_ARRAY(Value, g->values.count);
    AUTO_FREE int64_t *first_reader = NEW_ARRAY(int64_t, g->values.count);
    Backward b = {g, wanted, gradients, completed, options.probes};
    trace_forward(&b, first_reader);

    int64_t last = g->nodes.count - 1;
    g->pass = PASS_BACKWARD;
    assert(present(totals) ? g->nodes.items[last].out[0].id == totals.id : options.probes != NULL);
    if (g->nodes.items[last].kind == NODE_HEAD_LOSS)
        seed_head(&b, &g->nodes.items[last], options.scale);
    else if (present(totals))
        gradients[totals.id] =
            times(g, options.scale, row_constant(g, (float[STAT_COUNT]){[STAT_LOSS] = 1}, STAT_COUNT));

    Value *results = NEW_ARRAY(Value, g->params.count);
    for (int64_t n = last; n >= 0; n--) {
        Node node = g->nodes.items[n]; /* a copy: rules grow the list */
        g->layer = node.layer;
        if (probe_at(&b, node.out[0]))
            seed_probe(&b, probe_at(&b, node.out[0]));
        if (wanted[node.out[0].id] && present(gradients[node.out[0].id]))
            rules[node.kind](&b, &node, gradients[node.out[0].id]);

        /* A gradient joins its total as soon as it is whole, so that its memory is soon free again. */
        for (int i = 0; i < OP_MAX_INPUTS; i++) {
            Value input = node.in[i];
            if (wanted[input.id] && present(gradients[input.id]) && info_of(g, input)->home == HOME_PARAM &&
                first_reader[input.id] == n) {
                int64_t param = info_of(g, input)->index;
                results[param] = join_total(g, gradients[input.id], param, options);
            }
        }
    }
    return results;
}
