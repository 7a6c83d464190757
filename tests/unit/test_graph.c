/* The passes and the memory plan, on small T5 graphs of seeded shapes. */
#include <math.h>
#include <string.h>

#include "base/random.h"
#include "graph/memory_plan.h"
#include "graph/op_info.h"
#include "graph/passes/passes.h"
#include "models/inputs.h"
#include "models/t5/t5.h"
#include "models/weights.h"
#include "support/test.h"

enum { VOCABULARY = 23, EXAMPLES = 3, SEEDS = 4 };
static const ExampleLimits LIMITS = {.source = 9, .target = 5};

typedef struct {
    Backend *backend;
    Model *model;
    DeviceTensors *weights;
    Batch batch;
} Fixture;

static void fixture_free(Fixture *f)
{
    batch_free(&f->batch);
    device_tensors_free(f->weights);
    model_free(f->model);
    backend_close(f->backend);
    free(f);
}
DEFINE_AUTO(Fixture, fixture_free)

static Fixture *fixture_new(uint64_t seed)
{
    Random random = {.key = seed};
    AUTO(Json) *config = model_preset("t5-tiny");
    json_set(config, "vocab_size", json_new_integer(VOCABULARY));
    json_set(config, "d_model", json_new_integer(8 + (int64_t)random_below(&random, 12)));
    json_set(config, "d_ff", json_new_integer(5 + (int64_t)random_below(&random, 20)));
    json_set(config, "d_kv", json_new_integer(2 + (int64_t)random_below(&random, 7)));
    json_set(config, "tie_word_embeddings", json_new_bool(seed % 2));
    json_set(config, "dropout_rate", json_new_real(0.25));

    Error err;
    Fixture *f = NEW(Fixture);
    assert_ok(f->backend = cpu_backend_open(1, NULL, &err), err);
    assert_ok(f->model = model_new(config, HEAD_INIT_SCALED, "test", &err), err);
    assert_ok(f->weights = device_tensors_new(f->backend, &f->model->params, "test", &err), err);
    AUTO(TensorSet) *initial = model_initial_weights(f->model, seed);
    assert_ok(weights_load(f->weights, initial, &err), err);
    for (int e = 0; e < EXAMPLES; e++) {
        int32_t ids[16];
        for (size_t i = 0; i < COUNT_OF(ids); i++)
            ids[i] = (int32_t)random_below(&random, VOCABULARY);
        int64_t source_length = 1 + (int64_t)random_below(&random, LIMITS.source);
        batch_add(&f->batch, ids, source_length, ids + LIMITS.source,
                  1 + (int64_t)random_below(&random, LIMITS.target));
    }
    return f;
}

typedef struct {
    bool fused;
    int64_t at_a_time; /* examples */
    uint64_t dropout_key;
    bool recomputed;
} Variant;

/* The summed loss, and the gradients end to end. */
static double run_variant(const Fixture *f, Variant variant, float *gradient)
{
    Graph *g = graph_new();
    Value scale = graph_constant(g, shape_fixed(1, 1, TYPE_F32), &(float){1});
    Value first = graph_value(g, shape_fixed(1, 1, TYPE_I32), HOME_HOST);
    ModelInputs inputs = inputs_through_model(g, f->model, variant.at_a_time, LIMITS, true);
    Value totals = head_loss(g, inputs.head, inputs.labels, (LossTerms){0});
    if (variant.fused)
        graph_fuse(g);
    int64_t forward_nodes = g->nodes.count;
    AUTO_FREE Value *gradients = graph_backward(g, totals, (BackwardOptions){scale, .first = first});
    if (variant.recomputed)
        graph_recompute(g, forward_nodes, ALWAYS_RECOMPUTED);
    for (int64_t p = 0; p < g->params.count; p++)
        graph_keep(g, gradients[p]);
    totals = accumulate(g, totals, first);
    graph_keep(g, totals);

    graph_lower(g, false);

    Error err;
    AUTO(Program) *program = program_new(g, f->backend);
    AUTO(DeviceBlock) *arena = device_block_new(f->backend, program_arena_bytes(program), "test", &err);
    assert_ok(arena && program_place(program, arena, f->weights, NULL, &err), err);
    memset(arena->data, 0xff, arena->bytes); /* NaN, for anything that is read before it is written */
    for (int64_t e = 0; e < EXAMPLES; e += variant.at_a_time) {
        inputs_write(program, &inputs, f->model,
                     (Slice){&f->batch, e, min64(variant.at_a_time, EXAMPLES - e), variant.dropout_key});
        program_write(program, first, &(int32_t){e == 0});
        assert_true(program_run(program, 0, NULL));
    }
    for (int64_t p = 0; p < g->params.count; p++) {
        program_read(program, gradients[p], gradient);
        gradient += g->params.items[p].rows * g->params.items[p].cols;
    }
    float sums[STAT_COUNT];
    program_read(program, totals, sums);
    return sums[STAT_LOSS];
}

static double relative_distance(const float *a, const float *b, int64_t count)
{
    double difference = 0, size = 0;
    for (int64_t i = 0; i < count; i++) {
        difference += ((double)a[i] - b[i]) * ((double)a[i] - b[i]);
        size += (double)b[i] * b[i];
    }
    return sqrt(difference / size);
}

static void masks_depend_on_the_step_but_not_on_fusing_or_splitting(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        AUTO(Fixture) *f = fixture_new(seed);
        int64_t count = params_elements(&f->model->params);
        AUTO_FREE float *plain = NEW_ARRAY(float, count), *other = NEW_ARRAY(float, count);
        run_variant(f, (Variant){false, EXAMPLES, 1, false}, plain);
        for (int64_t at_a_time = 1; at_a_time <= EXAMPLES; at_a_time++) {
            run_variant(f, (Variant){true, at_a_time, 1, false}, other);
            assert_true(relative_distance(other, plain, count) < 1e-5);
        }
        run_variant(f, (Variant){true, EXAMPLES, 2, false}, other);
        assert_true(relative_distance(other, plain, count) > 0.1);
    }
}

static void recomputing_changes_no_bit(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        AUTO(Fixture) *f = fixture_new(seed);
        int64_t count = params_elements(&f->model->params);
        AUTO_FREE float *kept = NEW_ARRAY(float, count), *remade = NEW_ARRAY(float, count);
        run_variant(f, (Variant){true, 2, 1, false}, kept);
        run_variant(f, (Variant){true, 2, 1, true}, remade);
        assert_memory_equal(kept, remade, count * sizeof(float));
    }
}

/* transformers cannot repeat our masks, so under dropout the reference is the slope of the loss itself. */
static void gradients_under_dropout_are_the_slope_of_the_loss(void **state)
{
    (void)state;
    const Variant variant = {true, EXAMPLES, 7, false};
    const double step = 1e-3;
    for (uint64_t seed = 0; seed < 2; seed++) {
        AUTO(Fixture) *f = fixture_new(seed);
        AUTO_FREE float *gradients = NEW_ARRAY(float, params_elements(&f->model->params));
        AUTO_FREE float *unused = NEW_ARRAY(float, params_elements(&f->model->params));
        double loss = run_variant(f, variant, gradients);
        const float *gradient = gradients;
        for (int64_t p = 0; p < f->model->params.count; p++) {
            int64_t count = f->model->params.items[p].rows * f->model->params.items[p].cols;
            float *weight = device_tensor(f->weights, p);
            AUTO_FREE float *original = memcpy(NEW_ARRAY(float, count), weight, count * sizeof *weight);
            double norm = 0, losses[2];
            for (int64_t i = 0; i < count; i++)
                norm = hypot(norm, gradient[i]);
            for (int side = 0; side < 2; side++) {
                for (int64_t i = 0; i < count; i++)
                    weight[i] = (float)(original[i] + (side ? step : -step) * gradient[i] / norm);
                losses[side] = run_variant(f, variant, unused);
            }
            memcpy(weight, original, count * sizeof *weight);
            /* A central difference errs by the curvature, and by the loss's rounding over the step. */
            assert_float_equal((losses[1] - losses[0]) / (2 * step), norm, 0.01 * norm + 4 * 0x1p-24 * loss / step);
            gradient += count;
        }
    }
}

static void the_arena_is_shared_between_lifetimes(void **state)
{
    (void)state;
    AUTO(Graph) *g = graph_new();
    Value x = graph_value(g, shape_fixed(16, 16, TYPE_F32), HOME_HOST);
    Value weight = graph_value(g, shape_fixed(16, 16, TYPE_F32), HOME_HOST);
    int64_t one = shape_bytes(shape_of(g, x));
    for (int layer = 0; layer < 10; layer++)
        x = scaled(g, linear(g, x, weight), 2);
    MemoryPlan chain = plan_memory(g);
    assert_int_equal(chain.arena_bytes, 2 * one);
    free(chain.offsets);

    /* A later phase may run twice, so it must leave x alone, although it reads x only at its start. */
    g->phase = 1;
    Value doubled = scaled(g, x, 2);
    linear(g, linear(g, doubled, weight), weight);
    MemoryPlan phased = plan_memory(g);
    assert_int_equal(phased.arena_bytes, 3 * one);
    assert_int_not_equal(phased.offsets[doubled.id], phased.offsets[x.id]);
    free(phased.offsets);
}

static void buckets_begin_where_transformers_has_them(void **state)
{
    (void)state;
    static const int encoder[] = {8, 12, 16, 23, 32, 46, 64, 91};
    static const int decoder[] = {16, 19, 21, 24, 27, 31, 35, 40, 46, 52, 59, 67, 77, 87, 99, 113};
    for (int i = 0; i < (int)COUNT_OF(encoder); i++) {
        assert_int_equal(t5_bucket(-encoder[i], false, 32, 128), 8 + i);
        assert_int_equal(t5_bucket(encoder[i] - 1, false, 32, 128), 16 + 7 + i);
    }
    for (int i = 0; i < (int)COUNT_OF(decoder); i++) {
        assert_int_equal(t5_bucket(-decoder[i], true, 32, 128), 16 + i);
        assert_int_equal(t5_bucket(1 - decoder[i], true, 32, 128), 15 + i);
    }
}

static void presets_have_the_published_sizes(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        int64_t parameters;
    } published[] = {{"t5-v1_1-small", 76961152}, {"t5-v1_1-base", 247577856},  {"t5-v1_1-large", 783150080},
                     {"t5-v1_1-xl", 2849757184},  {"t5-v1_1-xxl", 11135332352}, {"t5-v1_0-small", 60506624},
                     {"t5-v1_0-base", 222903552}, {"t5-v1_0-large", 737668096}};
    for (size_t i = 0; i < COUNT_OF(published); i++) {
        Error err;
        AUTO(Json) *config = model_preset(published[i].name);
        AUTO(Model) *model = model_new(config, HEAD_INIT_SCALED, "test", &err);
        assert_ok(model, err);
        assert_int_equal(params_elements(&model->params), published[i].parameters);
    }
}

static void normals_are_normal_from_any_offset(void **state)
{
    (void)state;
    enum { COUNT = 1 << 20 };
    AUTO_FREE float *values = NEW_ARRAY(float, COUNT);
    random_normals(values, 5, 0, COUNT, 1);
    for (int edge = -3; edge <= 3; edge++) {
        double below = 0, expected = erfc(-edge / M_SQRT2) / 2;
        for (int i = 0; i < COUNT; i++)
            below += values[i] < (float)edge;
        assert_float_equal(below / COUNT, expected, 4 * sqrt(expected * (1 - expected) / COUNT));
    }
    float piece[300];
    random_normals(piece, 5, 1001, COUNT_OF(piece), 1);
    assert_memory_equal(piece, values + 1001, sizeof piece);
}

static void every_op_states_every_property(void **state)
{
    (void)state;
    for (int kind = 0; kind < NODE_KIND_COUNT; kind++) {
        const OpInfo *op = op_info(kind);
        assert_non_null(op->name);
        if (!op->shape || !op->gradient || !op->tensor_parallel || !op->recompute || !op->cost)
            fail_msg("%s lacks one of shape, gradient, tensor_parallel, recompute and cost", op->name);
        for (int o = 0; o < OP_MAX_OUTPUTS; o++)
            if (!op->out[o].types != !op->out[o].aliases)
                fail_msg("output %d of %s needs both its types and its aliases", o, op->name);
        for (int other = 0; other < kind; other++)
            assert_string_not_equal(op->name, op_info(other)->name);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_op_states_every_property),
        cmocka_unit_test(masks_depend_on_the_step_but_not_on_fusing_or_splitting),
        cmocka_unit_test(recomputing_changes_no_bit),
        cmocka_unit_test(gradients_under_dropout_are_the_slope_of_the_loss),
        cmocka_unit_test(the_arena_is_shared_between_lifetimes),
        cmocka_unit_test(buckets_begin_where_transformers_has_them),
        cmocka_unit_test(presets_have_the_published_sizes),
        cmocka_unit_test(normals_are_normal_from_any_offset),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
