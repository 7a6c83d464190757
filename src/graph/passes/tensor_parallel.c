/* Tensor parallelism (Shoeybi et al., 2019), derived from the splits that parameters declare.
 *
 * Ops tie their operands' sides together: a matmul's N is a side of its weight, and a bias is as wide as what it is
 * added to. Tied sides form one dimension (a union-find set), which is split if any parameter on it says so; adapters
 * and biases follow by themselves. A matmul with a split N takes its input through NODE_COPY_TO_TP, and one with a
 * split K is followed by an all-reduce. A result that the host reads, such as a decoder's logits, is all-gathered. */
#include "graph/collectives.h"
#include "graph/op_info.h"
#include "graph/ops.h"
#include "graph/passes/passes.h"

typedef struct {
    int tied_to; /* the union-find parent; the root holds the fields below */
    bool split;
    int heads;          /* if attention runs along it: its key/value heads, each whole on one rank with its queries */
    int64_t group_size; /* if a NODE_SPLIT divides it into groups, each of which is split alike */
} Side;

typedef struct {
    Graph *g;
    Side *sides;     /* two for each value: its columns and its rows */
    Value *copies;   /* by value */
    int64_t *widths; /* by value: the global width */
} TensorParallel;

static int side_of(Value value, TpSplit which)
{
    return 2 * value.id + (which == TP_ROWS);
}

static Side *dimension(const TensorParallel *tp, int side)
{
    while (tp->sides[side].tied_to != side)
        side = tp->sides[side].tied_to = tp->sides[tp->sides[side].tied_to].tied_to;
    return &tp->sides[side];
}

static Side *columns(const TensorParallel *tp, Value value)
{
    return dimension(tp, side_of(value, TP_COLS));
}

static void tie(const TensorParallel *tp, int side, Value other)
{
    if (present(other))
        columns(tp, other)->tied_to = dimension(tp, side)->tied_to;
}

static int weight_side(const Node *node, bool along_k)
{
    return side_of(node->in[MATMUL_B], node->attributes.matmul.transpose_b == along_k ? TP_COLS : TP_ROWS);
}

static void tie_operands(const TensorParallel *tp, const Node *node)
{
    const OpInfo *info = op_info(node->kind);
    int result = side_of(node->out[0], TP_COLS);
    switch (info->tensor_parallel) {
    case TP_RULE_REPLICATED:
        break;
    case TP_RULE_COLUMNWISE:
    case TP_RULE_ROTARY:
    case TP_RULE_ATTENTION:
    case TP_RULE_EMBEDDING:
        for (int i = 0; i < OP_MAX_INPUTS; i++)
            tie(tp, result, info->in[i] == AS_INDEX ? NO_VALUE : node->in[i]);
        for (int o = 1; o < OP_MAX_OUTPUTS; o++)
            tie(tp, result, node->out[o]);
        break;
    case TP_RULE_NORM:
        if (node->head_dim) {
            tie(tp, result, node->in[NORM_X]);
            tie(tp, result, node->out[NORM_STATS]);
        }
        break;
    case TP_RULE_MATMUL:
        tie(tp, weight_side(node, true), node->in[MATMUL_A]);
        tie(tp, weight_side(node, false), info_of(tp->g, node->out[0])->home == HOME_HOST ? NO_VALUE : node->out[0]);
        tie(tp, weight_side(node, false), node->in[MATMUL_BIAS]);
        tie(tp, result, node->in[MATMUL_ADDEND]);
        break;
    case TP_RULE_HEAD_LOSS:
        tie(tp, side_of(node->in[HEAD_WEIGHT], TP_ROWS), node->in[HEAD_BIAS]);
        break;
    }
}

static void find_dimensions(const TensorParallel *tp)
{
    const Graph *g = tp->g;
    const Node *nodes = g->nodes.items, *end = nodes + g->nodes.count;
    for (int side = 0; side < 2 * g->values.count; side++)
        tp->sides[side].tied_to = side;
    for (const Node *node = nodes; node < end; node++)
        tie_operands(tp, node);
    for (const Node *node = nodes; node < end; node++) {
        if (node->kind == OP_ATTENTION)
            columns(tp, node->out[0])->heads = node->attributes.attention.heads / node->attributes.attention.group;
        if (node->kind == NODE_SPLIT)
            columns(tp, node->out[0])->group_size = shape_of(g, node->out[0]).cols;
    }
    /* A dimension with fewer units than ranks stays replicated. */
    for (int64_t p = 0; p < g->params.count; p++) {
        const Param *param = &g->params.items[p];
        Side *side = dimension(tp, side_of(g->param_values.items[p], param->tp));
        int64_t units = side->heads ? side->heads : param->tp == TP_ROWS ? param->rows : param->cols;
        side->split |= param->tp != TP_REPLICATED && units >= g->grid.size[AXIS_TENSOR];
    }
}

static int groups_in(const Side *side, int64_t size)
{
    return side->group_size ? (int)max64(size / side->group_size, 1) : 1;
}

/* Of each group. */
static Division division_of(const TensorParallel *tp, const Side *side, int64_t size)
{
    size /= groups_in(side, size);
    return (Division){size, side->heads ? size / side->heads : 1, .parts = tp->g->grid.size[AXIS_TENSOR]};
}

static Range local_range(const TensorParallel *tp, const Side *side, int64_t size)
{
    return side->split ? division_part(division_of(tp, side, size), tp->g->grid.index[AXIS_TENSOR]) : (Range){0, size};
}

static void shrink_to_local_shapes(const TensorParallel *tp)
{
    Graph *g = tp->g;
    for (int v = 1; v < g->values.count; v++) {
        const Side *side = columns(tp, (Value){v});
        int64_t width = tp->widths[v] = g->values.items[v].shape.cols;
        if (side->split)
            g->values.items[v].shape.cols = groups_in(side, width) * local_range(tp, side, width).count;
    }
    for (int64_t p = 0; p < g->params.count; p++) {
        Param *param = &g->params.items[p];
        Value value = g->param_values.items[p];
        param->tp = columns(tp, value)->split                       ? TP_COLS
                    : dimension(tp, side_of(value, TP_ROWS))->split ? TP_ROWS
                                                                    : TP_REPLICATED;
        const Side *side = dimension(tp, side_of(value, param->tp));
        int64_t size = param->tp == TP_ROWS ? param->rows : param->cols;
        param->tp_groups = groups_in(side, size);
        param->tp_unit = division_of(tp, side, size).unit;
        info_of(g, value)->shape.rows = shape_fixed(param_shard(param, g->grid).rows, 1, TYPE_F32).rows;
    }
}

/* Once for each value, so that its readers' gradients are summed before a single all-reduce. */
static Value copy_to_tp(const TensorParallel *tp, Value x)
{
    if (!present(tp->copies[x.id]))
        tp->copies[x.id] = graph_add(tp->g, (Node){NODE_COPY_TO_TP, .in = {x}});
    return tp->copies[x.id];
}

/* For a node that gives each rank only a partial sum of the result. */
static void add_with_all_reduce(Graph *g, Node node, Value addend)
{
    Value result = node.out[0];
    node.out[0] = value_like(g, result);
    Value sum = all_reduce(g, graph_add(g, node), AXIS_TENSOR);
    if (present(addend))
        add(g, addend, sum);
    g->nodes.items[g->nodes.count - 1].out[0] = result;
}

static void add_with_all_gather(Graph *g, Node node, Division columns)
{
    Value whole = node.out[0];
    Collective collective = {AXIS_TENSOR, columns, .of_columns = true};
    node.out[0] = own_columns(g, whole, collective);
    graph_add(g, start_all_gather(g, graph_add(g, node), whole, collective));
}

static const Param *split_by_rows(const Graph *g, Value table)
{
    const ValueInfo *info = info_of(g, table);
    const Param *param = info->home == HOME_PARAM ? &g->params.items[info->index] : NULL;
    return param && param->tp == TP_ROWS ? param : NULL;
}

static void add_local_node(const TensorParallel *tp, Node node)
{
    Graph *g = tp->g;
    const Side *side = columns(tp, node.out[0]);
    const Param *table;
    switch (op_info(node.kind)->tensor_parallel) {
    case TP_RULE_REPLICATED:
        assert(side->split || !columns(tp, node.in[0])->split);
        break;
    case TP_RULE_COLUMNWISE:
        node.attributes.dropout.first = local_range(tp, side, tp->widths[node.out[0].id]).first;
        break;
    case TP_RULE_ROTARY:
        node.attributes.rotary.heads = (int)local_range(tp, side, node.attributes.rotary.heads).count;
        break;
    case TP_RULE_ATTENTION:
        node.attributes.dropout.first = local_range(tp, side, node.attributes.attention.heads).first;
        node.attributes.attention.heads = (int)local_range(tp, side, node.attributes.attention.heads).count;
        break;
    case TP_RULE_NORM:
        assert(side->split || !columns(tp, node.in[NORM_X])->split);
        if (side->split) /* a rank's heads give only a part of the weight's gradient */
            node.in[NORM_WEIGHT] = copy_to_tp(tp, node.in[NORM_WEIGHT]);
        break;
    case TP_RULE_MATMUL:
        if (dimension(tp, weight_side(&node, true))->split) {
            Value addend = node.in[MATMUL_ADDEND];
            node.in[MATMUL_ADDEND] = NO_VALUE;
            add_with_all_reduce(g, node, addend);
            return;
        }
        side = dimension(tp, weight_side(&node, false));
        if (side->split && info_of(g, node.out[0])->home == HOME_HOST) {
            add_with_all_gather(g, node, division_of(tp, side, tp->widths[node.out[0].id]));
            return;
        }
        if (side->split)
            node.in[MATMUL_A] = copy_to_tp(tp, node.in[MATMUL_A]);
        break;
    case TP_RULE_EMBEDDING:
        if ((table = split_by_rows(g, node.in[EMBEDDING_TABLE]))) {
            node.attributes.first_id = param_shard(table, g->grid).tp_range.first;
            add_with_all_reduce(g, node, NO_VALUE);
            return;
        }
        break;
    case TP_RULE_HEAD_LOSS:
        if ((table = split_by_rows(g, node.in[HEAD_WEIGHT]))) {
            node.in[HEAD_HIDDEN] = copy_to_tp(tp, node.in[HEAD_HIDDEN]);
            node.attributes.loss.first_id = (int32_t)param_shard(table, g->grid).tp_range.first;
            node.attributes.loss.vocabulary = (int32_t)table->rows;
        }
        break;
    }
    graph_add(g, node);
}

void graph_tensor_parallel(Graph *g, Grid grid)
{
    g->grid = grid;
    if (grid.size[AXIS_TENSOR] == 1)
        return;
    AUTO_FREE Side *sides = NEW_ARRAY(Side, 2 * g->values.count);
    AUTO_FREE Value *copies = NEW_ARRAY(Value, g->values.count);
    AUTO_FREE int64_t *widths = NEW_ARRAY(int64_t, g->values.count);
    const TensorParallel tp = {g, sides, copies, widths};
    find_dimensions(&tp);
    shrink_to_local_shapes(&tp);
    AUTO_FREE Nodes nodes = graph_take_nodes(g);
    for (const Node *node = nodes.items; node < nodes.items + nodes.count; node++) {
        graph_follow(g, node);
        add_local_node(&tp, *node);
    }
}
