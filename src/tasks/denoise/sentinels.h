/* As many sentinels as a new run's objectives need, or as vocab.sentinels asks for. */
#pragma once

#include "store/model/folder.h"

/* For a vocabulary that is about to be trained: settles vocab.sentinels. */
bool sentinels_choose(Settings *settings, Error *err);

/* For a tokenizer that came with the model: adds those that it lacks, and their rows of the embedding. */
bool sentinels_add(StoredModel *stored, const ModelRequest *request, Settings *settings, Reporter *reporter,
                   Error *err);
