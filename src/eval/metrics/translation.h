/* BLEU and chrF over all of a task's predictions, from 0 to 1, with sacrebleu's defaults. */
#pragma once

#include "eval/metrics/metrics.h"

/* Case-sensitive 4-grams of mteval-v13a's tokens, with exponential smoothing. */
double corpus_bleu(const Predictions *task);

/* Character 6-grams without white space, with beta = 2. Each prediction is counted against its best reference. */
double corpus_chrf(const Predictions *task);
