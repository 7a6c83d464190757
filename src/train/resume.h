/* What a run continues from. An `out` that holds a checkpoint is continued in place, and its recipe is fixed.
 * `resume_from` continues another run in a new folder, and the recipe may change. Anything else starts at step 0. */
#pragma once

#include "compat/foreign_run.h"
#include "store/run/folder.h"
#include "train/progress.h"

/* At most one pointer is set, and none for a run that starts at step 0. */
typedef struct {
    Checkpoint *latest;  /* the newest in `out` */
    Checkpoint *parent;  /* resume_from, if pawl wrote it */
    ForeignRun *foreign; /* resume_from, if another trainer did; it is opened after the model */
    bool has_edits;      /* out/config.yaml differs from `latest`, and is obeyed */
} Resume;

/* Locks `out` and finds the checkpoint to continue. Refuses settings that contradict it. */
bool resume_open(const Settings *settings, bool step_api, Disk *disk, Mesh *mesh, RunFolder **folder, Resume *resume,
                 Reporter *reporter, Error *err);
/* Once the settings are complete: follows an edit of checkpoint.mirror in config.yaml. */
bool resume_use_mirror(const Settings *settings, RunFolder *folder, Error *err);
/* As resume_open() without the lock, for a plan or a profile of a run that may be live. */
bool resume_peek(const Settings *settings, Resume *resume, Reporter *reporter, Error *err);

/* The checkpoint of pawl's that the run continues, or NULL. */
static inline const Checkpoint *resume_checkpoint(const Resume *resume)
{
    return resume->latest ? resume->latest : resume->parent;
}

static inline bool is_new_run(const Settings *settings, const Resume *resume)
{
    return !resume->latest && !settings->resume_from;
}

/* The saved settings that carry over from resume_checkpoint(), which must not be NULL. */
Json *resume_settings(const Settings *settings, const Resume *resume);
RunProgress resume_progress(const Resume *resume);

/* Whether the user has changed a key of the recipe that `parent` was trained with. */
bool recipe_departs_from(const Settings *settings, const Checkpoint *parent);
/* Ends the refusal of a changed recipe with the two ways to make the change. */
void recipe_offer_new_run(const Settings *settings, Error *err);

/* data_paths.c: gives each data key that was inherited from `checkpoint` its settings_folder(). */
void data_paths_locate(Settings *settings, const Checkpoint *checkpoint);

/* What the run folder should remember: see data_folders_text(). */
Json *data_paths_folders(const Settings *settings);
