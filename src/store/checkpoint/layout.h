/* What the names in a run folder mean. Order comes from the step in a name, never from a file's time.
 *
 *     .pawl-run                       empty; made first, to mark the folder as ours, and locked while a pawl runs
 *     config.yaml, data-folders.json, metrics.jsonl, trace.json
 *     pawl-data/                      rows that a program had in memory, and wrote here before it started the run
 *     tensorboard/events.out.tfevents.*
 *     predictions/step-N.jsonl
 *     checkpoints/step-N
 *     checkpoints/step-N.replaced     a checkpoint too, for the moment in which another of its step takes its place
 *     checkpoints/step-N.damaged      set aside; never read or deleted
 *     model, model.damaged, model.old
 *
 * A second folder to be set aside under one name gets "-2" after it, and so on. */
#pragma once

#include "base/disk.h"
#include "base/memory.h"
#include "base/report.h"

#define RUN_MARKER ".pawl-run"
#define RUN_CONFIG "config.yaml"
#define RUN_DATA_FOLDERS "data-folders.json"
#define RUN_DATA "pawl-data"
#define RUN_TRACE "trace.json"
#define RUN_LOG "metrics.jsonl"
#define RUN_EVENTS "tensorboard"
#define RUN_PREDICTIONS "predictions"
#define RUN_CHECKPOINTS "checkpoints"
#define RUN_MODEL "model"
#define BASE_MARKER ".pawl-base-of-adapters" /* in a checkpoint or model/ that must not be deleted */

/* The states are in order of preference. */
typedef enum { ENTRY_CURRENT, ENTRY_REPLACED, ENTRY_SET_ASIDE } EntryState;

typedef struct {
    char *folder;
    int64_t step;
    EntryState state;
} CheckpointEntry;

typedef ARRAY(CheckpointEntry) CheckpointList;
void checkpoint_list_free(CheckpointList *list);
#define AUTO_CHECKPOINT_LIST __attribute__((cleanup(checkpoint_list_free))) CheckpointList

/* By name alone, newest first. */
bool list_checkpoints(const char *run, CheckpointList *list, Error *err);

char *checkpoint_path(const char *run, int64_t step);

/* "PATH.REASON", or the first of "PATH.REASON-2"... that does not exist. */
char *aside_path(const char *path, const char *reason);
/* Renames a file that is about to be replaced, and may hold the user's work, to PATH.old, and says so. */
bool keep_as_old(Disk *disk, const char *path, Reporter *reporter, Error *err);

/* Whether pawl has started a run in `path`. */
bool is_run_folder(const char *path);

/* The run whose checkpoint or model/ is `folder`, or NULL. */
char *run_holding(const char *folder);
