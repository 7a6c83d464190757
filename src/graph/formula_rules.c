#include "graph/formula_rules.h"

#include "graph/formula.h"
#include "graph/ops.h"

bool formula_passes_gradient(const Node *node)
{
    if (node->kind == OP_REDUCE_ROWS)
        return node->attributes.reduction != REDUCTION_ARGMAX;
    Function f = node->attributes.function;
    return node->kind != OP_MAP || (f != FUNCTION_COPY && f != FUNCTION_GREATER && f != FUNCTION_EQUAL);
}

static Value sign_of(Graph *g, Value x)
{
    Value positive = exceeds(g, x, 0);
    return minus(g, positive, map(g, FUNCTION_GREATER, number(g, 0), x));
}

/* Of the result's shape. At a tie, the first operand of a minimum or maximum takes it all. */
static Value map_gradient(Graph *g, const Node *node, bool second, Value dy)
{
    Value a = node->in[0], b = node->in[1], y = node->out[0];
    switch (node->attributes.function) {
    case FUNCTION_ABS:
        return times(g, dy, sign_of(g, a));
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
        return second ? scaled(g, dy, -1) : dy;
    case FUNCTION_TIMES:
        return times(g, dy, second ? a : b);
    case FUNCTION_OVER:
        return second ? scaled(g, times(g, over(g, dy, b), y), -1) : over(g, dy, b);
    case FUNCTION_MIN:
    case FUNCTION_MAX:
        return times(g, dy, second ? complement(g, equals(g, y, a)) : equals(g, y, a));
    case FUNCTION_COPY:
    case FUNCTION_GREATER:
    case FUNCTION_EQUAL:
        break;
    }
    abort(); /* they pass no gradient, so none is asked for */
}

/* An operand that was repeated gathers the gradients of all its copies. */
static Value summed_to_shape(Graph *g, Value gradient, Shape shape)
{
    if (shape_of(g, gradient).cols != shape.cols)
        gradient = row_sums(g, gradient);
    return shapes_equal(shape_of(g, gradient), shape) ? gradient : column_sums(g, gradient);
}

Value formula_gradient(Graph *g, const Node *node, int operand, Value dy)
{
    Value x = node->in[operand];
    if (node->kind == OP_MAP)
        return summed_to_shape(g, map_gradient(g, node, operand == 1, dy), shape_of(g, x));
    if (node->kind == OP_REDUCE_ROWS && node->attributes.reduction == REDUCTION_LOG_SUM_EXP)
        return times(g, dy, map(g, FUNCTION_EXP, minus(g, x, node->out[0]), NO_VALUE));
    return repeated(g, dy, x);
}
