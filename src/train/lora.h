/* The lora.* settings. A new run on a whole model gets new adapters, and one on a folder of adapters trains those. */
#pragma once

#include "store/model/folder.h"

/* Leaves the model as it is if it has no adapters and the settings ask for none. With `shape_only` the model need have
 * no weights, and new adapters get no values. */
bool lora_attach(const Settings *settings, StoredModel *stored, bool shape_only, Error *err);
