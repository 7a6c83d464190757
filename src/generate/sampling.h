/* Top-k and sampling over one row of logits. */
#pragma once

#include "generate/decoding.h"

typedef struct {
    const float *values;
    int32_t count;
    float lse; /* their logsumexp */
} Logits;

typedef struct {
    float score;
    int32_t token;
    int beam; /* that it would extend */
} Candidate;

typedef ARRAY(Candidate) Candidates;

/* Appends the `k` likeliest tokens, best first, scored by their logits. Ties go to the lower id. */
void logits_top_k(Logits logits, int64_t k, Candidates *candidates);

/* Best first. */
void candidates_sort(Candidates *candidates);

/* Applies temperature, top-k, top-p and min-p in transformers' order, and draws a token with `uniform`, in [0, 1). */
int32_t logits_sample(Logits logits, Sampling sampling, double uniform);
