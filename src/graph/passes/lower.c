/* Rewrites the nodes that no back end implements: the fused head loss becomes chunks, and splits become views. */
#include "graph/collectives.h"
#include "graph/ops.h"
#include "graph/passes/passes.h"

enum { LEAST_CHUNK_ROWS = 256, LEAST_CHUNKS = 4, MOST_CHUNKS = 128 };

/* Every chunk reads the whole weight, so fewer are faster. With as many rows as the model is wide, a chunk's logits
 * take as much memory as the weight. They are live when memory peaks, so even a small batch is chunked. */
static int64_t chunk_rows(Shape hidden)
{
    int64_t rows = min64(hidden.cols, ceil_div(hidden.rows.capacity, LEAST_CHUNKS));
    return max64(max64(rows, LEAST_CHUNK_ROWS), ceil_div(hidden.rows.capacity, MOST_CHUNKS));
}

/* The columns of a chunk of logits that this rank's rows of the weight stand for. */
static Value local_columns(Graph *g, const Node *loss, Value logits)
{
    if (loss->collective.division.parts == 0)
        return logits;
    Range local = division_part(loss->collective.division, g->grid.index[AXIS_TENSOR]);
    return graph_columns_view(g, logits, local.first, local.count);
}

/* With a split vocabulary, every rank all-gathers a chunk's logits, which is cheap beside a layer's all-reduces. */
static Value chunk_logits(Graph *g, const Node *loss, Value hidden)
{
    if (loss->collective.division.parts == 0)
        return head_logits(g, (Head){hidden, loss->in[HEAD_WEIGHT], loss->in[HEAD_BIAS]});
    Value logits =
        graph_value(g, (Shape){shape_of(g, hidden).rows, loss->collective.division.size, TYPE_F32}, HOME_ARENA);
    MatmulOptions options = {.transpose_b = true, .bias = loss->in[HEAD_BIAS], .out = local_columns(g, loss, logits)};
    graph_add(g, start_all_gather(g, matmul(g, hidden, loss->in[HEAD_WEIGHT], options), logits, loss->collective));
    return logits;
}

/* A chunk of rows at a time: logits, row statistics, gradient. */
static void lower_head_loss(Graph *g, const Node *loss)
{
    Value weight = loss->in[HEAD_WEIGHT], scale = loss->in[HEAD_SCALE];
    Value totals = loss->out[HEAD_TOTALS], dhidden = loss->out[HEAD_DHIDDEN];
    Value dweight = loss->out[HEAD_DWEIGHT], dbias = loss->out[HEAD_DBIAS];
    Shape shape = shape_of(g, loss->in[HEAD_HIDDEN]);
    Value all_stats = graph_value(g, (Shape){shape.rows, STAT_COUNT, TYPE_F32}, HOME_ARENA);

    int64_t rows = chunk_rows(shape);
    for (int64_t first = 0; first < shape.rows.capacity; first += rows) {
        Value hidden = graph_rows_view(g, loss->in[HEAD_HIDDEN], first, rows);
        Value labels = graph_rows_view(g, loss->in[HEAD_LABELS], first, rows);
        Value stats = graph_rows_view(g, all_stats, first, rows);
        g->pass = PASS_FORWARD;
        Value logits = chunk_logits(g, loss, hidden);
        graph_add(g, (Node){OP_CROSS_ENTROPY, .in = {logits, labels}, .out = {stats}, .attributes = loss->attributes});
        if (!present(scale))
            continue;

        g->pass = PASS_BACKWARD;
        Value dlogits = value_like(g, logits);
        graph_add(g, (Node){OP_CROSS_ENTROPY_GRAD, .in = {logits, labels, stats, scale}, .out = {dlogits},
                            .attributes = loss->attributes});
        dlogits = local_columns(g, loss, dlogits);
        if (present(dbias))
            graph_add(g, (Node){OP_COLUMN_SUMS, .in = {dlogits, first ? dbias : NO_VALUE}, .out = {dbias}});
        if (present(dhidden))
            matmul(g, dlogits, weight, (MatmulOptions){.out = graph_rows_view(g, dhidden, first, rows)});
        if (present(dweight))
            matmul(g, dlogits, hidden,
                   (MatmulOptions){.transpose_a = true, .addend = first ? dweight : NO_VALUE, .out = dweight});
    }
    graph_add(g, (Node){OP_COLUMN_SUMS, .in = {all_stats}, .out = {totals}});
}

static void make_column_views(Graph *g, const Value *parts, Value whole)
{
    assert(info_of(g, whole)->home != HOME_VIEW);
    for (int64_t col = 0; col < shape_of(g, whole).cols; col += shape_of(g, *parts++).cols) {
        ValueInfo *part = info_of(g, *parts);
        assert(part->home == HOME_ARENA);
        *part = (ValueInfo){.shape = part->shape, .home = HOME_VIEW, .base = whole, .first_col = col};
    }
}

void graph_lower(Graph *g)
{
    AUTO_FREE Value *same_as = NEW_ARRAY(Value, g->values.count);
    AUTO_FREE Nodes nodes = graph_take_nodes(g);
    for (Node *node = nodes.items; node < nodes.items + nodes.count; node++) {
        graph_follow(g, node);
        for (Value *in = node->in; in < node->in + OP_MAX_INPUTS; in++)
            *in = present(same_as[in->id]) ? same_as[in->id] : *in;
        if (node->kind == NODE_HEAD_LOSS)
            lower_head_loss(g, node);
        else if (node->kind == NODE_SPLIT)
            make_column_views(g, node->out, node->in[0]);
        else if (node->kind == NODE_CONCAT)
            make_column_views(g, node->in, node->out[0]);
        else if (node->kind == NODE_COPY_TO_TP)
            same_as[node->out[0].id] = node->in[0];
        else
            graph_add(g, *node);
    }
}
