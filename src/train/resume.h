/* Which run this is. An `out` that holds a checkpoint is continued, and its recipe is fixed; resume_from continues
 * another run under a recipe that may change; anything else starts at step 0. */
#pragma once

#include "compat/foreign_run.h"
#include "store/checkpoint/checkpoint.h"

/* At most one member is set, and none for a run that starts at step 0. */
typedef struct {
    Checkpoint *latest;  /* the newest in `out` */
    Checkpoint *parent;  /* resume_from, if pawl wrote it */
    ForeignRun *foreign; /* resume_from, if another trainer did */
} Resume;

/* The checkpoint of pawl's that the run continues, or NULL. */
static inline const Checkpoint *resume_checkpoint(const Resume *resume)
{
    return resume->latest ? resume->latest : resume->parent;
}

/* Under resume_from: whether a key of the recipe was changed. */
bool recipe_departs_from(const Settings *settings, const Checkpoint *parent);
