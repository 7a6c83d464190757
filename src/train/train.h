/* Starts or continues the run in `out`. */
#pragma once

#include <signal.h>

#include "base/disk.h"
#include "config/settings.h"
#include "dist/mesh.h"
#include "store/run/finished_model.h"

/* Any member may be NULL. */
typedef struct TrainHooks TrainHooks;
struct TrainHooks {
    Disk *disk; /* the real one if NULL */
    Reporter *reporter;
    Mesh *mesh; /* this process is its rank 0, and the others are in spmd_main(); NULL to train alone */
    /* Once this is not 0, the step in flight is dropped, the last finished one is saved, and train() returns. */
    const volatile sig_atomic_t *signal;
    /* From here on there may be work to lose, and `signal` is heeded promptly. */
    void (*started)(const TrainHooks *self);
    /* A line of the log: as metrics.jsonl has it, and as nanoT5 prints it. */
    void (*log)(const TrainHooks *self, const Json *record, const char *line);
    /* Every record, also those that get no line. */
    void (*record)(const TrainHooks *self, const Json *record);
};

static inline Disk *hooks_disk(const TrainHooks *hooks)
{
    return hooks->disk ? hooks->disk : disk_system();
}

typedef struct {
    bool complete;
    int signal; /* that stopped it, or 0 */
    int64_t step;
    FinishedModel model; /* if it is complete */
} TrainOutcome;

/* Resolves `settings` in place, so that the caller can read `out` and the other defaults afterwards. */
bool train(Settings *settings, const TrainHooks *hooks, TrainOutcome *outcome, Error *err);

/* As `pawl train --json` ends. */
Json *train_outcome_json(const Settings *settings, const TrainOutcome *outcome);

/* How far the run in a folder has come, by its manifests alone. It may be live. */
TrainOutcome train_outcome_of(const char *run);
