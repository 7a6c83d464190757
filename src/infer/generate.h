/* Greedy decoding of a batch of prompts, with a key and value cache. */
#pragma once

#include "data/batch.h"
#include "infer/resident.h"

/* Appends to outputs[e] what follows the source of example e: without the start token, and with the end token if one
 * was made. */
bool generate_greedy(const ResidentModel *resident, const Batch *prompts, int max_new_tokens, Ids *outputs, Error *err);
