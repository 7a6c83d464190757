/* The formulas of backend.h, as plainly as they can be written, in double. Beside each value goes its slack: the size
 * of what was added up to make it, times what fp32 loses on the way. */
#include <complex.h>
#include <math.h>
#include <string.h>

#include "base/random.h"
#include "support/op_cases.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): r and c are declared here */
#define FOR_EACH_ELEMENT(matrix, r, c)           \
    for (int64_t r = 0; r < (matrix)->rows; r++) \
        for (int64_t c = 0; c < (matrix)->cols; c++)
/* NOLINTEND(bugprone-macro-parentheses) */

double rounding(int roundings, int64_t length)
{
    return 0x1p-24 * (roundings + sqrt(length));
}

double dropout_factor(Dropout dropout, uint64_t row_key, int64_t col)
{
    return random_element(row_key, col) < dropout_threshold(dropout.rate) ? 0 : 1 / (1 - (double)dropout.rate);
}

static void answer(Matrix *matrix, int64_t r, int64_t c, double value, double slack)
{
    *at(matrix, r, c) = value;
    matrix->slack[r * matrix->cols + c] = slack;
}

static double value_or(const Matrix *matrix, int64_t r, int64_t c, double if_absent)
{
    return matrix->values ? *at(matrix, r, c) : if_absent;
}

static double mask_at(const Problem *p, const Matrix *keys, int64_t r, int64_t c)
{
    Dropout dropout = p->attributes.dropout;
    return keys->values
               ? dropout_factor(dropout, random_fold(key_bits(keys->values[r]), dropout.site), dropout.first + c)
               : 1;
}

static void solve_fill(Problem *p)
{
    FOR_EACH_ELEMENT (p->answers, r, c)
        answer(p->answers, r, c, p->attributes.value, 0);
}

static void solve_add(Problem *p)
{
    bool is_cast = p->attributes.scale == 1 && !p->in[1].values && !p->in[2].values;
    FOR_EACH_ELEMENT (p->answers, r, c) {
        double term = p->attributes.scale * mask_at(p, &p->in[2], r, c) * *at(&p->in[0], r, c);
        double addend = value_or(&p->in[1], r, c, 0);
        answer(p->answers, r, c, addend + term, is_cast ? 0 : rounding(5, 0) * (fabs(addend) + fabs(term)));
    }
}

static void solve_add_bias(Problem *p)
{
    FOR_EACH_ELEMENT (p->answers, r, c)
        answer(p->answers, r, c, (float)(*at(&p->in[0], r, c) + p->in[1].values[c]), 0);
}

static void solve_accumulate(Problem *p)
{
    FOR_EACH_ELEMENT (p->answers, r, c) {
        double total = value_or(p->before, r, c, 0);
        for (int64_t term = 0; term < value_or(&p->in[2], 0, 0, 1); term++)
            total = (float)(total + *at(&p->in[0], term * p->answers->rows + r, c));
        answer(p->answers, r, c, total, 0);
    }
}

static void solve_column_sums(Problem *p)
{
    FOR_EACH_ELEMENT (p->answers, row, c) {
        double sum = value_or(&p->in[1], 0, c, 0);
        for (int64_t r = 0; r < p->in[0].rows; r++)
            sum += *at(&p->in[0], r, c);
        answer(p->answers, row, c, sum, rounding(1, 0) * fabs(sum));
    }
}

static void solve_map(Problem *p)
{
    const Matrix *left = &p->in[0], *right = &p->in[1];
    FOR_EACH_ELEMENT (p->answers, r, c) {
        double a = *at(left, r % left->rows, c % left->cols);
        double b = right->values ? *at(right, r % right->rows, c % right->cols) : 0;
        const double results[] = {
            [FUNCTION_COPY] = a,
            [FUNCTION_ABS] = fabs(a),
            [FUNCTION_EXP] = exp(a),
            [FUNCTION_TANH] = tanh(a),
            [FUNCTION_SIGMOID] = exp(a) / (1 + exp(a)),
            [FUNCTION_SOFTPLUS] = a > 100 ? a : log1p(exp(a)),
            [FUNCTION_PLUS] = a + b,
            [FUNCTION_MINUS] = a - b,
            [FUNCTION_TIMES] = a * b,
            [FUNCTION_OVER] = a / b,
            [FUNCTION_MIN] = isunordered(a, b) ? NAN : fmin(a, b),
            [FUNCTION_MAX] = isunordered(a, b) ? NAN : fmax(a, b),
            [FUNCTION_GREATER] = a > b,
            [FUNCTION_EQUAL] = a == b,
        };
        double result = results[p->attributes.function];
        answer(p->answers, r, c, result, rounding(2, 0) * fabs(result));
    }
}

static void solve_reduce_rows(Problem *p)
{
    FOR_EACH_ELEMENT (p->answers, r, column) {
        double sum = 0, peak = -INFINITY, place = 0, mass = 0;
        for (int64_t c = p->in[0].cols - 1; c >= 0; c--) {
            sum += *at(&p->in[0], r, c);
            peak = fmax(peak, *at(&p->in[0], r, c));
            place = *at(&p->in[0], r, c) == peak ? c : place;
        }
        for (int64_t c = 0; c < p->in[0].cols; c++)
            mass += exp(*at(&p->in[0], r, c) - peak);
        const double results[] = {
            [REDUCTION_SUM] = sum, [REDUCTION_LOG_SUM_EXP] = peak + log(mass), [REDUCTION_ARGMAX] = place};
        double result = results[p->attributes.reduction];
        answer(p->answers, r, column, result, rounding(2, 0) * fabs(result));
    }
}

static void solve_embedding(Problem *p)
{
    FOR_EACH_ELEMENT (p->answers, r, c) {
        int64_t id = (int64_t)p->in[1].values[r] - p->attributes.first_id;
        answer(p->answers, r, c, id < 0 || id >= p->in[0].rows ? 0 : *at(&p->in[0], id, c), 0);
    }
}

static void solve_embedding_grad(Problem *p)
{
    FOR_EACH_ELEMENT (p->answers, i, c) {
        double sum = value_or(&p->in[2], i, c, 0), size = fabs(sum);
        int64_t terms = 0;
        for (int64_t r = 0; r < p->in[0].rows; r++) {
            if (p->in[1].values[r] == p->attributes.first_id + i) {
                sum += *at(&p->in[0], r, c);
                size += fabs(*at(&p->in[0], r, c));
                terms++;
            }
        }
        answer(p->answers, i, c, sum, 2 * rounding(0, terms) * size);
    }
}

static void solve_scatter(Problem *p)
{
    FOR_EACH_ELEMENT (&p->in[0], r, c)
        answer(p->answers, p->in[1].values[r], c, *at(&p->in[0], r, c), 0);
}

static void solve_matmul(Problem *p)
{
    const Matrix *a = &p->in[0], *b = &p->in[1];
    bool transpose_a = p->attributes.matmul.transpose_a, transpose_b = p->attributes.matmul.transpose_b;
    int64_t depth = transpose_a ? a->rows : a->cols;
    FOR_EACH_ELEMENT (p->answers, r, c) {
        double addend = value_or(&p->in[2], r, c, 0), bias = value_or(&p->in[3], 0, c, 0);
        double sum = addend + bias, size = fabs(addend) + fabs(bias);
        for (int64_t k = 0; k < depth; k++) {
            double term = *(transpose_a ? at(a, k, r) : at(a, r, k)) * *(transpose_b ? at(b, c, k) : at(b, k, c));
            sum += term;
            size += fabs(term);
        }
        answer(p->answers, r, c, sum, rounding(2, depth) * size);
    }
}

static double norm_weight(double given, bool centred)
{
    return !centred && fabs(given) < LEAST_NORM_WEIGHT ? LEAST_NORM_WEIGHT : given;
}

static void solve_norm(Problem *p)
{
    const Matrix *x = &p->in[0];
    bool centred = p->kind == OP_LAYER_NORM;
    for (int64_t r = 0; r < x->rows; r++) {
        double mean = 0, mean_slack = 0, variance = 0, loss = rounding(6, x->cols);
        for (int64_t c = 0; c < x->cols && centred; c++) {
            mean += *at(x, r, c) / x->cols;
            mean_slack += rounding(1, x->cols) * fabs(*at(x, r, c)) / x->cols;
        }
        for (int64_t c = 0; c < x->cols; c++)
            variance += pow(*at(x, r, c) - mean, 2) / x->cols;
        double reciprocal = 1 / sqrt(variance + p->attributes.epsilon);
        loss += pow(mean_slack * reciprocal, 2);
        answer(&p->answers[1], r, 0, reciprocal, loss * reciprocal);
        if (centred)
            answer(&p->answers[1], r, 1, mean, mean_slack);
        for (int64_t c = 0; c < x->cols; c++) {
            double gain = reciprocal * norm_weight(p->in[1].values[c], centred), y = (*at(x, r, c) - mean) * gain;
            double bias = value_or(&p->in[2], 0, c, 0);
            answer(&p->answers[0], r, c, y + bias, loss * (fabs(y) + fabs(bias)) + mean_slack * fabs(gain));
        }
    }
}

/* x as the norm left it, before its weight. */
static double normalised(const Problem *p, int64_t r, int64_t c)
{
    const Matrix *saved = &p->in[NORM_GRAD_SAVED], *stats = &p->in[NORM_GRAD_STATS];
    if (p->kind == OP_RMS_NORM_GRAD)
        return *at(saved, r, c) / norm_weight(p->in[NORM_GRAD_WEIGHT].values[c], false);
    return (*at(saved, r, c) - *at(stats, r, 1)) * *at(stats, r, 0);
}

static void solve_norm_grad(Problem *p)
{
    const Matrix *dy = &p->in[0], *x = &p->in[1];
    const double *w = p->in[2].values;
    bool centred = p->kind == OP_LAYER_NORM_GRAD;
    for (int64_t r = 0; r < x->rows; r++) {
        double reciprocal = *at(&p->in[3], r, 0);
        double pull = 0, pull_size = 0, shift = 0, shift_size = 0;
        for (int64_t c = 0; c < x->cols; c++) {
            double dy_n = *at(dy, r, c) * normalised(p, r, c);
            pull += dy_n * w[c] / x->cols;
            pull_size += fabs(dy_n * w[c]) / x->cols;
            shift += centred * *at(dy, r, c) * w[c] / x->cols;
            shift_size += centred * fabs(*at(dy, r, c) * w[c]) / x->cols;
            p->answers[1].values[c] += dy_n;
            p->answers[1].slack[c] += rounding(3, x->rows) * fabs(dy_n);
        }
        for (int64_t c = 0; c < x->cols; c++) {
            double n = normalised(p, r, c), dn = *at(dy, r, c) * w[c];
            double addend = value_or(&p->in[4], r, c, 0);
            double size = fabs(addend) + reciprocal * (fabs(dn) + shift_size + fabs(n) * pull_size);
            for (int o = NORM_GRAD_DX; o <= NORM_GRAD_DX_COPY; o += NORM_GRAD_DX_COPY)
                if (p->answers[o].values)
                    answer(&p->answers[o], r, c, addend + reciprocal * (dn - shift - n * pull),
                           rounding(8, x->cols) * size);
        }
    }
}

static void solve_rotary_halves(Problem *p)
{
    const Matrix *x = &p->in[0];
    int half = p->attributes.rotary.rotary_dim / 2;
    FOR_EACH_ELEMENT (x, r, c) {
        int64_t second = c / half % 2, first = c - second * half;
        double angle = (float)(p->in[1].values[r] * p->in[2].values[c % half]);
        double complex pair = *at(x, r, first) + I * *at(x, r, first + half);
        pair *= p->attributes.rotary.scale * cexp(I * (p->attributes.rotary.inverse ? -angle : angle));
        /* CUDA's sincosf is within 2 ulp, which is 4 roundings. The scale, a product and the sum are 3 more. */
        answer(p->answers, r, c, second ? cimag(pair) : creal(pair), rounding(7, 0) * cabs(pair));
    }
}

static void solve_rotary(Problem *p)
{
    if (p->in[ROTARY_FREQUENCIES].values) {
        solve_rotary_halves(p);
        return;
    }
    const Matrix *x = &p->in[0];
    int rotary_dim = p->attributes.rotary.rotary_dim;
    FOR_EACH_ELEMENT (x, r, c) {
        int64_t place = c % (x->cols / p->attributes.rotary.heads), odd = place % 2;
        if (place >= rotary_dim) {
            answer(p->answers, r, c, *at(x, r, c), 0);
            continue;
        }
        double angle = p->in[1].values[r] / pow(10000, (double)(place - odd) / rotary_dim);
        double complex pair = *at(x, r, c - odd) + I * *at(x, r, c - odd + 1);
        pair *= cexp(I * (p->attributes.rotary.inverse ? -angle : angle));
        answer(p->answers, r, c, odd ? cimag(pair) : creal(pair), rounding(3, 0) * cabs(pair));
    }
}

/* Every activation is x times a gate between 0 and 1. */
typedef struct {
    double value, slope;
    double exponent; /* of the e^-exponent in it, which magnifies the rounding of x by as much */
} Gate;

static Gate gate_of(Activation activation, double x)
{
    double u = sqrt(2 / M_PI) * (x + 0.044715 * x * x * x), du = sqrt(2 / M_PI) * (1 + 3 * 0.044715 * x * x);
    switch (activation) {
    case ACTIVATION_GELU_TANH: /* (1 + tanh(u)) / 2, without cancelling */
        return (Gate){1 / (1 + exp(-2 * u)), du / (2 * pow(cosh(u), 2)), fabs(2 * u)};
    case ACTIVATION_GELU_ERF:
        return (Gate){erfc(-x / M_SQRT2) / 2, exp(-x * x / 2) / sqrt(2 * M_PI), x * x / 2};
    case ACTIVATION_SILU:
        return (Gate){1 / (1 + exp(-x)), 1 / (4 * pow(cosh(x / 2), 2)), 0};
    default:
        return (Gate){!(x <= 0), 0, 0};
    }
}

static void solve_activation(Problem *p)
{
    bool gradient = p->kind == OP_ACTIVATION_GRAD;
    const Matrix *in = p->in + gradient;
    FOR_EACH_ELEMENT (p->answers, r, c) {
        double x = *at(&in[0], r, c), up = value_or(&in[1], r, c, 1), outer = mask_at(p, &in[2], r, c);
        Gate gate = gate_of(p->attributes.activation, x);
        double tail_loss = rounding(12, 0) + rounding(4, 0) * gate.exponent;
        double f = x * gate.value, f_slack = fabs(f) * (x < 0 ? tail_loss : rounding(12, 0));
        Matrix *y = &p->answers[gradient ? ACTIVATION_GRAD_Y : 0];
        if (y->values)
            answer(y, r, c, outer * up * f, fabs(outer * up) * f_slack);
        if (!gradient)
            continue;
        outer *= *at(&p->in[0], r, c);
        double slope = gate.value + (gate.slope == 0 ? 0 : x * gate.slope);
        double slope_slack = gate.value * (x < 0 ? tail_loss : rounding(12, 0)) + fabs(slope - gate.value) * tail_loss;
        answer(&p->answers[0], r, c, outer * up * slope, fabs(outer * up) * slope_slack);
        if (p->answers[1].values)
            answer(&p->answers[1], r, c, outer * f, fabs(outer) * f_slack);
    }
}

static double target_share(const Problem *p, int64_t col, int64_t label)
{
    double smoothing = p->attributes.loss.smoothing;
    int64_t vocabulary = p->attributes.loss.vocabulary ? p->attributes.loss.vocabulary : p->in[0].cols;
    return (1 - smoothing) * (col == label) + smoothing / vocabulary;
}

static void solve_cross_entropy(Problem *p)
{
    LossTerms terms = p->attributes.loss;
    int64_t cols = p->in[0].cols;
    for (int64_t r = 0; r < p->in[0].rows; r++) {
        const double *logits = at(&p->in[0], r, 0);
        int64_t label = p->in[1].values[r], best = 0;
        if (label < 0)
            continue;
        for (int64_t c = 0; c < cols; c++)
            best = logits[c] > logits[best] ? c : best;
        double sum = 0;
        for (int64_t c = 0; c < cols; c++)
            sum += exp(logits[c] - logits[best]);
        double lse = logits[best] + log(sum), slack = rounding(4, cols) + rounding(2, 0) * fabs(lse);
        double z = lse - (terms.z_from_max ? logits[best] : 0), loss = terms.z_weight * z * z;
        double loss_slack = slack * (1 + 2 * terms.z_weight * fabs(z)) + rounding(1, 0) * loss;
        for (int64_t c = 0; c < cols; c++) {
            double share = target_share(p, c, label);
            if (share > 0) {
                loss += share * (lse - logits[c]);
                loss_slack += rounding(1, c == label ? 0 : cols) * share * fabs(logits[c]);
            }
        }
        answer(p->answers, r, STAT_LOSS, loss, loss_slack);
        answer(p->answers, r, STAT_Z, z, slack);
        answer(p->answers, r, STAT_LSE, lse, slack);
        answer(p->answers, r, STAT_CORRECT, best == label, isnan(lse)); /* either will do beside a NaN */
        answer(p->answers, r, STAT_COUNTED, 1, 0);
    }
}

static void solve_summarize_logits(Problem *p)
{
    int64_t cols = p->in[0].cols;
    for (int64_t r = 0; r < p->in[0].rows; r++) {
        const double *logits = at(&p->in[0], r, 0);
        int64_t label = (int64_t)p->in[1].values[r] - p->attributes.loss.first_id, best = 0;
        if (p->in[1].values[r] < 0)
            continue;
        for (int64_t c = 0; c < cols; c++)
            best = logits[c] > logits[best] ? c : best;
        double mass = 0, sum = 0, size = 0;
        for (int64_t c = 0; c < cols; c++) {
            mass += exp(logits[c] - logits[best]);
            sum += logits[c];
            size += fabs(logits[c]);
        }
        answer(p->answers, r, SUMMARY_PEAK, logits[best], 0);
        answer(p->answers, r, SUMMARY_MASS, mass, rounding(4, cols) * mass);
        if (p->attributes.loss.smoothing > 0)
            answer(p->answers, r, SUMMARY_SUM, sum, rounding(1, cols) * size);
        answer(p->answers, r, SUMMARY_TARGET, label >= 0 && label < cols ? logits[label] : 0, 0);
        answer(p->answers, r, SUMMARY_CORRECT, best == label, 0);
    }
}

/* Its answers are those of the unsplit logits that its summaries were made from. */
static void solve_merge_summaries(Problem *p)
{
    Problem whole = {.attributes = p->attributes, .in = {p->unsplit, p->in[1]}, .answers = {p->answers[0]}};
    solve_cross_entropy(&whole);
}

static void solve_cross_entropy_grad(Problem *p)
{
    double scale = p->in[3].values[0];
    FOR_EACH_ELEMENT (p->answers, r, c) {
        double label = p->in[1].values[r] - p->attributes.loss.first_id,
               exponent = *at(&p->in[0], r, c) - *at(&p->in[2], r, STAT_LSE);
        double z_slope = 2 * p->attributes.loss.z_weight * *at(&p->in[2], r, STAT_Z),
               target = target_share(p, c, label);
        double size =
            exp(exponent) * (rounding(4, 0) - rounding(1, 0) * exponent) + rounding(2, 0) * fmax(target, c == label);
        double slack = size * (1 + 2 * fabs(z_slope) + p->attributes.loss.smoothing);
        if (p->in[1].values[r] >= 0)
            answer(p->answers, r, c, scale * (exp(exponent) * (1 + z_slope) - target), scale * slack);
    }
}

static void allow(Matrix *sums, double share)
{
    FOR_EACH_ELEMENT (sums, r, c)
        answer(sums, r, c, *at(sums, r, c), share * *at(sums, r, c));
}

static void solve_sum_squares(Problem *p)
{
    int64_t band_rows = p->attributes.band_rows;
    FOR_EACH_ELEMENT (&p->in[0], r, c) {
        double square = pow(*at(&p->in[0], r, c) * value_or(&p->in[1], 0, CLIP_SCALE, 1), 2);
        *at(&p->answers[0], r / band_rows, 0) += square;
        if (p->answers[1].values) {
            *at(&p->answers[1], 0, r) += square;
            *at(&p->answers[2], r / band_rows, c) += square;
        }
    }
    /* Fixed blocks keep the loss from growing with the tensor. */
    int roundings = p->in[1].values ? 4 : 2;
    allow(&p->answers[0], rounding(roundings, min64(p->in[0].rows * p->in[0].cols, 256)));
    allow(&p->answers[1], rounding(roundings, min64(p->in[0].cols, 256)));
    allow(&p->answers[2], rounding(roundings, band_rows));
}

static void solve_clip(Problem *p)
{
    double sum = 0, limit = p->attributes.limit;
    FOR_EACH_ELEMENT (&p->in[0], r, c)
        sum += *at(&p->in[0], r, c);
    double norm = sqrt(sum), scale = limit == 0 ? 1 : fmin(1, limit / (norm + 1e-6));
    answer(p->answers, 0, CLIP_NORM, norm, rounding(2, 0) * norm);
    answer(p->answers, 0, CLIP_SCALE, scale, rounding(4, 0) * scale);
    answer(p->answers, 0, CLIP_SKIP, !isfinite(norm) || !isfinite(p->in[1].values[0]), 0);
}

static double gradient_at(const Problem *p, int64_t r, int64_t c)
{
    return *at(&p->in[UPDATE_GRADIENT], r, c) * p->in[UPDATE_CLIP].values[CLIP_SCALE];
}

static double weight_size(const Problem *p)
{
    const double *squares = p->in[UPDATE_WEIGHT_SQUARES].values;
    return squares ? fmax(1e-3, sqrt(*squares / p->attributes.update.terms)) : 1;
}

static void solve_sgd(Problem *p)
{
    double rate = p->in[UPDATE_HYPER].values[HYPER_LR];
    FOR_EACH_ELEMENT (p->answers, r, c) {
        double w = *at(p->before, r, c) * (1 - rate * p->attributes.update.weight_decay);
        double step = rate * gradient_at(p, r, c);
        answer(p->answers, r, c, w - step, rounding(4, 0) * (fabs(w) + fabs(step)));
    }
}

static void solve_adam(Problem *p)
{
    const double *hyper = p->in[UPDATE_HYPER].values;
    double beta1 = p->attributes.update.beta1, beta2 = p->attributes.update.beta2;
    double kept = 1 - hyper[HYPER_LR] * p->attributes.update.weight_decay;
    const double *shifts = p->in[UPDATE_SHIFT].values;
    bool as_torch = p->attributes.update.as_torch;
    FOR_EACH_ELEMENT (p->answers, r, c) {
        double g = gradient_at(p, r, c), w = *at(&p->before[0], r, c), old_m = *at(&p->before[1], r, c);
        double m = beta1 * old_m + (1 - beta1) * g, m_size = beta1 * fabs(old_m) + (1 - beta1) * fabs(g);
        double v = beta2 * *at(&p->before[2], r, c) + (1 - beta2) * g * g;
        double gain = hyper[HYPER_LR] * hyper[HYPER_BIAS_CORRECTION] * weight_size(p);
        gain *= p->attributes.update.step_scale;
        gain /= sqrt(v) + p->attributes.update.epsilon * (as_torch ? hyper[HYPER_EPSILON_SCALE] : 1);
        double shift = shifts ? shifts[c] : 0;
        answer(&p->answers[0], r, c, as_torch ? w * kept - gain * m + shift : (w - gain * m) * kept,
               rounding(4, 0) * (fabs(w) + fabs(shift)) + rounding(14, 0) * gain * m_size);
        answer(&p->answers[1], r, c, m, rounding(4, 0) * m_size);
        answer(&p->answers[2], r, c, v, rounding(6, 0) * v);
    }
}

static void solve_momentum(Problem *p)
{
    double beta = p->attributes.update.beta1;
    FOR_EACH_ELEMENT (p->answers, r, c) {
        double fresh = (1 - beta) * gradient_at(p, r, c), old = beta * *at(p->before, r, c);
        double m = old + fresh, m_size = fabs(old) + fabs(fresh);
        answer(&p->answers[0], r, c, m, rounding(4, 0) * m_size);
        answer(&p->answers[1], r, c, beta * m + fresh, rounding(6, 0) * (m_size + fabs(fresh)));
    }
}

static void solve_track_squares(Problem *p)
{
    double decay = p->in[UPDATE_HYPER].values[HYPER_BETA2], terms = p->attributes.update.terms;
    FOR_EACH_ELEMENT (p->answers, r, c) {
        double fresh = terms > 0 ? *at(&p->in[UPDATE_GRADIENT], r, c) / terms : pow(gradient_at(p, r, c), 2);
        *at(p->answers, r, c) = decay * *at(p->before, r, c) + (1 - decay) * (fresh + p->attributes.update.epsilon);
    }
    allow(p->answers, rounding(8, 0));
}

static double adafactor_direction(const Problem *p, int64_t r, int64_t c)
{
    const Matrix *means = &p->in[UPDATE_MEANS], *columns = &p->in[UPDATE_COLUMN_MEANS];
    double v = columns->values ? means->values[r] * columns->values[c] / p->in[UPDATE_MEAN_OF_ROWS].values[0]
                               : *at(means, r, c);
    return gradient_at(p, r, c) / sqrt(v);
}

static void solve_adafactor_squares(Problem *p)
{
    const Matrix *gradient = &p->in[UPDATE_GRADIENT];
    FOR_EACH_ELEMENT (gradient, r, c)
        *at(p->answers, r / p->attributes.band_rows, 0) += pow(adafactor_direction(p, r, c), 2);
    allow(p->answers, rounding(12, min64(gradient->rows * gradient->cols, 256)));
}

static void solve_adafactor(Problem *p)
{
    double rate = p->in[UPDATE_HYPER].values[HYPER_LR] * weight_size(p);
    double rms = sqrt(p->in[UPDATE_SQUARES].values[0] / p->attributes.update.terms);
    FOR_EACH_ELEMENT (p->answers, r, c) {
        double kept = *at(p->before, r, c) * (1 - rate * p->attributes.update.weight_decay);
        double step = rate * adafactor_direction(p, r, c) / fmax(1, rms);
        answer(p->answers, r, c, kept - step, rounding(4, 0) * fabs(kept) + rounding(10, 0) * fabs(step));
    }
}

void solve(Problem *p)
{
    static void (*const solvers[OP_KIND_COUNT])(Problem *) = {
        [OP_FILL] = solve_fill,
        [OP_ADD] = solve_add,
        [OP_ADD_BIAS] = solve_add_bias,
        [OP_ACCUMULATE] = solve_accumulate,
        [OP_COLUMN_SUMS] = solve_column_sums,
        [OP_EMBEDDING] = solve_embedding,
        [OP_EMBEDDING_GRAD] = solve_embedding_grad,
        [OP_SCATTER] = solve_scatter,
        [OP_MATMUL] = solve_matmul,
        [OP_RMS_NORM] = solve_norm,
        [OP_RMS_NORM_GRAD] = solve_norm_grad,
        [OP_LAYER_NORM] = solve_norm,
        [OP_LAYER_NORM_GRAD] = solve_norm_grad,
        [OP_ROTARY] = solve_rotary,
        [OP_ACTIVATION] = solve_activation,
        [OP_ACTIVATION_GRAD] = solve_activation,
        [OP_ATTENTION] = solve_attention,
        [OP_ATTENTION_GRAD] = solve_attention,
        [OP_CROSS_ENTROPY] = solve_cross_entropy,
        [OP_CROSS_ENTROPY_GRAD] = solve_cross_entropy_grad,
        [OP_SUMMARIZE_LOGITS] = solve_summarize_logits,
        [OP_MERGE_SUMMARIES] = solve_merge_summaries,
        [OP_MAP] = solve_map,
        [OP_REDUCE_ROWS] = solve_reduce_rows,
        [OP_SUM_SQUARES] = solve_sum_squares,
        [OP_CLIP] = solve_clip,
        [OP_SGD] = solve_sgd,
        [OP_ADAM] = solve_adam,
        [OP_MOMENTUM] = solve_momentum,
        [OP_TRACK_SQUARES] = solve_track_squares,
        [OP_ADAFACTOR] = solve_adafactor,
        [OP_ADAFACTOR_SQUARES] = solve_adafactor_squares,
    };
    for (int i = 0; i < OP_MAX_OUTPUTS; i++)
        if (p->before[i].values)
            memcpy(p->answers[i].values, p->before[i].values, p->before[i].rows * p->before[i].cols * sizeof(double));
    bool is_update = p->kind >= OP_SGD && p->kind <= OP_ADAFACTOR;
    if (is_update && p->in[UPDATE_CLIP].values[CLIP_SKIP] != 0)
        return;
    solvers[p->kind](p);
}
