/* The Hugging Face hub, and its cache on this machine. */
#pragma once

#include "base/error.h"
#include "base/memory.h"
#include "base/report.h"

/* Whether `name` looks like "owner/model" or "model", with an optional "@revision". */
bool hub_is_id(const char *name);

/* Whether a file of this name is a model's card or licence: README.md, LICENSE, NOTICE.txt... */
bool hub_is_notice(const char *name);

/* May refuse the model `id` by the config in `folder`, before its weights are downloaded. */
typedef bool HubCheck(const char *id, const char *folder, Error *err);

/* Like snapshot_download(), for the config, the tokenizer and optionally the weights with their notices. Returns their
 * folder. `check` may be NULL. */
char *hub_fetch_model(const char *id, bool with_weights, HubCheck *check, Reporter *reporter, Error *err);
