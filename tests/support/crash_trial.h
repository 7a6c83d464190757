/* Puts a story, a few commands given one after another on one run folder, through every fault that a disk can have.
 *
 * The story is first run unbroken on a FaultyDisk. A crash at any operation is then a prefix of that history, with or
 * without a power cut after it. Each state that results must keep the promises made before it, and the command that was
 * interrupted, given again, must end where the unbroken one did. */
#pragma once

#include "base/report.h"
#include "support/power_cut.h"

typedef struct {
    int commands;
    /* Carries out one, on the run folder `out`. Whenever it tells the user that a step is safe, it calls
     * promise_step(). */
    bool (*give)(int command, const char *out, FaultyDisk *disk, Reporter *reporter, Error *err);
    int recoveries_skipped; /* after each that gets second crashes, for a story whose recoveries are like another's */
} Story;

void promise_step(FaultyDisk *disk, int64_t step);

typedef struct Trial Trial;
Trial *trial_new(Story story);
void trial_free(Trial *trial);
DEFINE_AUTO(Trial, trial_free)

/* Each of these fails the test at the first fault that is not survived, and prints its counts. */

/* A kill, and each possible power cut, after every operation; then the same after every operation of each different
 * recovery from those. */
void trial_crashes(Trial *trial);

/* `error` at every operation in turn, once or until the command ends, and a power cut after that. */
void trial_failures(Trial *trial, int error, bool lasting);

/* Takes each sync out of the history in turn, and demands a power cut that is then not survived. */
void trial_missing_syncs(Trial *trial);
