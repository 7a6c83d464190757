/* Pre-tokenised pairs: rows of {"input_ids": [...], "labels": [...]}, with an optional attention_mask. */
#pragma once

#include "base/json.h"
#include "data/batch.h"

typedef struct {
    Ids source, target;
    bool source_cut, target_cut;
} Pair;

void pair_free(Pair *pair);

/* Whether a row means to be a pair, sound or not. */
bool is_pair(const Json *row);

/* Replaces `pair` with the row's ids, cut to `caps`. The message does not say where the row is. */
bool pair_from_row(const Json *row, ExampleLimits caps, int64_t vocabulary, Pair *pair, Error *err);
