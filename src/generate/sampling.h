/* Choosing among a row of logits: the likeliest tokens, or a sample. */
#pragma once

#include "generate/decoding.h"

typedef struct {
    const float *values;
    int32_t count;
    float lse; /* log of the sum of their exponentials */
} Logits;

typedef struct {
    float score;
    int32_t token;
    int beam; /* that it would go on from */
} Choice;

typedef ARRAY(Choice) Choices;

/* Appends the `wanted` likeliest tokens, best first, with their logits for scores. Of equals, the lower id is first. */
void choose_likeliest(Logits logits, int64_t wanted, Choices *choices);

/* Best first. */
void choices_sort(Choices *choices);

/* The token that `uniform`, in [0, 1), stands for after transformers' temperature, top-k and top-p, in that order. */
int32_t choose_sample(Logits logits, Sampling sampling, double uniform);
