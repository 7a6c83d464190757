/* The decoding strategy, from the generate.* keys: pawl's GenerationConfig. */
#pragma once

#include "config/settings.h"

typedef struct {
    double temperature; /* 0 is greedy, and then the other fields are unused */
    int64_t top_k;      /* 0 is no limit */
    double top_p;
    uint64_t seed;
} Sampling;

typedef struct {
    int64_t max_new_tokens;
    int beams;
    Sampling sampling;
} Decoding;

bool decoding_from_settings(const Settings *settings, Decoding *decoding, Error *err);
