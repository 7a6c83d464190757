/* Tensor parallelism (Shoeybi et al., 2019), derived from the cuts that parameters declare.
 *
 * Ops tie the sides of their operands together: a product's columns are its weight's rows, a bias is as wide as what it
 * is added to. Sides that are tied form one dimension, and it is cut if any parameter on it says so, so adapters and
 * biases follow by themselves. A whole value fans out where it meets a cut dimension, and a product over one is summed.
 */
#include "graph/collectives.h"
#include "graph/ops.h"
#include "graph/passes/passes.h"

typedef struct {
    int tied_to; /* another side of the same dimension; the one that names itself holds the rest */
    bool split;
    int heads;          /* if attention runs along it: no head is divided */
    int64_t group_size; /* if it is split into equal parts: each is cut alike */
} Side;

typedef struct {
    Graph *g;
    Side *sides;     /* two for each value: its columns and its rows */
    Value *fanned;   /* by value */
    int64_t *widths; /* by value, before the cut */
} Cutting;

static int side_of(Value value, TpSplit which)
{
    return 2 * value.id + (which == TP_ROWS);
}

static Side *dimension(const Cutting *c, int side)
{
    while (c->sides[side].tied_to != side)
        side = c->sides[side].tied_to = c->sides[c->sides[side].tied_to].tied_to;
    return &c->sides[side];
}

static Side *columns(const Cutting *c, Value value)
{
    return dimension(c, side_of(value, TP_COLS));
}

static void tie(const Cutting *c, int side, Value other)
{
    if (present(other))
        columns(c, other)->tied_to = dimension(c, side)->tied_to;
}

static int weight_side(const Node *node, bool inner)
{
    return side_of(node->in[1], node->attributes.matmul.transpose_b == inner ? TP_COLS : TP_ROWS);
}

static void tie_operands(const Cutting *c, const Node *node)
{
    int result = side_of(node->out[0], TP_COLS);
    switch (node->kind) {
    case OP_MATMUL:
        tie(c, weight_side(node, true), node->in[0]);
        tie(c, weight_side(node, false), node->out[0]);
        tie(c, result, node->in[2]);
        break;
    case OP_ATTENTION:
        tie(c, result, node->in[ATTENTION_V]);
        tie(c, result, node->in[ATTENTION_BIAS]);
        tie(c, result, node->out[1]);
        __attribute__((fallthrough));
    case OP_ADD:
    case OP_ADD_BIAS:
    case OP_ACTIVATION:
        tie(c, result, node->in[1]);
        __attribute__((fallthrough));
    case OP_ROTARY:
    case OP_EMBEDDING:
        tie(c, result, node->in[0]);
        break;
    case NODE_SPLIT:
        for (int i = 0; i < OP_MAX_OUTPUTS; i++)
            tie(c, side_of(node->in[0], TP_COLS), node->out[i]);
        break;
    case NODE_HEAD_LOSS:
        tie(c, side_of(node->in[HEAD_WEIGHT], TP_ROWS), node->in[HEAD_BIAS]);
        break;
    default: /* the others read only whole values */
        break;
    }
}

static void find_dimensions(const Cutting *c)
{
    const Graph *g = c->g;
    const Node *nodes = g->nodes.items, *end = nodes + g->nodes.count;
    for (int side = 0; side < 2 * g->values.count; side++)
        c->sides[side].tied_to = side;
    for (const Node *node = nodes; node < end; node++)
        tie_operands(c, node);
    for (const Node *node = nodes; node < end; node++) {
        if (node->kind == OP_ATTENTION)
            columns(c, node->out[0])->heads = node->attributes.attention.heads;
        if (node->kind == NODE_SPLIT)
            columns(c, node->out[0])->group_size = shape_of(g, node->out[0]).cols;
    }
    /* What has too few units to go round stays whole. */
    for (int64_t p = 0; p < g->params.count; p++) {
        const Param *param = &g->params.items[p];
        Side *side = dimension(c, side_of(g->param_values.items[p], param->tp));
        int64_t units = side->heads ? side->heads : param->tp == TP_ROWS ? param->rows : param->cols;
        side->split |= param->tp != TP_REPLICATED && units >= g->grid.size[AXIS_TENSOR];
    }
}

static int groups_in(const Side *side, int64_t size)
{
    return side->group_size ? (int)max64(size / side->group_size, 1) : 1;
}

/* Of each group. */
static Division division_of(const Cutting *c, const Side *side, int64_t size)
{
    size /= groups_in(side, size);
    return (Division){size, side->heads ? size / side->heads : 1, .parts = c->g->grid.size[AXIS_TENSOR]};
}

static Range strip_of(const Cutting *c, const Side *side, int64_t size)
{
    return side->split ? division_part(division_of(c, side, size), c->g->grid.index[AXIS_TENSOR]) : (Range){0, size};
}

static void narrow_values(const Cutting *c)
{
    Graph *g = c->g;
    for (int v = 1; v < g->values.count; v++) {
        const Side *side = columns(c, (Value){v});
        int64_t width = c->widths[v] = g->values.items[v].shape.cols;
        if (side->split)
            g->values.items[v].shape.cols = groups_in(side, width) * strip_of(c, side, width).count;
    }
    for (int64_t p = 0; p < g->params.count; p++) {
        Param *param = &g->params.items[p];
        Value value = g->param_values.items[p];
        param->tp = columns(c, value)->split                       ? TP_COLS
                    : dimension(c, side_of(value, TP_ROWS))->split ? TP_ROWS
                                                                   : TP_REPLICATED;
        const Side *side = dimension(c, side_of(value, param->tp));
        int64_t size = param->tp == TP_ROWS ? param->rows : param->cols;
        param->tp_groups = groups_in(side, size);
        param->tp_unit = division_of(c, side, size).unit;
        info_of(g, value)->shape.rows = shape_fixed(param_shard(param, g->grid).rows, 1, TYPE_F32).rows;
    }
}

/* Once for each value, so that its readers' gradients are added up before the ranks' are. */
static Value fan_out(const Cutting *c, Value x)
{
    if (!present(c->fanned[x.id]))
        c->fanned[x.id] = graph_add(c->g, (Node){NODE_COPY_TO_TP, .in = {x}, .out = {value_like(c->g, x)}});
    return c->fanned[x.id];
}

/* For a node that gives each rank only its term of the result. */
static void add_summed(Graph *g, Node node, Value addend)
{
    Value result = node.out[0];
    node.out[0] = value_like(g, result);
    Value sum = all_reduce(g, graph_add(g, node), AXIS_TENSOR);
    if (present(addend))
        add(g, addend, sum);
    g->nodes.items[g->nodes.count - 1].out[0] = result;
}

static const Param *cut_by_rows(const Graph *g, Value table)
{
    const ValueInfo *info = info_of(g, table);
    const Param *param = info->home == HOME_PARAM ? &g->params.items[info->index] : NULL;
    return param && param->tp == TP_ROWS ? param : NULL;
}

static void add_cut(const Cutting *c, Node node)
{
    Graph *g = c->g;
    const Side *side = columns(c, node.out[0]);
    if (node.kind == OP_MATMUL && dimension(c, weight_side(&node, true))->split) {
        Value addend = node.in[2];
        node.in[2] = NO_VALUE;
        add_summed(g, node, addend);
        return;
    }
    if (node.kind == OP_EMBEDDING && cut_by_rows(g, node.in[0])) {
        node.attributes.first_id = param_shard(cut_by_rows(g, node.in[0]), g->grid).tp_range.first;
        add_summed(g, node, NO_VALUE);
        return;
    }
    if (node.kind == NODE_HEAD_LOSS && cut_by_rows(g, node.in[HEAD_WEIGHT])) {
        Division vocabulary = {cut_by_rows(g, node.in[HEAD_WEIGHT])->rows, 1, .parts = g->grid.size[AXIS_TENSOR]};
        node.in[HEAD_HIDDEN] = fan_out(c, node.in[HEAD_HIDDEN]);
        node.collective = (Collective){AXIS_TENSOR, vocabulary, .of_columns = true};
    } else if (node.kind == OP_MATMUL && side->split) {
        node.in[0] = fan_out(c, node.in[0]);
    } else if (node.kind == OP_ATTENTION) {
        Range heads = strip_of(c, side, side->heads);
        node.attributes.attention.heads = (int)heads.count;
        node.attributes.dropout.first = heads.first;
    } else if (node.kind == OP_ROTARY) {
        node.attributes.rotary.heads = (int)strip_of(c, side, side->heads).count;
    } else {
        assert(side->split || node.kind == OP_FILL || !columns(c, node.in[0])->split);
        node.attributes.dropout.first = strip_of(c, side, c->widths[node.out[0].id]).first;
    }
    graph_add(g, node);
}

void graph_tensor_parallel(Graph *g, Grid grid)
{
    g->grid = grid;
    if (grid.size[AXIS_TENSOR] == 1)
        return;
    AUTO_FREE Side *sides = NEW_ARRAY(Side, 2 * g->values.count);
    AUTO_FREE Value *fanned = NEW_ARRAY(Value, g->values.count);
    AUTO_FREE int64_t *widths = NEW_ARRAY(int64_t, g->values.count);
    const Cutting c = {g, sides, fanned, widths};
    find_dimensions(&c);
    narrow_values(&c);
    AUTO_FREE Nodes nodes = graph_take_nodes(g);
    for (const Node *node = nodes.items; node < nodes.items + nodes.count; node++) {
        graph_follow(g, node);
        add_cut(&c, *node);
    }
}
