/* A run's log, in its two forms: metrics.jsonl, and the same figures as TensorBoard's events. Resuming truncates both
 * to the checkpoint's mark, so they hold each step once. */
#pragma once

#include "base/report.h"
#include "store/run/events.h"

typedef struct RunLog RunLog;

/* Truncates the log of `run` to `mark`, which was taken at `step`, and opens it for appending. If the log has been
 * edited since, pawl warns, keeps the whole lines up to `step`, and rebuilds the events from them. The caller syncs the
 * run's folder. */
RunLog *run_log_open(Disk *disk, const char *run, LogMark mark, int64_t step, Reporter *reporter, Error *err);
void run_log_close(RunLog *log);
DEFINE_AUTO(RunLog, run_log_close)

/* Only the truncation, for a run that takes no further step. */
bool run_log_truncate(Disk *disk, const char *run, LogMark mark, int64_t step, Reporter *reporter, Error *err);

/* These are store/atomic/marked_file.h's, for both forms. */
void run_log_append(RunLog *log, const Json *record);
bool run_log_mark(RunLog *log, LogMark *mark, Error *err);
bool run_log_sync(RunLog *log, Error *err);
void run_log_after_sync(RunLog *log, LogMark mark, bool synced);
