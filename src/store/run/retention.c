#include "store/run/retention.h"

#include <math.h>

#include "base/files.h"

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

static bool discard(Pruning *pruning, const CheckpointEntry *entry, Error *err)
{
    if (is_link(entry->folder)) /* the user has moved it elsewhere */
        return true;
    AUTO(Checkpoint) *checkpoint = NULL;
    if (!examine(pruning, entry, CHECK_SIZES, &checkpoint, err))
        return false;
    AUTO_FREE char *unlisted = checkpoint ? manifest_find_unlisted(entry->folder, checkpoint->manifest) : NULL;
    if (unlisted) {
        report_warning(pruning->reporter, "%s is not pruned, because it holds %s, which pawl did not write",
                       entry->folder, unlisted);
        return true;
    }
    if (checkpoint && entry->step < pruning->trusted_from) {
        checkpoint_free(TAKE(checkpoint));
        if (!examine(pruning, entry, CHECK_CONTENTS, &checkpoint, err))
            return false;
    }
    return !checkpoint || staging_discard(pruning->disk, entry->folder, err);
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
        candidate->keep = i < max64(retention.keep_last, 1) || milestone || candidate->finished;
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

void prune_checkpoints(Disk *disk, const char *run, Retention retention, int64_t trusted_from, Reporter *reporter)
{
    Pruning pruning = {.disk = disk, .run = run, .trusted_from = trusted_from, .reporter = reporter};
    Error problem;
    if (!prune(&pruning, retention, &problem))
        report_warning(reporter, "older checkpoints stay for now: %s", problem.message);
    free(pruning.candidates.items);
}
