#include "graph/ops.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/random.h"

void enter_scope(Graph *g, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(g->scope, sizeof g->scope, format, arguments);
    va_end(arguments);
    assert(length < (int)sizeof g->scope);
    g->layer++;
}

void leave_scope(Graph *g)
{
    g->scope[0] = '\0';
    g->layer++;
}

Value parameter(Graph *g, const char *name, Param param)
{
    int length = snprintf(param.name, sizeof param.name, "%s%s%s", g->scope, *g->scope ? "." : "", name);
    assert(length < (int)sizeof param.name);
    return graph_param(g, &param);
}

static Value matrix(Graph *g, Rows rows, int64_t cols)
{
    return graph_value(g, (Shape){rows, cols, TYPE_F32}, HOME_ARENA);
}

Value value_like(Graph *g, Value model)
{
    return graph_value(g, shape_of(g, model), HOME_ARENA);
}

static bool absent_or_like(const Graph *g, Value optional, Value model)
{
    return !present(optional) || shapes_equal(shape_of(g, optional), shape_of(g, model));
}

static const ExtentInfo *tokens_of(const Graph *g, Value x)
{
    return &g->extents.items[shape_of(g, x).rows.extent];
}

Value embedding(Graph *g, Value table, Value ids)
{
    Value out = matrix(g, shape_of(g, ids).rows, shape_of(g, table).cols);
    return graph_add(g, (Node){OP_GATHER, .in = {table, ids}, .out = {out}});
}

Value matmul(Graph *g, Value a, Value b, Product options)
{
    Shape left = shape_of(g, a), right = shape_of(g, b);
    assert((options.transpose_a ? left.rows.capacity : left.cols) ==
           (options.transpose_b ? right.cols : right.rows.capacity));
    assert(!options.transpose_b || right.rows.extent == 0); /* only rows may vary */
    Rows rows = options.transpose_a ? shape_fixed(left.cols, 1, TYPE_F32).rows : left.rows;
    Value out =
        present(options.out) ? options.out : matrix(g, rows, options.transpose_b ? right.rows.capacity : right.cols);
    assert(absent_or_like(g, options.addend, out));
    return graph_add(g, (Node){OP_MATMUL, .in = {a, b, options.addend}, .out = {out},
                               .attributes.matmul = {options.transpose_a, options.transpose_b}});
}

Value linear(Graph *g, Value x, Value weight)
{
    return matmul(g, x, weight, (Product){.transpose_b = true});
}

Value rms_norm(Graph *g, Value x, Value weight, float epsilon)
{
    assert(shape_of(g, x).cols == shape_of(g, weight).cols);
    Value y = value_like(g, x);
    Value inverse_rms = matrix(g, shape_of(g, x).rows, 1);
    return graph_add(g, (Node){OP_RMS_NORM, .in = {x, weight}, .out = {y, inverse_rms}, .attributes.epsilon = epsilon});
}

Value add(Graph *g, Value residual, Value x)
{
    assert(absent_or_like(g, residual, x));
    return graph_add(g, (Node){OP_ADD, .in = {x, residual}, .out = {value_like(g, x)}, .attributes.scale = 1});
}

Value scaled(Graph *g, Value x, float factor)
{
    return graph_add(g, (Node){OP_ADD, .in = {x}, .out = {value_like(g, x)}, .attributes.scale = factor});
}

Value activation(Graph *g, Activation f, Value x, Value up)
{
    assert(absent_or_like(g, up, x));
    return graph_add(g, (Node){OP_ACTIVATION, .in = {x, up}, .out = {value_like(g, x)}, .attributes.activation = f});
}

/* The site is a name, so that a mask does not change when a pass renumbers the nodes. */
static Dropout dropout_site(const Graph *g, Value x, float rate, const char *role, Value *row_keys)
{
    *row_keys = rate > 0 ? tokens_of(g, x)->row_keys : NO_VALUE;
    return present(*row_keys) ? (Dropout){rate, random_fold_name(random_fold_name(0, g->scope), role)} : (Dropout){0};
}

Value dropout(Graph *g, Value x, float rate, const char *role)
{
    Value row_keys;
    Dropout site = dropout_site(g, x, rate, role, &row_keys);
    if (!present(row_keys))
        return x;
    return graph_add(g, (Node){OP_ADD, .in = {x, NO_VALUE, row_keys}, .out = {value_like(g, x)},
                               .attributes = {.dropout = site, .scale = 1}});
}

Value token_positions(Graph *g, Value x)
{
    Extent tokens = shape_of(g, x).rows.extent;
    if (!present(g->extents.items[tokens].positions))
        g->extents.items[tokens].positions = graph_value(g, shape_over(g, tokens, 1, TYPE_I32), HOME_HOST);
    return g->extents.items[tokens].positions;
}

Value attention(Graph *g, Value q, Value k, Value v, Attention options)
{
    assert(absent_or_like(g, v, k) && shape_of(g, q).cols == shape_of(g, k).cols);
    assert(shape_of(g, q).cols % options.heads == 0);
    const ExtentInfo *queries = tokens_of(g, q), *keys = tokens_of(g, k);
    Node node = {
        OP_ATTENTION,
        .in = {q, k, v, queries->offsets, keys->offsets, [ATTENTION_BIAS] = options.bias.table, options.bias.buckets},
        .attributes.attention = {.heads = options.heads,
                                 .scale = options.scale,
                                 .causal = options.causal,
                                 .window = options.window,
                                 .max_queries = queries->longest,
                                 .max_keys = keys->longest},
    };
    node.attributes.dropout = dropout_site(g, q, options.dropout, "attention", &node.in[ATTENTION_ROW_KEYS]);
    node.out[0] = value_like(g, q);
    node.out[1] = matrix(g, shape_of(g, q).rows, options.heads);
    return graph_add(g, node);
}

Value head_logits(Graph *g, Head head)
{
    return linear(g, head.hidden, head.weight);
}

Value head_loss(Graph *g, Head head, Value labels, LossTerms terms)
{
    assert(shape_of(g, head.hidden).cols == shape_of(g, head.weight).cols);
    Value totals = graph_value(g, shape_fixed(1, STAT_COUNT, TYPE_F32), HOME_ARENA);
    return graph_add(
        g, (Node){NODE_HEAD_LOSS, .in = {head.hidden, head.weight, labels}, .out = {totals}, .attributes.loss = terms});
}

Value accumulate(Graph *g, Value x, Value first)
{
    return graph_add(g, (Node){OP_ACCUMULATE, .in = {x, first}, .out = {graph_value(g, shape_of(g, x), HOME_CARRIED)}});
}
