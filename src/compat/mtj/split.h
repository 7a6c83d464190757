/* The way back: a GPT-J as a slim checkpoint of mesh-transformer-jax. */
#pragma once

#include "base/json.h"
#include "formats/tensors/tensors.h"
#include "store/atomic/staging.h"

/* Adds shard_0/... and a config.json with the model's keys, as mesh-transformer-jax spells them. Refuses a model that
 * it could not run, or that `shards` does not divide. `type` is TYPE_F32 or TYPE_BF16. */
bool mtj_write(Staging *staging, const Json *config, TensorSet *weights, int64_t shards, DType type, Error *err);
