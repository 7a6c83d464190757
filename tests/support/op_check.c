/* Runs problems on back ends. All of an op's operands, and its scratch, lie in one allocation whose every other byte is
 * a poison that reads as NaN: a stray read spoils the answer, and a stray write shows when the bytes come back. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "base/floats.h"
#include "support/op_cases.h"
#include "support/test.h"

enum { POISON = 0xff, GUARD_BYTES = 512, ALIGNMENT = 64 };

/* A back end may flush what is too small for a normal number, before it is multiplied by something moderate. */
static const double UNDERFLOW = 1e4 * FLT_MIN;

typedef struct {
    const char *name;
    int gap;         /* elements between rows, and before the first */
    int arrangement; /* of in_place, or -1 */
} Layout;

static const Layout layouts[] = {{"dense", 0, -1}, {"strided, in place", 3, 0}, {"in the other place", 16, 1}};

typedef struct {
    const Problem *problem;
    Backend *backend;
    Layout layout;
    Op op;
    int64_t in_at[OP_MAX_INPUTS], out_at[OP_MAX_OUTPUTS], scratch_at, scratch_bytes, bytes;
} Trial;

#define trial_fail(t, format, ...)                                                               \
    test_abandon("%s, %s, on %s with %d threads: " format, (t)->problem->name, (t)->layout.name, \
                 (t)->backend->instruction_set, (t)->backend->threads, __VA_ARGS__)

static int64_t reserve(Trial *t, int64_t bytes)
{
    int64_t start = round_up(t->bytes, ALIGNMENT);
    t->bytes = start + bytes + GUARD_BYTES;
    return start;
}

static int64_t place(Trial *t, const Matrix *matrix, Tensor *tensor)
{
    int64_t size = dtype_size(matrix->type), gap = t->layout.gap * (matrix->type == TYPE_Q8_0 ? Q8_BLOCK : 1);
    *tensor = (Tensor){NULL, matrix->rows, matrix->cols, matrix->cols + gap, matrix->type};
    return reserve(t, dtype_bytes(matrix->type, gap + tensor->rows * tensor->stride)) + gap * size;
}

static void point_at(Trial *t, char *memory)
{
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        t->op.in[i].data = t->problem->in[i].values ? memory + t->in_at[i] : NULL;
    for (int i = 0; i < OP_MAX_OUTPUTS; i++)
        t->op.out[i].data = t->problem->answers[i].values ? memory + t->out_at[i] : NULL;
}

static void lay_out(Trial *t)
{
    const Problem *p = t->problem;
    t->op = (Op){.kind = p->kind, .attributes = p->attributes};
    reserve(t, 0);
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        if (p->in[i].values)
            t->in_at[i] = place(t, &p->in[i], &t->op.in[i]);
    for (int i = 0; i < OP_MAX_OUTPUTS; i++) {
        int replaced = t->layout.arrangement < 0 ? -1 : p->in_place[t->layout.arrangement][i];
        if (p->answers[i].values)
            t->out_at[i] = place(t, &p->answers[i], &t->op.out[i]);
        if (replaced >= 0 && p->in[replaced].values && p->in[replaced].type == p->answers[i].type)
            t->out_at[i] = t->in_at[replaced];
    }
    point_at(t, (char *)t); /* a back end must be able to tell which operands are present */
    t->scratch_bytes = t->backend->scratch_bytes(t->backend, &t->op);
    t->scratch_at = reserve(t, t->scratch_bytes);
}

static void write_quantized(char *to, const Matrix *matrix, int64_t stride, int64_t r, int64_t c)
{
    double scale = matrix->scales[(r * matrix->cols + c) / Q8_BLOCK];
    ((int8_t *)to)[r * stride + c] = (int8_t)(*at(matrix, r, c) / scale);
    ((uint16_t *)(to + matrix->rows * stride))[(r * stride + c) / Q8_BLOCK] = half_bits(scale, TYPE_F16);
}

static void write_matrix(char *to, const Matrix *matrix, int64_t stride)
{
    for (int64_t r = 0; r < matrix->rows; r++) {
        for (int64_t c = 0; c < matrix->cols; c++) {
            double value = *at(matrix, r, c);
            if (matrix->type == TYPE_U64)
                ((uint64_t *)to)[r * stride + c] = key_bits(value);
            else if (matrix->type == TYPE_I32)
                ((int32_t *)to)[r * stride + c] = (int32_t)value;
            else if (matrix->type == TYPE_Q8_0)
                write_quantized(to, matrix, stride, r, c);
            else if (matrix->type != TYPE_F32)
                ((uint16_t *)to)[r * stride + c] = half_bits(value, matrix->type);
            else
                ((float *)to)[r * stride + c] = (float)value;
        }
    }
}

static char *starting_bytes(const Trial *t)
{
    char *image = memset(allocate(t->bytes, 1), POISON, t->bytes);
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        write_matrix(image + t->in_at[i], &t->problem->in[i], t->op.in[i].stride);
    for (int i = 0; i < OP_MAX_OUTPUTS; i++)
        write_matrix(image + t->out_at[i], &t->problem->before[i], t->op.out[i].stride);
    return image;
}

static char *bytes_after_running(Trial *t, const char *before)
{
    Backend *backend = t->backend;
    char *device = backend->allocate(backend, t->bytes), *after = allocate(t->bytes, 1);
    assert_non_null(device);
    point_at(t, device);
    backend->upload(backend, device, before, t->bytes);
    backend->run(backend, &t->op, device + t->scratch_at);
    backend->download(backend, after, device, t->bytes);
    backend->release(backend, device, t->bytes);
    return after;
}

static float nearest_bf16(double value)
{
    return float_of_bf16(bf16_of_float((float)value));
}

/* Rounding keeps order, so a BF16 result needs no slack of its own: it lies between the rounded bounds. */
static bool is_close(float got, DType type, double answer, double slack)
{
    if (isnan(answer))
        return isnan(got);
    if (type == TYPE_BF16 && isfinite(answer))
        return nearest_bf16(answer - slack - UNDERFLOW) <= got && got <= nearest_bf16(answer + slack + UNDERFLOW);
    return got == answer || (isfinite(answer) && fabs(got - answer) <= slack + UNDERFLOW);
}

typedef ARRAY(float) Results;

static bool multiplies(OpKind kind)
{
    return kind == OP_MATMUL || kind == OP_ATTENTION || kind == OP_ATTENTION_GRAD;
}

/* tf32 has 13 bits fewer than fp32. */
static double coarseness(const Trial *t)
{
    return t->backend->tf32 && multiplies(t->problem->kind) && t->problem->in[0].type == TYPE_F32 ? 0x1p13 : 1;
}

/* int16 has 9 bits fewer than fp32, and rounds in proportion to whole rows and columns, not to each element. */
static double int16_slack(const Trial *t, const Matrix *answer)
{
    double largest = 0;
    for (int64_t i = 0; t->problem->attributes.int16 && i < answer->rows * answer->cols; i++)
        largest = fmax(largest, answer->slack[i]);
    return 0x1p9 * largest;
}

static double rounding_before_bias(const Trial *t, int64_t r, int64_t c)
{
    const Problem *p = t->problem;
    bool may = t->backend->gpu_count > 0 && p->kind == OP_MATMUL && p->answers->type == TYPE_BF16 && p->in[3].values;
    return may ? BF16_ROUNDING * fabs(*at(p->answers, r, c) - p->in[3].values[c]) : 0;
}

/* Checks one output and appends it to `results`. It is also copied into `before`, as a change that was due. */
static void check_output(const Trial *t, int output, char *before, const char *after, Results *results)
{
    const Matrix *answer = &t->problem->answers[output];
    double shared_slack = int16_slack(t, answer);
    for (int64_t r = 0; r < answer->rows; r++) {
        int64_t start = t->out_at[output] + r * t->op.out[output].stride * dtype_size(answer->type);
        memcpy(before + start, after + start, answer->cols * dtype_size(answer->type));
        for (int64_t c = 0; c < answer->cols; c++) {
            double slack = answer->slack[r * answer->cols + c] * coarseness(t) + rounding_before_bias(t, r, c);
            float got = float_at(after + start, c, answer->type);
            if (!is_close(got, answer->type, *at(answer, r, c), slack + shared_slack))
                trial_fail(t, "output %d at (%" PRId64 ", %" PRId64 ") is %.9g, not %.9g within %.3g", output, r, c,
                           got, *at(answer, r, c), slack + shared_slack);
            ARRAY_PUSH(results, isnan(got) ? NAN : got);
        }
    }
}

static void run_trial(Trial *t, Results *results)
{
    lay_out(t);
    AUTO_FREE char *before = starting_bytes(t);
    AUTO_FREE char *after = bytes_after_running(t, before);
    for (int i = 0; i < OP_MAX_OUTPUTS; i++)
        check_output(t, i, before, after, results);
    memcpy(before + t->scratch_at, after + t->scratch_at, t->scratch_bytes);
    if (memcmp(before, after, t->bytes) != 0)
        trial_fail(t, "%s", "it wrote outside its outputs and scratch");
}

/* The first back end tries every layout, and the others take them in turn. */
void check_case(const OpCase *c, OpKind kind, Backend *const *backends, int count)
{
    if (multiplies(kind) && (c->options & BF16_IN) && backends[0]->gpu_count > 0 && !backends[0]->fast_in_bf16)
        return; /* such a GPU is never asked to */
    AUTO(Problem) *problem = problem_new(c, kind);
    const int layout_count = COUNT_OF(layouts);
    AUTO_FREE Results first = {0};
    for (int i = 0; i < layout_count + count - 1; i++) {
        Trial trial = {problem, backends[max64(i - layout_count + 1, 0)], .layout = layouts[i % layout_count]};
        AUTO_FREE Results results = {0};
        run_trial(&trial, i == 0 ? &first : &results);
        bool may_differ = kind == OP_MATMUL && trial.backend->gpu_count > 0 && trial.layout.gap > 0;
        if (!may_differ && results.count > 0 && memcmp(first.items, results.items, results.count * sizeof(float)) != 0)
            trial_fail(&trial, "%s", "the bits differ from the first trial's");
    }
}

static OpKind forward_of(OpKind kind)
{
    switch (kind) {
    case OP_EMBEDDING_GRAD:
    case OP_RMS_NORM_GRAD:
    case OP_LAYER_NORM_GRAD:
    case OP_ACTIVATION_GRAD:
    case OP_ATTENTION_GRAD:
    case OP_CROSS_ENTROPY_GRAD:
    case OP_MERGE_SUMMARIES:
        return kind - 1;
    default:
        return kind;
    }
}

void check_op_with(unsigned options, OpKind kind, Backend *const *backends, int count)
{
    int checked = 0;
    for (const OpCase *c = op_cases; c < op_cases + op_case_count; c++) {
        bool is_split_gradient = kind == OP_CROSS_ENTROPY_GRAD && c->kind == OP_SUMMARIZE_LOGITS;
        if ((c->kind == forward_of(kind) || is_split_gradient) && (c->options & options) == options) {
            check_case(c, kind, backends, count);
            checked++;
        }
    }
    assert_true(checked > 0);
}

void check_op(OpKind kind, Backend *const *backends, int count)
{
    check_op_with(0, kind, backends, count);
}
