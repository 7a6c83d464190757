/* How good a step's weights are, by the run's main metric on its validation data. The best step becomes model/. */
#pragma once

#include "base/json.h"

/* {0} is no score. Steps that are evaluated only by the clock have none, so that timing never decides. */
typedef struct {
    char metric[32]; /* its key in the log. Higher is better, except for "loss" */
    double value;
    double baseline;  /* the value before training, or NaN */
    double loss;      /* breaks ties */
    int64_t examples; /* that it rests on */
    bool on_test_split;
} Score;

static inline bool score_exists(const Score *score)
{
    return score->metric[0] != '\0';
}

/* Whether a later step takes the place of the best one so far. It also does if the two cannot be compared, and always
 * on a test split, since choosing by it would flatter the result. */
bool score_replaces(const Score *later, const Score *best);

/* True too if there is no baseline. */
bool score_beats_baseline(const Score *score);

/* "rougeL 41.2 on 60 validation examples, against 12.5 before training" */
char *score_describe(const Score *score);

/* No score is null. */
Json *score_to_json(const Score *score);
Score score_from_json(const Json *json);
