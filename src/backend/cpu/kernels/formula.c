/* The small ops that losses are composed of. Their operands are a few numbers for each token, next to layers of
 * hundreds, so they are computed one at a time, in double, and rounded once. */
#include "backend/cpu/kernels/kernels.h"

static double apply(Function f, double a, double b)
{
    switch (f) {
    case FUNCTION_COPY:
        break;
    case FUNCTION_ABS:
        return fabs(a);
    case FUNCTION_EXP:
        return exp(a);
    case FUNCTION_TANH:
        return tanh(a);
    case FUNCTION_SIGMOID:
        return 1 / (1 + exp(-a));
    case FUNCTION_SOFTPLUS:
        return fmax(a, 0) + log1p(exp(-fabs(a)));
    case FUNCTION_PLUS:
        return a + b;
    case FUNCTION_MINUS:
        return a - b;
    case FUNCTION_TIMES:
        return a * b;
    case FUNCTION_OVER:
        return a / b;
    case FUNCTION_MIN:
        return b < a || isnan(b) ? b : a;
    case FUNCTION_MAX:
        return b > a || isnan(b) ? b : a;
    case FUNCTION_GREATER:
        return a > b;
    case FUNCTION_EQUAL:
        return a == b;
    }
    return a;
}

static float broadcast_at(const Tensor *x, int64_t row, int64_t col)
{
    return x->data ? row_of(x, x->rows == 1 ? 0 : row)[x->cols == 1 ? 0 : col] : 0;
}

static void map_block(const Call *call, Block block)
{
    const Tensor *a = &call->in[0], *b = &call->in[1];
    for (int64_t r = block.row; r < block.row_end; r++)
        for (int64_t c = block.col; c < block.col_end; c++)
            row_of(&call->out[0], r)[c] =
                apply(call->attributes->function, broadcast_at(a, r, c), broadcast_at(b, r, c));
}

void run_map(const Call *call)
{
    for_each_block(call, cut_anywhere(&call->out[0]), map_block);
}

static double reduce(Reduction reduction, const float *x, int64_t count)
{
    int64_t peak = 0;
    for (int64_t c = 1; c < count; c++)
        peak = x[c] > x[peak] ? c : peak;
    if (reduction == REDUCTION_ARGMAX)
        return peak;
    double sum = 0;
    for (int64_t c = 0; c < count; c++)
        sum += reduction == REDUCTION_SUM ? x[c] : exp((double)x[c] - x[peak]);
    return reduction == REDUCTION_SUM ? sum : log(sum) + (count ? x[peak] : 0);
}

static void reduce_rows_block(const Call *call, Block block)
{
    const Tensor *x = &call->in[0];
    for (int64_t r = block.row; r < block.row_end; r++)
        *row_of(&call->out[0], r) = reduce(call->attributes->reduction, row_of(x, r), x->cols);
}

void run_reduce_rows(const Call *call)
{
    for_each_block(call, cut_between_rows(&call->out[0]), reduce_rows_block);
}
