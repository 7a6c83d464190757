/* Rewrites the nodes that no back end implements: the fused head loss becomes chunks, and splits become views. */
#include "graph/collectives.h"
#include "graph/ops.h"
#include "graph/passes/passes.h"

enum { LEAST_CHUNK_ROWS = 256, LEAST_CHUNKS = 4, MOST_CHUNKS = 128, GPU_CHUNK_LOGITS = 1 << 27, GPU_CHUNK_UNIT = 128 };

/* Every chunk reads the whole weight and rewrites its gradient, so fewer are faster. With as many rows as the model is
 * wide, a chunk's logits take as much memory as the weight. A GPU needs more rows to hide that traffic, and multiplies
 * them in whole tiles. The logits are live when memory peaks, so even a small batch is chunked. */
static int64_t chunk_rows(Shape hidden, int64_t vocabulary, bool for_gpu)
{
    int64_t enough = for_gpu ? max64(hidden.cols, GPU_CHUNK_LOGITS / vocabulary) : hidden.cols;
    int64_t rows = min64(enough, ceil_div(hidden.rows.capacity, LEAST_CHUNKS));
    rows = max64(max64(rows, LEAST_CHUNK_ROWS), ceil_div(hidden.rows.capacity, MOST_CHUNKS));
    rows = ceil_div(hidden.rows.capacity, max64(ceil_div(hidden.rows.capacity, rows), 1)); /* as many, but equal */
    return for_gpu ? round_up(rows, GPU_CHUNK_UNIT) : rows;
}

/* cuBLASLt's fast kernels need rows that are aligned to 16 bytes, which GPT-2's vocabulary does not give. */
static Value new_logits(Graph *g, Rows rows, int64_t vocabulary, bool for_gpu)
{
    int64_t stride = for_gpu ? round_up(vocabulary, 8) : vocabulary;
    Value logits = graph_value(g, (Shape){rows, stride, TYPE_F32}, HOME_ARENA);
    return stride == vocabulary ? logits : graph_columns_view(g, logits, 0, vocabulary);
}

/* With a split vocabulary, the ranks exchange a few numbers for each row, and no logits (Shoeybi et al., 2019). */
static void add_statistics(Graph *g, const Node *loss, Value logits, Value labels, Value stats)
{
    Attributes attributes = loss->attributes;
    if (!attributes.loss.vocabulary) {
        graph_add(g, (Node){OP_CROSS_ENTROPY, .in = {logits, labels}, .out = {stats}, .attributes = attributes});
        return;
    }
    int ranks = g->grid.size[AXIS_TENSOR];
    Collective by_rank = {
        AXIS_TENSOR, {(int64_t)ranks * SUMMARY_COUNT, SUMMARY_COUNT, .parts = ranks}, .of_columns = true};
    Value all = graph_value(g, (Shape){shape_of(g, logits).rows, by_rank.division.size, TYPE_F32}, HOME_ARENA);
    Value own = own_columns(g, all, by_rank);
    graph_add(g, (Node){OP_SUMMARIZE_LOGITS, .in = {logits, labels}, .out = {own}, .attributes = attributes});
    graph_add(g, start_all_gather(g, own, all, by_rank));
    graph_add(g, (Node){OP_MERGE_SUMMARIES, .in = {all, labels}, .out = {stats}, .attributes = attributes});
}

/* A chunk of rows at a time: logits, row statistics, gradient. */
static void lower_head_loss(Graph *g, const Node *loss, bool for_gpu)
{
    Value weight = loss->in[HEAD_WEIGHT], scale = loss->in[HEAD_SCALE];
    Value totals = loss->out[HEAD_TOTALS], dhidden = loss->out[HEAD_DHIDDEN];
    Value dweight = loss->out[HEAD_DWEIGHT], dbias = loss->out[HEAD_DBIAS];
    Shape shape = shape_of(g, loss->in[HEAD_HIDDEN]);
    Value all_stats = graph_value(g, (Shape){shape.rows, STAT_COUNT, TYPE_F32}, HOME_ARENA);

    /* The chunks must be the same on all ranks, although their shares of the vocabulary may differ by one. */
    int64_t vocabulary = shape_of(g, weight).rows.capacity, whole = loss->attributes.loss.vocabulary;
    int64_t rows = chunk_rows(shape, whole ? ceil_div(whole, g->grid.size[AXIS_TENSOR]) : vocabulary, for_gpu);
    for (int64_t first = 0; first < shape.rows.capacity; first += rows) {
        Value hidden = graph_rows_view(g, loss->in[HEAD_HIDDEN], first, rows);
        Value labels = graph_rows_view(g, loss->in[HEAD_LABELS], first, rows);
        Value stats = graph_rows_view(g, all_stats, first, rows);
        g->pass = PASS_FORWARD;
        Value logits = new_logits(g, shape_of(g, hidden).rows, vocabulary, for_gpu);
        matmul(g, hidden, weight, (MatmulOptions){.transpose_b = true, .bias = loss->in[HEAD_BIAS], .out = logits});
        add_statistics(g, loss, logits, labels, stats);
        if (!present(scale))
            continue;

        g->pass = PASS_BACKWARD;
        Value dlogits = new_logits(g, shape_of(g, hidden).rows, vocabulary, for_gpu);
        graph_add(g, (Node){OP_CROSS_ENTROPY_GRAD, .in = {logits, labels, stats, scale}, .out = {dlogits},
                            .attributes = loss->attributes});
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

/* The parts lie side by side, or if they are as wide as the whole, one below the other. */
static void make_views(Graph *g, const Value *parts, Value whole)
{
    assert(info_of(g, whole)->home != HOME_VIEW);
    int64_t row = 0, col = 0;
    for (int i = 0; i < OP_MAX_OUTPUTS && present(parts[i]); i++) {
        ValueInfo *part = info_of(g, parts[i]);
        assert(part->home == HOME_ARENA);
        *part = (ValueInfo){.shape = part->shape, .home = HOME_VIEW, .base = whole, .first_row = row, .first_col = col};
        if (part->shape.cols == shape_of(g, whole).cols)
            row += part->shape.rows.capacity;
        else
            col += part->shape.cols;
    }
}

static void lower_stack(Graph *g, const Node *stack)
{
    Value places[OP_MAX_OUTPUTS] = {0};
    for (int i = 0; i < OP_MAX_OUTPUTS && present(stack->in[i]); i++)
        places[i] = scaled(g, stack->in[i], 1);
    make_views(g, places, stack->out[0]);
}

/* The memory plan overwrites no view, so q and k of a merged matmul would be kept both before and after RoPE. */
static bool may_rotate_in_place(const Graph *g, const Node *node, const int *readers)
{
    Value x = node->in[ROTARY_X];
    return !node->attributes.rotary.inverse && info_of(g, x)->home == HOME_VIEW && readers[x.id] == 1 &&
           info_of(g, graph_root(g, x))->home == HOME_ARENA && info_of(g, node->out[0])->home == HOME_ARENA;
}

static Value add_in_place(Graph *g, Node node)
{
    node.out[0] = node.in[0];
    return graph_add(g, node);
}

void graph_lower(Graph *g, bool for_gpu)
{
    AUTO_FREE Value *same_as = NEW_ARRAY(Value, g->values.count);
    AUTO_FREE int *readers = graph_count_readers(g);
    AUTO_FREE Nodes nodes = graph_take_nodes(g);
    for (Node *node = nodes.items; node < nodes.items + nodes.count; node++) {
        graph_follow(g, node);
        for (Value *in = node->in; in < node->in + OP_MAX_INPUTS; in++)
            *in = present(same_as[in->id]) ? same_as[in->id] : *in;
        if (node->kind == NODE_HEAD_LOSS)
            lower_head_loss(g, node, for_gpu);
        else if (node->kind == NODE_SPLIT)
            make_views(g, node->out, node->in[0]);
        else if (node->kind == NODE_CONCAT)
            make_views(g, node->in, node->out[0]);
        else if (node->kind == NODE_STACK)
            lower_stack(g, node);
        else if (node->kind == OP_ROTARY && may_rotate_in_place(g, node, readers))
            same_as[node->out[0].id] = add_in_place(g, *node);
        else if (node->kind == NODE_COPY_TO_TP)
            same_as[node->out[0].id] = node->in[0];
        else
            graph_add(g, *node);
    }
}
