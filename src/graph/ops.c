#include "graph/ops.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/random.h"
#include "graph/formula.h"

void enter_scope(Graph *g, const char *format, ...)
{
    Layer layer;
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(layer.name, sizeof layer.name, format, arguments);
    va_end(arguments);
    assert(length < (int)sizeof layer.name);
    g->layer = (int)g->layers.count;
    ARRAY_PUSH(&g->layers, layer);
}

void leave_scope(Graph *g)
{
    enter_scope(g, "%s", "");
}

static const char *scope_of(const Graph *g)
{
    return g->layers.items[g->layers.count - 1].name;
}

Value parameter(Graph *g, const char *name, Param param)
{
    int length = snprintf(param.name, sizeof param.name, "%s%s%s", scope_of(g), *scope_of(g) ? "." : "", name);
    assert(length < (int)sizeof param.name);
    return graph_param(g, &param);
}

Value hook(Graph *g, Hook place, Value x)
{
    return g->hooks[place] = x;
}

Value value_like(Graph *g, Value model)
{
    return graph_value(g, shape_of(g, model), HOME_ARENA);
}

static bool absent_or_like(const Graph *g, Value optional, Value model)
{
    return !present(optional) || shapes_equal(shape_of(g, optional), shape_of(g, model));
}

static bool absent_or_row_of(const Graph *g, Value optional, Value model)
{
    return !present(optional) || shapes_equal(shape_of(g, optional), shape_fixed(1, shape_of(g, model).cols, TYPE_F32));
}

static const ExtentInfo *tokens_of(const Graph *g, Value x)
{
    return &g->extents.items[shape_of(g, x).rows.extent];
}

Value embedding(Graph *g, Value table, Value ids)
{
    return graph_add(g, (Node){OP_EMBEDDING, .in = {table, ids}});
}

Value embedding_with_padding(Graph *g, Value table, Value ids, int32_t padding_idx)
{
    return graph_add(g, (Node){OP_EMBEDDING, .in = {table, ids}, .padding = {padding_idx >= 0, padding_idx}});
}

Value matmul(Graph *g, Value a, Value b, MatmulOptions options)
{
    Shape left = shape_of(g, a), right = shape_of(g, b);
    assert((options.transpose_a ? left.rows.capacity : left.cols) ==
           (options.transpose_b ? right.cols : right.rows.capacity));
    assert(!options.transpose_b || right.rows.extent == 0); /* only rows may vary */
    Value out = graph_add(g, (Node){OP_MATMUL, .in = {a, b, options.addend, options.bias}, .out = {options.out},
                                    .attributes.matmul = {options.transpose_a, options.transpose_b}});
    assert(absent_or_like(g, options.addend, out) && absent_or_row_of(g, options.bias, out));
    return out;
}

Value linear(Graph *g, Value x, Value weight)
{
    return matmul(g, x, weight, (MatmulOptions){.transpose_b = true});
}

Value linear_in_out(Graph *g, Value x, Value weight)
{
    return matmul(g, x, weight, (MatmulOptions){0});
}

void split_columns(Graph *g, Value x, int count, Value *parts)
{
    Shape whole = shape_of(g, x);
    assert(count <= OP_MAX_OUTPUTS && whole.cols % count == 0);
    Node node = {NODE_SPLIT, .in = {x}};
    for (int i = 0; i < count; i++)
        parts[i] = node.out[i] = graph_value(g, (Shape){whole.rows, whole.cols / count, TYPE_F32}, HOME_ARENA);
    graph_add(g, node);
}

Value add_bias(Graph *g, Value x, Value bias)
{
    assert(absent_or_row_of(g, bias, x));
    return present(bias) ? graph_add(g, (Node){OP_ADD_BIAS, .in = {x, bias}}) : x;
}

Value layer_norm(Graph *g, Value x, Value weight, Value bias, float epsilon)
{
    assert(absent_or_row_of(g, weight, x) && absent_or_row_of(g, bias, x));
    return graph_add(g, (Node){OP_LAYER_NORM, .in = {x, weight, bias}, .attributes.epsilon = epsilon});
}

Value rms_norm(Graph *g, Value x, Value weight, float epsilon)
{
    assert(absent_or_row_of(g, weight, x));
    return graph_add(g, (Node){OP_RMS_NORM, .in = {x, weight}, .attributes.epsilon = epsilon});
}

Value rms_norm_per_head(Graph *g, Value x, Value weight, float epsilon)
{
    int head_dim = (int)shape_of(g, weight).cols;
    assert(shape_of(g, x).rows.extent && shape_of(g, x).cols % head_dim == 0);
    return graph_add(g, (Node){OP_RMS_NORM, .in = {x, weight}, .attributes.epsilon = epsilon, .head_dim = head_dim});
}

Value add(Graph *g, Value residual, Value x)
{
    assert(absent_or_like(g, residual, x));
    return graph_add(g, (Node){OP_ADD, .in = {x, residual}, .attributes.scale = 1});
}

Value scaled(Graph *g, Value x, float factor)
{
    return graph_add(g, (Node){OP_ADD, .in = {x}, .attributes.scale = factor});
}

Value activation(Graph *g, Activation f, Value x, Value up)
{
    assert(absent_or_like(g, up, x));
    return graph_add(g, (Node){OP_ACTIVATION, .in = {x, up}, .attributes.activation = f});
}

/* The site is a name, so that a mask does not change when a pass renumbers the nodes. */
static Dropout dropout_site(const Graph *g, Value x, float rate, const char *role, Value *row_keys)
{
    *row_keys = rate > 0 ? tokens_of(g, x)->row_keys : NO_VALUE;
    return present(*row_keys) ? (Dropout){rate, .site = random_fold_name(random_fold_name(0, scope_of(g)), role)}
                              : (Dropout){0};
}

Value dropout(Graph *g, Value x, float rate, const char *role)
{
    Value row_keys;
    Dropout site = dropout_site(g, x, rate, role, &row_keys);
    if (!present(row_keys))
        return x;
    return graph_add(g, (Node){OP_ADD, .in = {x, NO_VALUE, row_keys}, .attributes = {.dropout = site, .scale = 1}});
}

Value token_positions(Graph *g, Value x)
{
    Extent tokens = shape_of(g, x).rows.extent;
    if (!present(g->extents.items[tokens].positions))
        g->extents.items[tokens].positions = graph_value(g, shape_over(g, tokens, 1, TYPE_I32), HOME_HOST);
    return g->extents.items[tokens].positions;
}

Value rotary(Graph *g, Value x, int heads, int rotary_dim)
{
    assert(shape_of(g, x).cols % heads == 0 && rotary_dim % 2 == 0 && rotary_dim <= shape_of(g, x).cols / heads);
    Value positions = token_positions(g, x);
    return graph_add(
        g, (Node){OP_ROTARY, .in = {x, positions}, .attributes.rotary = {.heads = heads, .rotary_dim = rotary_dim}});
}

Value rotary_halves(Graph *g, Value x, Value frequencies, float scale)
{
    int head_dim = 2 * (int)shape_of(g, frequencies).cols, heads = (int)(shape_of(g, x).cols / head_dim);
    assert(shape_of(g, x).cols % head_dim == 0);
    Value positions = token_positions(g, x);
    return graph_add(g, (Node){OP_ROTARY, .in = {x, positions, frequencies},
                               .attributes.rotary = {.heads = heads, .rotary_dim = head_dim, .scale = scale}});
}

Value block_sums(Graph *g, Value x, int size)
{
    Extent blocks = graph_blocks(g, shape_of(g, x).rows.extent, size);
    return segment_sums(g, x, (Segments){g->extents.items[blocks].block_ids, blocks});
}

static Node attention_node(const Graph *g, Value q, Value k, Value v, Attention options, const char *role)
{
    assert(absent_or_like(g, v, k) && shape_of(g, q).cols % shape_of(g, k).cols == 0);
    int group = (int)(shape_of(g, q).cols / shape_of(g, k).cols);
    assert(shape_of(g, q).cols % options.heads == 0 && options.heads % group == 0);
    const ExtentInfo *queries = tokens_of(g, q), *keys = tokens_of(g, k);
    Node node = {
        OP_ATTENTION,
        .in = {q, k, v, queries->offsets, keys->offsets, [ATTENTION_BIAS] = options.bias.table, options.bias.buckets},
        .attributes.attention = {.heads = options.heads,
                                 .scale = options.scale,
                                 .causal = options.causal,
                                 .extra_logit = options.extra_logit,
                                 .window = options.window,
                                 .block_size = keys->block_size,
                                 .cap = options.cap,
                                 .max_queries = queries->longest,
                                 .max_keys = keys->longest,
                                 .group = group},
    };
    node.attributes.dropout = dropout_site(g, q, options.dropout, role, &node.in[ATTENTION_ROW_KEYS]);
    return node;
}

Value attention(Graph *g, Value q, Value k, Value v, Attention options)
{
    Value out = graph_add(g, attention_node(g, q, k, v, options, "attention"));
    if (!present(options.blocks.k))
        return out;

    assert(tokens_of(g, options.blocks.k)->tokens == shape_of(g, q).rows.extent && !options.causal);
    Attention rest = {options.heads, options.scale, .cap = options.cap, .bias = options.blocks.bias,
                      .dropout = options.dropout};
    Node to_blocks = attention_node(g, q, options.blocks.k, options.blocks.v, rest, "attention to blocks");
    to_blocks.in[ATTENTION_OUT] = out;
    to_blocks.in[ATTENTION_LSE] = g->nodes.items[g->nodes.count - 1].out[ATTENTION_RESULT_LSE];
    return graph_add(g, to_blocks);
}

Value head_logits(Graph *g, Head head)
{
    return matmul(g, head.hidden, head.weight, (MatmulOptions){.transpose_b = true, .bias = head.bias});
}

Value head_loss(Graph *g, Head head, Value labels, LossTerms terms)
{
    assert(shape_of(g, head.hidden).cols == shape_of(g, head.weight).cols);
    if (info_of(g, head.weight)->home == HOME_PARAM)
        g->params.items[info_of(g, head.weight)->index].is_head = true;
    Value totals = graph_value(g, shape_fixed(1, STAT_COUNT, TYPE_F32), HOME_ARENA);
    return graph_add(g, (Node){NODE_HEAD_LOSS, .in = {head.hidden, head.weight, head.bias, labels}, .out = {totals},
                               .attributes.loss = terms});
}

Value accumulate(Graph *g, Value x, Value first)
{
    return graph_add(g, (Node){OP_ACCUMULATE, .in = {x, first}, .out = {graph_value(g, shape_of(g, x), HOME_CARRIED)}});
}
