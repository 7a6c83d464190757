/* A model folder's generation_config.json. Its end ids are a fact about the model, and are used; the rest is its
 * makers' taste in decoding, for which the generate.* keys stand. */
#pragma once

#include "base/json.h"
#include "base/report.h"

#define GENERATION_CONFIG "generation_config.json"

/* Puts the file's end ids, if there are any, in the place of those in `config`, as transformers does when it generates.
 * Like transformers, it passes over a file that it cannot use. */
void generation_config_take_ends(const char *folder, Json *config, Reporter *reporter);

/* Names the keys with which transformers would decode in another way. */
void generation_config_note_unused(const char *folder, Reporter *reporter);
