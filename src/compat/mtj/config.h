/* The model's keys in a config of mesh-transformer-jax, to and from transformers'. compat/mtj/settings.h has the rest.
 */
#pragma once

#include "base/json.h"
#include "base/report.h"
#include "compat/mtj/layout.h"

#define MTJ_TOKENIZER "openai-community/gpt2"

/* `path` names `theirs` in messages. */
Json *mtj_model_config(const Json *theirs, const char *path, Error *err);

/* Only the released GPT-J-6B is known by its shapes: they do not tell the heads. `path` names the `weights`. */
Json *mtj_inferred_config(const TensorSet *weights, const char *path, Reporter *reporter, Error *err);

/* All that a step's arrays can tell of the heads in transformers' `config`: each shard has whole ones. */
bool mtj_check_heads(const Json *config, const char *origin, const char *folder, Error *err);

/* Refuses a model that mesh-transformer-jax could not run on `shards` shards. */
Json *mtj_config_of_model(const Json *config, int64_t shards, MtjShape *shape, Error *err);

/* Whether transformers' `config` has GPT-2's vocabulary, padded or not, which is all that its tools make data with. */
bool mtj_uses_gpt2_tokenizer(const Json *config);
