/* Frozen weights and adapters, in every family. PEFT's numbers are the subject of tests/python/test_lora.py. */
#include <math.h>

#include "base/floats.h"
#include "base/random.h"
#include "graph/passes/passes.h"
#include "models/adapt.h"
#include "models/inputs.h"
#include "models/merge.h"
#include "models/weights.h"
#include "support/tensor_sets.h"

static const char *const presets[] = {"t5-tiny", "gpt2-tiny", "gptj-tiny", "DenseLmTinyR"};

/* As if its weights were stored in `type`. */
static Model *adapted(const char *preset, DType type, const char *targets)
{
    Error err;
    AUTO(Json) *config = model_preset(preset);
    Model *model = model_new(config, HEAD_INIT_SCALED, preset, &err);
    assert_ok(model, err);
    AUTO_FREE TensorInfo *infos = NEW_ARRAY(TensorInfo, model->params.count);
    for (int64_t p = 0; p < model->params.count; p++)
        infos[p].stored_type = type;
    model_freeze(model, &(TensorSet){.count = (int)model->params.count, .infos = infos});

    AUTO(Json) *written = targets ? json_new_string(targets) : NULL;
    AUTO(Json) *names = model_target_names(model, written);
    Lora lora = {.rank = 3, .alpha = 8};
    assert_ok(model_find_targets(model, names, &lora.targets, &err), err);
    model_adapt(model, lora);
    return model;
}

static void gptj_6b_takes_two_bytes_a_weight(void **state)
{
    (void)state;
    AUTO(Model) *model = adapted("gptj-6b", TYPE_BF16, NULL);
    assert_int_equal(device_trained_bytes(&model->params), 28 * 2 * 2 * 3 * 4096 * sizeof(float));
    assert_in_range(device_tensors_bytes(&model->params), 12100000000, 12120000000);
}

static bool has_shape_of_a_factor(Shape shape)
{
    return shape.rows.capacity == 3 || shape.cols == 3;
}

/* Whatever has a fixed number of rows is the gradient of a parameter, or a part of one. */
static void the_backward_pass_works_only_for_adapters(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(presets); i++) {
        AUTO(Model) *model = adapted(presets[i], TYPE_F16, "all-linear");
        AUTO(Graph) *g = graph_new();
        ModelInputs inputs = inputs_through_model(g, model, 2, (ExampleLimits){9, 5}, true);
        Value totals = head_loss(g, inputs.head, inputs.labels, (LossTerms){0});
        graph_fuse(g);
        Value scale = graph_value(g, shape_fixed(1, 1, TYPE_F32), HOME_HOST);
        int64_t forward_values = g->values.count;
        AUTO_FREE Value *gradients = graph_backward(g, totals, (BackwardOptions){.scale = scale});
        for (int64_t p = 0; p < g->params.count; p++)
            assert_int_equal(present(gradients[p]), strstr(g->params.items[p].name, ".lora_") != NULL);
        for (int64_t v = forward_values; v < g->values.count; v++)
            assert_true(g->values.items[v].shape.rows.extent || has_shape_of_a_factor(g->values.items[v].shape));
    }
}

static bool read_every_half(TensorSet *self, int index, int64_t first, int64_t count, float *out, Error *err)
{
    (void)err;
    for (int64_t i = 0; i < count; i++)
        out[i] = (self->infos[index].stored_type == TYPE_F16 ? float_of_f16 : float_of_bf16)((uint16_t)(first + i));
    return true;
}

static void every_16_bit_value_reaches_the_device_unchanged(void **state)
{
    (void)state;
    enum { COUNT = TENSOR_PIECE + 77 };
    Error err;
    AUTO(Backend) *backend = cpu_backend_open(1, NULL, &err);
    for (DType type = TYPE_BF16; type <= TYPE_F16; type++) {
        Param param = {"w", .rank = 2, .rows = 1, .cols = COUNT, .type = type};
        TensorInfo info = {"w", 2, {1, COUNT}, type};
        AUTO(DeviceTensors) *tensors = device_tensors_new(backend, &(Params){&param, 1, 1}, "test", &err);
        assert_ok(weights_load(tensors, &(TensorSet){1, &info, .read = read_every_half}, &err), err);
        const uint16_t *halves = device_tensor(tensors, 0);
        for (int64_t i = 0; i < COUNT; i++)
            assert_int_equal(halves[i], (uint16_t)i);
    }
}

static TensorSet *random_tensors(Param *params, int count, uint64_t seed)
{
    for (int i = 0; i < count; i++)
        params[i].init = (Init){.std = 1};
    return model_initial_weights(&(Model){.params = {params, count, count}}, seed);
}

static void merging_is_the_same_in_pieces_of_any_length(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 20; seed++) {
        Random random = {.key = seed};
        Linear target = {.module = "m", .in_by_out = seed % 2};
        int64_t in = target.in = 1 + (int64_t)random_below(&random, 50);
        int64_t out = target.out = 1 + (int64_t)random_below(&random, 50);
        Lora lora = {1 + (int)random_below(&random, 5), .alpha = 3, .targets = {&target, 1, 1}};
        Param weight = {"m.weight", .rank = 2, .rows = target.in_by_out ? in : out,
                        .cols = target.in_by_out ? out : in};
        Param both[] = {lora_factor(&lora, &target, FACTOR_A), lora_factor(&lora, &target, FACTOR_B)};
        TensorSet *base = random_tensors(&weight, 1, seed), *factors = random_tensors(both, 2, seed);
        AUTO(TensorSet) *merged = merged_weights(base, &lora, factors);

        AUTO_FREE float *w = read_whole_tensor(base, 0, TENSOR_PIECE);
        AUTO_FREE float *a = read_whole_tensor(factors, FACTOR_A, TENSOR_PIECE);
        AUTO_FREE float *b = read_whole_tensor(factors, FACTOR_B, TENSOR_PIECE);
        AUTO_FREE float *sum = read_whole_tensor(merged, 0, 1 + (int64_t)random_below(&random, 70));
        for (int64_t at = 0; at < in * out; at++) {
            int64_t i = target.in_by_out ? at / out : at % in, o = target.in_by_out ? at % out : at / in;
            double expected = w[at];
            for (int k = 0; k < lora.rank; k++)
                expected += lora.alpha / lora.rank * b[o * lora.rank + k] * a[k * in + i];
            assert_true(fabs(sum[at] - expected) < 1e-5);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gptj_6b_takes_two_bytes_a_weight),
        cmocka_unit_test(the_backward_pass_works_only_for_adapters),
        cmocka_unit_test(every_16_bit_value_reaches_the_device_unchanged),
        cmocka_unit_test(merging_is_the_same_in_pieces_of_any_length),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
