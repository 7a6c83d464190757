/* What the objectives that mask spans share. A sentinel stands for each run of noise tokens:
 *
 *     source   kept0 s0 kept1 s1 ... end
 *     target   s0 noise0 s1 noise1 ... end */
#pragma once

#include "tasks/denoise/objectives.h"

/* How many tokens and runs are noise depends on the row's length alone; only where they fall is random. */
typedef struct {
    int64_t noise, spans;
    ExampleLimits lengths;
} SpanLayout;
SpanLayout span_layout(const Settings *settings, int64_t length);

/* The longest row whose source fits in data.input_length. */
int64_t span_row_length(const Settings *settings);

/* Refuses settings, or a vocabulary, with which rows of self->row_length cannot be masked. */
bool span_check(const Objective *self, Error *err);

/* T5's mask, true for noise: runs of kept and of noise tokens alternate, kept first. The caller frees it. */
bool *span_mask(const Settings *settings, int64_t length, uint64_t key);

void span_add_masked(const Vocabulary *vocabulary, const int32_t *row, const bool *noise, int64_t length, Batch *batch);
