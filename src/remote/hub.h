/* The Hugging Face hub, and its cache on this machine. */
#pragma once

#include "base/error.h"
#include "base/memory.h"
#include "base/report.h"

/* Whether `name` looks like "owner/model" or "model", with an optional "@revision". */
bool hub_is_id(const char *name);

/* Like snapshot_download(), for the config, the tokenizer and optionally the weights. Returns their folder.
 */
char *hub_fetch_model(const char *id, bool with_weights, Reporter *reporter, Error *err);
