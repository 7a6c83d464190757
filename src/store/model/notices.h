/* What travels with a model's weights: its card (README.md) and its licence files, as {file name: contents}. */
#pragma once

#include "base/json.h"
#include "base/report.h"
#include "store/atomic/staging.h"

#define CARD_NAME "README.md"

/* `folder` may be NULL. A file that cannot be read is left out, with a warning. */
Json *notices_read(const char *folder, Reporter *reporter);
bool notices_write(Staging *staging, const Json *notices, Error *err);

/* The part of the card's metadata that also holds for a model made from this one: the licence and base_model. */
Json *notices_inherited(const Json *notices);

/* For a model whose weights have changed: cuts the card down to that part. */
void notices_derive(Json *notices);

/* Names the hub's model that the weights were taken from as base_model. */
void notices_set_base(Json *notices, const char *hub_id);

/* Adds the licence files and the inherited metadata of `base` that are missing. */
void notices_add_base(Json *notices, const Json *base);
