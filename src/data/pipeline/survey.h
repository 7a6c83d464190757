/* What a stream learns about each source by reading some or all of it before step 1: whether it is sound, how long its
 * examples are, and how much an epoch holds. */
#pragma once

#include "data/pipeline/stats.h"

enum { BYTES_IN_TOKEN = 4 }; /* a guess, until there is a measurement */

typedef struct {
    const ReadOptions *reading;
    int threads;
    int64_t sources;   /* in the mixture, which share the limits on what is read */
    SourceStats stats; /* empty for indexed text */
} Survey;

/* Fills `stats`, refuses a source that cannot be used, and warns of pairs that lose text. A run that is `resumed` is
 * not refused for a bad record. */
bool survey_source(Survey *survey, bool resumed, Error *err);

/* The records in an epoch of a source that is not text. */
int64_t survey_records(const Survey *survey);

/* The tokens in an epoch of text, given that `bytes` of it made `tokens`. */
double survey_estimate_tokens(const Survey *survey, int64_t tokens, int64_t bytes);

/* Counts them, and clears `*exact` if that took a sample. */
bool survey_count_tokens(const Survey *survey, int64_t *tokens, bool *exact, Error *err);
