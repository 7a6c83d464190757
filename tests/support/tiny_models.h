/* Every family's smallest preset, and a batch that any of them takes. */
#pragma once

#include "config/settings.h"
#include "data/batch.h"
#include "models/model.h"

enum { TINY_VOCABULARY = 23, TINY_EXAMPLES = 3 };
#define TINY_LIMITS ((ExampleLimits){.source = 37, .target = 6})

Strings tiny_presets(void);
Model *tiny_model_with_dropout(const char *preset);
/* Its examples differ in length. */
Batch tiny_batch(void);

/* Of training, with one key=value. */
Settings *settings_with(const char *word);
