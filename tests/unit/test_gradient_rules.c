/* Each rule of the backward pass against the slope of the loss itself, in a network that has every op once. */
#include <math.h>
#include <string.h>

#include "base/random.h"
#include "graph/formula.h"
#include "graph/op_info.h"
#include "graph/ops.h"
#include "graph/passes/passes.h"
#include "graph/program.h"
#include "support/test.h"

enum { VOCABULARY = 11, HEADS = 2, WIDTH = 12, BUCKETS = 5, BLOCK = 4, EXAMPLES = 4, LONGEST = 290 };

/* Two chunks of the head. The examples have tokens left over, no block at all, and whole blocks only. */
static const int32_t OFFSETS[] = {0, 287, 290, 298};
enum { BOUND_EXAMPLES = COUNT_OF(OFFSETS) - 1, TOKENS = 298 };

static Value weight(Graph *g, const char *name, int rows, int cols)
{
    return parameter(g, name, (Param){.rank = 2, .rows = rows, .cols = cols});
}

static Value bias(Graph *g, Value x, const char *name)
{
    return add_bias(g, x, weight(g, name, 1, (int)shape_of(g, x).cols));
}

static Value attention_layer(Graph *g, Value x)
{
    Value qkv[3], norm = weight(g, "norm", 1, WIDTH);
    Value h = layer_norm(g, x, norm, weight(g, "norm bias", 1, WIDTH), 1e-5F);
    split_columns(g, bias(g, linear_in_out(g, h, weight(g, "qkv", WIDTH, 3 * WIDTH)), "qkv bias"), 3, qkv);
    Value buckets = graph_constant(g, shape_fixed(BUCKETS, 1, TYPE_I32), (int32_t[]){3, 1, 0, 2, 4});
    Attention options = {HEADS, 0.5F, .window = 3, .cap = 2, .extra_logit = true};
    options.bias = (RelativeBias){weight(g, "near", BUCKETS, HEADS), buckets};
    options.blocks.bias = (RelativeBias){weight(g, "far", BUCKETS, HEADS), buckets};
    Value sums = block_sums(g, h, BLOCK);
    options.blocks.v = rms_norm(g, sums, weight(g, "block norm", 1, WIDTH), 1e-5F);
    options.blocks.k = linear(g, options.blocks.v, weight(g, "block keys", WIDTH, WIDTH));
    h = attention(g, rotary(g, qkv[0], HEADS, 4), qkv[1], qkv[2], options);
    return add(g, x, bias(g, linear(g, h, weight(g, "out", WIDTH, WIDTH)), "out bias"));
}

/* Both query heads share one key/value head. */
static Value grouped_layer(Graph *g, Value x)
{
    Value frequencies = row_constant(g, (float[]){1, 0.3F, 0.01F}, WIDTH / HEADS / 2);
    Value q = rms_norm_per_head(g, x, plus_number(g, weight(g, "q norm", 1, WIDTH / HEADS), 1), 1e-5F);
    q = rotary_halves(g, q, frequencies, 1.2F);
    Value k = rotary_halves(g, linear(g, x, weight(g, "shared keys", WIDTH / HEADS, WIDTH)), frequencies, 1.2F);
    Value v = linear(g, x, weight(g, "shared values", WIDTH / HEADS, WIDTH));
    Value a = attention(g, q, k, v, (Attention){HEADS, 0.1F, .causal = true, .window = 5});
    return add(g, x, scaled(g, a, 0.25F));
}

/* Every differentiable function and reduction, with each way of repeating an operand. */
static Value formula_layer(Graph *g, Value x, Segments groups)
{
    Value gate = sigmoid(g, times(g, x, weight(g, "gate", 1, WIDTH)));
    Value sizes = map(g, FUNCTION_ABS, plus_number(g, row_sums(g, gate), -20), NO_VALUE);
    Value h = over(g, scaled(g, map(g, FUNCTION_TANH, x, NO_VALUE), 20), sizes);
    h = plus(g, h, row_softmax(g, times(g, x, weight(g, "heat", 1, 1))));
    h = plus(g, h, activation(g, ACTIVATION_GELU_TANH, times(g, x, weight(g, "act", 1, WIDTH)), gate));
    h = minus(g, h, segment_spread(g, segment_means(g, map(g, FUNCTION_SOFTPLUS, h, NO_VALUE), groups), groups));
    h = map(g, FUNCTION_MIN, h, plus_number(g, gate, 20));
    h = map(g, FUNCTION_MAX, number(g, -20), h);
    return plus(g, h, scaled(g, column_sums(g, gate), 1.0F / TOKENS));
}

typedef struct {
    Backend *backend;
    Program *program;
    DeviceBlock *arena;
    DeviceTensors *weights;
    Value totals, *gradients;
    bool has_kind[NODE_KIND_COUNT]; /* in its forward pass */
} Network;

static void network_free(Network *n)
{
    free(n->gradients);
    program_free(n->program);
    device_block_free(n->arena);
    device_tensors_free(n->weights);
    backend_close(n->backend);
    free(n);
}
DEFINE_AUTO(Network, network_free)

static Network *network_new(bool fused)
{
    int32_t ids[EXAMPLES * LONGEST], labels[EXAMPLES * LONGEST], positions[TOKENS];
    Random random = {.key = 1};
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        ids[i] = (int32_t)random_below(&random, VOCABULARY);
        labels[i] = (int32_t)random_below(&random, VOCABULARY + 1) - 1;
    }
    for (int e = 0; e < BOUND_EXAMPLES; e++)
        for (int32_t row = OFFSETS[e]; row < OFFSETS[e + 1]; row++)
            positions[row] = row - OFFSETS[e];

    Graph *g = graph_new();
    Extent examples = graph_extent(g, EXAMPLES), tokens = graph_tokens(g, examples, LONGEST, false);
    Shape column = shape_over(g, tokens, 1, TYPE_I32);
    Head head = {.weight = weight(g, "table", VOCABULARY, WIDTH)};
    head.bias = weight(g, "head bias", 1, VOCABULARY);
    head.hidden = attention_layer(g, bias(g, embedding(g, head.weight, graph_constant(g, column, ids)), "table bias"));
    Segments by_id = {graph_constant(g, column, ids), graph_extent(g, VOCABULARY)};
    head.hidden = formula_layer(g, grouped_layer(g, head.hidden), by_id);

    Error err;
    Network *n = NEW(Network);
    n->totals = head_loss(g, head, graph_constant(g, column, labels), (LossTerms){.z_weight = 0.1F, .smoothing = 0.2F});
    if (fused) {
        graph_fuse(g);
        graph_merge_matmuls(g);
    }
    for (int64_t i = 0; i < g->nodes.count; i++)
        n->has_kind[g->nodes.items[i].kind] = true;
    Value one = graph_constant(g, shape_fixed(1, 1, TYPE_F32), &(float){1});
    n->gradients = graph_backward(g, n->totals, (BackwardOptions){.scale = one});
    graph_keep(g, n->totals);
    assert_ok(n->backend = cpu_backend_open(1, NULL, &err), err);
    assert_ok(n->weights = device_tensors_new(n->backend, &g->params, "test", &err), err);
    for (int64_t p = 0; p < g->params.count; p++) {
        random_normals(device_tensor(n->weights, p), p, 0, g->params.items[p].rows * g->params.items[p].cols, 0.5F);
        graph_keep(g, n->gradients[p] = scaled(g, n->gradients[p], 1)); /* it may become a view */
    }
    graph_lower(g, false);
    n->program = program_new(g, n->backend);
    n->arena = device_block_new(n->backend, program_arena_bytes(n->program), "test", &err);
    assert_ok(n->arena && program_place(n->program, n->arena, n->weights, NULL, &err), err);

    program_bind(n->program, examples, BOUND_EXAMPLES);
    program_bind(n->program, tokens, TOKENS);
    program_write(n->program, g->extents.items[tokens].offsets, OFFSETS);
    program_write(n->program, g->extents.items[tokens].positions, positions);
    return n;
}

static double run(Network *n)
{
    float totals[STAT_COUNT];
    memset(n->arena->data, 0xff, n->arena->bytes); /* NaN, for anything that is read before it is written */
    assert_true(program_run(n->program, 0, NULL));
    program_read(n->program, n->totals, totals);
    return totals[STAT_LOSS];
}

static void check_slope(Network *n, int64_t p)
{
    const double step = 1e-2;
    const Param *param = &n->weights->params.items[p];
    int64_t count = param->rows * param->cols;
    float *values = device_tensor(n->weights, p);
    AUTO_FREE float *original = memcpy(NEW_ARRAY(float, count), values, count * sizeof *values);
    AUTO_FREE float *gradient = NEW_ARRAY(float, count);
    double loss = run(n), norm = 0, losses[2];
    program_read(n->program, n->gradients[p], gradient);
    for (int64_t i = 0; i < count; i++)
        norm = hypot(norm, gradient[i]);
    for (int side = 0; side < 2; side++) {
        for (int64_t i = 0; i < count; i++)
            values[i] = (float)(original[i] + (side ? step : -step) * gradient[i] / norm);
        losses[side] = run(n);
    }
    memcpy(values, original, count * sizeof *values);
    /* A central difference errs by the curvature, and by the loss's rounding over the step. */
    double slope = (losses[1] - losses[0]) / (2 * step), slack = 1e-3 * norm + 2 * 0x1p-24 * loss / step;
    if (!(fabs(slope - norm) <= slack && slack < norm / 20))
        test_abandon("%s has a gradient of %g and a slope of %g, within %g", param->name, norm, slope, slack);
}

static void every_gradient_is_the_slope_of_the_loss(void **state)
{
    (void)state;
    for (int fused = 0; fused < 2; fused++) {
        AUTO(Network) *n = network_new(fused);
        for (int64_t p = 0; p < n->weights->params.count; p++)
            check_slope(n, p);
    }
}

/* Without this, a new op's gradient rule would go unchecked. */
static void the_network_has_every_differentiable_op(void **state)
{
    (void)state;
    AUTO(Network) *plain = network_new(false), *fused = network_new(true);
    for (int kind = 0; kind < NODE_KIND_COUNT; kind++) {
        bool is_differentiable = op_info(kind)->gradient != op_info(OP_FILL)->gradient;
        bool needs_ranks = kind == NODE_COPY_TO_TP || kind == NODE_ALL_REDUCE; /* test_mesh.py has those */
        if (is_differentiable && !needs_ranks && !plain->has_kind[kind] && !fused->has_kind[kind])
            test_abandon("%s has a gradient rule, so the network in this file must use it", op_info(kind)->name);
    }
}

static int count_nodes(const Network *n, int kind)
{
    const Nodes *nodes = &program_graph(n->program)->nodes;
    int count = 0;
    for (int64_t i = 0; i < nodes->count; i++)
        count += nodes->items[i].kind == kind;
    return count;
}

static void biases_sums_and_siblings_are_fused_into_matmuls(void **state)
{
    (void)state;
    AUTO(Network) *plain = network_new(false);
    AUTO(Network) *fused = network_new(true);
    assert_int_equal(count_nodes(fused, OP_ADD_BIAS), count_nodes(plain, OP_ADD_BIAS) - 2);
    /* The shared keys and values take one matmul for two, forward and in both gradients. */
    assert_int_equal(count_nodes(fused, OP_MATMUL), count_nodes(plain, OP_MATMUL) - 3);
    /* Two residual sums are gone, and two weights are copied. */
    assert_int_equal(count_nodes(fused, OP_ADD), count_nodes(plain, OP_ADD) - 2 + 2);
    assert_true(run(fused) == run(plain));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_gradient_is_the_slope_of_the_loss),
        cmocka_unit_test(the_network_has_every_differentiable_op),
        cmocka_unit_test(biases_sums_and_siblings_are_fused_into_matmuls),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
