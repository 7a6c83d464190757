/* The objectives that data.objective can name. Each is a small file, declared here and listed in objectives.c. */
#pragma once

#include "data/objective.h"

ObjectiveOpener span_corruption, word_spans, prefix_lm, typos;

/* TaskData.add_objectives. */
bool add_denoising_objectives(ObjectiveMix *mix, Objective common, Error *err);

/* How many sentinels they need, before there is a tokenizer to open them with. */
bool objective_sentinels(const Settings *settings, int64_t *count, Error *err);

/* For the objectives that work on words: where the word that begins at row[start] ends. `text` becomes its bytes.
 * White space belongs to the word after it, and an end token is a word by itself. */
int64_t word_end(const Tokenizer *tokenizer, const int32_t *row, int64_t length, int64_t start, Buffer *text);
