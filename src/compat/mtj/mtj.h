/* mesh-transformer-jax, the trainer of GPT-J. importer.c puts these parts behind an Importer. */
#pragma once

#include "compat/mtj/layout.h"
#include "store/model/importer.h"

/* settings.c: a config file, as settings. */

bool is_mtj_config(const Json *file);

/* The settings that train as `config`, the contents of `path`, does there: {"optim.name": ...}. Removes from `config`
 * the keys that have a meaning here. */
Json *mtj_settings(Json *config, const char *path, Error *err);

/* config.c: the model's keys in that file, to and from transformers'. */

/* `path` names `theirs` in messages. */
Json *mtj_model_config(const Json *theirs, const char *path, Error *err);

/* Shapes do not tell the number of heads, so only the released GPT-J-6B can be recognised by them. */
Json *mtj_infer_config(const Import *found, Error *err);

/* Checks that the config's heads can be divided among the step's shards. */
bool mtj_check_heads(const Import *found, const char *config_path, Error *err);

/* Refuses a model that mesh-transformer-jax could not run on `shards` shards. */
Json *mtj_config_of_model(const Json *config, int64_t shards, MtjShape *shape, Error *err);

/* GPT-2's tokenizer, the only one that its tools use, if the config's vocabulary fits it; otherwise NULL. */
const char *mtj_default_tokenizer(const Json *config);

/* steps.c: a run is step_N folders, and a meta.json that is rewritten after each save,
 *
 *     {"checkpoints": [1, 501], "aux": {"501": {"train_loader": {"used": ["a.tfrecords"], "file_idx": 7}}}}
 *
 * so a step that it does not list may be half written. Slim checkpoints have no meta.json. */

/* Whether `path` is such a run, or one of its steps. */
bool mtj_is_run_or_step(const char *path);

/* `path` itself if it is a step, and otherwise the run's last whole one. Reports those that it skips. */
char *mtj_find_step(const char *path, Reporter *reporter, Error *err);

/* The N of step_N, or -1. */
int64_t mtj_step_number(const char *folder);

/* The step's "train_loader", or NULL if no meta.json tells it. */
Json *mtj_step_loader(const char *folder);

/* merge.c: the shards of a step_N folder as whole tensors, merged as they are read. */

/* Under transformers' names, the embedding first. */
TensorSet *mtj_weights_open(const char *folder, Error *err);

/* Of a full checkpoint, under the names that train/optim/optimizer.h gives Adam's state with summed biases. */
TensorSet *mtj_moments_open(const char *folder, Error *err);

/* split.c: the way back, from a GPT-J to a slim checkpoint. */

/* Adds shard_0/... and a config.json with the model's keys, as mesh-transformer-jax spells them. Refuses a model that
 * it could not run, or that `shards` does not divide. `type` is TYPE_F32 or TYPE_BF16. */
bool mtj_write(Staging *staging, const Json *config, TensorSet *weights, int64_t shards, DType type, Error *err);
