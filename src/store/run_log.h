/* metrics.jsonl, kept in step with the checkpoints.
 *
 * Lines are written at once, for those who watch, but synced only before a checkpoint, which records how long the log
 * was then. A resume cuts it back to that length, so it holds each step once and is never read through. */
#pragma once

#include "base/disk.h"
#include "base/json.h"
#include "base/report.h"

/* A place in the log, and a checksum of the bytes just before it, to tell whether it is still the same log. */
typedef struct {
    int64_t bytes;
    uint64_t tail;
} LogMark;

typedef struct RunLog RunLog;

/* Opens or creates the log and cuts it back to `mark`. A log that has been edited since, so that the mark means
 * nothing, is cut after its last whole line of a step up to `step`, with a warning. */
RunLog *run_log_open(Disk *disk, const char *path, LogMark mark, int64_t step, Reporter *reporter, Error *err);
void run_log_close(RunLog *log);
DEFINE_AUTO(RunLog, run_log_close)

/* What cannot be written now is kept, and tried again with the next line. */
void run_log_append(RunLog *log, const Json *line);

/* Writes what is still kept, and gives the place of the end. */
bool run_log_mark(RunLog *log, LogMark *mark, Error *err);

/* The only call that another thread may make. */
bool run_log_sync(RunLog *log, Error *err);

/* Tells the log whether the sync that followed `mark` succeeded. If not, the lines since the last are written again. */
void run_log_settle(RunLog *log, LogMark mark, bool synced);
