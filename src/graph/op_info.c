/* One row for each kind of node, right after the rules that only it uses. backend/op.h has the formulas. */
#include "graph/op_info.h"

#include <math.h>

#include "graph/collectives.h"
#include "graph/formula.h"
#include "graph/ops.h"

/* Rules that many ops share */

static Value new_matrix(Graph *g, Rows rows, int64_t cols)
{
    return graph_value(g, (Shape){rows, cols, TYPE_F32}, HOME_ARENA);
}

static void like_first_input(Graph *g, Node *node)
{
    node->out[0] = value_like(g, node->in[0]);
}

static void caller_gives_outputs(Graph *g, Node *node)
{
    (void)g, (void)node;
}

static void no_gradient(Backward *b, const Node *node, Value dy)
{
    (void)b, (void)node, (void)dy;
    assert(!"this op has no gradient rule");
}

/* Where the gradient op takes an addend, a rule passes it the sum so far instead, which then grows in place. */
static void add_gradient(Backward *b, Value value, Value gradient)
{
    Value *sum = &b->gradients[value.id];
    if (b->requires_grad[value.id])
        *sum = present(*sum) ? add(b->g, *sum, gradient) : gradient;
}

/* Adds `gradient`, a node whose outputs are the gradients of `operands`, in order. */
static void add_gradient_node(Backward *b, Node gradient, const Value *operands, int count)
{
    for (int i = 0; i < count; i++)
        gradient.out[i] = present(operands[i]) ? value_like(b->g, operands[i]) : NO_VALUE;
    graph_add(b->g, gradient);
    for (int i = 0; i < count; i++)
        add_gradient(b, operands[i], gradient.out[i]);
}

static void add_bias_gradient(Backward *b, Value bias, Value dy)
{
    if (b->requires_grad[bias.id])
        b->gradients[bias.id] = graph_add(b->g, (Node){OP_COLUMN_SUMS, .in = {dy, b->gradients[bias.id]}});
}

static double bytes_of(const Tensor *tensors, int count)
{
    double bytes = 0;
    for (const Tensor *t = tensors; t < tensors + count; t++)
        bytes += (double)t->rows * (double)t->cols * (double)dtype_size(t->type);
    return bytes;
}

static OpCost memory_bound(BoundNode n)
{
    return (OpCost){.bytes = bytes_of(n.in, OP_MAX_INPUTS) + bytes_of(n.out, OP_MAX_OUTPUTS)};
}

/* For the kinds that no model's forward pass has: gradients, optimizers, and what later passes add. */
#define NOT_IN_MODELS                                                                              \
    .shape = caller_gives_outputs, .gradient = no_gradient, .tensor_parallel = TP_RULE_REPLICATED, \
    .recompute = ALWAYS_KEPT

/* Element-wise ops */

static const OpInfo fill_info = {
    .name = "fill",
    .out = {{AS_F32, NO_ALIAS}},
    .shape = caller_gives_outputs,
    .gradient = no_gradient,
    .tensor_parallel = TP_RULE_COLUMNWISE,
    .recompute = RECOMPUTED_IF_CHECKPOINTING,
    .cost = memory_bound,
};

static void add_backward(Backward *b, const Node *node, Value dy)
{
    Value x = node->in[ADD_X], row_keys = node->in[ADD_ROW_KEYS];
    add_gradient(b, node->in[ADD_ADDEND], dy);
    if (!present(row_keys) && node->attributes.scale == 1)
        add_gradient(b, x, dy);
    else if (b->requires_grad[x.id])
        b->gradients[x.id] =
            graph_add(b->g, (Node){OP_ADD, .in = {dy, b->gradients[x.id], row_keys}, .attributes = node->attributes});
}

static const OpInfo add_info = {
    .name = "add",
    .in = {[ADD_X] = AS_EITHER, [ADD_ADDEND] = AS_F32, [ADD_ROW_KEYS] = AS_INDEX},
    .out = {{AS_EITHER, ALIASES(ADD_X) | ALIASES(ADD_ADDEND)}},
    .shape = like_first_input,
    .gradient = add_backward,
    .tensor_parallel = TP_RULE_COLUMNWISE,
    .recompute = RECOMPUTED_IF_CHECKPOINTING,
    .cost = memory_bound,
};

static void add_bias_backward(Backward *b, const Node *node, Value dy)
{
    add_bias_gradient(b, node->in[BIAS_ROW], dy);
    add_gradient(b, node->in[BIAS_X], dy);
}

static const OpInfo add_bias_info = {
    .name = "add_bias",
    .in = {[BIAS_X] = AS_F32, [BIAS_ROW] = AS_F32},
    .out = {{AS_F32, ALIASES(BIAS_X)}},
    .shape = like_first_input,
    .gradient = add_bias_backward,
    .tensor_parallel = TP_RULE_COLUMNWISE,
    .recompute = RECOMPUTED_IF_CHECKPOINTING,
    .cost = memory_bound,
};

static void activation_backward(Backward *b, const Node *node, Value dy)
{
    Value operands[] = {node->in[ACTIVATION_X], node->in[ACTIVATION_UP]};
    Node gradient = {OP_ACTIVATION_GRAD, .in = {dy, operands[0], operands[1], node->in[ACTIVATION_ROW_KEYS]},
                     .attributes = node->attributes};
    add_gradient_node(b, gradient, operands, COUNT_OF(operands));
}

static const OpInfo activation_info = {
    .name = "activation",
    .in = {[ACTIVATION_X... ACTIVATION_UP] = AS_EITHER | AS_SAVED, [ACTIVATION_ROW_KEYS] = AS_INDEX},
    .out = {{AS_EITHER, NO_ALIAS}},
    .shape = like_first_input,
    .gradient = activation_backward,
    .tensor_parallel = TP_RULE_COLUMNWISE,
    .recompute = ALWAYS_RECOMPUTED, /* one pass over inputs that its own gradient keeps alive anyway */
    .cost = memory_bound,
};

static const OpInfo activation_grad_info = {
    .name = "activation_grad",
    .in = {AS_EITHER, AS_EITHER | AS_SAVED, AS_EITHER | AS_SAVED, [ACTIVATION_GRAD_ROW_KEYS] = AS_INDEX},
    .out = {{AS_EITHER, ALIASES(ACTIVATION_GRAD_X)},
            {AS_EITHER, ALIASES(ACTIVATION_GRAD_UP)},
            {AS_EITHER, ALIASES(ACTIVATION_GRAD_DY)}},
    NOT_IN_MODELS,
    .cost = memory_bound,
};

static void rotary_backward(Backward *b, const Node *node, Value dy)
{
    Node inverse = {OP_ROTARY, .in = {dy, node->in[ROTARY_POSITIONS], node->in[ROTARY_FREQUENCIES]},
                    .attributes = node->attributes};
    inverse.attributes.rotary.inverse = true;
    add_gradient(b, node->in[ROTARY_X], graph_add(b->g, inverse));
}

static const OpInfo rotary_info = {
    .name = "rotary",
    .in = {[ROTARY_X] = AS_EITHER, [ROTARY_POSITIONS] = AS_INDEX, [ROTARY_FREQUENCIES] = AS_INDEX},
    .out = {{AS_EITHER, ALIASES(ROTARY_X)}},
    .shape = like_first_input,
    .gradient = rotary_backward,
    .tensor_parallel = TP_RULE_ROTARY,
    .recompute = RECOMPUTED_IF_CHECKPOINTING,
    .cost = memory_bound,
};

/* Embeddings */

static void embedding_shape(Graph *g, Node *node)
{
    node->out[0] =
        new_matrix(g, shape_of(g, node->in[EMBEDDING_IDS]).rows, shape_of(g, node->in[EMBEDDING_TABLE]).cols);
}

static void embedding_backward(Backward *b, const Node *node, Value dy)
{
    Value table = node->in[EMBEDDING_TABLE], *sum = &b->gradients[table.id];
    if (node->padding.present) {
        /* A table of one row gives 1 for that id, and 0 for all others. */
        Value is_padding = graph_add(b->g, (Node){OP_EMBEDDING, .in = {number(b->g, 1), node->in[EMBEDDING_IDS]},
                                                  .attributes.first_id = node->padding.id});
        dy = times(b->g, dy, complement(b->g, is_padding));
    }
    *sum = graph_add(b->g, (Node){OP_EMBEDDING_GRAD, .in = {dy, node->in[EMBEDDING_IDS], *sum},
                                  .out = {value_like(b->g, table)}, .attributes = node->attributes});
}

static OpCost embedding_cost(BoundNode n)
{
    return (OpCost){.bytes = 2 * bytes_of(n.out, 1)}; /* it reads only the rows that it copies */
}

static const OpInfo embedding_info = {
    .name = "embedding",
    .in = {[EMBEDDING_TABLE] = AS_F32 | AS_STORED, [EMBEDDING_IDS] = AS_INDEX},
    .out = {{AS_F32, NO_ALIAS}},
    .shape = embedding_shape,
    .gradient = embedding_backward,
    .tensor_parallel = TP_RULE_EMBEDDING,
    .recompute = RECOMPUTED_IF_CHECKPOINTING,
    .cost = embedding_cost,
};

/* Models use OP_EMBEDDING_GRAD as segment_sums(). */
static void segment_sums_backward(Backward *b, const Node *node, Value dy)
{
    add_gradient(b, node->in[EMBEDDING_GRAD_DY], embedding(b->g, dy, node->in[EMBEDDING_GRAD_IDS]));
}

static const OpInfo embedding_grad_info = {
    .name = "embedding_grad",
    .in = {[EMBEDDING_GRAD_DY] = AS_F32, [EMBEDDING_GRAD_IDS] = AS_INDEX, [EMBEDDING_GRAD_ADDEND] = AS_F32},
    .out = {{AS_F32, ALIASES(EMBEDDING_GRAD_ADDEND)}},
    .shape = caller_gives_outputs,
    .gradient = segment_sums_backward,
    .tensor_parallel = TP_RULE_REPLICATED,
    .recompute = RECOMPUTED_IF_CHECKPOINTING,
    .cost = memory_bound,
};

/* Matmul */

static void matmul_shape(Graph *g, Node *node)
{
    Shape a = shape_of(g, node->in[MATMUL_A]), b = shape_of(g, node->in[MATMUL_B]);
    Rows m = node->attributes.matmul.transpose_a ? shape_fixed(a.cols, 1, TYPE_F32).rows : a.rows;
    node->out[0] = new_matrix(g, m, node->attributes.matmul.transpose_b ? b.rows.capacity : b.cols);
}

static void matmul_backward(Backward *b, const Node *node, Value dy)
{
    Value x = node->in[MATMUL_A], weight = node->in[MATMUL_B];
    bool out_in = node->attributes.matmul.transpose_b;
    assert(!node->attributes.matmul.transpose_a);
    add_gradient(b, node->in[MATMUL_ADDEND], dy);
    add_bias_gradient(b, node->in[MATMUL_BIAS], dy);
    /* dweight comes first: x may then be dead, and its memory free for dx. */
    Value *dweight = &b->gradients[weight.id], *dx = &b->gradients[x.id];
    if (b->requires_grad[weight.id])
        *dweight =
            matmul(b->g, out_in ? dy : x, out_in ? x : dy, (MatmulOptions){.transpose_a = true, .addend = *dweight});
    if (b->requires_grad[x.id])
        *dx = matmul(b->g, dy, weight, (MatmulOptions){.transpose_b = !out_in, .addend = *dx});
}

static OpCost matmul_cost(BoundNode n)
{
    int64_t k = n.node->attributes.matmul.transpose_a ? n.in[MATMUL_A].rows : n.in[MATMUL_A].cols;
    return (OpCost){2.0 * (double)n.out->rows * (double)n.out->cols * (double)k, memory_bound(n).bytes};
}

static const OpInfo matmul_info = {
    .name = "matmul",
    .in = {[MATMUL_A] = AS_BF16,
           [MATMUL_B] = AS_BF16 | AS_STORED | AS_SAVED,
           [MATMUL_ADDEND] = AS_F32,
           [MATMUL_BIAS] = AS_F32},
    .out = {{AS_BF16_IF_POSSIBLE, ALIASES(MATMUL_ADDEND)}},
    .shape = matmul_shape,
    .gradient = matmul_backward,
    .tensor_parallel = TP_RULE_MATMUL,
    .recompute = RECOMPUTED_IF_CHECKPOINTING,
    .cost = matmul_cost,
};

/* Norms */

static void norm_shape(Graph *g, Node *node)
{
    node->out[NORM_Y] = value_like(g, node->in[NORM_X]);
    Shape x = shape_of(g, node->in[NORM_X]);
    int64_t heads = node->head_dim ? x.cols / node->head_dim : 1;
    node->out[NORM_STATS] = new_matrix(g, x.rows, heads * (node->kind == OP_RMS_NORM ? 1 : 2));
}

static void norm_backward(Backward *b, const Node *node, Value dy)
{
    Value x = node->in[NORM_X], weight = node->in[NORM_WEIGHT], *sum = &b->gradients[x.id];
    add_bias_gradient(b, node->in[NORM_BIAS], dy);
    Value dx = value_like(b->g, x);
    Value dweight = b->requires_grad[weight.id] ? value_like(b->g, weight) : NO_VALUE;
    OpKind kind = node->kind == OP_RMS_NORM ? OP_RMS_NORM_GRAD : OP_LAYER_NORM_GRAD;
    Value saved = node->kind == OP_RMS_NORM ? node->out[NORM_Y] : x;
    *sum = graph_add(b->g, (Node){kind, .in = {dy, saved, weight, node->out[NORM_STATS], *sum}, .out = {dx, dweight},
                                  .head_dim = node->head_dim});
    add_gradient(b, weight, dweight);
}

#define NORM_RULES                                                                                     \
    .in = {[NORM_X] = AS_F32, [NORM_WEIGHT] = AS_F32, [NORM_BIAS] = AS_F32},                           \
    .out = {[NORM_Y] = {AS_EITHER, NO_ALIAS}, [NORM_STATS] = {AS_F32, NO_ALIAS}}, .shape = norm_shape, \
    .gradient = norm_backward, .tensor_parallel = TP_RULE_NORM, .cost = memory_bound
static const OpInfo rms_norm_info = {.name = "rms_norm", NORM_RULES, .recompute = RECOMPUTED_IF_CHECKPOINTING};
static const OpInfo layer_norm_info = {.name = "layer_norm", NORM_RULES, .recompute = ALWAYS_RECOMPUTED};

#define NORM_GRAD_RULES(dy, saved)                                                      \
    .in = {[NORM_GRAD_DY] = (dy), [NORM_GRAD_SAVED] = (saved), AS_F32, AS_F32, AS_F32}, \
    .out = {{AS_F32, ALIASES(NORM_GRAD_DY) | ALIASES(NORM_GRAD_ADDEND)},                \
            {AS_F32, NO_ALIAS},                                                         \
            {AS_BF16_COPY, NO_ALIAS}},                                                  \
    NOT_IN_MODELS, .cost = memory_bound
/* One of the two stays F32. With both rounded, gradients would be further from exact than under PyTorch's autocast. */
static const OpInfo rms_norm_grad_info = {.name = "rms_norm_grad", NORM_GRAD_RULES(AS_F32, AS_EITHER | AS_SAVED)};
static const OpInfo layer_norm_grad_info = {.name = "layer_norm_grad", NORM_GRAD_RULES(AS_EITHER, AS_F32)};

/* Attention */

static void attention_shape(Graph *g, Node *node)
{
    Value q = node->in[ATTENTION_Q];
    node->out[ATTENTION_RESULT] = value_like(g, q);
    node->out[ATTENTION_RESULT_LSE] = new_matrix(g, shape_of(g, q).rows, node->attributes.attention.heads);
}

static void attention_backward(Backward *b, const Node *node, Value dy)
{
    Node gradient = *node;
    gradient.kind = OP_ATTENTION_GRAD;
    gradient.pass = PASS_BACKWARD;
    gradient.in[ATTENTION_D_OUT] = dy;
    gradient.in[ATTENTION_D_LSE] = b->gradients[node->out[ATTENTION_RESULT_LSE].id];
    /* The keys behind a prior are under the same softmax, so their gradient starts from the same out and lse. */
    for (int i = ATTENTION_RESULT; i <= ATTENTION_RESULT_LSE; i++) {
        Value prior = node->in[ATTENTION_OUT + i], result = node->out[i];
        Value whole = present(b->whole_softmax[result.id]) ? b->whole_softmax[result.id] : result;
        gradient.in[ATTENTION_OUT + i] = whole;
        if (present(prior)) {
            b->whole_softmax[prior.id] = whole;
            b->gradients[prior.id] = b->gradients[result.id];
        }
    }
    Value bias = b->requires_grad[node->in[ATTENTION_BIAS].id] ? node->in[ATTENTION_BIAS] : NO_VALUE;
    Value operands[] = {node->in[ATTENTION_Q], node->in[ATTENTION_K], node->in[ATTENTION_V], bias};
    add_gradient_node(b, gradient, operands, COUNT_OF(operands));
}

static OpCost attention_cost(BoundNode n)
{
    double keys = (double)n.in[ATTENTION_K].rows / (double)max64(n.in[ATTENTION_K_OFFSETS].rows - 1, 1);
    if (n.node->attributes.attention.window > 0)
        keys = fmin(keys, 2.0 * n.node->attributes.attention.window + 1);
    if (n.node->attributes.attention.causal)
        keys /= 2;
    double one_matmul = 2.0 * (double)n.in[ATTENTION_Q].rows * keys * (double)n.in[ATTENTION_Q].cols;
    return (OpCost){one_matmul * (n.node->kind == OP_ATTENTION ? 2 : 4), memory_bound(n).bytes};
}

// clang-format off
#define ATTENTION_INPUTS                                                                                    \
    [ATTENTION_Q ... ATTENTION_V] = AS_BF16, [ATTENTION_Q_OFFSETS ... ATTENTION_Q_STARTS] = AS_INDEX,       \
    [ATTENTION_BIAS] = AS_F32, [ATTENTION_BUCKETS ... ATTENTION_ROW_KEYS] = AS_INDEX,                       \
    [ATTENTION_OUT] = AS_BF16, [ATTENTION_LSE] = AS_F32
// clang-format on

static const OpInfo attention_info = {
    .name = "attention",
    .in = {ATTENTION_INPUTS},
    .out = {{AS_BF16, ALIASES(ATTENTION_OUT)}, {AS_F32, NO_ALIAS}},
    .shape = attention_shape,
    .gradient = attention_backward,
    .tensor_parallel = TP_RULE_ATTENTION,
    .recompute = ALWAYS_KEPT, /* its work grows faster than its result */
    .cost = attention_cost,
};

static const OpInfo attention_grad_info = {
    .name = "attention_grad",
    .in = {ATTENTION_INPUTS, [ATTENTION_D_OUT] = AS_BF16, [ATTENTION_D_LSE] = AS_F32},
    .out = {[ATTENTION_DQ... ATTENTION_DV] = {AS_BF16, NO_ALIAS}, [ATTENTION_DBIAS] = {AS_F32, NO_ALIAS}},
    NOT_IN_MODELS,
    .cost = attention_cost,
};

/* The loss */

static const OpInfo head_loss_info = {
    .name = "head_loss",
    .in = {AS_F32, [HEAD_WEIGHT] = AS_F32 | AS_STORED, AS_F32, [HEAD_LABELS] = AS_INDEX, AS_F32},
    .out = {[HEAD_TOTALS... HEAD_DBIAS] = {AS_F32, NO_ALIAS}},
    .shape = caller_gives_outputs,
    .gradient = no_gradient, /* graph_backward() has it compute its own gradients, as further outputs */
    .tensor_parallel = TP_RULE_HEAD_LOSS,
    .recompute = ALWAYS_KEPT,
    .cost = memory_bound,
};

static const OpInfo cross_entropy_info = {
    .name = "cross_entropy",
    .in = {[LOSS_LOGITS] = AS_F32, [LOSS_LABELS] = AS_INDEX},
    .out = {{AS_F32, NO_ALIAS}},
    NOT_IN_MODELS,
    .cost = memory_bound,
};

static const OpInfo summarize_logits_info = {
    .name = "summarize_logits",
    .in = {[LOSS_LOGITS] = AS_F32, [LOSS_LABELS] = AS_INDEX},
    .out = {{AS_F32, NO_ALIAS}},
    NOT_IN_MODELS,
    .cost = memory_bound,
};

static const OpInfo merge_summaries_info = {
    .name = "merge_summaries",
    .in = {[LOSS_LOGITS] = AS_F32, [LOSS_LABELS] = AS_INDEX},
    .out = {{AS_F32, NO_ALIAS}},
    NOT_IN_MODELS,
    .cost = memory_bound,
};

static const OpInfo cross_entropy_grad_info = {
    .name = "cross_entropy_grad",
    .in = {[LOSS_LOGITS] = AS_F32, [LOSS_LABELS] = AS_INDEX, [LOSS_STATS] = AS_F32, [LOSS_SCALE] = AS_F32},
    .out = {{AS_EITHER, ALIASES(LOSS_LOGITS)}},
    NOT_IN_MODELS,
    .cost = memory_bound,
};

/* The small ops of graph/formula.h, whose gradients are written in those same ops */

bool op_stops_gradient(const Node *node)
{
    if (node->kind == OP_REDUCE_ROWS)
        return node->attributes.reduction == REDUCTION_ARGMAX;
    Function f = node->attributes.function;
    return node->kind == OP_MAP && (f == FUNCTION_COPY || f == FUNCTION_GREATER || f == FUNCTION_EQUAL);
}

static bool is_one_row(Shape shape)
{
    return !shape.rows.extent && shape.rows.capacity == 1;
}

Shape broadcast_shape(Shape a, Shape b)
{
    Shape both = {is_one_row(a) ? b.rows : a.rows, a.cols == 1 ? b.cols : a.cols, TYPE_F32};
    assert(a.type == TYPE_F32 && (b.cols == 1 || b.cols == both.cols));
    assert(is_one_row(b) || shapes_equal((Shape){b.rows, both.cols, b.type}, both));
    return both;
}

static void map_shape(Graph *g, Node *node)
{
    Value a = node->in[MAP_A], b = present(node->in[MAP_B]) ? node->in[MAP_B] : a;
    node->out[0] = graph_value(g, broadcast_shape(shape_of(g, a), shape_of(g, b)), HOME_ARENA);
}

/* In the result's shape. At a tie, a minimum or maximum gives the whole gradient to its first operand. */
static Value map_gradient(Graph *g, const Node *node, bool of_b, Value dy)
{
    Value a = node->in[MAP_A], b = node->in[MAP_B], y = node->out[0];
    switch (node->attributes.function) {
    case FUNCTION_ABS: {
        Value positive = exceeds(g, a, 0);
        return times(g, dy, minus(g, positive, map(g, FUNCTION_GREATER, number(g, 0), a)));
    }
    case FUNCTION_EXP:
        return times(g, dy, y);
    case FUNCTION_TANH:
        return times(g, dy, complement(g, times(g, y, y)));
    case FUNCTION_SIGMOID:
        return times(g, dy, times(g, y, complement(g, y)));
    case FUNCTION_SOFTPLUS:
        return times(g, dy, sigmoid(g, a));
    case FUNCTION_PLUS:
        return dy;
    case FUNCTION_MINUS:
        return of_b ? scaled(g, dy, -1) : dy;
    case FUNCTION_TIMES:
        return times(g, dy, of_b ? a : b);
    case FUNCTION_OVER:
        return of_b ? scaled(g, times(g, over(g, dy, b), y), -1) : over(g, dy, b);
    case FUNCTION_MIN:
    case FUNCTION_MAX:
        return times(g, dy, of_b ? complement(g, equals(g, y, a)) : equals(g, y, a));
    case FUNCTION_COPY:
    case FUNCTION_GREATER:
    case FUNCTION_EQUAL:
        break;
    }
    abort(); /* see op_stops_gradient() */
}

static void map_backward(Backward *b, const Node *node, Value dy)
{
    Graph *g = b->g;
    for (int i = MAP_A; i <= MAP_B; i++) {
        if (!b->requires_grad[node->in[i].id])
            continue;
        /* A broadcast operand sums the gradients of all its copies. */
        Shape shape = shape_of(g, node->in[i]);
        Value gradient = map_gradient(g, node, i == MAP_B, dy);
        if (shape_of(g, gradient).cols != shape.cols)
            gradient = row_sums(g, gradient);
        add_gradient(b, node->in[i], shapes_equal(shape_of(g, gradient), shape) ? gradient : column_sums(g, gradient));
    }
}

static const OpInfo map_info = {
    .name = "map",
    .in = {[MAP_A] = AS_F32, [MAP_B] = AS_F32},
    .out = {{AS_F32, NO_ALIAS}},
    .shape = map_shape,
    .gradient = map_backward,
    .tensor_parallel = TP_RULE_REPLICATED,
    .recompute = RECOMPUTED_IF_CHECKPOINTING,
    .cost = memory_bound,
};

static void reduce_rows_shape(Graph *g, Node *node)
{
    node->out[0] = new_matrix(g, shape_of(g, node->in[REDUCE_X]).rows, 1);
}

static void reduce_rows_backward(Backward *b, const Node *node, Value dy)
{
    Graph *g = b->g;
    Value x = node->in[REDUCE_X];
    if (node->attributes.reduction == REDUCTION_LOG_SUM_EXP)
        add_gradient(b, x, times(g, dy, map(g, FUNCTION_EXP, minus(g, x, node->out[0]), NO_VALUE)));
    else
        add_gradient(b, x, repeated(g, dy, x));
}

static const OpInfo reduce_rows_info = {
    .name = "reduce_rows",
    .in = {[REDUCE_X] = AS_F32},
    .out = {{AS_F32, NO_ALIAS}},
    .shape = reduce_rows_shape,
    .gradient = reduce_rows_backward,
    .tensor_parallel = TP_RULE_REPLICATED,
    .recompute = RECOMPUTED_IF_CHECKPOINTING,
    .cost = memory_bound,
};

static void column_sums_shape(Graph *g, Node *node)
{
    node->out[0] = graph_value(g, shape_fixed(1, shape_of(g, node->in[COLUMN_SUMS_X]).cols, TYPE_F32), HOME_ARENA);
}

static void column_sums_backward(Backward *b, const Node *node, Value dy)
{
    assert(!present(node->in[COLUMN_SUMS_ADDEND])); /* only the backward pass gives it one */
    add_gradient(b, node->in[COLUMN_SUMS_X], repeated(b->g, dy, node->in[COLUMN_SUMS_X]));
}

static const OpInfo column_sums_info = {
    .name = "column_sums",
    .in = {[COLUMN_SUMS_X] = AS_EITHER, [COLUMN_SUMS_ADDEND] = AS_F32},
    .out = {{AS_F32, ALIASES(COLUMN_SUMS_ADDEND)}},
    .shape = column_sums_shape,
    .gradient = column_sums_backward,
    .tensor_parallel = TP_RULE_REPLICATED,
    .recompute = RECOMPUTED_IF_CHECKPOINTING,
    .cost = memory_bound,
};

/* Nodes that graph_lower() turns into views */

static void split_backward(Backward *b, const Node *node, Value dy)
{
    Node concat = {NODE_CONCAT, .in = {dy}, .out = {value_like(b->g, node->in[0])}};
    for (int i = 1; i < OP_MAX_OUTPUTS && present(node->out[i]); i++)
        concat.in[i] = b->gradients[node->out[i].id];
    add_gradient(b, node->in[0], graph_add(b->g, concat));
}

static const OpInfo split_info = {
    .name = "split",
    .in = {AS_F32},
    .out = {[0 ... OP_MAX_OUTPUTS - 1] = {AS_F32, NO_ALIAS}},
    .shape = caller_gives_outputs,
    .gradient = split_backward,
    .tensor_parallel = TP_RULE_COLUMNWISE,
    .recompute = RECOMPUTED_IF_CHECKPOINTING,
    .cost = memory_bound,
};

static void stack_backward(Backward *b, const Node *node, Value dy)
{
    add_gradient_node(b, (Node){NODE_SPLIT, .in = {dy}}, node->in, OP_MAX_OUTPUTS);
}

static const OpInfo stack_info = {
    .name = "stack",
    .in = {[0 ... OP_MAX_OUTPUTS - 1] = AS_F32},
    .out = {{AS_F32, NO_ALIAS}},
    .shape = caller_gives_outputs,
    .gradient = stack_backward,
    .tensor_parallel = TP_RULE_REPLICATED,
    .recompute = RECOMPUTED_IF_SHORT_OF_MEMORY,
    .cost = memory_bound,
};

static void copy_to_tp_backward(Backward *b, const Node *node, Value dy)
{
    add_gradient(b, node->in[0], all_reduce(b->g, dy, AXIS_TENSOR));
}

static const OpInfo copy_to_tp_info = {
    .name = "copy_to_tp",
    .in = {AS_F32},
    .out = {{AS_F32, NO_ALIAS}},
    .shape = like_first_input,
    .gradient = copy_to_tp_backward,
    .tensor_parallel = TP_RULE_REPLICATED,
    .recompute = ALWAYS_RECOMPUTED, /* or else it would keep its input, a norm's result, alive */
    .cost = memory_bound,
};

/* Collectives */

static OpCost bytes_sent(BoundNode n)
{
    const Collective *collective = &n.node->collective;
    double ranks = n.grid.size[collective->axis], in = bytes_of(n.in, 1), out = bytes_of(n.out, 1);
    bool is_root = n.grid.index[collective->axis] == collective->root;
    const double sent[NODE_KIND_COUNT] = {
        [NODE_ALL_REDUCE] = 2 * in * (ranks - 1) / ranks, /* around a ring */
        [NODE_ALL_TO_ALL] = in - out / ranks,
        [NODE_ALL_GATHER] = in * (ranks - 1),
        [NODE_GATHER_TO_ROOT] = is_root ? 0 : in,
        [NODE_SCATTER_FROM_ROOT] = is_root ? in - out : 0,
    };
    return (OpCost){.bytes = sent[n.node->kind]};
}

static void all_reduce_backward(Backward *b, const Node *node, Value dy)
{
    add_gradient(b, node->in[0], dy);
}

static const OpInfo all_reduce_info = {
    .name = "all_reduce",
    .in = {AS_F32},
    .out = {{AS_F32, ALIASES(0)}},
    .shape = like_first_input,
    .gradient = all_reduce_backward,
    .tensor_parallel = TP_RULE_REPLICATED,
    .recompute = RECOMPUTED_IF_CHECKPOINTING,
    .cost = bytes_sent,
};

#define TRANSFER_RULES .in = {AS_F32}, .out = {{AS_F32, NO_ALIAS}}, NOT_IN_MODELS, .cost = bytes_sent
static const OpInfo all_to_all_info = {.name = "all_to_all", TRANSFER_RULES};
static const OpInfo all_gather_info = {.name = "all_gather", TRANSFER_RULES};
static const OpInfo gather_to_root_info = {.name = "all_to_one", TRANSFER_RULES};
static const OpInfo scatter_from_root_info = {.name = "one_to_all", TRANSFER_RULES};
static const OpInfo wait_info = {.name = "wait", .in = {AS_F32, AS_F32}, NOT_IN_MODELS, .cost = bytes_sent};

/* The optimizers, and other ops that only passes add */

/* They read their outputs too. */
static OpCost update_cost(BoundNode n)
{
    return (OpCost){.bytes = bytes_of(n.in, OP_MAX_INPUTS) + 2 * bytes_of(n.out, OP_MAX_OUTPUTS)};
}

#define PLAIN_RULES(outputs) .out = {[0 ...(outputs) - 1] = {AS_F32, NO_ALIAS}}, NOT_IN_MODELS, .cost = memory_bound
#define UPDATE_INPUTS .in = {[UPDATE_GRADIENT... UPDATE_SQUARES] = AS_F32}
#define UPDATE_RULES(outputs) \
    UPDATE_INPUTS, .out = {[0 ...(outputs) - 1] = {AS_F32, NO_ALIAS}}, NOT_IN_MODELS, .cost = update_cost
static const OpInfo concat_info = {.name = "concat", .in = {[0 ... OP_MAX_OUTPUTS - 1] = AS_F32}, PLAIN_RULES(1)};
static const OpInfo accumulate_info = {.name = "accumulate", .in = {AS_F32, AS_INDEX, AS_INDEX}, PLAIN_RULES(1)};
static const OpInfo scatter_info = {.name = "scatter", .in = {AS_F32, AS_INDEX}, PLAIN_RULES(1)};
static const OpInfo sum_squares_info = {.name = "sum_squares", .in = {AS_F32, AS_F32}, PLAIN_RULES(3)};
static const OpInfo clip_info = {.name = "clip", .in = {AS_F32, AS_F32}, PLAIN_RULES(1)};
static const OpInfo sgd_info = {.name = "sgd", UPDATE_RULES(1)};
static const OpInfo adam_info = {.name = "adam", UPDATE_RULES(3)};
static const OpInfo momentum_info = {.name = "momentum", UPDATE_RULES(2)};
static const OpInfo track_squares_info = {.name = "track_squares", UPDATE_RULES(1)};
static const OpInfo adafactor_info = {.name = "adafactor", UPDATE_RULES(1)};
static const OpInfo adafactor_squares_info = {.name = "adafactor_squares", UPDATE_INPUTS, PLAIN_RULES(1)};

const OpInfo *op_info(int kind)
{
#define ROW(kind, name) [kind] = &name##_info,
    static const OpInfo *const table[NODE_KIND_COUNT] = {FOR_EACH_OP(ROW) FOR_EACH_GRAPH_NODE(ROW)};
    return table[kind];
}
