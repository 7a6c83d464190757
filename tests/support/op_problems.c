/* Makes up the operands of a case. Every value is exact in its type, so a back end and the reference start level. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/floats.h"
#include "base/random.h"
#include "support/op_cases.h"

typedef struct {
    const OpCase *c;
    Problem *p;
    Random random;
    double spread;
} Maker;

uint64_t key_bits(double value)
{
    return random_mix((uint64_t)value);
}

uint16_t half_bits(double value, DType type)
{
    if (type == TYPE_BF16)
        return bf16_of_float((float)value);
    int exponent = (int)max64(value == 0 ? -14 : ilogb(value), -14);
    int size = isnan(value)   ? 0x7e00
               : isinf(value) ? 0x7c00
                              : ((exponent + 14) << 10) + (int)ldexp(fabs(value), 10 - exponent);
    return (uint16_t)(size | (signbit(value) ? 0x8000 : 0));
}

static bool has(const Maker *m, CaseOption option)
{
    return m->c->options & option;
}

/* Never NULL, which would mean absent. */
static double *doubles(int64_t count)
{
    return NEW_ARRAY(double, count + 1);
}

static Matrix zeros(int64_t rows, int64_t cols, DType type)
{
    return (Matrix){rows, cols, type, .values = doubles(rows * cols)};
}

static Matrix uniform(Maker *m, int64_t rows, int64_t cols, double low, double high)
{
    Matrix matrix = zeros(rows, cols, TYPE_F32);
    for (int64_t i = 0; i < rows * cols; i++)
        matrix.values[i] = (float)(low + (high - low) * random_uniform(&m->random));
    return matrix;
}

static Matrix noise(Maker *m, int64_t rows, int64_t cols)
{
    return uniform(m, rows, cols, -2, 2);
}

static Matrix noise_if(Maker *m, CaseOption option, int64_t rows, int64_t cols)
{
    return has(m, option) ? noise(m, rows, cols) : (Matrix){0};
}

/* The operand that a case's spread, NaN and infinity apply to. */
static Matrix subject(Maker *m, int64_t rows, int64_t cols)
{
    Matrix matrix = uniform(m, rows, cols, m->c->centre - 2 * m->spread, m->c->centre + 2 * m->spread);
    if (has(m, WITH_NAN | WITH_INFINITY))
        *at(&matrix, rows / 2, cols / 2) = has(m, WITH_NAN) ? NAN : INFINITY;
    return matrix;
}

/* The scales use all of F16's bits, and some are subnormal. */
static Matrix quantized(Matrix matrix)
{
    matrix.type = TYPE_Q8_0;
    matrix.scales = doubles(matrix.rows * matrix.cols / Q8_BLOCK);
    for (int64_t i = 0; i < matrix.rows * matrix.cols; i++) {
        int64_t block = i / Q8_BLOCK;
        double scale = matrix.scales[block] = float_of_f16((block % 7 == 6 ? 1 : 0x2000) + random_mix(block) % 0x3ff);
        matrix.values[i] = scale * ((int)(random_mix(bits_of_float((float)matrix.values[i])) % 255) - 127);
    }
    return matrix;
}

/* Rounds it to the case's 16-bit type, if it has one. Every seventh value is first made small enough to be subnormal
 * in F16. */
static Matrix stored(const Maker *m, Matrix matrix)
{
    if (has(m, WITH_Q8_0))
        return quantized(matrix);
    if (!has(m, WITH_BF16 | WITH_F16))
        return matrix;
    matrix.type = has(m, WITH_BF16) ? TYPE_BF16 : TYPE_F16;
    for (int64_t i = 0; i < matrix.rows * matrix.cols; i++) {
        float value = (float)matrix.values[i] * (i % 7 == 6 ? 0x1p-15F : 1);
        uint16_t bits = half_bits(value, matrix.type);
        matrix.values[i] = matrix.type == TYPE_BF16 ? float_of_bf16(bits) : float_of_f16(bits);
    }
    return matrix;
}

/* In BF16 if the case has that option. */
static Matrix narrow_if(const Maker *m, CaseOption option, Matrix matrix)
{
    if (!has(m, option))
        return matrix;
    matrix.type = TYPE_BF16;
    for (int64_t i = 0; i < matrix.rows * matrix.cols; i++)
        matrix.values[i] = float_of_bf16(half_bits(matrix.values[i], TYPE_BF16));
    return matrix;
}

static Matrix integers(Maker *m, int64_t rows, int64_t bound, DType type)
{
    Matrix matrix = zeros(rows, 1, type);
    for (int64_t i = 0; i < rows; i++)
        matrix.values[i] = random_below(&m->random, bound);
    return matrix;
}

static Matrix row_keys(Maker *m, int64_t rows)
{
    if (!has(m, WITH_DROPOUT))
        return (Matrix){0};
    m->p->attributes.dropout = (Dropout){0.3F, random_next(&m->random), .first = rows % 5};
    return integers(m, rows, INT32_MAX, TYPE_U64);
}

static Matrix constants(int count, const float *values)
{
    Matrix matrix = zeros(1, count, TYPE_F32);
    for (int i = 0; i < count; i++)
        matrix.values[i] = values[i];
    return matrix;
}

static void expect(Maker *m, int output, int64_t rows, int64_t cols)
{
    m->p->answers[output] = zeros(rows, cols, TYPE_F32);
    m->p->answers[output].slack = doubles(rows * cols);
}

static void expect_narrow_if(Maker *m, CaseOption option, int output, int64_t rows, int64_t cols)
{
    expect(m, output, rows, cols);
    m->p->answers[output].type = has(m, option) ? TYPE_BF16 : TYPE_F32;
}

static void expect_change(Maker *m, int output, Matrix before)
{
    m->p->before[output] = before;
    expect(m, output, before.rows, before.cols);
}

static Matrix rounded(const Matrix *exact)
{
    Matrix copy = zeros(exact->rows, exact->cols, exact->type);
    for (int64_t i = 0; i < exact->rows * exact->cols; i++)
        copy.values[i] = exact->type == TYPE_F32 ? (float)exact->values[i] : exact->values[i];
    return copy;
}

static void make_add(Maker *m, Problem *p, int64_t rows, int64_t cols)
{
    p->in[0] = narrow_if(m, BF16_IN, subject(m, rows, cols));
    for (int64_t i = 0; i < rows * cols && has(m, WITH_TIES); i++)
        p->in[0].values[i] = float_of_bits((bits_of_float((float)p->in[0].values[i]) & 0xffff0000) | 0x8000);
    p->in[1] = noise_if(m, WITH_ADDEND, rows, cols);
    p->in[2] = row_keys(m, rows);
    expect_narrow_if(m, BF16_OUT, 0, rows, cols);
    p->in_place[0][0] = 0;
    p->in_place[1][0] = 1;
}

static void make_lookup(Maker *m, Problem *p, int64_t rows, int64_t cols)
{
    int64_t table_rows = m->c->depth;
    p->in[0] = p->kind == OP_EMBEDDING ? stored(m, subject(m, table_rows, cols)) : subject(m, rows, cols);
    p->in[1] = integers(m, rows, table_rows + 2 * p->attributes.first_id, TYPE_I32);
    for (int64_t r = 0; r < rows && has(m, WITH_NO_ID); r += 3)
        p->in[1].values[r] = -1;
    if (p->kind == OP_EMBEDDING) {
        expect(m, 0, rows, cols);
    } else if (p->kind == OP_EMBEDDING_GRAD) {
        p->in[2] = noise_if(m, WITH_ADDEND, table_rows, cols);
        expect(m, 0, table_rows, cols);
        p->in_place[0][0] = 2;
    } else {
        for (int64_t r = 0; r < rows; r++)
            p->in[1].values[r] = (7 * r + 2) % table_rows; /* distinct, as the table's size is prime */
        expect_change(m, 0, noise(m, table_rows, cols));
    }
}

static void make_product(Maker *m, Problem *p, int64_t rows, int64_t cols)
{
    int64_t depth = m->c->depth;
    p->in[0] = p->attributes.matmul.transpose_a ? subject(m, depth, rows) : subject(m, rows, depth);
    p->in[1] = stored(m, p->attributes.matmul.transpose_b ? noise(m, cols, depth) : noise(m, depth, cols));
    for (int i = 0; i < 2; i++)
        p->in[i] = narrow_if(m, BF16_IN, p->in[i]);
    p->in[2] = noise_if(m, WITH_ADDEND, rows, cols);
    p->in[3] = narrow_if(m, BF16_OUT, noise_if(m, WITH_BIAS, 1, cols)); /* so that rounding it changes nothing */
    p->in[3].type = TYPE_F32;
    expect_narrow_if(m, BF16_OUT, 0, rows, cols);
    p->in_place[0][0] = 2;
}

static void make_norm_grad(Maker *m, Problem *p, int64_t rows, int64_t cols)
{
    AUTO(Problem) *forward = problem_new(m->c, m->c->kind);
    p->in[0] = narrow_if(m, BF16_DY, noise(m, rows, cols));
    bool saves_y = p->kind == OP_RMS_NORM_GRAD;
    p->in[1] = saves_y ? narrow_if(m, BF16_OUT, rounded(&forward->answers[0])) : rounded(&forward->in[0]);
    p->in[2] = rounded(&forward->in[1]);
    p->in[3] = rounded(&forward->answers[1]);
    p->in[4] = noise_if(m, WITH_ADDEND, rows, cols);
    expect(m, 0, rows, cols);
    expect(m, 1, 1, cols);
    if (has(m, BF16_OUT))
        expect_narrow_if(m, BF16_OUT, NORM_GRAD_DX_COPY, rows, cols);
    p->in_place[0][0] = 0;
    p->in_place[1][0] = 4;
}

static void make_activation(Maker *m, Problem *p, int64_t rows, int64_t cols)
{
    Matrix *in = p->in;
    if (p->kind == OP_ACTIVATION_GRAD) {
        *in++ = narrow_if(m, BF16_DY, noise(m, rows, cols));
        if (has(m, WITH_UP))
            expect_narrow_if(m, BF16_DUP, 1, rows, cols);
        p->in_place[0][0] = 1;
        p->in_place[0][1] = 2;
        if (rows != cols) { /* so that some cases go without */
            expect_narrow_if(m, BF16_OUT, ACTIVATION_GRAD_Y, rows, cols);
            p->in_place[1][ACTIVATION_GRAD_Y] = ACTIVATION_GRAD_DY;
        }
    }
    in[0] = narrow_if(m, BF16_IN, subject(m, rows, cols));
    in[1] = narrow_if(m, BF16_UP, noise_if(m, WITH_UP, rows, cols));
    in[2] = row_keys(m, rows);
    expect_narrow_if(m, BF16_OUT, 0, rows, cols);
}

static Matrix offsets_of(const int *lengths, int examples, int *longest)
{
    Matrix offsets = zeros(examples + 1, 1, TYPE_I32);
    for (int e = 0; e < examples; e++) {
        offsets.values[e + 1] = offsets.values[e] + lengths[e];
        *longest = max64(*longest, lengths[e]);
    }
    return offsets;
}

/* As in a decoding cache, of which causal queries see only the filled part. */
static void place_queries(Maker *m, Matrix *in)
{
    in[ATTENTION_Q_STARTS] = zeros(m->c->examples, 1, TYPE_I32);
    for (int e = 0; e < m->c->examples; e++) {
        int start = (m->c->keys[e] - m->c->queries[e]) * 2 / 3;
        in[ATTENTION_Q_STARTS].values[e] = start;
        for (int j = start + m->c->queries[e]; j < m->c->keys[e]; j++)
            for (int operand = ATTENTION_K; operand <= ATTENTION_V; operand++)
                *at(&in[operand], (int64_t)in[ATTENTION_K_OFFSETS].values[e] + j, 0) = NAN;
    }
}

static void make_attention(Maker *m, Problem *p)
{
    enum { BUCKETS = 7 };
    const OpCase *c = m->c;
    Matrix *in = p->in;
    in[ATTENTION_Q_OFFSETS] = offsets_of(c->queries, c->examples, &p->attributes.attention.max_queries);
    in[ATTENTION_K_OFFSETS] = offsets_of(c->keys, c->examples, &p->attributes.attention.max_keys);
    int64_t queries = in[ATTENTION_Q_OFFSETS].values[c->examples], keys = in[ATTENTION_K_OFFSETS].values[c->examples];
    int64_t heads = p->attributes.attention.heads, kv_heads = heads / max64(p->attributes.attention.group, 1);
    in[ATTENTION_Q] = narrow_if(m, BF16_IN, subject(m, queries, heads * c->cols));
    in[ATTENTION_K] = narrow_if(m, BF16_IN, noise(m, keys, kv_heads * c->cols));
    in[ATTENTION_V] = narrow_if(m, BF16_IN, noise(m, keys, kv_heads * c->depth));
    in[ATTENTION_ROW_KEYS] = row_keys(m, queries);
    if (has(m, WITH_STARTS))
        place_queries(m, in);
    if (c->reach > 0) {
        in[ATTENTION_BIAS] = noise(m, BUCKETS, heads);
        in[ATTENTION_BUCKETS] = integers(m, 2 * c->reach + 1, BUCKETS, TYPE_I32);
    }
    if (p->kind == OP_ATTENTION) {
        expect_narrow_if(m, BF16_IN, 0, queries, heads * c->depth);
        expect(m, 1, queries, heads);
        in[ATTENTION_OUT] = narrow_if(m, BF16_IN, noise_if(m, WITH_PRIOR, queries, heads * c->depth));
        in[ATTENTION_LSE] = noise_if(m, WITH_PRIOR, queries, heads);
        p->in_place[0][0] = ATTENTION_OUT;
        return;
    }
    AUTO(Problem) *forward = problem_new(c, OP_ATTENTION);
    if (has(m, WITH_PRIOR)) {
        p->prior_out = rounded(&forward->in[ATTENTION_OUT]);
        p->prior_lse = rounded(&forward->in[ATTENTION_LSE]);
    }
    in[ATTENTION_OUT] = narrow_if(m, BF16_IN, rounded(&forward->answers[0]));
    in[ATTENTION_LSE] = rounded(&forward->answers[1]);
    in[ATTENTION_D_OUT] = narrow_if(m, BF16_IN, noise(m, queries, heads * c->depth));
    in[ATTENTION_D_LSE] = noise_if(m, WITH_D_LSE, queries, heads);
    for (int i = ATTENTION_Q; i <= ATTENTION_V; i++)
        expect_narrow_if(m, BF16_IN, i, in[i].rows, in[i].cols);
    if (c->reach > 0)
        expect(m, 3, BUCKETS, heads);
}

static void copy_columns(const Matrix *to, int64_t to_col, const Matrix *from, int64_t from_col, int64_t count)
{
    for (int64_t r = 0; r < to->rows; r++)
        memcpy(at(to, r, to_col), at(from, r, from_col), count * sizeof(double));
}

/* In place of all the logits: one rank's `width` of them, or for a merge the summaries of every rank's. */
static void split_logits(Maker *m, Problem *p, int64_t width)
{
    Matrix whole = p->unsplit = p->in[0];
    if (p->kind != OP_MERGE_SUMMARIES) {
        int64_t first = p->attributes.loss.first_id;
        p->in[0] = zeros(whole.rows, min64(width, whole.cols - first), TYPE_F32);
        copy_columns(&p->in[0], 0, &whole, first, p->in[0].cols);
        return;
    }
    p->in[0] = zeros(whole.rows, ceil_div(whole.cols, width) * SUMMARY_COUNT, TYPE_F32);
    for (int rank = 0; rank * width < whole.cols; rank++) {
        OpCase of_rank = *m->c;
        of_rank.attributes.loss.first_id = (int32_t)(rank * width);
        AUTO(Problem) *part = problem_new(&of_rank, OP_SUMMARIZE_LOGITS);
        Matrix summaries = rounded(&part->answers[0]);
        copy_columns(&p->in[0], (int64_t)rank * SUMMARY_COUNT, &summaries, 0, SUMMARY_COUNT);
        free(summaries.values);
    }
}

/* Rows take turns: any label, none, the best one, and one that ties with the first or the last logit. */
static void make_loss(Maker *m, Problem *p, int64_t rows, int64_t width)
{
    int64_t cols = p->attributes.loss.vocabulary ? p->attributes.loss.vocabulary : width;
    p->in[0] = subject(m, rows, cols);
    p->in[1] = integers(m, rows, cols, TYPE_I32);
    for (int64_t r = 0; r < rows; r++) {
        double *label = at(&p->in[1], r, 0), *logits = at(&p->in[0], r, 0);
        if (r % 5 == 1)
            *label = -100;
        if (r % 5 >= 2)
            logits[(int)*label] = (float)(2.5 * m->spread);
        if (r % 5 >= 3)
            logits[r % 5 == 3 ? 0 : cols - 1] = logits[(int)*label];
    }
    if (p->attributes.loss.vocabulary && p->kind != OP_CROSS_ENTROPY)
        split_logits(m, p, width);
    if (p->kind != OP_CROSS_ENTROPY_GRAD) {
        expect(m, 0, rows, p->kind == OP_SUMMARIZE_LOGITS ? SUMMARY_COUNT : STAT_COUNT);
        return;
    }
    AUTO(Problem) *forward = problem_new(m->c, OP_CROSS_ENTROPY);
    p->in[2] = rounded(&forward->answers[0]);
    p->in[3] = constants(1, (float[]){0.01F});
    expect_narrow_if(m, BF16_OUT, 0, rows, p->in[0].cols);
    p->in_place[0][0] = 0;
}

static void make_clip(Maker *m, Problem *p, int64_t cols)
{
    p->in[0] = subject(m, 1, cols);
    for (int64_t i = 0; i < cols; i++)
        p->in[0].values[i] = fabs(p->in[0].values[i]);
    p->in[1] = constants(1, (float[]){has(m, WITH_SKIP) ? NAN : 3});
    expect(m, 0, 1, CLIP_COUNT);
}

static Matrix clip(const Maker *m)
{
    return constants(CLIP_COUNT, (float[]){1.25F, 0.8F, has(m, WITH_SKIP)});
}

static void make_sum_squares(Maker *m, Problem *p, int64_t rows, int64_t cols)
{
    int64_t bands = ceil_div(rows, p->attributes.band_rows);
    p->in[0] = subject(m, rows, cols);
    expect(m, 0, bands, 1);
    if (has(m, WITH_FACTORS)) {
        p->in[1] = clip(m);
        expect(m, 1, 1, rows);
        expect(m, 2, bands, cols);
    }
}

static void make_accumulate(Maker *m, Problem *p, int64_t rows, int64_t cols)
{
    int count = m->c->depth;
    p->in[0] = subject(m, rows * (count + 1), cols);
    p->in[1] = zeros(1, 1, TYPE_I32);
    p->in[1].values[0] = has(m, WITH_FIRST);
    if (count > 0) {
        p->in[2] = zeros(1, 1, TYPE_I32);
        p->in[2].values[0] = count;
    }
    p->before[0] = has(m, WITH_FIRST) ? (Matrix){0} : noise(m, rows, cols);
    expect(m, 0, rows, cols);
}

static void make_means(Maker *m, Problem *p, int64_t rows, int64_t cols)
{
    double least = 1e-30, most = least + m->spread * m->spread;
    p->in[UPDATE_MEANS] = has(m, WITH_FACTORS) ? uniform(m, 1, rows, least, most) : uniform(m, rows, cols, least, most);
    if (has(m, WITH_FACTORS)) {
        p->in[UPDATE_COLUMN_MEANS] = uniform(m, 1, cols, least, most);
        p->in[UPDATE_MEAN_OF_ROWS] = uniform(m, 1, 1, least, most);
    }
}

static void make_update(Maker *m, Problem *p, int64_t rows, int64_t cols)
{
    double square = m->spread * m->spread;
    p->in[UPDATE_GRADIENT] = subject(m, rows, cols);
    p->in[UPDATE_CLIP] = clip(m);
    p->in[UPDATE_HYPER] = constants(HYPER_COUNT, (float[]){0.05F, 0.4F, 0.7F, 0.3F});
    if (p->kind == OP_TRACK_SQUARES) {
        expect_change(m, 0, uniform(m, rows, cols, 0, square));
        return;
    }
    if (p->kind == OP_MOMENTUM) {
        expect_change(m, 0, uniform(m, rows, cols, -m->spread, m->spread));
        expect_change(m, 1, noise(m, rows, cols));
        return;
    }
    if (p->kind >= OP_ADAFACTOR)
        make_means(m, p, rows, cols);
    if (p->kind == OP_ADAFACTOR_SQUARES) {
        expect(m, 0, ceil_div(rows, p->attributes.band_rows), 1);
        return;
    }

    double terms = p->attributes.update.terms = 3.0 * rows * cols + 1; /* as if other ranks held the rest */
    if (has(m, WITH_ADDEND))
        p->in[UPDATE_SHIFT] = uniform(m, 1, cols, -0.01, 0.01);
    if (has(m, WITH_SIZE))
        p->in[UPDATE_WEIGHT_SQUARES] = constants(1, (float[]){0.3 * square * terms});
    expect_change(m, 0, uniform(m, rows, cols, -0.01, 0.01));
    if (p->kind == OP_ADAM) {
        expect_change(m, 1, uniform(m, rows, cols, -m->spread, m->spread));
        expect_change(m, 2, uniform(m, rows, cols, 0, square));
    } else if (p->kind == OP_ADAFACTOR) {
        p->in[UPDATE_SQUARES] = constants(1, (float[]){terms * (rows % 2 ? 4 : 0.25)}); /* rms(U) above 1, or below */
    }
}

static Matrix with_ties(const Maker *m, Matrix matrix)
{
    for (int64_t i = 0; i < matrix.rows * matrix.cols && has(m, WITH_TIES); i++)
        matrix.values[i] = copysign(ceil(fabs(matrix.values[i])), matrix.values[i]);
    return matrix;
}

static void make_formula(Maker *m, Problem *p, int64_t rows, int64_t cols)
{
    p->in[0] = with_ties(m, subject(m, rows, has(m, WITH_COLUMN) ? 1 : cols));
    if (p->kind == OP_MAP && p->attributes.function >= FUNCTION_PLUS)
        p->in[1] = with_ties(m, noise(m, has(m, WITH_ROW) ? 1 : rows, cols));
    expect(m, 0, rows, p->kind == OP_MAP ? cols : 1);
}

static void make_operands(Maker *m, Problem *p, int64_t rows, int64_t cols)
{
    switch (p->kind) {
    case OP_FILL:
        expect(m, 0, rows, cols);
        break;
    case OP_ADD:
        make_add(m, p, rows, cols);
        break;
    case OP_ADD_BIAS:
    case OP_ROTARY:
        p->in[0] = narrow_if(m, BF16_IN, subject(m, rows, cols));
        p->in[1] = p->kind == OP_ROTARY ? integers(m, rows, has(m, WITH_FREQUENCIES) ? 1 << 17 : 1 << 14, TYPE_I32)
                                        : noise(m, 1, cols);
        if (has(m, WITH_FREQUENCIES))
            p->in[2] = uniform(m, 1, p->attributes.rotary.rotary_dim / 2, 0, 1);
        expect_narrow_if(m, BF16_OUT, 0, rows, cols);
        p->in_place[0][0] = 0;
        break;
    case OP_ACCUMULATE:
        make_accumulate(m, p, rows, cols);
        break;
    case OP_COLUMN_SUMS:
        p->in[0] = narrow_if(m, BF16_IN, subject(m, rows, cols));
        p->in[1] = noise_if(m, WITH_ADDEND, 1, cols);
        expect(m, 0, 1, cols);
        p->in_place[0][0] = 1;
        break;
    case OP_SUM_SQUARES:
        make_sum_squares(m, p, rows, cols);
        break;
    case OP_EMBEDDING:
    case OP_EMBEDDING_GRAD:
    case OP_SCATTER:
        make_lookup(m, p, rows, cols);
        break;
    case OP_MATMUL:
        make_product(m, p, rows, cols);
        break;
    case OP_RMS_NORM:
    case OP_LAYER_NORM:
        p->in[0] = subject(m, rows, cols);
        p->in[1] = noise(m, 1, cols);
        for (int64_t c = 0; c < cols && has(m, WITH_ZEROS); c += 3)
            p->in[1].values[c] = 0;
        p->in[2] = noise_if(m, WITH_BIAS, 1, cols);
        expect_narrow_if(m, BF16_OUT, 0, rows, cols);
        expect(m, 1, rows, p->kind == OP_LAYER_NORM ? 2 : 1);
        break;
    case OP_RMS_NORM_GRAD:
    case OP_LAYER_NORM_GRAD:
        make_norm_grad(m, p, rows, cols);
        break;
    case OP_ACTIVATION:
    case OP_ACTIVATION_GRAD:
        make_activation(m, p, rows, cols);
        break;
    case OP_ATTENTION:
    case OP_ATTENTION_GRAD:
        make_attention(m, p);
        break;
    case OP_CROSS_ENTROPY:
    case OP_CROSS_ENTROPY_GRAD:
    case OP_SUMMARIZE_LOGITS:
    case OP_MERGE_SUMMARIES:
        make_loss(m, p, rows, cols);
        break;
    case OP_MAP:
    case OP_REDUCE_ROWS:
        make_formula(m, p, rows, cols);
        break;
    case OP_CLIP:
        make_clip(m, p, cols);
        break;
    case OP_SGD:
    case OP_ADAM:
    case OP_MOMENTUM:
    case OP_TRACK_SQUARES:
    case OP_ADAFACTOR:
    case OP_ADAFACTOR_SQUARES:
        make_update(m, p, rows, cols);
        break;
    case OP_KIND_COUNT:
        assert(false);
    }
}

Problem *problem_new(const OpCase *c, OpKind kind)
{
    Problem *p = NEW(Problem);
    p->kind = kind;
    p->attributes = c->attributes;
    memset(p->in_place, -1, sizeof p->in_place);
    snprintf(p->name, sizeof p->name, "%d x %d, depth %d, %d and %d tokens, options %#x", c->rows, c->cols, c->depth,
             c->queries[0], c->keys[0], c->options);
    Maker maker = {c, p, {.key = random_fold(c->rows, c->cols)}, c->spread > 0 ? c->spread : 1};
    make_operands(&maker, p, c->rows, c->cols);
    solve(p);
    return p;
}

void problem_free(Problem *problem)
{
    for (int i = 0; i < OP_MAX_INPUTS; i++) {
        free(problem->in[i].values);
        free(problem->in[i].scales);
    }
    for (int i = 0; i < OP_MAX_OUTPUTS; i++) {
        free(problem->before[i].values);
        free(problem->answers[i].values);
        free(problem->answers[i].slack);
    }
    free(problem->unsplit.values);
    free(problem->prior_out.values);
    free(problem->prior_lse.values);
    free(problem);
}
