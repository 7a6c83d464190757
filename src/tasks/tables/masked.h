/* TAPAS's pre-training examples: a snippet of text and a random corner of its table, with words and cells hidden. */
#pragma once

#include "tasks/tables/encoding.h"

/* Replaces `encoding`, and `labels` with one for each token. Both are a function of `key`. */
void table_mask(const TokenizedTable *table, const Ids *text, uint64_t key, Encoding *encoding, Ids *labels);
