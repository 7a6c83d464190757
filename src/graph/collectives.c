#include "graph/collectives.h"

Value all_reduce(Graph *g, Value x, Axis axis)
{
    if (g->grid.size[axis] == 1)
        return x;
    assert(info_of(g, x)->home != HOME_VIEW);
    return graph_add(g, (Node){NODE_ALL_REDUCE, .in = {x}, .collective.axis = axis});
}

static Node start(Graph *g, int kind, Value from, Value to, Collective collective)
{
    graph_add(g, (Node){kind, .in = {from}, .out = {to}, .collective = collective});
    return (Node){NODE_WAIT, .in = {from, to}};
}

Node start_all_to_all(Graph *g, Value whole, Collective collective)
{
    int64_t rows = division_part(collective.division, g->grid.index[collective.axis]).count * collective.division.parts;
    Value parts = graph_value(g, shape_fixed(rows, shape_of(g, whole).cols, TYPE_F32), HOME_ARENA);
    return start(g, NODE_ALL_TO_ALL, whole, parts, collective);
}

Node start_all_gather(Graph *g, Value part, Value whole, Collective collective)
{
    return start(g, NODE_ALL_GATHER, part, whole, collective);
}

Node start_gather(Graph *g, Value part, Collective collective)
{
    int64_t rows = collective.of_columns ? shape_of(g, part).rows.capacity : collective.division.size;
    int64_t cols = collective.of_columns ? collective.division.size : shape_of(g, part).cols;
    bool is_root = g->grid.index[collective.axis] == collective.root;
    Value whole = graph_value(g, shape_fixed(is_root ? rows : 0, cols, TYPE_F32), HOME_ARENA);
    return start(g, NODE_GATHER_TO_ROOT, part, whole, collective);
}

Node start_scatter(Graph *g, Value whole, Value part, Collective collective)
{
    return start(g, NODE_SCATTER_FROM_ROOT, whole, part, collective);
}

void add_waits(Graph *g, const Nodes *waits)
{
    for (int64_t w = 0; w < waits->count; w++)
        graph_add(g, waits->items[w]);
}

Value own_columns(Graph *g, Value whole, Collective collective)
{
    Range own = division_part(collective.division, g->grid.index[collective.axis]);
    return graph_columns_view(g, whole, own.first, own.count);
}

Value all_gather_rows(Graph *g, Value row)
{
    int ranks = g->grid.size[AXIS_DATA];
    if (ranks == 1)
        return row;
    Value rows = graph_value(g, shape_fixed(ranks, shape_of(g, row).cols, TYPE_F32), HOME_ARENA);
    graph_add(g, start_all_gather(g, row, rows, (Collective){AXIS_DATA, .division = {ranks, 1, .parts = ranks}}));
    return rows;
}
