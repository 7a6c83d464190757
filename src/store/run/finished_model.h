/* model/: a copy of one checkpoint's model files, or its adapters merged into their base, with a manifest of its own
 * and a model card. It shares no storage with the checkpoint, so either may be edited, moved or deleted without harm to
 * the other. The card is meant to be edited, so it is not among the manifest's verified files. */
#pragma once

#include "store/run/snapshot.h"

typedef struct {
    bool best;   /* from the checkpoint with the best score, and not from the last */
    bool merged; /* if the run trains adapters */
    /* The user has asked for these, so a model/ that was made the other way is written again. */
    bool force_best, force_merged;
    const char *base; /* as in ModelRequest */
    char *(*card)(const Checkpoint *checkpoint, const Checkpoint *last, bool merged);
} FinalModelOptions;

/* Whether a finished model's manifest is that of the run that ended with `last`, and is what `options` force. */
bool finished_model_is_current(const Json *manifest, const Checkpoint *last, FinalModelOptions options);

/* Takes model/ away, if there is one. It is discarded, to be cleared as a leftover, only if it is no more than a copy
 * of a sound checkpoint; otherwise it is set aside. */
bool finished_model_withdraw(Disk *disk, const char *run, Reporter *reporter, Error *err);

/* Publishes model/ for the run that ended with `last`, after withdrawing whatever has that name. */
bool finished_model_write(Disk *disk, const char *run, const Checkpoint *last, FinalModelOptions options,
                          Reporter *reporter, Error *err);

typedef struct {
    int64_t step; /* of its weights; 0 if the run has no model/ */
    Score score;
} FinishedModel;
FinishedModel finished_model_of(const char *run);
