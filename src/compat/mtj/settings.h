/* A config file of mesh-transformer-jax, as settings. */
#pragma once

#include "base/json.h"

bool is_mtj_config(const Json *file);

/* The settings that train as `config`, the contents of `path`, does there: {"optim.name": ...}. Removes from `config`
 * the keys that have a meaning here. */
Json *mtj_settings(Json *config, const char *path, Error *err);
