/* Recomputing whole layers gives the same bits in less memory, in every family, and the planner knows when to. */
#include <string.h>

#include "models/weights.h"
#include "support/test.h"
#include "support/tiny_models.h"
#include "train/memory_fit.h"

static Backend *backend;

static int open_backend(void **state)
{
    (void)state;
    Error err;
    assert_ok(backend = cpu_backend_open(1, NULL, &err), err);
    return 0;
}

static int close_backend(void **state)
{
    (void)state;
    backend_close(backend);
    return 0;
}

static DeviceTensors *weights_after_step(const Model *model, const Batch *batch, StepShape shape, Precision precision)
{
    Error err;
    AUTO(Settings) *settings = settings_with("optim.name=sgd");
    settings->precision = precision;
    AUTO(TrainStep) *train_step = train_step_new(backend, model, settings, shape);
    AUTO(TensorSet) *initial = model_initial_weights(model, 1);
    DeviceTensors *weights = device_tensors_new(backend, &model->params, "test", &err);
    AUTO(DeviceBlock) *arena = device_block_new(backend, program_arena_bytes(train_step->program), "test", &err);
    assert_ok(weights && arena && weights_load(weights, initial, &err), err);
    assert_ok(program_place(train_step->program, arena, weights, NULL, &err), err);
    memset(arena->data, 0xff, arena->bytes); /* NaN, for anything that is read before it is written */
    train_step_measure(train_step);
    StepResult result;
    assert_true(train_step_run(train_step, batch, (StepSpec){.dropout_key = 5, .lr = 1e6, .update = 1}, NULL, &result));
    assert_true(!result.skipped && result.grad_l2 > 0);
    return weights;
}

static int64_t planned_bytes(const Model *model, StepShape shape)
{
    AUTO(Settings) *settings = settings_with("optim.name=sgd");
    AUTO(TrainStep) *train_step = train_step_new(backend, model, settings, shape);
    return program_bytes(train_step->program);
}

static void every_family_gives_the_same_bits_in_less_memory(void **state)
{
    (void)state;
    AUTO_BATCH batch = tiny_batch();
    AUTO_STRINGS presets = tiny_presets();
    for (int64_t i = 0; i < presets.count; i++) {
        AUTO(Model) *model = tiny_model_with_dropout(presets.items[i]);
        for (Precision precision = PRECISION_FP32; precision <= PRECISION_BF16; precision++) {
            AUTO(DeviceTensors) *kept = weights_after_step(
                model, &batch, (StepShape){TINY_EXAMPLES, 2, TINY_LIMITS, false, UNSHARDED}, precision);
            AUTO(DeviceTensors) *remade = weights_after_step(
                model, &batch, (StepShape){TINY_EXAMPLES, 2, TINY_LIMITS, true, UNSHARDED}, precision);
            for (int64_t p = 0; p < model->params.count; p++)
                assert_memory_equal(device_tensor(kept, p), device_tensor(remade, p),
                                    model->params.items[p].rows * model->params.items[p].cols * sizeof(float));
        }
        assert_true(planned_bytes(model, (StepShape){500, 1, TINY_LIMITS, true, UNSHARDED}) <
                    planned_bytes(model, (StepShape){500, 1, TINY_LIMITS, false, UNSHARDED}));
    }
}

/* No result would show that one of these fusions had stopped. */
static void a_step_in_bf16_passes_over_its_activations_no_more_than_it_must(void **state)
{
    (void)state;
    AUTO(Model) *model = tiny_model_with_dropout("t5-tiny");
    AUTO(Settings) *settings = settings_with("optim.name=sgd");
    settings->precision = PRECISION_BF16;
    AUTO(TrainStep) *train_step =
        train_step_new(backend, model, settings, (StepShape){TINY_EXAMPLES, 1, TINY_LIMITS, false, UNSHARDED});
    const Nodes *nodes = &program_graph(train_step->program)->nodes;
    int forward[NODE_KIND_COUNT] = {0}, backward[NODE_KIND_COUNT] = {0};
    for (const Node *node = nodes->items; node < nodes->items + nodes->count; node++)
        (node->pass == PASS_FORWARD ? forward : backward)[node->kind]++;
    int feed_forwards = forward[OP_ACTIVATION], cross_attentions = forward[OP_ATTENTION] - feed_forwards;
    assert_true(feed_forwards > 0 && cross_attentions > 0);
    assert_int_equal(forward[OP_MATMUL], 4 * feed_forwards + 3 * cross_attentions + forward[OP_CROSS_ENTROPY]);
    assert_int_equal(backward[OP_ACTIVATION] + backward[OP_RMS_NORM], 0);
}

/* Plans with just `room` to spare beside the weights. */
static TrainStep *plan_within(const Model *model, int64_t room, const char *word, StepShape shape, bool keeps_split,
                              Error *err)
{
    AUTO(Settings) *settings = settings_with(word);
    settings->optim.name = OPTIMIZER_SGD;
    Budget budget = {backend, model, settings, device_tensors_bytes(&model->params) + room};
    return budget_plan_step(&budget, shape, keeps_split, err);
}

static void the_planner_splits_first_unless_the_split_is_to_be_kept(void **state)
{
    (void)state;
    AUTO(Model) *model = tiny_model_with_dropout("t5-v1_1-small");
    const ExampleLimits limits = {2048, 400};
    const StepShape whole = {16, 1, limits, false, UNSHARDED};
    int64_t all = planned_bytes(model, whole),
            one = planned_bytes(model, (StepShape){16, 16, limits, false, UNSHARDED});
    const struct {
        int64_t room;
        const char *word;
        bool keeps_split;
        bool recomputes;
        int64_t micro_batches;
    } cases[] = {
        {all, "optim.recompute=auto", false, false, 1},       {all, "optim.recompute=layers", false, true, 1},
        {all - MIB, "optim.recompute=auto", false, false, 2}, {all - MIB, "optim.recompute=auto", true, true, 1},
        {all - MIB, "optim.recompute=none", true, false, 2},  {one - MIB, "optim.recompute=auto", false, true, 16},
        {one + MIB, "optim.recompute=auto", false, true, 16}, {one + MIB, "optim.recompute=none", false, false, 16},
    };
    Error err;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO(TrainStep) *train_step =
            plan_within(model, cases[i].room, cases[i].word, whole, cases[i].keeps_split, &err);
        assert_ok(train_step, err);
        assert_int_equal(train_step->shape.recomputes, cases[i].recomputes);
        assert_int_equal(train_step->shape.micro_batches, cases[i].micro_batches);
    }
    assert_refused(plan_within(model, one - MIB, "optim.recompute=none", whole, false, &err), err,
                   "optim.recompute=layers would fit");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_family_gives_the_same_bits_in_less_memory),
        cmocka_unit_test(a_step_in_bf16_passes_over_its_activations_no_more_than_it_must),
        cmocka_unit_test(the_planner_splits_first_unless_the_split_is_to_be_kept),
    };
    return cmocka_run_group_tests(tests, open_backend, close_backend);
}
