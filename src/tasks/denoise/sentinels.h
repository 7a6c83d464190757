/* As many sentinels as a new run's objectives need, or as vocab.sentinels asks for. */
#pragma once

#include "store/model/folder.h"

/* For a vocabulary that is about to be trained: settles vocab.sentinels. */
bool sentinels_choose(Settings *settings, Error *err);

/* For a tokenizer that came with the model: adds those that it lacks, and their rows of the embedding. */
bool sentinels_add(StoredModel *stored, const ModelRequest *request, Settings *settings, Reporter *reporter,
                   Error *err);

/* Task.count_sentinels and Task.add_sentinels. */
bool sentinels_count(const Settings *settings, int64_t least, int64_t *count, Error *err);
bool sentinels_extend(StoredModel *stored, const ModelRequest *request, int64_t count, bool is_frozen,
                      Reporter *reporter, Error *err);
