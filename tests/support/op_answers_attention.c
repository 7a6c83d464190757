/* Attention and its gradient in double, one query of one head at a time, with all of its scores in hand. */
#include <math.h>

#include "base/random.h"
#include "support/op_cases.h"

typedef struct {
    int64_t row;    /* of k and v */
    int64_t bucket; /* -1 without a bias */
    double score, cap_slope, probability, dropout;
} Key;

typedef struct {
    Problem *p;
    int64_t row, head;
    ARRAY(Key) visible;
    const Matrix *prior_out; /* absent for an extra logit */
    double prior_score, prior_probability, lse;
    double loss; /* the share of a probability that rounding may take, most of it through the scores */
} Query;

typedef struct {
    double value, size;
} Dot;

/* The query heads that share each head of `matrix`. */
static int64_t sharers(const Query *q, const Matrix *matrix)
{
    const Problem *p = q->p;
    bool by_key = matrix == &p->in[ATTENTION_K] || matrix == &p->in[ATTENTION_V] ||
                  matrix == &p->answers[ATTENTION_DK] || matrix == &p->answers[ATTENTION_DV];
    return by_key ? max64(p->attributes.attention.group, 1) : 1;
}

static int64_t head_size(const Query *q, const Matrix *matrix)
{
    return matrix->cols * sharers(q, matrix) / q->p->attributes.attention.heads;
}

static int64_t first_col(const Query *q, const Matrix *matrix)
{
    return q->head / sharers(q, matrix) * head_size(q, matrix);
}

static Dot dot(const Query *q, AttentionInput by_query, AttentionInput by_key, const Key *key)
{
    const Matrix *a = &q->p->in[by_query], *b = &q->p->in[by_key];
    const double *x = at(a, q->row, first_col(q, a)), *y = at(b, key->row, first_col(q, b));
    Dot sum = {0};
    for (int64_t size = head_size(q, a), c = 0; c < size; c++) {
        sum.value += x[c] * y[c];
        sum.size += fabs(x[c] * y[c]);
    }
    return sum;
}

/* to[to_row] += factor * from[from_row] in this head's columns, where `factor` may be off by `slack`. */
static void add_row(const Query *q, Matrix *to, int64_t to_row, double factor, double slack, AttentionInput from,
                    int64_t from_row)
{
    const double *x = at(&q->p->in[from], from_row, first_col(q, &q->p->in[from]));
    int64_t first = to_row * to->cols + first_col(q, to);
    for (int64_t size = head_size(q, to), c = 0; c < size; c++) {
        to->values[first + c] += factor * x[c];
        to->slack[first + c] += slack * fabs(x[c]);
    }
}

static void score_keys(Query *q, int64_t example)
{
    const Matrix *in = q->p->in;
    const Attributes *a = &q->p->attributes;
    int64_t position = q->row - in[ATTENTION_Q_OFFSETS].values[example], reach = in[ATTENTION_BUCKETS].rows / 2;
    position += in[ATTENTION_Q_STARTS].values ? in[ATTENTION_Q_STARTS].values[example] : 0;
    int64_t first = in[ATTENTION_K_OFFSETS].values[example], end = in[ATTENTION_K_OFFSETS].values[example + 1];
    if (a->attention.block_size > 0)
        position = min64(position / a->attention.block_size, end - first - 1);
    for (int64_t j = 0; j < end - first; j++) {
        int64_t d = j - position;
        if ((a->attention.causal && d > 0) || (a->attention.window > 0 && llabs(d) > a->attention.window))
            continue;
        Key key = {.row = first + j, .bucket = -1, .cap_slope = 1, .dropout = 1};
        Dot product = dot(q, ATTENTION_Q, ATTENTION_K, &key);
        key.score = a->attention.scale * product.value;
        if (a->attention.cap != 0) {
            key.cap_slope = pow(cosh(key.score / a->attention.cap), -2);
            key.score = a->attention.cap * tanh(key.score / a->attention.cap);
        }
        if (in[ATTENTION_BIAS].values) {
            key.bucket = in[ATTENTION_BUCKETS].values[(d < -reach ? -reach : d > reach ? reach : d) + reach];
            key.score += *at(&in[ATTENTION_BIAS], key.bucket, q->head);
        }
        if (a->dropout.rate > 0) {
            uint64_t row_key = random_fold(key_bits(in[ATTENTION_ROW_KEYS].values[q->row]), a->dropout.site);
            key.dropout = dropout_factor(a->dropout, random_fold(row_key, a->dropout.first + q->head), j);
        }
        double size = a->attention.scale * product.size + fabs(key.score);
        q->loss = fmax(q->loss, rounding(2, head_size(q, &in[ATTENTION_K])) * size);
        ARRAY_PUSH(&q->visible, key);
    }
    q->loss += rounding(10, max64(a->attention.max_queries, a->attention.max_keys));
}

static void score_prior(Query *q)
{
    const Problem *p = q->p;
    const Matrix *lse = p->kind == OP_ATTENTION ? &p->in[ATTENTION_LSE] : &p->prior_lse;
    q->prior_out = p->kind == OP_ATTENTION ? &p->in[ATTENTION_OUT] : &p->prior_out;
    q->prior_score = lse->values ? *at(lse, q->row, q->head) : p->attributes.attention.extra_logit ? 0 : -INFINITY;
}

static void normalise(Query *q)
{
    Key *keys = q->visible.items;
    double peak = q->prior_score, sum = 0;
    for (int64_t j = 0; j < q->visible.count; j++)
        peak = fmax(peak, keys[j].score);
    for (int64_t j = 0; j < q->visible.count; j++)
        sum += exp(keys[j].score - peak);
    double prior_weight = q->prior_score == -INFINITY ? 0 : exp(q->prior_score - peak);
    q->lse = peak + log(sum + prior_weight);
    q->prior_probability = prior_weight / (sum + prior_weight);
    for (int64_t j = 0; j < q->visible.count; j++)
        keys[j].probability = exp(keys[j].score - q->lse);
}

/* The share of a probability, or of a score's gradient, that is lost where it may be rounded to BF16. */
static double narrowing(const Query *q)
{
    return q->p->in[ATTENTION_Q].type == TYPE_BF16 ? BF16_ROUNDING : 0;
}

static void answer_forward(const Query *q)
{
    Matrix *out = &q->p->answers[0], *lse = &q->p->answers[1];
    *at(lse, q->row, q->head) = q->lse;
    lse->slack[q->row * lse->cols + q->head] = q->loss;
    if (q->prior_out->values)
        add_row(q, out, q->row, q->prior_probability, q->prior_probability * q->loss, ATTENTION_OUT, q->row);
    for (int64_t j = 0; j < q->visible.count; j++) {
        const Key *key = &q->visible.items[j];
        double weight = key->probability * key->dropout;
        add_row(q, out, q->row, weight, weight * (q->loss + narrowing(q)), ATTENTION_V, key->row);
    }
}

/* How far d_out.out may be from the sum that it stands for, because `out` was rounded. */
static double rounded_out_slack(const Query *q)
{
    const Matrix *out = &q->p->in[ATTENTION_OUT];
    double sum = 0;
    for (int64_t size = head_size(q, out), c = q->head * size; c < (q->head + 1) * size; c++)
        sum += fabs(*at(out, q->row, c) * *at(&q->p->in[ATTENTION_D_OUT], q->row, c));
    return narrowing(q) * sum;
}

static void answer_backward(const Query *q)
{
    Matrix *dq = &q->p->answers[0], *dk = &q->p->answers[1], *dv = &q->p->answers[2], *dbias = &q->p->answers[3];
    const Matrix *d_lse = &q->p->in[ATTENTION_D_LSE];
    double scale = q->p->attributes.attention.scale, loss = q->loss + rounding(0, head_size(q, dv));
    double common = d_lse->values ? *at(d_lse, q->row, q->head) : 0, common_size = fabs(common);
    double common_slack = rounded_out_slack(q);
    for (int64_t size = head_size(q, dv), c = q->head * size; c < (q->head + 1) * size && q->prior_out->values; c++) {
        double term = q->prior_probability * *at(q->prior_out, q->row, c) * *at(&q->p->in[ATTENTION_D_OUT], q->row, c);
        common -= term;
        common_size += fabs(term);
    }
    for (int64_t j = 0; j < q->visible.count; j++) {
        const Key *key = &q->visible.items[j];
        Dot d_weight = dot(q, ATTENTION_D_OUT, ATTENTION_V, key);
        common -= key->probability * key->dropout * d_weight.value;
        common_size += key->probability * key->dropout * d_weight.size;
    }
    for (int64_t j = 0; j < q->visible.count; j++) {
        const Key *key = &q->visible.items[j];
        Dot d_weight = dot(q, ATTENTION_D_OUT, ATTENTION_V, key);
        double weight = key->probability * key->dropout;
        double d_score = weight * d_weight.value + key->probability * common;
        double slack = loss * (weight * d_weight.size + key->probability * common_size);
        slack += key->probability * common_slack + 2 * narrowing(q) * fabs(d_score);
        add_row(q, dv, key->row, weight, weight * (loss + narrowing(q)), ATTENTION_D_OUT, q->row);
        add_row(q, dq, q->row, scale * key->cap_slope * d_score, scale * slack, ATTENTION_K, key->row);
        add_row(q, dk, key->row, scale * key->cap_slope * d_score, scale * slack, ATTENTION_Q, q->row);
        if (key->bucket >= 0) {
            *at(dbias, key->bucket, q->head) += d_score;
            dbias->slack[key->bucket * dbias->cols + q->head] += slack;
        }
    }
}

void solve_attention(Problem *p)
{
    const Matrix *offsets = &p->in[ATTENTION_Q_OFFSETS];
    for (int64_t e = 0; e + 1 < offsets->rows; e++) {
        for (int64_t row = offsets->values[e]; row < offsets->values[e + 1]; row++) {
            for (int head = 0; head < p->attributes.attention.heads; head++) {
                Query query = {.p = p, .row = row, .head = head};
                score_keys(&query, e);
                score_prior(&query);
                normalise(&query);
                (p->kind == OP_ATTENTION ? answer_forward : answer_backward)(&query);
                free(query.visible.items);
            }
        }
    }
}
