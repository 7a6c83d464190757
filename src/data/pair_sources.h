/* What has to be known of a source before its pairs can be read. */
#pragma once

#include "base/settings.h"
#include "data/source.h"

/* Reads a source of tasks, as a `test` or not, or of questions about tables, and finds whether any other is
 * pre-tokenised. Only the first call does anything. */
bool source_examine(Source *source, const Settings *settings, bool test, Reporter *reporter, Error *err);

/* Refuses a typed key that none of the sources of `splits` would read. */
bool check_keys_are_read(const Settings *settings, const Sources *splits, int count, Error *err);

/* Whether any key was given that only pairs of text read. */
bool words_pairs(const Settings *settings);
