#include "graph/formula.h"

#include "graph/op_info.h"
#include "graph/ops.h"

Value row_constant(Graph *g, const float *values, int64_t count)
{
    return graph_constant(g, shape_fixed(1, count, TYPE_F32), values);
}

Value number(Graph *g, float value)
{
    return row_constant(g, &value, 1);
}

Value column_numbers(Graph *g, int64_t count)
{
    AUTO_FREE float *numbers = NEW_ARRAY(float, count);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = (float)i;
    return row_constant(g, numbers, count);
}

Value map(Graph *g, Function f, Value a, Value b)
{
    assert(present(b) == (f >= FUNCTION_PLUS));
    return graph_add(g, (Node){OP_MAP, .in = {a, b}, .attributes.function = f});
}

Value plus(Graph *g, Value a, Value b)
{
    return map(g, FUNCTION_PLUS, a, b);
}

Value minus(Graph *g, Value a, Value b)
{
    return map(g, FUNCTION_MINUS, a, b);
}

Value times(Graph *g, Value a, Value b)
{
    return map(g, FUNCTION_TIMES, a, b);
}

Value over(Graph *g, Value a, Value b)
{
    return map(g, FUNCTION_OVER, a, b);
}

Value plus_number(Graph *g, Value x, float term)
{
    return plus(g, x, number(g, term));
}

Value sigmoid(Graph *g, Value x)
{
    return map(g, FUNCTION_SIGMOID, x, NO_VALUE);
}

Value exceeds(Graph *g, Value x, float limit)
{
    return map(g, FUNCTION_GREATER, x, number(g, limit));
}

Value equals(Graph *g, Value a, Value b)
{
    return map(g, FUNCTION_EQUAL, a, b);
}

Value complement(Graph *g, Value x)
{
    return minus(g, number(g, 1), x);
}

Value repeated(Graph *g, Value x, Value model)
{
    Value out = graph_value(g, broadcast_shape(shape_of(g, x), shape_of(g, model)), HOME_ARENA);
    return graph_add(g, (Node){OP_MAP, .in = {x}, .out = {out}, .attributes.function = FUNCTION_COPY});
}

Value detach(Graph *g, Value x)
{
    return repeated(g, x, x);
}

static Value reduce_rows(Graph *g, Reduction reduction, Value x)
{
    return graph_add(g, (Node){OP_REDUCE_ROWS, .in = {x}, .attributes.reduction = reduction});
}

Value row_sums(Graph *g, Value x)
{
    return reduce_rows(g, REDUCTION_SUM, x);
}

Value row_log_sum_exp(Graph *g, Value x)
{
    return reduce_rows(g, REDUCTION_LOG_SUM_EXP, x);
}

Value row_argmax(Graph *g, Value x)
{
    return reduce_rows(g, REDUCTION_ARGMAX, x);
}

Value row_softmax(Graph *g, Value x)
{
    return map(g, FUNCTION_EXP, minus(g, x, row_log_sum_exp(g, x)), NO_VALUE);
}

Value column_sums(Graph *g, Value x)
{
    return graph_add(g, (Node){OP_COLUMN_SUMS, .in = {x}});
}

/* Adding rows up by their ids is just what an embedding's gradient does. */
Value segment_sums(Graph *g, Value x, Segments segments)
{
    assert(shape_of(g, x).rows.extent == shape_of(g, segments.ids).rows.extent);
    Value out = graph_value(g, shape_over(g, segments.groups, shape_of(g, x).cols, TYPE_F32), HOME_ARENA);
    return graph_add(g, (Node){OP_EMBEDDING_GRAD, .in = {x, segments.ids}, .out = {out}});
}

Value segment_means(Graph *g, Value x, Segments segments)
{
    Value ones = graph_value(g, (Shape){shape_of(g, x).rows, 1, TYPE_F32}, HOME_ARENA);
    graph_add(g, (Node){OP_FILL, .out = {ones}, .attributes.value = 1});
    Value sizes = segment_sums(g, ones, segments);
    return over(g, segment_sums(g, x, segments), sizes);
}

Value segment_spread(Graph *g, Value x, Segments segments)
{
    assert(shape_of(g, x).rows.extent == segments.groups);
    return embedding(g, x, segments.ids);
}

Value cross_entropy(Graph *g, Value logits, Value labels)
{
    Value one_hot = equals(g, labels, column_numbers(g, shape_of(g, logits).cols));
    Value chosen = row_sums(g, times(g, logits, one_hot));
    return minus(g, row_log_sum_exp(g, logits), chosen);
}

/* softplus(-x) for a label of 1, and softplus(x) for 0: neither cancels. */
Value binary_cross_entropy(Graph *g, Value logits, Value labels)
{
    Value signs = complement(g, scaled(g, labels, 2));
    return map(g, FUNCTION_SOFTPLUS, times(g, logits, signs), NO_VALUE);
}

Value huber(Graph *g, Value x, float delta)
{
    Value size = map(g, FUNCTION_ABS, x, NO_VALUE);
    Value slope = map(g, FUNCTION_MIN, size, number(g, delta));
    return times(g, slope, minus(g, size, scaled(g, slope, 0.5F)));
}

Value loss_totals(Graph *g, Value losses, Value correct)
{
    static const float only[][STAT_COUNT] = {{[STAT_LOSS] = 1}, {[STAT_CORRECT] = 1}, {[STAT_COUNTED] = 1}};
    Value stats = times(g, losses, row_constant(g, only[0], STAT_COUNT));
    stats = plus(g, stats, times(g, correct, row_constant(g, only[1], STAT_COUNT)));
    return column_sums(g, plus(g, stats, row_constant(g, only[2], STAT_COUNT)));
}
