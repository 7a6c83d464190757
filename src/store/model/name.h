/* What a user's name for a model, a config or a tokenizer stands for. */
#pragma once

#include "base/error.h"
#include "base/report.h"

typedef enum { SOURCE_FOLDER, SOURCE_PRESET, SOURCE_HUB } ModelSource;

/* What `name` would be taken for. It asks no server. */
ModelSource model_source(const char *name);

/* The folder or file that a name other than a preset's stands for: a run gives its model, and a hub id is fetched. */
char *model_locate(const char *name, bool with_weights, Reporter *reporter, Error *err);
