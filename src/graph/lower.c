/* The head and its loss, a chunk of rows at a time: logits, row statistics, gradient. */
#include "graph/ops.h"
#include "graph/passes.h"

enum { LEAST_CHUNK_ROWS = 256, MOST_CHUNKS = 128 };

/* Every chunk reads the whole weight, so fewer are faster. With as many rows as the model is wide, a chunk's logits
 * take just the memory that the weight does. */
static int64_t chunk_rows(Shape hidden)
{
    return max64(max64(hidden.cols, LEAST_CHUNK_ROWS), ceil_div(hidden.rows.capacity, MOST_CHUNKS));
}

static void lower_head_loss(Graph *g, const Node *loss)
{
    Value weight = loss->in[1], scale = loss->in[3];
    Value totals = loss->out[0], dhidden = loss->out[1], dweight = loss->out[2];
    Shape shape = shape_of(g, loss->in[0]);
    Value all_stats = graph_value(g, (Shape){shape.rows, STAT_COUNT, TYPE_F32}, HOME_ARENA);

    int64_t rows = chunk_rows(shape);
    for (int64_t first = 0; first < shape.rows.capacity; first += rows) {
        Value hidden = graph_rows_view(g, loss->in[0], first, rows);
        Value labels = graph_rows_view(g, loss->in[2], first, rows);
        Value stats = graph_rows_view(g, all_stats, first, rows);
        Value logits = linear(g, hidden, weight);
        graph_add(g, (Node){OP_CROSS_ENTROPY, .in = {logits, labels}, .out = {stats}});
        if (!present(scale))
            continue;

        Value dlogits = value_like(g, logits);
        graph_add(g, (Node){OP_CROSS_ENTROPY_GRAD, .in = {logits, labels, stats, scale}, .out = {dlogits}});
        if (present(dhidden))
            matmul(g, dlogits, weight, (Product){.out = graph_rows_view(g, dhidden, first, rows)});
        if (present(dweight))
            matmul(g, dlogits, hidden,
                   (Product){.transpose_a = true, .addend = first ? dweight : NO_VALUE, .out = dweight});
    }
    graph_add(g, (Node){OP_COLUMN_SUMS, .in = {all_stats}, .out = {totals}});
}

void graph_lower(Graph *g)
{
    AUTO_FREE Nodes nodes = graph_take_nodes(g);
    for (int64_t n = 0; n < nodes.count; n++) {
        g->phase = nodes.items[n].phase;
        if (nodes.items[n].kind == NODE_HEAD_LOSS)
            lower_head_loss(g, &nodes.items[n]);
        else
            graph_add(g, nodes.items[n]);
    }
}
