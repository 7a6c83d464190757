/* Mixed precision, from the operand types in graph/op_info.c. A value that a matmul or attention touches is stored in
 * BF16 if every other node that touches it allows that, and is otherwise cast on the way. */
#include "graph/op_info.h"
#include "graph/passes/passes.h"

/* Operands are numbered through the inputs and then the outputs. */
static OperandTypes allowed_types(const Graph *g, const Node *node, int operand)
{
    bool is_matmul = node->kind == OP_MATMUL;
    /* BF16 would drop bits of a frozen F16 or Q8_0 weight. In the optimizer, only Muon's matmuls can spare any. */
    DType b_type = is_matmul ? shape_of(g, node->in[MATMUL_B]).type : TYPE_F32;
    if (is_matmul ? b_type == TYPE_F16 || b_type == TYPE_Q8_0 : node->pass == PASS_UPDATE)
        return AS_F32;
    /* A weight's gradient that the step API adds to its total stays as exact as one that goes to the optimizer. */
    if (node->kind == OP_ADD && node->out[0].id == node->in[ADD_ADDEND].id)
        return AS_F32;
    const OpInfo *info = op_info(node->kind);
    if (operand < OP_MAX_INPUTS)
        return info->in[operand] & ~(AS_STORED | AS_SAVED);
    return is_matmul && present(node->in[MATMUL_ADDEND]) ? AS_F32 : info->out[operand - OP_MAX_INPUTS].types;
}

/* A value shares its type with its views, and with its recomputed copies, which must have the same bits. */
static Value type_source(const Graph *g, Value value)
{
    Value root = graph_root(g, value), original = info_of(g, root)->recomputes;
    return present(original) ? original : root;
}

static void choose_types(Graph *g)
{
    AUTO_FREE bool *needs_f32 = NEW_ARRAY(bool, g->values.count), *wants_bf16 = NEW_ARRAY(bool, g->values.count);
    for (const Node *node = g->nodes.items; node < g->nodes.items + g->nodes.count; node++) {
        for (int i = 0; i < OP_MAX_INPUTS + OP_MAX_OUTPUTS; i++) {
            Value operand = i < OP_MAX_INPUTS ? node->in[i] : node->out[i - OP_MAX_INPUTS];
            if (!present(operand))
                continue;
            OperandTypes types = allowed_types(g, node, i);
            needs_f32[type_source(g, operand).id] |= !(types & AS_BF16);
            wants_bf16[type_source(g, operand).id] |= types == AS_BF16 || types == AS_BF16_IF_POSSIBLE;
        }
    }
    for (int v = 1; v < g->values.count; v++) {
        Value source = type_source(g, (Value){v});
        if (wants_bf16[source.id] && !needs_f32[source.id] && info_of(g, source)->home == HOME_ARENA)
            g->values.items[v].shape.type = TYPE_BF16;
    }
}

/* Times are node numbers, from 1. */
typedef struct {
    Value copy; /* in BF16 */
    int64_t copied_at;
    int64_t written_at; /* of a root */
    int64_t writer;     /* one more than the index of the node whose first output it is */
} CachedCast;

typedef struct {
    Graph *g;
    CachedCast *casts; /* by value */
    int64_t now, oldest_usable;
} Casting;

static void add_cast(Graph *g, Value from, Value to)
{
    graph_add(g, (Node){OP_ADD, .in = {from}, .out = {to}, .attributes.scale = 1});
}

static Value new_copy(const Casting *c, Value value)
{
    Shape shape = shape_of(c->g, value);
    shape.type = TYPE_BF16;
    c->casts[value.id].copied_at = c->now;
    return c->casts[value.id].copy = graph_value(c->g, shape, HOME_ARENA);
}

/* The unused output in which the node that made `value` can write its copy, or NULL. */
static Value *place_for_copy(const Casting *c, Value value)
{
    Node *writer = c->casts[value.id].writer ? &c->g->nodes.items[c->casts[value.id].writer - 1] : NULL;
    for (int o = 1; writer && writer->phase == c->g->phase && o < OP_MAX_OUTPUTS; o++)
        if (op_info(writer->kind)->out[o].types == AS_BF16_COPY && !present(writer->out[o]))
            return &writer->out[o];
    return NULL;
}

static Value current_copy(const Casting *c, Value value)
{
    const CachedCast *cast = &c->casts[value.id];
    if (cast->copied_at >= max64(c->oldest_usable, c->casts[graph_root(c->g, value).id].written_at))
        return cast->copy;
    Value copy = new_copy(c, value), *place = place_for_copy(c, value);
    if (place)
        *place = copy;
    else
        add_cast(c->g, value, copy);
    return copy;
}

static bool wants_cast(const Graph *g, Value operand, OperandTypes types)
{
    return types == AS_BF16 && present(operand) && shape_of(g, operand).type == TYPE_F32;
}

static void add_with_casts(Casting *c, const Node *original)
{
    Graph *g = c->g;
    Node node = *original;
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        if (wants_cast(g, node.in[i], allowed_types(g, original, i)))
            node.in[i] = current_copy(c, node.in[i]);
    c->now++;
    for (int o = 0; o < OP_MAX_OUTPUTS; o++) {
        if (present(node.out[o])) {
            CachedCast *root = &c->casts[graph_root(g, node.out[o]).id];
            root->written_at = c->now;
            root->writer = o == 0 && info_of(g, node.out[o])->home == HOME_ARENA ? g->nodes.count + 1 : 0;
        }
        if (wants_cast(g, node.out[o], allowed_types(g, original, OP_MAX_INPUTS + o)))
            node.out[o] = new_copy(c, node.out[o]);
    }
    graph_add(g, node);
    for (int o = 0; o < OP_MAX_OUTPUTS; o++)
        if (node.out[o].id != original->out[o].id)
            add_cast(g, node.out[o], original->out[o]);
}

void graph_autocast(Graph *g, bool casts_in_each_layer)
{
    choose_types(g);
    AUTO_FREE CachedCast *casts = NEW_ARRAY(CachedCast, g->values.count);
    AUTO_FREE Nodes nodes = graph_take_nodes(g);
    Casting casting = {.g = g, casts};
    for (const Node *node = nodes.items; node < nodes.items + nodes.count; node++) {
        if (node == nodes.items || node->phase != node[-1].phase ||
            (casts_in_each_layer && node->layer != node[-1].layer))
            casting.oldest_usable = ++casting.now;
        graph_follow(g, node);
        add_with_casts(&casting, node);
    }
}

/* Thin matmuls, such as LoRA's, would spend more on quantizing than they save. Rows that count tokens are taken to be
 * many, so that the choice does not depend on the batch. */
static bool repays_int16(const Graph *g, const Node *node)
{
    enum { LEAST_WIDTH = 64 };
    if (node->kind == OP_ATTENTION || node->kind == OP_ATTENTION_GRAD)
        return true;
    return node->kind == OP_MATMUL && shape_of(g, node->in[MATMUL_A]).cols >= LEAST_WIDTH &&
           shape_of(g, node->out[0]).cols >= LEAST_WIDTH;
}

void graph_multiply_in_int16(Graph *g)
{
    for (Node *node = g->nodes.items; node < g->nodes.items + g->nodes.count; node++)
        node->attributes.int16 = repays_int16(g, node);
}

static bool casts_a_weight(const Graph *g, const Node *node)
{
    return node->kind == OP_ADD && node->pass == PASS_FORWARD && info_of(g, node->in[ADD_X])->home == HOME_PARAM &&
           !present(node->in[ADD_ADDEND]) && shape_of(g, node->out[0]).type == TYPE_BF16;
}

void graph_hoist_casts(Graph *g)
{
    AUTO_FREE Nodes nodes = graph_take_nodes(g);
    for (int64_t first = 0, end; first < nodes.count; first = end) {
        for (end = first; end < nodes.count && nodes.items[end].phase == nodes.items[first].phase; end++) {
            Node cast = nodes.items[end];
            cast.layer = nodes.items[first].layer; /* ranks exchange a message wherever the layer changes */
            if (casts_a_weight(g, &cast))
                ARRAY_PUSH(&g->nodes, cast);
        }
        for (int64_t n = first; n < end; n++)
            if (!casts_a_weight(g, &nodes.items[n]))
                ARRAY_PUSH(&g->nodes, nodes.items[n]);
    }
}
