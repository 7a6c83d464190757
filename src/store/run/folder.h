/* The folder `out`: its lock, its log, its checkpoints and its finished model. */
#pragma once

#include "store/run/finished_model.h"
#include "store/run/log.h"
#include "store/run/retention.h"
#include "store/run/shard_writer.h"

typedef struct RunFolder RunFolder;

/* Locks `path` if it exists, and creates nothing. Refuses a folder that a live pawl holds, or one with someone else's
 * files. `*newest` becomes the newest sound checkpoint, or NULL if the run has never had one; damaged ones that are
 * newer are named now, and set aside by run_folder_start() or run_folder_finish(), so that a refused command changes
 * nothing. A run that had checkpoints and has no sound one is refused, every time. `reporter` must outlive the run.
 * `mesh` is as for checkpoint_newest(). */
RunFolder *run_folder_open(const char *path, Disk *disk, Mesh *mesh, Checkpoint **newest, Reporter *reporter,
                           Error *err);

/* Keeps a copy of the run at the bucket `address` from now on, or none if that is NULL. If the bucket is ahead, the run
 * is restored from it and `*newest` is replaced, or it is refused if `newest` is NULL. */
bool run_folder_use_mirror(RunFolder *run, const char *address, Mesh *mesh, Checkpoint **newest, Error *err);

/* After the last save: returns once the bucket, if there is one, has all of the run. */
bool run_folder_flush_mirror(RunFolder *run, Error *err);

/* Waits for a save or an upload in the background. */
void run_folder_close(RunFolder *run);
DEFINE_AUTO(RunFolder, run_folder_close)

/* Its name now: it may be renamed while the run goes on. */
char *run_folder_path(const RunFolder *run);

typedef struct {
    int64_t step; /* the newest checkpoint's, or 0 */
    const char *config_yaml;
    Retention retention;
    int64_t checkpoint_bytes, model_bytes; /* for the check of free space */
    const Json *data_folders;              /* see data_folders_text(); may be NULL */
    bool may_have_diverged;                /* as in the Snapshot of `step` */
} RunStart;

/* Readies the folder for step `step` + 1, once nothing more can be refused: checks for space, creates and locks it,
 * tries a save's operations, clears what a crash left half made, withdraws model/, writes config.yaml and
 * data-folders.json, and truncates the log to the checkpoint's step. */
bool run_folder_start(RunFolder *run, const RunStart *start, Error *err);

/* Appends to metrics.jsonl and to the events. A line that cannot be written now is kept for later; every line is on
 * disk before a checkpoint that follows it is published. */
void run_folder_log(RunFolder *run, const Json *line);

/* Writes predictions/step-N.jsonl. Like the log's lines, it goes if the run is continued from an earlier step. */
bool run_folder_keep_predictions(RunFolder *run, int64_t step, const Buffer *lines, Error *err);

/* A save takes two calls, between which the ranks may write their shards into the folder that the first returns. No
 * earlier save may still be under way. A save of the newest checkpoint's own step takes its place. */
const Staging *run_folder_begin_save(RunFolder *run, const Snapshot *snapshot, Error *err);

/* Completes the files, publishes them and prunes. The tensors are those of `shards`, or if that is NULL are streamed
 * from the snapshot, which must then still be valid, and never `in_background`. run_folder_poll() has the result. */
void run_folder_commit(RunFolder *run, ShardWriter *shards, bool in_background);

typedef enum { SAVE_NONE, SAVE_UNDER_WAY, SAVE_DONE, SAVE_FAILED } SaveStatus;

/* The status of the commit, after waiting for it if asked. DONE and FAILED, which sets `err`, are returned
 * once. */
SaveStatus run_folder_poll(RunFolder *run, bool wait, Error *err);

/* After a failed save: follows a folder that was renamed, or prunes a redundant checkpoint from a full disk. Returns
 * whether it did, so that another try is worth while. */
bool run_folder_remedy(RunFolder *run, const Error *failure);

/* Writes model/ for a run whose newest checkpoint is its last, and completes any tidying that a crash cut short. If all
 * is already in order it changes no byte. It needs no run_folder_start(). */
bool run_folder_finish(RunFolder *run, Retention retention, FinalModelOptions options, Error *err);
