/* model/: a copy of the finished checkpoint's transformers files, with a manifest of its own. It shares no storage with
 * the checkpoint, so either may be edited, moved or deleted without harm to the other. */
#pragma once

#include "store/checkpoint.h"

/* Verifies every file. `*manifest` is NULL unless it is SOUND. */
Soundness finished_model_read(const char *folder, Json **manifest, Error *err);

/* Whether a finished model's manifest lists exactly the model of `checkpoint`. */
bool finished_model_matches(const Json *manifest, const Checkpoint *checkpoint);

/* Takes model/ away, if there is one. It is discarded, to be cleared as a leftover, only if it is no more than a copy
 * of `checkpoint`, which may be NULL; otherwise it is set aside. */
bool finished_model_withdraw(Disk *disk, const char *run, const Checkpoint *checkpoint, Reporter *reporter, Error *err);

/* Publishes model/, after withdrawing whatever has that name. */
bool finished_model_write(Disk *disk, const char *run, const Checkpoint *checkpoint, Reporter *reporter, Error *err);
