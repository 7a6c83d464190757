/* A run's log, in its two forms: metrics.jsonl, and the same figures as TensorBoard's events. A resume cuts both back
 * to its checkpoint's mark, so they hold each step once. */
#pragma once

#include "base/report.h"
#include "store/run/events.h"

typedef struct RunLog RunLog;

/* Cuts the log of `run` back to `mark`, which was taken at `step`, to go on from there. Where it has been edited since,
 * so that the mark means nothing, pawl warns: the lines are cut after the last whole one of a step up to `step`, and
 * the events are made again from the lines. The caller syncs the run's folder. */
RunLog *run_log_open(Disk *disk, const char *run, LogMark mark, int64_t step, Reporter *reporter, Error *err);
void run_log_close(RunLog *log);
DEFINE_AUTO(RunLog, run_log_close)

/* Only the cutting, for a run that takes no further step. */
bool run_log_cut_back(Disk *disk, const char *run, LogMark mark, int64_t step, Reporter *reporter, Error *err);

/* These are store/atomic/marked_file.h's, for both forms. */
void run_log_append(RunLog *log, const Json *record);
bool run_log_mark(RunLog *log, LogMark *mark, Error *err);
bool run_log_sync(RunLog *log, Error *err);
void run_log_settle(RunLog *log, LogMark mark, bool synced);
