#include "store/run/retention.h"

#include <math.h>

#include "base/files.h"
#include "base/words.h"

typedef struct {
    const CheckpointEntry *entry;
    bool finished;
    double held_out_loss;
    Score score;
    bool keep;
} Candidate;

typedef struct {
    Disk *disk;
    const char *run;
    int64_t trusted_from;
    Reporter *reporter;
    ARRAY(Candidate) candidates; /* those that look sound, newest first */
    int64_t removed;
} Pruning;

bool set_checkpoint_aside(Disk *disk, const char *run, const CheckpointEntry *entry, Reporter *reporter, Error *err)
{
    AUTO_FREE char *plain = checkpoint_path(run, entry->step);
    AUTO_FREE char *aside = aside_path(plain, "damaged");
    if (!disk_rename(disk, entry->folder, aside, err))
        return false;
    report_note(reporter, "%s is set aside as %s; pawl will not read or delete it", entry->folder, aside);
    return true;
}

/* `*checkpoint` stays NULL for one that is damaged, which is set aside, or that cannot be judged, which is left. */
static bool examine(Pruning *pruning, const CheckpointEntry *entry, CheckLevel level, Checkpoint **checkpoint,
                    Error *err)
{
    Error problem;
    if (checkpoint_read(entry->folder, entry->step, level, checkpoint, &problem) != DAMAGED)
        return true;
    report_warning(pruning->reporter, "the checkpoint %s is damaged: %s", entry->folder, problem.message);
    return set_checkpoint_aside(pruning->disk, pruning->run, entry, pruning->reporter, err);
}

static bool is_wanted_elsewhere(Pruning *pruning, const Checkpoint *checkpoint)
{
    AUTO_FREE char *unlisted = manifest_find_unlisted(checkpoint->folder, checkpoint->manifest);
    if (unlisted && equal(unlisted, BASE_MARKER))
        report_note(pruning->reporter, "%s is kept as the base of adapters, until you delete its " BASE_MARKER,
                    checkpoint->folder);
    else if (unlisted)
        report_warning(pruning->reporter, "%s is not pruned, because it holds %s, which pawl did not write",
                       checkpoint->folder, unlisted);
    return unlisted != NULL;
}

static bool discard(Pruning *pruning, const CheckpointEntry *entry, Error *err)
{
    if (is_link(entry->folder)) /* the user has moved it elsewhere */
        return true;
    CheckLevel most = entry->step < pruning->trusted_from ? CHECK_CONTENTS : CHECK_SIZES;
    for (CheckLevel level = CHECK_SIZES; level <= most; level++) {
        AUTO(Checkpoint) *checkpoint = NULL;
        if (!examine(pruning, entry, level, &checkpoint, err))
            return false;
        if (!checkpoint || is_wanted_elsewhere(pruning, checkpoint))
            return true;
    }
    if (!staging_discard(pruning->disk, entry->folder, err))
        return false;
    pruning->removed++;
    return true;
}

/* Gives its name back to a checkpoint whose replacement never arrived. */
static bool reinstate(Pruning *pruning, CheckpointEntry *entry, Error *err)
{
    AUTO_FREE char *plain = checkpoint_path(pruning->run, entry->step);
    if (entry->state == ENTRY_CURRENT || path_exists(plain))
        return true;
    if (!disk_rename(pruning->disk, entry->folder, plain, err))
        return false;
    free(entry->folder);
    entry->folder = TAKE(plain);
    return true;
}

static bool consider(Pruning *pruning, CheckpointEntry *entry, Error *err)
{
    int64_t count = pruning->candidates.count;
    if (count > 0 && pruning->candidates.items[count - 1].entry->step == entry->step)
        return discard(pruning, entry, err);
    AUTO(Checkpoint) *checkpoint = NULL;
    if (!examine(pruning, entry, CHECK_SIZES, &checkpoint, err))
        return false;
    if (!checkpoint)
        return true;
    ARRAY_PUSH(&pruning->candidates,
               {entry, checkpoint->finished, checkpoint->held_out_loss, .score = checkpoint->score});
    return reinstate(pruning, entry, err);
}

static void choose(Candidate *candidates, int64_t count, Retention retention)
{
    Candidate *lowest = NULL, *best = NULL;
    for (int64_t i = count - 1; i >= 0; i--) {
        Candidate *candidate = &candidates[i];
        bool milestone = retention.keep_every > 0 && candidate->entry->step % retention.keep_every == 0;
        bool in_use =
            candidate->entry->step >= retention.first_in_use && candidate->entry->step <= retention.last_in_use;
        candidate->keep = i < max64(retention.keep_last, 1) || in_use || milestone || candidate->finished;
        if (isfinite(candidate->held_out_loss) && (!lowest || candidate->held_out_loss <= lowest->held_out_loss))
            lowest = candidate;
        if (score_replaces(&candidate->score, best ? &best->score : &(Score){0}))
            best = candidate;
        if (best && retention.keep_best_score && (candidate->finished || i == 0))
            best->keep = true;
    }
    if (lowest && retention.keep_lowest_loss)
        lowest->keep = true;
}

static bool prune(Pruning *pruning, Retention retention, Error *err)
{
    AUTO_CHECKPOINT_LIST list = {0};
    if (!list_checkpoints(pruning->run, &list, err))
        return false;
    for (int64_t i = 0; i < list.count; i++)
        if (list.items[i].state != ENTRY_SET_ASIDE && !consider(pruning, &list.items[i], err))
            return false;
    choose(pruning->candidates.items, pruning->candidates.count, retention);
    for (int64_t i = 0; i < pruning->candidates.count; i++)
        if (!pruning->candidates.items[i].keep && !discard(pruning, pruning->candidates.items[i].entry, err))
            return false;

    AUTO_FREE char *parent = path_join(pruning->run, RUN_CHECKPOINTS);
    return !staging_has_leftovers(parent) ||
           (disk_sync_folder(pruning->disk, parent, err) && staging_clear_leftovers(pruning->disk, parent, err));
}

Pruned prune_checkpoints(Disk *disk, const char *run, Retention retention, int64_t trusted_from, Reporter *reporter)
{
    Pruning pruning = {.disk = disk, .run = run, .trusted_from = trusted_from, .reporter = reporter};
    Error problem;
    if (!prune(&pruning, retention, &problem))
        report_warning(reporter, "older checkpoints stay for now: %s", problem.message);
    free(pruning.candidates.items);
    return (Pruned){pruning.removed, pruning.candidates.count - pruning.removed};
}
