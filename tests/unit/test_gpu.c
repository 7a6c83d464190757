/* The GPU against the table of op cases, and against the CPU through whole steps. It runs on whichever plug-in lies
 * beside it: the real one, or in emulated/, the same sources built for the host. */
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backend/gpu.h"
#include "base/words.h"
#include "graph/self_test.h"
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
    unsetenv("EMULATED_ONLY_SPLITS");
    unsetenv("EMULATED_NO_ALGORITHM");
    return !sound;
}

static bool is_emulated(void)
{
    return equal(gpu()->model, "emulated GPU");
}

static void op_is_right(void **state)
{
    OpKind kind = *(OpKind *)*state;
    check_op(kind, (Backend *[]){gpu()}, 1);
    check_random_shapes(kind, (CaseCounts){.f32 = 6, .bf16 = 6}, &opened, 1);
}

static void products_are_right_in_tf32(void **state)
{
    (void)state;
    if (!gpu()->has_tf32)
        skip();
    opened->tf32 = true;
    for (OpKind kind = 0; kind < OP_KIND_COUNT; kind++)
        check_random_shapes(kind, (CaseCounts){.f32 = 8}, &opened, 1);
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

/* Hopper has kernels of its own, which the other tests run. Most cards since Ampere have this one's 100 KB. */
static void attention_is_right_on_ampere(void **state)
{
    (void)state;
    setenv("EMULATED_CAPABILITY", "86", true);
    if (!is_emulated())
        skip();
    check_op_with(BF16_IN, OP_ATTENTION, &opened, 1);
    check_op_with(BF16_IN, OP_ATTENTION_GRAD, &opened, 1);
}

/* A weight's gradient over `first`, `first + step`... tokens. All factors are 1, so each element counts its terms. */
static void check_term_counts(int64_t rows, int64_t cols, int64_t first, int64_t last, int64_t step)
{
    Backend *backend = gpu();
    DType type = backend->fast_in_bf16 ? TYPE_BF16 : TYPE_F32;
    int64_t depths = (last - first) / step + 1, c_bytes = rows * cols * 4, ends_bytes = round_up(depths * 2 * 4, 256);
    int64_t ones_bytes = last * rows * dtype_size(type), bytes = ends_bytes + c_bytes + ones_bytes;
    char *memory = backend->allocate(backend, bytes);
    assert_true(memory && rows >= cols);
    float *c = (float *)(memory + ends_bytes), *ones = c + rows * cols;
    AUTO_FREE float *ends = NEW_ARRAY(float, depths * 2);
    AUTO_FREE uint32_t *pattern = allocate(ones_bytes, 1);
    for (int64_t i = 0; i < ones_bytes / 4; i++)
        pattern[i] = type == TYPE_BF16 ? 0x3f803f80 : 0x3f800000;
    backend->upload(backend, ones, pattern, ones_bytes);
    for (int64_t i = 0, k = first; i < depths; i++, k += step) {
        Op op = {OP_MATMUL, .in = {{ones, k, rows, rows, type}, {ones, k, cols, cols, type}},
                 .out = {{c, rows, cols, cols, TYPE_F32}}, .attributes.matmul.transpose_a = true};
        backend->run(backend, &op, NULL);
        backend->copy(backend, (Tensor){c, 2, 1, rows * cols - 1, TYPE_F32},
                      (Tensor){(float *)memory + 2 * i, 2, 1, 1, TYPE_F32});
    }
    backend->download(backend, ends, memory, depths * 2 * 4);
    backend->release(backend, memory, bytes);
    for (int64_t i = 0; i < depths * 2; i++) {
        int64_t k = first + i / 2 * step;
        if (ends[i] != (float)k)
            test_abandon("a %" PRId64 " x %" PRId64 " sum of %" PRId64 " ones is %.0f", rows, cols, k, ends[i]);
    }
}

static void split_k_loses_no_terms(void **state)
{
    (void)state;
    enum { FIRST = 11528, LAST = 66000 };
    if (is_emulated()) {
        check_term_counts(8, 8, FIRST - 8, FIRST + 4, 1);
        setenv("EMULATED_ONLY_SPLITS", "1", true);
        check_term_counts(8, 8, FIRST - 8, FIRST + 4, 1);
        return;
    }
    /* Terms are reported lost where K is just past a multiple of 64, and the splits divide that multiple. */
    static const int64_t shapes[][2] = {{768, 768}, {2304, 768}, {768, 16}, {8, 8}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        check_term_counts(shapes[i][0], shapes[i][1], FIRST, LAST, 64);
        check_term_counts(shapes[i][0], shapes[i][1], FIRST / 64 * 64 + 65, LAST, 64);
        check_term_counts(shapes[i][0], shapes[i][1], FIRST, LAST, 211);
    }
}

static void matmuls_do_without_an_algorithm(void **state)
{
    (void)state;
    if (!is_emulated())
        skip();
    setenv("EMULATED_NO_ALGORITHM", "1", true);
    check_op_with(WITH_BIAS, OP_MATMUL, &opened, 1);
    setenv("EMULATED_NO_ALGORITHM", "2", true);
    for (int i = 0; i < 4; i++) {
        OpCase c = {OP_MATMUL,
                    5,
                    19,
                    37,
                    i < 2 ? WITH_ADDEND | WITH_BIAS : BF16_IN | BF16_OUT | WITH_BIAS,
                    .attributes.matmul = {i % 2, i % 3 == 0}};
        check_case(&c, OP_MATMUL, &opened, 1);
    }
}

/* Its one row is aligned, but cuBLASLt goes by the stride. */
static void one_row_of_odd_width_takes_a_bias(void **state)
{
    (void)state;
    OpCase c = {OP_MATMUL, 1, 13, 16, WITH_BIAS, .attributes.matmul.transpose_b = true};
    check_case(&c, OP_MATMUL, (Backend *[]){gpu()}, 1);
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

static void (*run_faithfully)(Backend *self, const Op *op, void *scratch);
static enum { NO_MISTAKE, DOES_NOTHING, IGNORES_CAUSALITY, SCALES_TOO_MUCH, LEAVES_A_COLUMN, MISTAKE_COUNT } mistake;

static void run_with_mistake(Backend *self, const Op *op, void *scratch)
{
    Op wrong = *op;
    wrong.attributes.attention.causal &= mistake != IGNORES_CAUSALITY;
    wrong.attributes.attention.scale *= mistake == SCALES_TOO_MUCH ? 1.125F : 1;
    if (mistake != DOES_NOTHING)
        run_faithfully(self, &wrong, scratch);
    Tensor last = op->out[1];
    last.data = (char *)last.data + (last.cols - 1) * dtype_size(last.type);
    last.cols = 1;
    if (mistake == LEAVES_A_COLUMN)
        self->copy(self, (Tensor){0}, last);
}

/* T5's decoder at full size, in each number format. The self-test's own op is smaller. */
static void the_self_test_tells_right_attention_from_wrong(void **state)
{
    (void)state;
    Error err;
    run_faithfully = gpu()->run;
    opened->run = run_with_mistake;
    for (int format = 0; format < (opened->has_tf32 ? 3 : 1); format++) {
        opened->tf32 = format == 1;
        Tensor x = {&err, 65536, 768, 768, format == 2 ? TYPE_BF16 : TYPE_F32}, lse = {&err, 65536, 12, 12, TYPE_F32};
        Tensor indices = {&err, 257, 1, 1, TYPE_I32}, bias = {&err, 32, 12, 12, TYPE_F32};
        Attributes attributes = {.attention = {12, 1, .causal = true, .max_queries = 512, .max_keys = 512}};
        Op forward = {
            OP_ATTENTION, {x, x, x, indices, indices, [ATTENTION_BIAS] = bias, indices}, {x, lse}, attributes};
        Op gradient = {OP_ATTENTION_GRAD,
                       {x, x, x, indices, indices, [ATTENTION_BIAS] = bias, indices, [ATTENTION_OUT] = x, lse, x},
                       {x, x, x, bias},
                       attributes};
        /* Only in the coarsest format, since the emulation is slow. */
        for (mistake = DOES_NOTHING; format == 2 && mistake < MISTAKE_COUNT; mistake++) {
            assert_refused(self_test_op(opened, &forward, &err), err, "fails its self-test: attention in bf16");
            assert_refused(self_test_op(opened, &gradient, &err), err, "fails its self-test: attention_grad in bf16");
        }
        mistake = NO_MISTAKE;
        assert_ok(self_test_op(opened, &forward, &err) && self_test_op(opened, &gradient, &err), err);
        mistake = DOES_NOTHING; /* which goes unseen, because an op is tested once */
        assert_ok(self_test_op(opened, &forward, &err), err);
    }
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
        cmocka_unit_test(attention_is_right_on_ampere),
        cmocka_unit_test(split_k_loses_no_terms),
        cmocka_unit_test(matmuls_do_without_an_algorithm),
        cmocka_unit_test(one_row_of_odd_width_takes_a_bias),
        cmocka_unit_test(the_self_test_tells_right_attention_from_wrong),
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
