/* As many sentinels as a new run's objectives need, or as vocab.sentinels asks for. */
#pragma once

#include "store/model/folder.h"

/* Task.count_sentinels and Task.add_sentinels. */
bool sentinels_count(const Settings *settings, int64_t least, int64_t *count, Error *err);
bool sentinels_extend(StoredModel *stored, const ModelRequest *request, int64_t count, bool is_frozen,
                      Reporter *reporter, Error *err);
