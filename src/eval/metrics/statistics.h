/* Agreement between two columns of classes or of numbers. What is undefined is NAN. */
#pragma once

#include "base/common.h"

/* Of one class: how often it was the right answer, was predicted, and was both. */
typedef struct {
    double wanted, predicted, found;
} ClassCounts;

double f1_score(ClassCounts counts);

/* Gorodkin's form, for any number of classes. As in scikit-learn, it is 0 if either column has only one. */
double matthews_correlation(const ClassCounts *classes, int64_t count);

double pearson_correlation(const double *x, const double *y, int64_t count);

/* Equal values share the mean of their ranks. */
double spearman_correlation(const double *x, const double *y, int64_t count);
