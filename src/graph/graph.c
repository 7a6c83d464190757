#include "graph/graph.h"

#include <string.h>

#include "graph/op_info.h"

Graph *graph_new(void)
{
    Graph *g = NEW(Graph);
    ARRAY_PUSH(&g->extents, (ExtentInfo){0});
    ARRAY_PUSH(&g->values, (ValueInfo){0});
    ARRAY_PUSH(&g->layers, (Layer){0});
    g->grid = ONE_PROCESS;
    g->pass = PASS_FORWARD;
    return g;
}

void graph_free(Graph *g)
{
    for (int64_t i = 0; i < g->values.count; i++)
        free(g->values.items[i].constant);
    free(g->extents.items);
    free(g->values.items);
    free(g->nodes.items);
    free(g->params.items);
    free(g->state.items);
    free(g->param_values.items);
    free(g->layers.items);
    free(g);
}

Extent graph_extent(Graph *g, int64_t capacity)
{
    assert(capacity <= INT32_MAX);
    ARRAY_PUSH(&g->extents, (ExtentInfo){.capacity = capacity});
    return (Extent)g->extents.count - 1;
}

Extent graph_tokens(Graph *g, Extent examples, int longest, bool with_dropout)
{
    int64_t count = g->extents.items[examples].capacity;
    Extent tokens = graph_extent(g, count * longest);
    ExtentInfo *info = &g->extents.items[tokens];
    info->longest = longest;
    info->offsets = graph_value(g, (Shape){{examples, 1, count + 1}, 1, TYPE_I32}, HOME_HOST);
    if (with_dropout)
        info->row_keys = graph_value(g, shape_over(g, tokens, 1, TYPE_U64), HOME_HOST);
    return tokens;
}

Extent graph_blocks(Graph *g, Extent tokens, int size)
{
    for (Extent known = 1; known < g->extents.count; known++)
        if (g->extents.items[known].tokens == tokens && g->extents.items[known].block_size == size)
            return known;
    Extent examples = shape_of(g, g->extents.items[tokens].offsets).rows.extent;
    Extent blocks = graph_tokens(g, examples, g->extents.items[tokens].longest / size, false);
    ExtentInfo *info = &g->extents.items[blocks];
    info->tokens = tokens;
    info->block_size = size;
    info->block_ids = graph_value(g, shape_over(g, tokens, 1, TYPE_I32), HOME_HOST);
    return blocks;
}

Shape shape_fixed(int64_t rows, int64_t cols, DType type)
{
    return (Shape){{.offset = rows, .capacity = rows}, cols, type};
}

Shape shape_over(const Graph *g, Extent extent, int64_t cols, DType type)
{
    return (Shape){{.extent = extent, .capacity = g->extents.items[extent].capacity}, cols, type};
}

/* At most `count` of `rows`, from `first`. */
static Rows rows_slice(Rows rows, int64_t first, int64_t count)
{
    return (Rows){rows.extent, rows.offset - first, min64(count, rows.capacity - first)};
}

bool shapes_equal(Shape a, Shape b)
{
    return a.rows.extent == b.rows.extent && a.rows.offset == b.rows.offset && a.rows.capacity == b.rows.capacity &&
           a.cols == b.cols && a.type == b.type;
}

int64_t shape_bytes(Shape shape)
{
    return shape.rows.capacity * shape.cols * dtype_size(shape.type);
}

Value graph_root(const Graph *g, Value value)
{
    return info_of(g, value)->home == HOME_VIEW ? info_of(g, value)->base : value;
}

static Value add_value(Graph *g, ValueInfo info)
{
    assert(info.home != HOME_VIEW || info_of(g, info.base)->home != HOME_VIEW);
    ARRAY_PUSH(&g->values, info);
    return (Value){(int)g->values.count - 1};
}

Value graph_value(Graph *g, Shape shape, Home home)
{
    return add_value(g, (ValueInfo){.shape = shape, .home = home});
}

Value graph_constant(Graph *g, Shape shape, const void *contents)
{
    void *copy = memcpy(allocate(shape_bytes(shape), 1), contents, shape_bytes(shape));
    return add_value(g, (ValueInfo){.shape = shape, .home = HOME_HOST, .constant = copy});
}

static ValueInfo view_of(const Graph *g, Value base)
{
    const ValueInfo *info = info_of(g, base);
    return info->home == HOME_VIEW ? *info : (ValueInfo){.shape = info->shape, .home = HOME_VIEW, .base = base};
}

Value graph_rows_view(Graph *g, Value base, int64_t first, int64_t count)
{
    ValueInfo view = view_of(g, base);
    view.shape.rows = rows_slice(view.shape.rows, first, count);
    view.first_row += first;
    return add_value(g, view);
}

Value graph_columns_view(Graph *g, Value base, int64_t first, int64_t count)
{
    ValueInfo view = view_of(g, base);
    view.shape.cols = count;
    view.first_col += first;
    return add_value(g, view);
}

void graph_keep(Graph *g, Value value)
{
    assert(info_of(g, value)->home == HOME_ARENA || info_of(g, value)->home == HOME_CARRIED);
    info_of(g, value)->home = HOME_HOST;
}

static Value declare(Graph *g, Params *list, const Param *param, Home home)
{
    assert(params_find(list, param->name) < 0);
    ARRAY_PUSH(list, *param);
    ParamShard shard = param_shard(param, g->grid);
    Shape shape = shape_fixed(shard.held.count, shard.cols, TYPE_F32);
    return add_value(g, (ValueInfo){.shape = shape, .home = home, .index = list->count - 1});
}

Value graph_param(Graph *g, const Param *param)
{
    Param placed = *param;
    placed.layer = g->layer;
    placed.owner_offset = (int)g->params.count;
    Value value = declare(g, &g->params, &placed, HOME_PARAM);
    ARRAY_PUSH(&g->param_values, value);
    return value;
}

Value graph_state(Graph *g, const Param *state)
{
    return declare(g, &g->state, state, HOME_STATE);
}

Value graph_owned_rows(Graph *g, int64_t p)
{
    ParamShard shard = param_shard(&g->params.items[p], g->grid);
    return graph_rows_view(g, g->param_values.items[p], shard.owned.first - shard.held.first, shard.owned.count);
}

Value graph_add(Graph *g, Node node)
{
    const OpInfo *info = op_info(node.kind);
    if (!present(node.out[0]))
        info->shape(g, &node);
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        assert(info->in[i] || !present(node.in[i]));
    for (int o = 0; o < OP_MAX_OUTPUTS; o++)
        assert(info->out[o].types || !present(node.out[o]));
    node.phase = g->phase;
    node.layer = node.layer ? node.layer : g->layer;
    node.pass = node.pass ? node.pass : g->pass;
    assert(g->nodes.count == 0 || g->nodes.items[g->nodes.count - 1].phase <= node.phase);
    ARRAY_PUSH(&g->nodes, node);
    return node.out[0];
}

void graph_follow(Graph *g, const Node *node)
{
    g->phase = node->phase;
    g->layer = node->layer;
    g->pass = node->pass;
}

int *graph_count_readers(const Graph *g)
{
    int *readers = NEW_ARRAY(int, g->values.count);
    for (int64_t n = 0; n < g->nodes.count; n++)
        for (int i = 0; i < OP_MAX_INPUTS; i++)
            readers[g->nodes.items[n].in[i].id]++;
    return readers;
}

Nodes graph_take_nodes(Graph *g)
{
    Nodes nodes = g->nodes;
    g->nodes = (Nodes){0};
    return nodes;
}
