/* model/: a copy of the finished checkpoint's model files, or its adapters merged into their base, with a manifest of
 * its own and a model card. It shares no storage with the checkpoint, so either may be edited, moved or deleted without
 * harm to the other. The card is meant to be edited, so it is not among the manifest's verified files. */
#pragma once

#include "store/run/snapshot.h"

typedef struct {
    bool merged;      /* if the run trains adapters */
    bool force;       /* write it again if it is there in the other form */
    const char *base; /* as in ModelRequest */
    char *(*card)(const Checkpoint *checkpoint, bool merged);
} FinalModelOptions;

/* Whether a finished model's manifest is that of the model of `checkpoint`, in either form. */
bool finished_model_matches(const Json *manifest, const Checkpoint *checkpoint);
bool finished_model_is_merged(const Json *manifest);

/* Takes model/ away, if there is one. It is discarded, to be cleared as a leftover, only if it is no more than a copy
 * of `checkpoint`, which may be NULL; otherwise it is set aside. */
bool finished_model_withdraw(Disk *disk, const char *run, const Checkpoint *checkpoint, Reporter *reporter, Error *err);

/* Publishes model/, after withdrawing whatever has that name. */
bool finished_model_write(Disk *disk, const char *run, const Checkpoint *checkpoint, FinalModelOptions options,
                          Reporter *reporter, Error *err);
