/* The small ops that losses are composed of, for every back end. Their operands are a few numbers for each token, next
 * to layers of hundreds, so they are computed one at a time, in double, and rounded once. */
#pragma once

#include <math.h>

#include "backend/backend.h"

ON_ANY_DEVICE static inline double apply_function(Function f, double a, double b)
{
    switch (f) {
    case FUNCTION_COPY:
        break;
    case FUNCTION_ABS:
        return fabs(a);
    case FUNCTION_EXP:
        return exp(a);
    case FUNCTION_TANH:
        return tanh(a);
    case FUNCTION_SIGMOID:
        return 1 / (1 + exp(-a));
    case FUNCTION_SOFTPLUS:
        return fmax(a, 0.0) + log1p(exp(-fabs(a)));
    case FUNCTION_PLUS:
        return a + b;
    case FUNCTION_MINUS:
        return a - b;
    case FUNCTION_TIMES:
        return a * b;
    case FUNCTION_OVER:
        return a / b;
    case FUNCTION_MIN:
        return b < a || isnan(b) ? b : a;
    case FUNCTION_MAX:
        return b > a || isnan(b) ? b : a;
    case FUNCTION_GREATER:
        return a > b;
    case FUNCTION_EQUAL:
        return a == b;
    }
    return a;
}

ON_ANY_DEVICE static inline double reduce_row(Reduction reduction, const float *x, int64_t count)
{
    int64_t peak = 0;
    for (int64_t c = 1; c < count; c++)
        peak = x[c] > x[peak] ? c : peak;
    if (reduction == REDUCTION_ARGMAX)
        return (double)peak;
    double sum = 0;
    for (int64_t c = 0; c < count; c++)
        sum += reduction == REDUCTION_SUM ? x[c] : exp((double)x[c] - x[peak]);
    return reduction == REDUCTION_SUM ? sum : log(sum) + (count ? x[peak] : 0);
}

/* One row of OP_MERGE_SUMMARIES. */
ON_ANY_DEVICE static inline void merge_summaries(const float *summaries, int64_t count, int64_t label, LossTerms terms,
                                                 float *stats)
{
    for (int i = 0; i < STAT_COUNT; i++)
        stats[i] = 0;
    if (label < 0)
        return;
    const float *best = summaries, *end = summaries + count;
    for (const float *s = summaries; s < end; s += SUMMARY_COUNT)
        best = s[SUMMARY_PEAK] > best[SUMMARY_PEAK] ? s : best;
    double peak = best[SUMMARY_PEAK], mass = 0, target = 0, smoothing = terms.smoothing;
    for (const float *s = summaries; s < end; s += SUMMARY_COUNT) {
        mass += s[SUMMARY_MASS] * exp(s[SUMMARY_PEAK] - peak);
        target += (1 - smoothing) * s[SUMMARY_TARGET] + smoothing * s[SUMMARY_SUM] / terms.vocabulary;
    }
    double above_peak = log(mass), z = above_peak + (terms.z_from_max ? 0 : peak);
    stats[STAT_LOSS] = (float)(peak - target + above_peak + terms.z_weight * z * z);
    stats[STAT_LSE] = (float)(peak + above_peak);
    stats[STAT_Z] = (float)z;
    stats[STAT_CORRECT] = best[SUMMARY_CORRECT];
    stats[STAT_COUNTED] = 1;
}
