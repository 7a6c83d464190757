/* Which of the keys for pairs the sources read. */
#pragma once

#include "config/settings.h"
#include "data/sources/source.h"

/* Refuses a typed key that none of the sources of `splits` would read. */
bool check_keys_are_read(const Settings *settings, const Sources *splits, int count, Error *err);

/* Whether any key was given that only pairs of text read. */
bool words_pairs(const Settings *settings);
