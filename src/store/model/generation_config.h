/* A model folder's generation_config.json. Its special ids are kept in the model's config. The rest is kept as
 * StoredModel.generation, under transformers' keys, whether or not pawl decodes by them. */
#pragma once

#include "base/json.h"
#include "base/report.h"
#include "store/atomic/staging.h"

#define GENERATION_CONFIG "generation_config.json"
/* Our own key: the template of the sources that the model was trained on. */
#define TEMPLATE_KEY "pawl_template"

/* Replaces eos_token_id in `config` with the file's, as transformers does when it generates. Like transformers, it
 * ignores a file that it cannot use. */
void generation_config_read_eos(const char *folder, Json *config, Reporter *reporter);

/* The file's keys other than the special ids, or without a usable file the old decoding keys of `config`. Either
 * argument may be NULL. */
Json *generation_config_read(const char *folder, const Json *config);

bool generation_config_write(Staging *staging, const Json *config, const Json *generation, Error *err);

/* Whether transformers would generate other tokens without this member. */
bool generation_config_matters(const char *key, const Json *value);

/* Removes the keys that hold token ids, for when the vocabulary is renumbered. */
void generation_config_forget_ids(Json *generation);
