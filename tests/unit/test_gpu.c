/* The GPU against the table of op cases, and against the CPU through whole steps. It runs on whichever plug-in lies
 * beside it: the real one, or in emulated/, the same sources built for the host. */
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backend/gpu.h"
#include "base/random.h"
#include "base/words.h"
#include "models/weights.h"
#include "support/op_cases.h"
#include "support/test.h"
#include "support/tiny_models.h"
#include "train/train_step.h"

static Backend *opened;

/* The teardown closes it. */
static Backend *gpu(void)
{
    Error err;
    if (!opened && !(opened = gpu_backend_open((GpuRequest){0}, &err))) {
        if (gpu_is_fitted())
            test_abandon("%s", err.message);
        print_message("skipped: %s\n", err.message);
        skip();
    }
    return opened;
}

static int close_gpu(void **state)
{
    (void)state;
    bool sound = !opened || backend_check(opened, &(Error){0});
    if (!sound)
        print_error("%s\n", opened->fault.message);
    RELEASE(backend_close, opened);
    unsetenv("EMULATED_CAPABILITY");
    return !sound;
}

static void op_is_right(void **state)
{
    OpKind kind = *(OpKind *)*state;
    check_op(kind, (Backend *[]){gpu()}, 1);
    check_random_shapes(kind, 6, 6, &opened, 1);
}

static void products_are_right_in_tf32(void **state)
{
    (void)state;
    if (!gpu()->has_tf32)
        skip();
    opened->tf32 = true;
    for (OpKind kind = 0; kind < OP_KIND_COUNT; kind++)
        check_random_shapes(kind, 8, 0, &opened, 1);
}

/* The emulation refuses more shared memory, and newer instructions, than that GPU has. */
static void attention_fits_a_t4(void **state)
{
    (void)state;
    setenv("EMULATED_CAPABILITY", "75", true);
    if (gpu()->has_tf32)
        skip();
    OpCase c = {OP_ATTENTION,  .cols = 64, .depth = 64, .attributes.attention = {1, .scale = 0.1F},
                .examples = 1, {70},       {70},        .reach = 9};
    check_case(&c, OP_ATTENTION, &opened, 1);
    check_case(&c, OP_ATTENTION_GRAD, &opened, 1);
}

static void the_host_cannot_read_its_memory(void **state)
{
    (void)state;
    Backend *backend = gpu();
    volatile char *memory = backend->allocate(backend, 64);
    pid_t child = fork();
    if (child == 0) {
        signal(SIGSEGV, SIG_DFL);
        _exit(*memory);
    }
    int status = 0;
    waitpid(child, &status, 0);
    backend->release(backend, (void *)memory, 64);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
}

/* More of them than there are parcels, and one larger than a parcel, with nothing but ops between them. */
static void uploads_take_effect_in_order(void **state)
{
    (void)state;
    enum { ROUNDS = 40, LONG = 700001 };
    Backend *backend = gpu();
    float *memory = backend->allocate(backend, (2 + LONG) * sizeof(float)), total = 0;
    Tensor sum = {memory, 1, 1, 1, TYPE_F32}, last = {memory + LONG, 1, 1, 1, TYPE_F32};
    AUTO_FREE float *terms = NEW_ARRAY(float, LONG);
    for (int round = 1; round <= ROUNDS; round++) {
        int64_t count = round == 3 ? LONG : 1;
        terms[count - 1] = (float)round;
        backend->upload(backend, memory + 1 + LONG - count, terms, count * (int64_t)sizeof(float));
        backend->run(backend, &(Op){OP_ADD, .in = {last, sum}, .out = {sum}, .attributes.scale = 1}, NULL);
    }
    backend->download(backend, &total, memory, sizeof total);
    backend->release(backend, memory, (2 + LONG) * sizeof(float));
    assert_int_equal(total, ROUNDS * (ROUNDS + 1) / 2);
}

/* Each update's gradient is the weight that the one before it has just changed. */
static void updates_that_depend_on_each_other_are_not_merged(void **state)
{
    (void)state;
    enum { VERDICT = 0, RATES = 4, WEIGHTS = 8, CHAIN = 5 };
    float numbers[WEIGHTS + CHAIN + 1] = {[VERDICT + CLIP_SCALE] = 1, [RATES + HYPER_LR] = -2, [WEIGHTS] = 1};
    Backend *backend = gpu();
    float *memory = backend->allocate(backend, sizeof numbers);
    backend->upload(backend, memory, numbers, sizeof numbers);
    for (int i = 0; i < CHAIN; i++) {
        Op step = {OP_SGD,
                   .in = {{memory + WEIGHTS + i, 1, 1, 1, TYPE_F32},
                          {memory + VERDICT, 1, CLIP_COUNT, CLIP_COUNT, TYPE_F32},
                          {memory + RATES, 1, HYPER_COUNT, HYPER_COUNT, TYPE_F32}},
                   .out = {{memory + WEIGHTS + i + 1, 1, 1, 1, TYPE_F32}}};
        backend->run(backend, &step, NULL);
    }
    backend->download(backend, numbers, memory, sizeof numbers);
    backend->release(backend, memory, sizeof numbers);
    assert_int_equal(numbers[WEIGHTS + CHAIN], 1 << CHAIN);
}

typedef struct {
    StepResult result;
    double *change; /* of all the weights, end to end */
} Outcome;

/* One step of SGD, `times` over from the same weights, which must give the same bits: the later ones are replayed. */
static Outcome take_step(Backend *backend, const Model *model, Precision precision, int times)
{
    Error err;
    AUTO(Settings) *settings = settings_with("optim.name=sgd");
    settings->precision = precision;
    AUTO_BATCH batch = tiny_batch();
    AUTO(TrainStep) *train_step =
        train_step_new(backend, model, settings, (StepShape){TINY_EXAMPLES, 2, TINY_LIMITS, false, UNSHARDED});
    AUTO(TensorSet) *initial = model_initial_weights(model, 1);
    AUTO(DeviceTensors) *weights = device_tensors_new(backend, &model->params, "test", &err);
    AUTO(DeviceBlock) *arena = device_block_new(backend, program_arena_bytes(train_step->program), "test", &err);
    assert_ok(weights && arena && program_place(train_step->program, arena, weights, NULL, &err), err);
    int64_t bytes = weights->block->bytes;
    AUTO_FREE float *before = allocate(bytes, 1), *after = allocate(bytes, 1), *again = allocate(bytes, 1);
    Outcome outcome = {.change = NEW_ARRAY(double, bytes / sizeof(float))};
    for (int time = 0; time < times; time++) {
        assert_ok(weights_load(weights, initial, &err), err);
        backend->download(backend, before, weights->block->data, bytes);
        assert_true(train_step_run(train_step, &batch, (StepSpec){.dropout_key = 5, .lr = 1e6, .update = 1}, NULL,
                                   &outcome.result));
        backend->download(backend, time == 0 ? after : again, weights->block->data, bytes);
        assert_true(time == 0 || memcmp(after, again, bytes) == 0);
    }
    for (size_t i = 0; i < bytes / sizeof(float); i++)
        outcome.change[i] = (double)after[i] - before[i];
    return outcome;
}

/* With dropout, so the masks must be the CPU's too. In bf16 both round at the same places, but not always alike. */
static void check_step(const char *preset, Precision precision, int times)
{
    Error err;
    AUTO(Backend) *cpu = cpu_backend_open(1, NULL, &err);
    AUTO(Model) *model = tiny_model_with_dropout(preset);
    Outcome expected = take_step(cpu, model, precision, 1), got = take_step(opened, model, precision, times);
    double error = 0, size = 0, tolerance = precision == PRECISION_BF16 ? 8 * BF16_ROUNDING : 1e-5;
    for (size_t i = 0, count = device_tensors_bytes(&model->params) / sizeof(float); i < count; i++) {
        error += pow(got.change[i] - expected.change[i], 2);
        size += pow(expected.change[i], 2);
    }
    free(expected.change);
    free(got.change);
    if (!(sqrt(error) < tolerance * sqrt(size) && fabs(got.result.loss / expected.result.loss - 1) < tolerance))
        test_abandon("%s: the gradient is off by %.3g, and the loss is %.7g, not %.7g", preset, sqrt(error / size),
                     got.result.loss, expected.result.loss);
}

static void every_family_steps_as_on_the_cpu(void **state)
{
    (void)state;
    gpu();
    AUTO_STRINGS presets = tiny_presets();
    for (int64_t i = 0; i < presets.count; i++)
        check_step(presets.items[i], PRECISION_FP32, 1);
}

static void a_replayed_step_in_bf16_gives_the_same_bits(void **state)
{
    (void)state;
    if (!gpu()->fast_in_bf16)
        skip();
    check_step("t5-tiny", PRECISION_BF16, 4);
}

/* An argument picks tests by a pattern. */
int main(int count, char **arguments)
{
    const struct CMUnitTest others[] = {
        cmocka_unit_test(products_are_right_in_tf32),
        cmocka_unit_test(attention_fits_a_t4),
        cmocka_unit_test(the_host_cannot_read_its_memory),
        cmocka_unit_test(uploads_take_effect_in_order),
        cmocka_unit_test(updates_that_depend_on_each_other_are_not_merged),
        cmocka_unit_test(every_family_steps_as_on_the_cpu),
        cmocka_unit_test(a_replayed_step_in_bf16_gives_the_same_bits),
    };
    OpKind kinds[OP_KIND_COUNT];
    char names[OP_KIND_COUNT][32];
    struct CMUnitTest tests[OP_KIND_COUNT + COUNT_OF(others)];
    memcpy(tests + OP_KIND_COUNT, others, sizeof others);
    for (OpKind kind = 0; kind < OP_KIND_COUNT; kind++) {
        kinds[kind] = kind;
        snprintf(names[kind], sizeof names[kind], "op_%s", event_name(kind));
        tests[kind] = (struct CMUnitTest){names[kind], op_is_right, .initial_state = &kinds[kind]};
    }
    for (size_t i = 0; i < COUNT_OF(tests); i++)
        tests[i].teardown_func = close_gpu;
    if (count > 1)
        cmocka_set_test_filter(arguments[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
