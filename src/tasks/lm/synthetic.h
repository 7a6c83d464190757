/* data.train=synthetic: Lingvo's input for measuring speed. Every row is one document, and every id in it is 1. */
#pragma once

#include "config/settings.h"
#include "data/batch.h"
#include "tokenizer/tokenizer.h"

/* Refuses settings that need real text, and gives the size of an example. */
bool synthetic_check(const Settings *settings, ExampleLimits *limits, Error *err);

/* `tokenizer` may be NULL. */
void synthetic_fill(Batch *batch, int64_t examples, ExampleLimits limits, const Tokenizer *tokenizer);
