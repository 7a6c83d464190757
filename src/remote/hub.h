/* The Hugging Face hub, and its cache on this machine. */
#pragma once

#include "base/error.h"
#include "base/memory.h"
#include "base/report.h"

/* Whether `name` is spelt like "owner/model" or "model", with an optional "@revision". */
bool hub_is_id(const char *name);

/* Brings a model's config and tokenizer, and its weights if asked, into the cache. Returns the folder that holds them.
 */
char *hub_fetch_model(const char *id, bool with_weights, Reporter *reporter, Error *err);
