/* An op is shrunk to a few milliseconds of the CPU's time, keeping what selects a kernel: types, attributes, optional
 * operands, head widths and the rows' alignment. Its row counts are made ragged.
 *
 * Inputs are multiples of 1/8 in [-1, 1]. Every type holds them exactly, and fp32 holds every partial sum of their
 * products, so a matmul has one right answer in any order of summation, and a single lost term shows. */
#include "graph/self_test.h"

#include <math.h>

#include "base/floats.h"
#include "base/memory.h"
#include "base/random.h"
#include "graph/op_info.h"

enum {
    ROWS = 37,
    SIDE = 128,        /* of a matmul's result, to which the remainder of a longer side modulo 64 is added */
    DEPTH = 11528,     /* the least K at which cuBLASLt's split-K has been seen to lose terms */
    LONGEST = 301,     /* whole tiles of 128 queries or keys, and a partial one */
    KV_HEADS = 2,      /* enough to tell one from the next */
    GROUP = 3,         /* query heads for each */
    EXAMPLES = 3,      /* a short one, the longest, and one in between */
    DECODING_ROWS = 16 /* up to here, matmuls may have kernels of their own */
};

/* ---- Shrinking an op ---- */

static bool is_attention(const Op *op)
{
    return op->kind == OP_ATTENTION || op->kind == OP_ATTENTION_GRAD;
}

static bool is_norm(const Op *op)
{
    return op->kind == OP_RMS_NORM || op->kind == OP_RMS_NORM_GRAD || op->kind == OP_LAYER_NORM ||
           op->kind == OP_LAYER_NORM_GRAD;
}

enum { OPERANDS = OP_MAX_INPUTS + OP_MAX_OUTPUTS };

static Tensor *operand(Op *op, int index)
{
    return index < OP_MAX_INPUTS ? &op->in[index] : &op->out[index - OP_MAX_INPUTS];
}

/* A stride that was a multiple of 16 bytes stays one, and one that was not does not become one. */
static void resize(Tensor *tensor, int64_t rows, int64_t cols)
{
    if (tensor->data)
        *tensor = (Tensor){tensor->data, rows, cols, cols + ((tensor->stride - cols) & 7), tensor->type};
}

static int64_t shorter_side(int64_t side)
{
    return min64(side, SIDE + side % 64);
}

static void shrink_matmul(Op *op)
{
    bool transpose_a = op->attributes.matmul.transpose_a, transpose_b = op->attributes.matmul.transpose_b;
    Tensor *a = &op->in[MATMUL_A], *c = &op->out[0];
    /* The rows of a are tokens, so in a weight's gradient they are K. */
    int64_t m = transpose_a ? shorter_side(c->rows) : min64(c->rows, SIDE + ROWS), n = shorter_side(c->cols);
    int64_t k = transpose_a ? min64(a->rows | 1, DEPTH) : shorter_side(a->cols);
    resize(a, transpose_a ? k : m, transpose_a ? m : k);
    resize(&op->in[MATMUL_B], transpose_b ? n : k, transpose_b ? k : n);
    resize(&op->in[MATMUL_ADDEND], m, n);
    resize(&op->in[MATMUL_BIAS], 1, n);
    resize(c, m, n);
}

static void shrink_norm(Op *op)
{
    for (int i = 0; i < OPERANDS; i++)
        resize(operand(op, i), min64(operand(op, i)->rows, ROWS), operand(op, i)->cols);
}

static int32_t example_length(int longest, int example)
{
    return example == 0 ? 1 : example == 1 ? longest : longest / 4 + 1;
}

static int32_t example_offset(int longest, int example)
{
    int32_t offset = 0;
    for (int e = 0; e < example; e++)
        offset += example_length(longest, e);
    return offset;
}

static void shrink_attention(Op *op)
{
    __typeof__(op->attributes.attention) *options = &op->attributes.attention;
    int group = (int)max64(options->group, 1), kv_heads = options->heads / group;
    int64_t key_width = op->in[ATTENTION_K].cols / kv_heads, value_width = op->in[ATTENTION_V].cols / kv_heads;
    kv_heads = (int)min64(kv_heads, KV_HEADS);
    options->group = (int)min64(group, GROUP);
    int heads = options->heads = kv_heads * options->group;
    options->max_queries = (int)min64(max64(options->max_queries, 1), LONGEST);
    options->max_keys = (int)min64(max64(options->max_keys, 1), LONGEST);
    int64_t queries = example_offset(options->max_queries, EXAMPLES);
    int64_t keys = example_offset(options->max_keys, EXAMPLES);

    Tensor *in = op->in, *out = op->out;
    resize(&in[ATTENTION_Q], queries, heads * key_width);
    resize(&in[ATTENTION_K], keys, kv_heads * key_width);
    resize(&in[ATTENTION_V], keys, kv_heads * value_width);
    resize(&in[ATTENTION_Q_OFFSETS], EXAMPLES + 1, 1);
    resize(&in[ATTENTION_K_OFFSETS], EXAMPLES + 1, 1);
    resize(&in[ATTENTION_Q_STARTS], EXAMPLES, 1);
    resize(&in[ATTENTION_BIAS], in[ATTENTION_BIAS].rows, heads);
    resize(&in[ATTENTION_ROW_KEYS], queries, 1);
    resize(&in[ATTENTION_OUT], queries, heads * value_width);
    resize(&in[ATTENTION_LSE], queries, heads);
    resize(&in[ATTENTION_D_OUT], queries, heads * value_width);
    resize(&in[ATTENTION_D_LSE], queries, heads);
    if (op->kind == OP_ATTENTION) {
        resize(&out[ATTENTION_RESULT], queries, heads * value_width);
        resize(&out[ATTENTION_RESULT_LSE], queries, heads);
    } else {
        resize(&out[ATTENTION_DQ], queries, heads * key_width);
        resize(&out[ATTENTION_DK], keys, kv_heads * key_width);
        resize(&out[ATTENTION_DV], keys, kv_heads * value_width);
        resize(&out[ATTENTION_DBIAS], in[ATTENTION_BIAS].rows, heads);
    }
}

/* Shrunk ops that agree in this take the same kernels. */
static uint64_t signature_of(const Backend *backend, Op *op)
{
    const Attributes *attributes = &op->attributes;
    uint64_t hash = random_fold(op->kind, backend->tf32);
    for (int i = 0; i < OPERANDS; i++) {
        const Tensor *tensor = operand(op, i);
        hash = random_fold(hash, tensor->data ? tensor->cols << 8 | tensor->stride % 8 << 4 | tensor->type : -1);
    }
    if (op->kind == OP_MATMUL)
        return random_fold(hash, attributes->matmul.transpose_a | attributes->matmul.transpose_b << 1 |
                                     (op->in[MATMUL_A].rows <= DECODING_ROWS) << 2);
    if (is_attention(op))
        return random_fold(hash,
                           attributes->attention.causal | attributes->attention.extra_logit << 1 |
                               (attributes->attention.window > 0) << 2 | (attributes->attention.block_size > 0) << 3 |
                               (attributes->attention.cap > 0) << 4 | (attributes->attention.max_queries == 1) << 5);
    return hash;
}

/* ---- Its operands ---- */

/* An op whose operands lie in one block of the host's memory, inputs first. */
typedef struct {
    Op op;
    char *memory;
    int64_t bytes;
} HostOp;

static int64_t padded_bytes(const Tensor *tensor)
{
    return tensor->data ? round_up(dtype_bytes(tensor->type, tensor->rows * tensor->stride), 64) : 0;
}

static void place_operands(Op *op, char *memory)
{
    for (int i = 0; i < OPERANDS; i++) {
        Tensor *tensor = operand(op, i);
        tensor->data = tensor->data ? memory : NULL;
        memory += padded_bytes(tensor);
    }
}

/* Everything starts as NaN, which an output still is after a kernel that does nothing. */
static HostOp host_op_new(Op op)
{
    HostOp host = {.op = op};
    for (int i = 0; i < OPERANDS; i++)
        host.bytes += padded_bytes(operand(&op, i));
    host.memory = memset(allocate(host.bytes, 1), 0xff, host.bytes);
    place_operands(&host.op, host.memory);
    return host;
}

/* Neighbouring blocks differ in scale, so that taking the wrong one shows. */
static void set_quantized(Tensor tensor, int64_t at, float value)
{
    float scale = 0x1p-3F / (float)(1 << random_mix(at / Q8_BLOCK) % 4);
    ((uint16_t *)q8_scales(&tensor).data)[at / Q8_BLOCK] = f16_of_exact_float(scale);
    ((int8_t *)tensor.data)[at] = (int8_t)(value / scale);
}

/* `size` is a power of two. */
static void fill_randomly(Tensor tensor, uint64_t key, float size)
{
    for (int64_t r = 0; tensor.data && r < tensor.rows; r++) {
        uint64_t row_key = random_fold(key, r);
        for (int64_t c = 0, at = r * tensor.stride; c < tensor.cols; c++, at++) {
            float value = size * (float)((int)(random_element(row_key, c) % 17) - 8) / 8;
            if (tensor.type == TYPE_F32)
                ((float *)tensor.data)[at] = value;
            else if (tensor.type == TYPE_BF16)
                ((uint16_t *)tensor.data)[at] = bf16_of_float(value);
            else if (tensor.type == TYPE_F16)
                ((uint16_t *)tensor.data)[at] = f16_of_exact_float(value);
            else if (tensor.type == TYPE_Q8_0)
                set_quantized(tensor, at, value);
            else if (tensor.type == TYPE_U64)
                ((uint64_t *)tensor.data)[at] = row_key;
            else
                memset((char *)tensor.data + at * dtype_size(tensor.type), (int)(value * 8), dtype_size(tensor.type));
        }
    }
}

static void set_index(Tensor column, int64_t row, int64_t value)
{
    if (column.data)
        ((int32_t *)column.data)[row * column.stride] = (int32_t)value;
}

static void fill_attention(const Op *op)
{
    const Tensor *in = op->in;
    int max_queries = op->attributes.attention.max_queries, max_keys = op->attributes.attention.max_keys;
    for (int e = 0; e <= EXAMPLES; e++) {
        set_index(in[ATTENTION_Q_OFFSETS], e, example_offset(max_queries, e));
        set_index(in[ATTENTION_K_OFFSETS], e, example_offset(max_keys, e));
    }
    for (int e = 0; e < EXAMPLES; e++)
        set_index(in[ATTENTION_Q_STARTS], e, max64(example_length(max_keys, e) - example_length(max_queries, e), 0));
    for (int64_t distance = 0; distance < in[ATTENTION_BUCKETS].rows; distance++)
        set_index(in[ATTENTION_BUCKETS], distance, distance * in[ATTENTION_BIAS].rows / in[ATTENTION_BUCKETS].rows);

    /* Logits of about 1, so that the softmax is neither flat nor all on one key. */
    float width = (float)in[ATTENTION_Q].cols / (float)op->attributes.attention.heads;
    fill_randomly(in[ATTENTION_Q], ATTENTION_Q,
                  exp2f(-roundf(log2f(op->attributes.attention.scale * sqrtf(width) / 2))));
}

/* The gradient divides by the weight, and one huge result would hide any error in the others. */
static void avoid_zeros(Tensor weight)
{
    for (float *w = weight.data, *end = w + weight.cols; w < end; w++)
        *w = *w == 0 ? 1 : *w;
}

/* ---- Running and comparing ---- */

/* Leaves all operands in `results`, as they lie in the host's block. */
static bool run_on(Backend *backend, const HostOp *host, char *results, Error *err)
{
    Op op = host->op;
    int64_t bytes = host->bytes + backend->scratch_bytes(backend, &op);
    char *memory = backend->allocate(backend, bytes);
    if (!memory)
        return backend_check(backend, err) && refuse(err, "there is not enough memory for the GPU's self-test");
    place_operands(&op, memory);
    backend->upload(backend, memory, host->memory, host->bytes);
    backend->run(backend, &op, memory + host->bytes);
    backend->download(backend, results, memory, host->bytes);
    backend->release(backend, memory, bytes);
    return backend_check(backend, err);
}

/* Attention's gradient is only defined for the true results of its forward pass. */
static bool fill_forward_results(Backend *cpu, const Op *gradient, Error *err)
{
    Op op = {OP_ATTENTION, .out = {gradient->in[ATTENTION_OUT], gradient->in[ATTENTION_LSE]},
             .attributes = gradient->attributes};
    memcpy(op.in, gradient->in, ATTENTION_OUT * sizeof *op.in);
    int64_t bytes = cpu->scratch_bytes(cpu, &op) + 1;
    void *scratch = cpu->allocate(cpu, bytes);
    if (!scratch)
        return refuse(err, "there is not enough memory for the GPU's self-test");
    cpu->run(cpu, &op, scratch);
    cpu->release(cpu, scratch, bytes);
    return true;
}

static const char *format_name(const Backend *backend, const Op *op)
{
    return op->in[0].type == TYPE_BF16 ? "bf16" : backend->tf32 && !is_norm(op) ? "tf32" : "fp32";
}

/* Relative to the output's largest element: 8 roundings in the narrowest format that the op may round to. In fp32 the
 * sums' own errors matter more, and they have about a thousand terms. A matmul in fp32 is exact. */
static double tolerance_of(const Backend *backend, const Op *op, DType output)
{
    if (output == TYPE_BF16 || (is_attention(op) && op->in[ATTENTION_Q].type == TYPE_BF16))
        return 8 * 0x1p-8;
    if (is_attention(op) && backend->tf32)
        return 8 * 0x1p-11;
    return (op->kind == OP_MATMUL ? 8 : 1024) * 0x1p-24;
}

static bool compare(const Backend *backend, const Op *op, Tensor expected, const void *got, Error *err)
{
    double largest = 1; /* an output whose terms cancel still has the errors of terms this large */
    for (int64_t r = 0; r < expected.rows; r++) {
        for (int64_t at = r * expected.stride; at < r * expected.stride + expected.cols; at++) {
            float value = float_at(expected.data, at, expected.type);
            largest = isfinite(value) ? fmax(largest, fabsf(value)) : largest;
        }
    }
    double slack = tolerance_of(backend, op, expected.type) * largest;
    for (int64_t r = 0; r < expected.rows; r++) {
        for (int64_t at = r * expected.stride; at < r * expected.stride + expected.cols; at++) {
            float right = float_at(expected.data, at, expected.type), value = float_at(got, at, expected.type);
            if (value != right && !(fabsf(value - right) <= slack))
                return refuse(err, "GPU %d (%s) fails its self-test: %s in %s gives %.7g where the CPU gives %.7g",
                              backend->gpu_number, backend->model, op_info(op->kind)->name, format_name(backend, op),
                              value, right);
        }
    }
    return true;
}

static bool agrees_with_cpu(Backend *backend, const Op *shrunk, Error *err)
{
    AUTO(Backend) *cpu = cpu_backend_open(1, NULL, err);
    HostOp host = host_op_new(*shrunk);
    AUTO_FREE char *expected = host.memory, *got = allocate(host.bytes, 1);
    const Op *op = &host.op;
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        fill_randomly(op->in[i], i, 1);
    if (is_attention(op))
        fill_attention(op);
    if (op->kind == OP_RMS_NORM_GRAD)
        avoid_zeros(op->in[NORM_GRAD_WEIGHT]);
    if (!cpu || (op->kind == OP_ATTENTION_GRAD && !fill_forward_results(cpu, op, err)) ||
        !run_on(backend, &host, got, err) || !run_on(cpu, &host, expected, err))
        return false;
    for (const Tensor *out = op->out; out < op->out + OP_MAX_OUTPUTS; out++)
        if (out->data && !compare(backend, op, *out, got + ((char *)out->data - expected), err))
            return false;
    return true;
}

bool self_test_op(Backend *backend, const Op *op, Error *err)
{
    bool is_tested = op->kind == OP_MATMUL || is_attention(op) || is_norm(op);
    bool has_room = backend->self_tests_passed < (int)COUNT_OF(backend->self_tests);
    if (backend->gpu_count == 0 || !is_tested || !has_room || op->out[0].rows * op->out[0].cols == 0)
        return true;
    Op shrunk = *op;
    (is_norm(op) ? shrink_norm : is_attention(op) ? shrink_attention : shrink_matmul)(&shrunk);
    uint64_t signature = signature_of(backend, &shrunk);
    for (int i = 0; i < backend->self_tests_passed; i++)
        if (backend->self_tests[i] == signature)
            return true;
    if (!agrees_with_cpu(backend, &shrunk, err))
        return false;
    backend->self_tests[backend->self_tests_passed++] = signature;
    return true;
}

/* ---- The fixed ops ---- */

static Tensor matrix(int64_t rows, int64_t cols, DType type)
{
    static char present;
    return (Tensor){&present, rows, cols, cols, type};
}

/* The odd widths take the kernels' unaligned paths, in which the lanes of a warp diverge. */
bool self_test_device(Backend *backend, Error *err)
{
    enum { NARROW = 16, ODD = 139, HEAD = 21, TOKENS = 19 };
    DType type = backend->fast_in_bf16 ? TYPE_BF16 : TYPE_F32;
    Tensor deep = matrix(DEPTH, NARROW, type), head = matrix(TOKENS, HEAD, type), offsets = matrix(2, 1, TYPE_I32);
    const Op ops[] = {
        {OP_MATMUL, .in = {deep, deep}, .out = {matrix(NARROW, NARROW, TYPE_F32)},
         .attributes.matmul.transpose_a = true},
        {OP_RMS_NORM, .in = {matrix(3, ODD, TYPE_F32), matrix(1, ODD, TYPE_F32)},
         .out = {matrix(3, ODD, type), matrix(3, 1, TYPE_F32)}, .attributes.epsilon = 1e-6F},
        {OP_ATTENTION, .in = {head, head, head, offsets, offsets}, .out = {head, matrix(TOKENS, 1, TYPE_F32)},
         .attributes.attention = {.heads = 1, .scale = 1, .causal = true, .max_queries = TOKENS, .max_keys = TOKENS}},
    };
    for (size_t i = 0; i < COUNT_OF(ops); i++)
        if (!self_test_op(backend, &ops[i], err))
            return false;
    return true;
}
