/* Model selection and early stopping: which of a run's evaluations is the best, and how many have failed to beat it.
 * Only those at fixed steps take part, so a restart changes nothing. */
#pragma once

#include "store/checkpoint/score.h"

/* {0} has seen no evaluation. */
typedef struct {
    int64_t first_step; /* whose evaluation is the baseline; above 0 under resume_from */
    Json *baseline;     /* its record, or NULL */
    Score best;
    int64_t since_best; /* evaluations */
} Selection;

/* The score of an evaluation's `record`, by `metric`, or by the loss if that is NULL or has no value. */
Score selection_score(const Selection *selection, const Json *record, const char *metric, bool on_test_split);

/* Returns whether it is the best so far. */
bool selection_add(Selection *selection, const Score *score);

static inline bool selection_is_out_of_patience(const Selection *selection, int64_t patience)
{
    return patience > 0 && selection->since_best >= patience;
}

Json *selection_to_json(const Selection *selection);
Selection selection_from_json(const Json *json);
