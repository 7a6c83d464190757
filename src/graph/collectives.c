#include "graph/collectives.h"

Value sum_over(Graph *g, Value x, Axis axis)
{
    if (g->grid.size[axis] == 1)
        return x;
    assert(info_of(g, x)->home != HOME_VIEW);
    Value sum = graph_value(g, shape_of(g, x), HOME_ARENA);
    return graph_add(g, (Node){NODE_SUM, .in = {x}, .out = {sum}, .exchange.axis = axis});
}

static Node start(Graph *g, int kind, Value from, Value to, Exchange exchange)
{
    graph_add(g, (Node){kind, .in = {from}, .out = {to}, .exchange = exchange});
    return (Node){NODE_WAIT, .in = {from, to}};
}

Node start_dealing(Graph *g, Value whole, Exchange exchange)
{
    int64_t rows = division_part(exchange.division, g->grid.index[exchange.axis]).count * exchange.division.parts;
    Value parts = graph_value(g, shape_fixed(rows, shape_of(g, whole).cols, TYPE_F32), HOME_ARENA);
    return start(g, NODE_DEAL, whole, parts, exchange);
}

Node start_collecting(Graph *g, Value part, Value whole, Exchange exchange)
{
    return start(g, NODE_COLLECT, part, whole, exchange);
}

Node start_pooling(Graph *g, Value part, Exchange exchange)
{
    int64_t rows = exchange.of_columns ? shape_of(g, part).rows.capacity : exchange.division.size;
    int64_t cols = exchange.of_columns ? exchange.division.size : shape_of(g, part).cols;
    bool is_root = g->grid.index[exchange.axis] == exchange.root;
    Value whole = graph_value(g, shape_fixed(is_root ? rows : 0, cols, TYPE_F32), HOME_ARENA);
    return start(g, NODE_POOL, part, whole, exchange);
}

Node start_handing_out(Graph *g, Value whole, Value part, Exchange exchange)
{
    return start(g, NODE_HAND_OUT, whole, part, exchange);
}

void add_waits(Graph *g, const Nodes *waits)
{
    for (int64_t w = 0; w < waits->count; w++)
        graph_add(g, waits->items[w]);
}

Value rows_of_all(Graph *g, Value row)
{
    int ranks = g->grid.size[AXIS_DATA];
    if (ranks == 1)
        return row;
    Value rows = graph_value(g, shape_fixed(ranks, shape_of(g, row).cols, TYPE_F32), HOME_ARENA);
    graph_add(g, start_collecting(g, row, rows, (Exchange){AXIS_DATA, .division = {ranks, 1, .parts = ranks}}));
    return rows;
}
