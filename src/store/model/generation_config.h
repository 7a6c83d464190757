/* A model folder's generation_config.json. pawl uses its eos_token_id. The generate.* settings replace the rest. */
#pragma once

#include "base/json.h"
#include "base/report.h"

#define GENERATION_CONFIG "generation_config.json"

/* Replaces eos_token_id in `config` with the file's, as transformers does when it generates. Like transformers, it
 * ignores a file that it cannot use. */
void generation_config_read_eos(const char *folder, Json *config, Reporter *reporter);

/* Names the keys with which transformers would decode in another way. */
void generation_config_note_unused(const char *folder, Reporter *reporter);
