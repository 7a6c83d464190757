/* What rank 0 trains on and writes to. It borrows from the resolved run, and changes only the progress and the streams'
 * positions. */
#pragma once

#include "eval/scorer.h"
#include "store/run/folder.h"
#include "train/load.h"
#include "train/progress.h"
#include "train/resume.h"
#include "train/train.h"

typedef struct {
    RunConfig *settings;
    const TrainHooks *hooks;
    Reporter *reporter;
    double started_at;
    RunFolder *folder; /* NULL for a profile, and for the step API without an `out` */
    const Resume *resume;
    const StoredModel *stored;
    RunData data; /* the step API has none */
    RunProgress *progress;

    /* Set by allocate_run(). */
    Scorer scorer;
    Batch batch; /* of the next step, if it has been read */
} TrainJob;

static inline void job_release(TrainJob *job)
{
    batch_free(&job->batch);
}
#define AUTO_JOB __attribute__((cleanup(job_release))) TrainJob
