/* How adapters name their base, find it again, and keep it from being pruned.
 *
 * Their config may be published, so a local base is named by a relative path. It starts from the working folder in
 * which the base was named, as PEFT expects, and the run's data-folders.json remembers that folder. */
#pragma once

#include "base/report.h"
#include "store/model/stored_model.h"

const char *adapter_base_name(const AdapterInfo *info);

/* Records `base`, which was opened as `name`. */
void adapter_name_base(AdapterInfo *info, const char *name, const StoredModel *base);

/* The name by which to open the base of the adapters in `folder`. */
char *adapter_locate_base(const char *folder, AdapterInfo *info, Error *err);

/* Before training: marks a base that belongs to a run, so that it is never pruned, and adds the folder that its name
 * starts from to `data_folders` (see data_folders_text()). */
bool adapter_keep_base(const AdapterInfo *info, Json *data_folders, Reporter *reporter, Error *err);
