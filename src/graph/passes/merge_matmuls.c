/* One matmul for q, k and v, or for the two halves of a gated feed-forward layer. The input is then read once, and its
 * gradient written once instead of being added up in fp32. */
#include "graph/ops.h"
#include "graph/passes/passes.h"

typedef struct {
    const Node *last;
    int count;
} Readers;

static bool is_trained_weight(const Graph *g, Value value)
{
    return info_of(g, value)->home == HOME_PARAM && !g->params.items[info_of(g, value)->index].frozen;
}

/* These take a range of a wider matrix's columns, and their gradient rules fill one. */
static bool takes_columns(Readers readers)
{
    return readers.count == 1 && (readers.last->kind == OP_ATTENTION || readers.last->kind == OP_ROTARY ||
                                  readers.last->kind == OP_ACTIVATION);
}

static bool may_merge(const Graph *g, const Node *node, const Readers *readers)
{
    Value bias = node->in[MATMUL_BIAS];
    return node->kind == OP_MATMUL && node->attributes.matmul.transpose_b && !present(node->in[MATMUL_ADDEND]) &&
           is_trained_weight(g, node->in[MATMUL_B]) && (!present(bias) || is_trained_weight(g, bias)) &&
           info_of(g, node->out[0])->home == HOME_ARENA && takes_columns(readers[node->out[0].id]);
}

static bool are_siblings(const Node *a, const Node *b)
{
    return a->in[MATMUL_A].id == b->in[MATMUL_A].id && present(a->in[MATMUL_BIAS]) == present(b->in[MATMUL_BIAS]);
}

/* Of one operand of each matmul: weights end to end along their rows, or biases along their columns. */
static Value stack(Graph *g, Node *const *matmuls, int count, int operand, Shape shape)
{
    Node node = {NODE_STACK, .out = {graph_value(g, shape, HOME_ARENA)}};
    for (int i = 0; i < count; i++)
        node.in[i] = matmuls[i]->in[operand];
    return graph_add(g, node);
}

static void add_merged(Graph *g, Node *const *matmuls, int count)
{
    Node split = {.kind = NODE_SPLIT};
    int64_t width = 0;
    for (int i = 0; i < count; i++) {
        split.out[i] = matmuls[i]->out[0];
        width += shape_of(g, split.out[i]).cols;
    }
    Value x = matmuls[0]->in[MATMUL_A];
    Value weight = stack(g, matmuls, count, MATMUL_B, shape_fixed(width, shape_of(g, x).cols, TYPE_F32));
    MatmulOptions options = {.transpose_b = true};
    if (present(matmuls[0]->in[MATMUL_BIAS]))
        options.bias = stack(g, matmuls, count, MATMUL_BIAS, shape_fixed(1, width, TYPE_F32));
    split.in[0] = matmul(g, x, weight, options);
    graph_add(g, split);
}

void graph_merge_matmuls(Graph *g)
{
    AUTO_FREE Readers *readers = NEW_ARRAY(Readers, g->values.count);
    AUTO_FREE Nodes nodes = graph_take_nodes(g);
    AUTO_FREE bool *merged = NEW_ARRAY(bool, nodes.count);
    Node *end = nodes.items + nodes.count;
    for (const Node *node = nodes.items; node < end; node++)
        for (int i = 0; i < OP_MAX_INPUTS; i++)
            readers[node->in[i].id] = (Readers){node, readers[node->in[i].id].count + 1};

    for (Node *node = nodes.items; node < end; node++) {
        if (merged[node - nodes.items])
            continue;
        Node *siblings[OP_MAX_OUTPUTS] = {node};
        int count = 1;
        for (Node *later = may_merge(g, node, readers) ? node + 1 : end;
             later < end && later->layer == node->layer && count < OP_MAX_OUTPUTS; later++) {
            if (are_siblings(node, later) && may_merge(g, later, readers)) {
                siblings[count++] = later;
                merged[later - nodes.items] = true;
            }
        }
        graph_follow(g, node);
        if (count > 1)
            add_merged(g, siblings, count);
        else
            graph_add(g, *node);
    }
}
