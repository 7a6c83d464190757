/* Which checkpoints a run keeps, and the removal of the others. */
#pragma once

#include "store/checkpoint/checkpoint.h"

typedef struct {
    int64_t keep_last, keep_every; /* keep_every 0: no milestones */
    bool keep_lowest_loss, keep_best_score;
    int64_t first_in_use, last_in_use; /* these steps stay for now */
} Retention;

typedef struct {
    int64_t removed, kept;
} Pruned;

/* Removes what `retention` does not keep. The newest checkpoint must be sound and synced. It always stays, as does each
 * that finished a run or became its model, that is the base of adapters, or that holds a file of the user's; one found
 * damaged is set aside. Those before the step `trusted_from` have not been written or verified by this process, and are
 * read in full before they go.
 *
 * A failure is only reported: it costs space, and the next call tries again. */
Pruned prune_checkpoints(Disk *disk, const char *run, Retention retention, int64_t trusted_from, Reporter *reporter);

bool set_checkpoint_aside(Disk *disk, const char *run, const CheckpointEntry *entry, Reporter *reporter, Error *err);
