/* Mixed precision. Products and attention take BF16 operands. What they touch is stored in BF16 if everything else that
 * touches it allows that, and is otherwise cast on the way. */
#include "graph/passes/passes.h"

typedef enum {
    NEEDS_F32,
    TAKES_EITHER,
    PREFERS_BF16, /* a product's result, which is the gain in memory */
    NEEDS_BF16,
} Need;

typedef struct {
    Need in[OP_MAX_INPUTS], out[OP_MAX_OUTPUTS];
} Needs;

#define ATTENTION_INPUTS                                                                                 \
    {                                                                                                    \
        NEEDS_BF16, NEEDS_BF16, NEEDS_BF16, [ATTENTION_OUT] = NEEDS_BF16, [ATTENTION_D_OUT] = NEEDS_BF16 \
    }

/* As backend.h has them. */
static const Needs needs_by_kind[NODE_KIND_COUNT] = {
    [OP_ADD] = {{TAKES_EITHER}, {TAKES_EITHER}},
    [OP_COLUMN_SUMS] = {.in = {TAKES_EITHER}},
    [OP_MATMUL] = {{NEEDS_BF16, NEEDS_BF16}, {PREFERS_BF16}},
    [OP_RMS_NORM] = {.out = {TAKES_EITHER}},
    [OP_RMS_NORM_GRAD] = {.in = {TAKES_EITHER}},
    [OP_LAYER_NORM] = {.out = {TAKES_EITHER}},
    [OP_LAYER_NORM_GRAD] = {.in = {TAKES_EITHER}},
    [OP_ROTARY] = {{TAKES_EITHER}, {TAKES_EITHER}},
    [OP_ACTIVATION] = {{TAKES_EITHER, TAKES_EITHER}, {TAKES_EITHER}},
    [OP_ACTIVATION_GRAD] = {{TAKES_EITHER, TAKES_EITHER, TAKES_EITHER}, {TAKES_EITHER, TAKES_EITHER}},
    [OP_ATTENTION] = {ATTENTION_INPUTS, {NEEDS_BF16}},
    [OP_ATTENTION_GRAD] = {ATTENTION_INPUTS, {NEEDS_BF16, NEEDS_BF16, NEEDS_BF16}},
    [OP_CROSS_ENTROPY_GRAD] = {.out = {TAKES_EITHER}},
};

static Needs needs_of(const Graph *g, const Node *node)
{
    bool is_product = node->kind == OP_MATMUL;
    /* BF16 would drop three bits of a frozen F16 weight. Of the update, only Muon's products can spare any. */
    if (is_product ? shape_of(g, node->in[1]).type == TYPE_F16 : node->pass == PASS_UPDATE)
        return (Needs){0};
    Needs needs = needs_by_kind[node->kind];
    if (is_product && present(node->in[2]))
        needs.out[0] = NEEDS_F32;
    return needs;
}

/* A value has one type with its views, and with its recomputes, which must repeat its bits. */
static Value kin_of(const Graph *g, Value value)
{
    Value root = graph_root(g, value), original = info_of(g, root)->recomputes;
    return present(original) ? original : root;
}

static void choose_types(Graph *g)
{
    AUTO_FREE bool *wide = NEW_ARRAY(bool, g->values.count), *multiplied = NEW_ARRAY(bool, g->values.count);
    for (const Node *node = g->nodes.items; node < g->nodes.items + g->nodes.count; node++) {
        Needs needs = needs_of(g, node);
        for (int i = 0; i < OP_MAX_INPUTS + OP_MAX_OUTPUTS; i++) {
            Value operand = i < OP_MAX_INPUTS ? node->in[i] : node->out[i - OP_MAX_INPUTS];
            Need need = i < OP_MAX_INPUTS ? needs.in[i] : needs.out[i - OP_MAX_INPUTS];
            if (!present(operand))
                continue;
            wide[kin_of(g, operand).id] |= need == NEEDS_F32;
            multiplied[kin_of(g, operand).id] |= need >= PREFERS_BF16;
        }
    }
    for (int v = 1; v < g->values.count; v++) {
        Value kin = kin_of(g, (Value){v});
        if (multiplied[kin.id] && !wide[kin.id] && info_of(g, kin)->home == HOME_ARENA)
            g->values.items[v].shape.type = TYPE_BF16;
    }
}

/* Times count the nodes, from 1. */
typedef struct {
    Value copy; /* in BF16 */
    int64_t copied_at;
    int64_t written_at; /* of a root */
} Record;

typedef struct {
    Graph *g;
    Record *records; /* by value */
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
    c->records[value.id].copied_at = c->now;
    return c->records[value.id].copy = graph_value(c->g, shape, HOME_ARENA);
}

static Value current_copy(const Casting *c, Value value)
{
    const Record *record = &c->records[value.id];
    if (record->copied_at < max64(c->oldest_usable, c->records[graph_root(c->g, value).id].written_at))
        add_cast(c->g, value, new_copy(c, value));
    return record->copy;
}

static bool wants_cast(const Graph *g, Value operand, Need need)
{
    return need == NEEDS_BF16 && present(operand) && shape_of(g, operand).type == TYPE_F32;
}

static void add_with_casts(Casting *c, const Node *original)
{
    Graph *g = c->g;
    Needs needs = needs_of(g, original);
    Node node = *original;
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        if (wants_cast(g, node.in[i], needs.in[i]))
            node.in[i] = current_copy(c, node.in[i]);
    c->now++;
    for (int o = 0; o < OP_MAX_OUTPUTS; o++) {
        if (present(node.out[o]))
            c->records[graph_root(g, node.out[o]).id].written_at = c->now;
        if (wants_cast(g, node.out[o], needs.out[o]))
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
    AUTO_FREE Record *records = NEW_ARRAY(Record, g->values.count);
    AUTO_FREE Nodes nodes = graph_take_nodes(g);
    Casting casting = {.g = g, records};
    for (const Node *node = nodes.items; node < nodes.items + nodes.count; node++) {
        if (node == nodes.items || node->phase != node[-1].phase ||
            (casts_in_each_layer && node->layer != node[-1].layer))
            casting.oldest_usable = ++casting.now;
        graph_follow(g, node);
        add_with_casts(&casting, node);
    }
}
