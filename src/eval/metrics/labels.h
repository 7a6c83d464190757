/* Predictions read as class labels or as numbers. Scores go up to 1, and are NAN where they are undefined. */
#pragma once

#include "eval/metrics/metrics.h"

/* The model's label that `reference` spells, or else one that differs from it only in case; or NULL. */
const char *label_meant(const Prediction *prediction, const char *reference);

/* Labels are compared as they are spelt, less the white space around them. */
double label_accuracy(const Predictions *task);

/* Of the positive label, if the references are a known pair such as yes and no; a prediction that is neither then
 * counts as the wrong one. Otherwise the mean over the references' labels. */
double label_f1(const Predictions *task);

/* The mean F1 of every label that is wanted or predicted, as in scikit-learn. */
double label_macro_f1(const Predictions *task);

/* Predictions that are no label make one more class. */
double label_matthews(const Predictions *task);

/* With the first reference. A prediction that is no number counts as -1, as in T5's own evaluation. */
double number_pearson(const Predictions *task);
double number_spearman(const Predictions *task);
