/* What the CPU back end promises beyond the table of op cases. */
#include <fenv.h>
#include <float.h>
#include <math.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "backend/backend.h"
#include "backend/cpu/thread_pool.h"
#include "base/floats.h"
#include "base/machine.h"
#include "base/random.h"
#include "support/test.h"

static Backend *open_cpu(int threads)
{
    Error err;
    Backend *backend = cpu_backend_open(threads, NULL, &err);
    assert_ok(backend, err);
    return backend;
}

/* The CPU's device memory is the host's. */
static Tensor view(void *data, int64_t rows, int64_t cols, DType type)
{
    return (Tensor){data, rows, cols, cols, type};
}

static float *normals(uint64_t key, int64_t count)
{
    float *values = NEW_ARRAY(float, count);
    random_normals(values, key, 0, count, 1);
    return values;
}

static void run(Backend *backend, Op op)
{
    int64_t bytes = backend->scratch_bytes(backend, &op);
    void *scratch = backend->allocate(backend, bytes);
    backend->run(backend, &op, scratch);
    backend->release(backend, scratch, bytes);
}

static void an_unknown_instruction_set_is_refused(void **state)
{
    (void)state;
    Error err;
    assert_refused(cpu_backend_open(1, "sse9", &err), err, "\"sse9\" is not an instruction set");
    assert_contains(err.message, "portable");
}

static void memory_is_zeroed_aligned_and_limited(void **state)
{
    (void)state;
    AUTO(Backend) *backend = open_cpu(1);
    static const int64_t sizes[] = {1, 4097, 2 * MIB, 5 * MIB + 3};
    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        int64_t bytes = sizes[i / 2];
        char *memory = backend->allocate(backend, bytes);
        AUTO_FREE char *zeros = allocate(bytes, 1);
        assert_int_equal((uintptr_t)memory % 64, 0);
        assert_int_equal(memcmp(memory, zeros, bytes), 0);
        memset(memory, 1, bytes);
        backend->release(backend, memory, bytes);
    }
    assert_null(backend->allocate(backend, (int64_t)1 << 60));
    assert_null(backend->allocate(backend, INT64_MAX));
    assert_true(backend->available_memory(backend) > 0);
    for (DType type = TYPE_F32; type <= TYPE_BF16; type++) {
        double speed = backend->measure_speed(backend, type, false);
        assert_true(isfinite(speed) && speed > 0);
    }
}

static void the_callers_float_mode_is_neither_used_nor_changed(void **state)
{
    (void)state;
    enum { ROWS = 1000, COLS = 1000, COUNT = ROWS * COLS };
    AUTO_FREE float *x = normals(1, COUNT), *alone = NEW_ARRAY(float, COUNT), *shared = NEW_ARRAY(float, COUNT);
    Op op = {OP_ADD, .in = {view(x, ROWS, COLS, TYPE_F32)}, .attributes.scale = 1.1F * FLT_MIN};
    AUTO(Backend) *one = open_cpu(1);
    op.out[0] = view(alone, ROWS, COLS, TYPE_F32);
    run(one, op);

    fesetround(FE_UPWARD);
    AUTO(Backend) *three = open_cpu(3);
    op.out[0].data = shared;
    run(three, op);
    volatile float smallest = FLT_MIN, large = 1;
    volatile float subnormal = smallest / 4, rounded_up = large + smallest;
    fesetround(FE_TONEAREST);

    assert_true(subnormal > 0 && rounded_up > 1);
    assert_memory_equal(alone, shared, COUNT * sizeof(float));
}

/* A row times itself is the largest sum that its norm allows, and a lone element the largest integer. */
static void int16_neither_overflows_nor_hides_a_nan(void **state)
{
    (void)state;
    enum { EVEN, LONE, TINY, HUGE_ROW, ZEROS, WITH_NAN, WITH_INFINITY, ROWS, K = 1024 };
    static const float values[ROWS] = {[EVEN] = -3, [TINY] = 1e-15F, [HUGE_ROW] = 1e15F};
    float x[ROWS][K], transposed[K][ROWS], gram[ROWS][ROWS];
    for (int i = 0; i < ROWS * K; i++)
        x[i / K][i % K] = values[i / K];
    x[LONE][5] = 7;
    x[WITH_NAN][600] = NAN;
    x[WITH_INFINITY][1] = INFINITY;
    for (int i = 0; i < ROWS * K; i++)
        transposed[i % K][i / K] = x[i / K][i % K];
    AUTO(Backend) *backend = open_cpu(1);
    for (int down = 0; down < 2; down++) {
        Tensor operand = down ? view(transposed, K, ROWS, TYPE_F32) : view(x, ROWS, K, TYPE_F32);
        run(backend, (Op){OP_MATMUL, .in = {operand, operand}, .out = {view(gram, ROWS, ROWS, TYPE_F32)},
                          .attributes = {.int16 = true, .matmul = {down, !down}}});
        for (int row = 0; row <= ZEROS; row++) {
            double exact = row == LONE ? 49 : K * (double)values[row] * values[row];
            assert_true(fabs(gram[row][row] - exact) <= 1e-3 * exact);
            assert_false(isfinite(gram[row][WITH_NAN]) || isfinite(gram[WITH_INFINITY][row]));
        }
    }
}

static void a_row_of_a_product_does_not_depend_on_the_others(void **state)
{
    (void)state;
    enum { ROWS = 70, IN = 1100, OUT = 203, COUNT = ROWS * OUT };
    AUTO(Backend) *backend = open_cpu(2);
    AUTO_FREE float *x = normals(1, ROWS * IN), *w = normals(2, OUT * IN);
    AUTO_FREE float *all = NEW_ARRAY(float, COUNT), *some = NEW_ARRAY(float, COUNT);
    for (int transposed = 0; transposed < 2; transposed++) {
        Tensor weight = transposed ? view(w, OUT, IN, TYPE_F32) : view(w, IN, OUT, TYPE_F32);
        Op op = {OP_MATMUL, .in = {view(x, ROWS, IN, TYPE_F32), weight, [3] = view(w, 1, OUT, TYPE_F32)},
                 .out = {view(all, ROWS, OUT, TYPE_F32)}, .attributes.matmul.transpose_b = transposed};
        run(backend, op);
        for (int rows = 1; rows <= 17; rows++) {
            op.in[0] = view(x + rows * IN, rows, IN, TYPE_F32);
            op.out[0] = view(some, rows, OUT, TYPE_F32);
            run(backend, op);
            assert_memory_equal(some, all + rows * OUT, rows * OUT * sizeof(float));
        }
    }
}

/* Against sums in double. Rounding an activation errs by at most half a step of 1/32,767 of its row's largest. */
static void check_int16_activations(Backend *one, Backend *three, uint64_t key)
{
    Random random = {.key = key};
    int64_t rows = key % 4 ? 1 + (int64_t)random_below(&random, 20) : 150,
            cols = 1 + (int64_t)random_below(&random, 300);
    int64_t depth = Q8_BLOCK * (1 + (int64_t)random_below(&random, 20));
    AUTO_FREE float *x = normals(key, rows * depth), *extra = normals(key + 1, rows * cols);
    AUTO_FREE float *all = NEW_ARRAY(float, rows *cols), *again = NEW_ARRAY(float, rows *cols);
    AUTO_FREE int8_t *quants = allocate(dtype_bytes(TYPE_Q8_0, cols * depth), 1);
    Tensor weight = view(quants, cols, depth, TYPE_Q8_0);
    uint16_t *scales = q8_scales(&weight).data;
    for (int64_t i = 0; i < cols * depth; i++)
        quants[i] = (int8_t)((int)random_below(&random, 255) - 127);
    for (int64_t i = 0; i < cols * depth / Q8_BLOCK; i++)
        scales[i] = (uint16_t)(0x1800 + random_below(&random, 0x1000));
    x[0] = 1000;
    memset(x + (rows - 1) * depth, 0, (rows > 1) * depth * sizeof *x);
    Op op = {OP_MATMUL,
             .in = {view(x, rows, depth, TYPE_F32), weight, view(extra, rows, cols, TYPE_F32),
                    view(extra, 1, cols, TYPE_F32)},
             .out = {view(all, rows, cols, TYPE_F32)}, .attributes.matmul.transpose_b = true};
    run(three, op);
    for (int64_t r = 0; r < rows; r += 1 + rows / 20) {
        double largest = 0;
        for (int64_t k = 0; k < depth; k++)
            largest = fmax(largest, fabsf(x[r * depth + k]));
        for (int64_t c = 0; c < cols; c++) {
            double sum = (double)extra[c] + extra[r * cols + c], slack = fabs(sum) * FLT_EPSILON;
            for (int64_t k = 0; k < depth; k++) {
                double w = (double)quants[c * depth + k] * float_of_f16(scales[(c * depth + k) / Q8_BLOCK]);
                sum += x[r * depth + k] * w;
                slack += fabs(w) * largest / (2 * INT16_MAX);
            }
            assert_true(fabs(all[r * cols + c] - sum) <= slack);
        }
    }

    op.in[MATMUL_A].rows = op.in[MATMUL_ADDEND].rows = op.out[0].rows = 1;
    for (int64_t r = 0; r < rows; r++) {
        op.in[MATMUL_A].data = x + r * depth;
        op.in[MATMUL_ADDEND].data = extra + r * cols;
        op.out[0].data = again + r * cols;
        run(r % 2 ? one : three, op);
    }
    assert_memory_equal(again, all, rows * cols * sizeof(float));

    x[rows * depth - 1] = key % 2 ? NAN : INFINITY;
    run(one, op);
    assert_false(isfinite(again[rows * cols - 1]));
}

static void int16_activations_are_close_and_depend_on_neither_rows_nor_threads(void **state)
{
    (void)state;
    static const char *const sets[] = {"avx512vnni", "avx512", "avx2vnni", "avx2", "portable"};
    for (size_t s = 0; s < COUNT_OF(sets); s++) {
        AUTO(Backend) *one = cpu_backend_open(1, sets[s], &(Error){0});
        AUTO(Backend) *three = cpu_backend_open(3, sets[s], &(Error){0});
        for (uint64_t key = 0; one && three && key < 12; key++) {
            one->int16_activations = three->int16_activations = true;
            check_int16_activations(one, three, key);
        }
    }
}

/* `count` queries at a time, in heads of which `group` share their keys. */
static void check_decoding(Backend *backend, int head_size, int group, int32_t count)
{
    enum { TOKENS = 300, KV_HEADS = 2, BUCKETS = 9 };
    int heads = KV_HEADS * group, width = heads * head_size, kv_width = KV_HEADS * head_size;
    AUTO_FREE float *q = normals(1, TOKENS * width), *k = normals(2, TOKENS * kv_width);
    AUTO_FREE float *v = normals(3, TOKENS * kv_width), *bias = normals(4, BUCKETS * heads);
    AUTO_FREE float *whole = NEW_ARRAY(float, TOKENS *width), *part = NEW_ARRAY(float, count *width);
    AUTO_FREE float *lse = NEW_ARRAY(float, TOKENS *heads);
    int32_t all[] = {0, TOKENS}, few[] = {0, count}, buckets[BUCKETS] = {3, 1, 4, 0, 5, 8, 2, 6, 7};
    Op op = {
        OP_ATTENTION,
        .in = {view(q, TOKENS, width, TYPE_F32), view(k, TOKENS, kv_width, TYPE_F32),
               view(v, TOKENS, kv_width, TYPE_F32), view(all, 2, 1, TYPE_I32),
               view(all, 2, 1, TYPE_I32), [ATTENTION_BIAS] = view(bias, BUCKETS, heads, TYPE_F32),
               view(buckets, BUCKETS, 1, TYPE_I32)},
        .out = {view(whole, TOKENS, width, TYPE_F32), view(lse, TOKENS, heads, TYPE_F32)},
        .attributes.attention = {heads, 0.2F, .causal = true, .window = 150, .max_queries = TOKENS, .max_keys = TOKENS,
                                 .group = group},
    };
    run(backend, op);
    for (int32_t position = 0; position + count <= TOKENS; position += 14) {
        op.in[ATTENTION_Q] = view(q + position * width, count, width, TYPE_F32);
        op.in[ATTENTION_Q_OFFSETS].data = few;
        op.in[ATTENTION_Q_STARTS] = view(&position, 1, 1, TYPE_I32);
        op.out[0] = view(part, count, width, TYPE_F32);
        op.out[1].rows = count;
        run(backend, op);
        assert_memory_equal(part, whole + position * width, count * width * sizeof(float));
    }
}

static void decoding_a_few_queries_repeats_the_whole_pass(void **state)
{
    (void)state;
    AUTO(Backend) *backend = open_cpu(2);
    check_decoding(backend, 24, 1, 1);
    check_decoding(backend, 64, 1, 1);
    check_decoding(backend, 16, 3, 1);
    check_decoding(backend, 80, 3, 2);
    check_decoding(backend, 32, 1, 4);
}

static void attention_over_long_examples_needs_little_scratch(void **state)
{
    (void)state;
    enum { TOKENS = 16384, EXAMPLES = 4, HEADS = 16 };
    AUTO(Backend) *backend = open_cpu(64);
    Tensor x = view(NULL, EXAMPLES * TOKENS, HEADS * 128, TYPE_F32), offsets = view(NULL, EXAMPLES + 1, 1, TYPE_I32);
    Op op = {OP_ATTENTION, .in = {x, x, x, offsets, offsets, [ATTENTION_BIAS] = view(NULL, 32, HEADS, TYPE_F32)},
             .attributes.attention = {HEADS, 1, .max_queries = TOKENS, .max_keys = TOKENS}};
    assert_in_range(backend->scratch_bytes(backend, &op), 1, 8 * MIB);
    op.kind = OP_ATTENTION_GRAD;
    assert_in_range(backend->scratch_bytes(backend, &op), 1, 20 * MIB);
}

enum { MASK_SIDE = 1024, MASK_COUNT = MASK_SIDE * MASK_SIDE };

/* The mask, scaled to a mean of 0 and a variance of 1 if each element is dropped at the right rate. Row keys that only
 * count up are the hardest case for the hash. */
static float *standard_mask(Backend *backend, Dropout dropout)
{
    uint64_t keys[MASK_SIDE];
    for (int r = 0; r < MASK_SIDE; r++)
        keys[r] = r;
    float *mask = NEW_ARRAY(float, MASK_COUNT);
    Tensor x = view(mask, MASK_SIDE, MASK_SIDE, TYPE_F32);
    run(backend, (Op){OP_FILL, .out = {x}, .attributes.value = 1});
    run(backend, (Op){OP_ADD, .in = {x, [2] = view(keys, MASK_SIDE, 1, TYPE_U64)}, .out = {x},
                      .attributes = {.dropout = dropout, .scale = 1}});
    for (int i = 0; i < MASK_COUNT; i++)
        mask[i] = (mask[i] - 1) / sqrtf(dropout.rate / (1 - dropout.rate));
    return mask;
}

/* Each of these is a standard normal for independent masks. */
static double correlation(const float *a, const float *b, int shift)
{
    double sum = 0;
    for (int i = 0; i < MASK_COUNT; i++)
        sum += a[i] * b[(i + shift) % MASK_COUNT];
    return sum / MASK_SIDE;
}

static double unevenness(const float *mask, int line_step, int element_step)
{
    double chi_squared = 0;
    for (int line = 0; line < MASK_SIDE; line++) {
        double sum = 0;
        for (int i = 0; i < MASK_SIDE; i++)
            sum += mask[line * line_step + i * element_step];
        chi_squared += sum * sum / MASK_SIDE;
    }
    return (chi_squared - MASK_SIDE) / sqrt(2 * MASK_SIDE);
}

static void dropout_looks_random(void **state)
{
    (void)state;
    static const float rates[] = {0.1F, 0.5F};
    static const int shifts[] = {1, 2, 3, 16, 256, 512, MASK_SIDE, MASK_SIDE + 1, 2 * MASK_SIDE};
    const double deviations = 4;
    AUTO(Backend) *backend = open_cpu(1);
    for (size_t i = 0; i < COUNT_OF(rates); i++) {
        AUTO_FREE float *mask = standard_mask(backend, (Dropout){rates[i], .site = 1});
        AUTO_FREE float *next_site = standard_mask(backend, (Dropout){rates[i], .site = 2});
        double sum = 0;
        for (int j = 0; j < MASK_COUNT; j++)
            sum += mask[j];
        assert_true(fabs(sum / MASK_SIDE) < deviations);
        assert_true(fabs(unevenness(mask, MASK_SIDE, 1)) < deviations);
        assert_true(fabs(unevenness(mask, 1, MASK_SIDE)) < deviations);
        assert_true(fabs(correlation(mask, next_site, 0)) < deviations);
        for (size_t j = 0; j < COUNT_OF(shifts); j++)
            assert_true(fabs(correlation(mask, mask, shifts[j])) < deviations);
    }
}

enum { POOL_SIZE = 5, MOST_PIECES = 40 };

typedef struct {
    int runs[MOST_PIECES];
    atomic_int busy[POOL_SIZE], clashes, helped;
    double help_deadline; /* until which the caller's pieces wait for another thread to run one */
} Tally;

static void count_piece(const void *context, int64_t piece, int member)
{
    Tally *tally = *(Tally *const *)context;
    tally->clashes += tally->busy[member]++;
    while (member == 0 && !tally->helped && machine_seconds() < tally->help_deadline)
        sched_yield();
    tally->runs[piece]++;
    tally->helped += member > 0;
    tally->busy[member]--;
}

/* Loops follow each other at once, and now and then slowly enough that everyone falls asleep. */
static void a_pool_runs_each_piece_once(void **state)
{
    (void)state;
    Error err;
    ThreadPool *pool = pool_start(POOL_SIZE, &err);
    assert_ok(pool, err);
    for (int loop = 0; loop < 5000; loop++) {
        int count = loop % MOST_PIECES;
        bool after_idling = loop % 499 == 0 && count > 1;
        Tally tally = {.help_deadline = after_idling ? machine_seconds() + 60 : 0}, *context = &tally;
        if (after_idling)
            usleep(2000); /* longer than the workers spin */
        pool_run(pool, count, INT64_MAX, count_piece, &context);
        for (int piece = 0; piece < MOST_PIECES; piece++)
            assert_int_equal(tally.runs[piece], piece < count);
        assert_int_equal(tally.clashes, 0);
        assert_true(!after_idling || tally.helped);
    }
    pool_stop(pool);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_unknown_instruction_set_is_refused),
        cmocka_unit_test(memory_is_zeroed_aligned_and_limited),
        cmocka_unit_test(the_callers_float_mode_is_neither_used_nor_changed),
        cmocka_unit_test(int16_neither_overflows_nor_hides_a_nan),
        cmocka_unit_test(a_row_of_a_product_does_not_depend_on_the_others),
        cmocka_unit_test(int16_activations_are_close_and_depend_on_neither_rows_nor_threads),
        cmocka_unit_test(decoding_a_few_queries_repeats_the_whole_pass),
        cmocka_unit_test(attention_over_long_examples_needs_little_scratch),
        cmocka_unit_test(dropout_looks_random),
        cmocka_unit_test(a_pool_runs_each_piece_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
