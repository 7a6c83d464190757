/* A model folder's generation_config.json. What the model's config does not say too is kept as StoredModel.generation,
 * under transformers' keys, whether or not pawl decodes by it. */
#pragma once

#include "base/json.h"
#include "base/report.h"
#include "models/model.h"
#include "store/atomic/staging.h"

#define GENERATION_CONFIG "generation_config.json"
/* Our own keys: the template of the sources that the model was trained on, the columns of its targets unless they have
 * a usual name, and a classifier's labels. */
#define TEMPLATE_KEY "pawl_template"
#define TARGETS_KEY "pawl_target_columns"
#define LABELS_KEY "pawl_labels"

#define START_KEY "decoder_start_token_id"

/* Gives `config`, which is `stored` once completed, the ids that transformers would generate with: the file's
 * eos_token_id, and a start token if `stored` has none. Like transformers, it ignores a file that it cannot use. */
void generation_config_read_ids(const char *folder, const Json *stored, Json *config, Reporter *reporter);

/* Drops the special ids that the model's config repeats or `overwrite` replaces, and sets its generation_start. */
void generation_config_fit_ids(Json *generation, Model *model, const Json *overwrite);

/* The file's keys other than eos_token_id, or without a usable file the old decoding keys of `config`. Either argument
 * may be NULL. */
Json *generation_config_read(const char *folder, const Json *config);

bool generation_config_write(Staging *staging, const Json *config, const Json *generation, Error *err);

/* Whether this is a decoding setting without which transformers would generate other tokens. */
bool generation_config_matters(const char *key, const Json *value);

/* Removes the keys that hold token ids, for when the vocabulary is renumbered. */
void generation_config_forget_ids(Json *generation);
