#include "eval/metrics/statistics.h"

#include <math.h>

#include "base/memory.h"

double f1_score(ClassCounts counts)
{
    double mentions = counts.wanted + counts.predicted;
    return mentions > 0 ? 2 * counts.found / mentions : NAN;
}

double matthews_correlation(const ClassCounts *classes, int64_t count)
{
    double examples = 0, found = 0, by_chance = 0, wanted_squares = 0, predicted_squares = 0;
    for (const ClassCounts *c = classes; c < classes + count; c++) {
        examples += c->wanted;
        found += c->found;
        by_chance += c->wanted * c->predicted;
        wanted_squares += c->wanted * c->wanted;
        predicted_squares += c->predicted * c->predicted;
    }
    double variances = (examples * examples - wanted_squares) * (examples * examples - predicted_squares);
    return variances > 0 ? (found * examples - by_chance) / sqrt(variances) : 0;
}

/* From the mean, in units of the largest value, so that no square overflows. A constant column gives exact zeros. */
static double *deviations(const double *values, int64_t count)
{
    double *deviation = NEW_ARRAY(double, count), largest = 0, sum = 0;
    for (int64_t i = 0; i < count; i++)
        largest = fmax(largest, fabs(values[i]));
    for (int64_t i = 0; i < count && largest > 0; i++) {
        deviation[i] = values[i] / largest;
        sum += deviation[i];
    }
    for (int64_t i = 0; i < count; i++)
        deviation[i] -= sum / (double)count;
    return deviation;
}

double pearson_correlation(const double *x, const double *y, int64_t count)
{
    AUTO_FREE double *dx = deviations(x, count), *dy = deviations(y, count);
    double xy = 0, xx = 0, yy = 0;
    for (int64_t i = 0; i < count; i++) {
        xy += dx[i] * dy[i];
        xx += dx[i] * dx[i];
        yy += dy[i] * dy[i];
    }
    return xx > 0 && yy > 0 ? fmin(fmax(xy / sqrt(xx * yy), -1), 1) : NAN;
}

typedef struct {
    double value;
    int64_t index;
} Ranked;

static int by_value(const void *a, const void *b)
{
    double x = ((const Ranked *)a)->value, y = ((const Ranked *)b)->value;
    return (x > y) - (x < y);
}

static double *ranks(const double *values, int64_t count)
{
    AUTO_FREE Ranked *sorted = NEW_ARRAY(Ranked, count);
    for (int64_t i = 0; i < count; i++)
        sorted[i] = (Ranked){values[i], i};
    qsort(sorted, count, sizeof *sorted, by_value);

    double *rank = NEW_ARRAY(double, count);
    for (int64_t first = 0, end = 0; first < count; first = end) {
        while (end < count && sorted[end].value == sorted[first].value)
            end++;
        for (int64_t i = first; i < end; i++)
            rank[sorted[i].index] = (double)(first + 1 + end) / 2;
    }
    return rank;
}

double spearman_correlation(const double *x, const double *y, int64_t count)
{
    AUTO_FREE double *x_ranks = ranks(x, count), *y_ranks = ranks(y, count);
    return pearson_correlation(x_ranks, y_ranks, count);
}
