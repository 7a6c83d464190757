/* The configs of the original TensorFlow code: bert_config.json for the encoder, and tapas_config.json for the rest. */
#pragma once

#include "models/import.h"

/* ImportRules.translate_config. */
bool tapas_translate_config(Json *config, Error *err);

/* Whether a translated config came from a TAPAS's bert_config.json, which says nothing of heads or positions. */
bool tapas_is_encoder_config(const Json *config);

/* Fills in what such a config leaves out, from the tensors and the folder's name, and reports it. */
void tapas_assume_release(const Import *found, Json *config);
