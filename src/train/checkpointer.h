/* When a run is saved, and what happens when a save fails. */
#pragma once

#include "train/run.h"

typedef struct {
    Run *run;
    bool wanted;          /* a save is due, and waits for a step that was not skipped */
    double held_out_loss; /* of the current step, or NaN */
    double last_save_at;
    int64_t saved_step; /* the newest that is on disk; -1 if none */
    int64_t step_under_way;
    int64_t retry_step, retry_wait; /* in steps; the wait doubles with each failure */
} Checkpointer;

Checkpointer checkpointer_new(Run *run);

bool checkpointer_clock_due(const Checkpointer *checkpointer);

/* Between steps: starts a save if one is due. One that fails is reported and tried again later. */
void checkpointer_tend(Checkpointer *checkpointer);

/* Before the run ends for any reason: returns once the current step is on disk. Without `rewrite`, a checkpoint that is
 * already there will do. */
bool checkpointer_save_now(Checkpointer *checkpointer, bool rewrite, Error *err);

/* Waits for a save in the background. */
void checkpointer_settle(Checkpointer *checkpointer);
