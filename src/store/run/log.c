#include "store/run/log.h"

#include "base/files.h"
#include "base/json.h"
#include "base/machine.h"
#include "store/checkpoint/layout.h"

/* TensorBoard looks only every few seconds, so quick steps share a write. */
static const double SECONDS_BETWEEN_WRITES = 1;

struct RunLog {
    MarkedFile *lines, *events;
    int64_t event_file;
    Buffer new_events;
    double events_written_at;
};

static void write_events(RunLog *log)
{
    marked_file_append(log->events, log->new_events.items, log->new_events.count);
    log->new_events.count = 0;
    log->events_written_at = machine_seconds();
}

/* Where the last whole line of a step up to `step` ends. */
static int64_t end_of_step(const char *path, int64_t step)
{
    AUTO_JSON_LINES lines = json_lines_open(path);
    int64_t end = 0;
    while (json_lines_next(&lines))
        if (json_as_integer(json_get(json_lines_parse(&lines), "step"), INT64_MAX) <= step)
            end = lines.offset;
    return end;
}

static MarkedFile *open_lines(Disk *disk, const char *run, FileMark mark, int64_t step, Reporter *reporter, Error *err)
{
    AUTO_FREE char *path = path_join(run, RUN_LOG);
    if (file_mark_is_valid(path, mark))
        return marked_file_open(disk, path, mark.bytes, err);
    report_warning(reporter, "%s is not as it was at step %" PRId64 "; its lines up to that step are kept", path, step);
    return marked_file_open(disk, path, end_of_step(path, step), err);
}

static void replay_lines(const char *run, Buffer *events)
{
    AUTO_FREE char *path = path_join(run, RUN_LOG);
    AUTO_JSON_LINES lines = json_lines_open(path);
    while (json_lines_next(&lines))
        events_of_record(events, json_lines_parse(&lines));
}

RunLog *run_log_open(Disk *disk, const char *run, LogMark mark, int64_t step, Reporter *reporter, Error *err)
{
    AUTO(RunLog) *log = NEW(RunLog);
    bool keeps_events = event_mark_is_valid(run, mark.events);
    if (!keeps_events && mark.events.file > 0)
        report_warning(reporter,
                       "%s/" RUN_EVENTS " is not as it was at step %" PRId64 "; it is written again from " RUN_LOG, run,
                       step);
    log->events = events_begin(disk, run, keeps_events ? mark.events : (EventMark){0}, step, &log->event_file, err);
    log->lines = log->events ? open_lines(disk, run, mark.lines, step, reporter, err) : NULL;
    if (!log->lines)
        return NULL;
    log->events_written_at = machine_seconds();
    events_opening(&log->new_events, keeps_events ? step + 1 : 0);
    if (!keeps_events)
        replay_lines(run, &log->new_events);
    return TAKE(log);
}

bool run_log_truncate(Disk *disk, const char *run, LogMark mark, int64_t step, Reporter *reporter, Error *err)
{
    if (event_mark_is_valid(run, mark.events) && !events_truncate(disk, run, mark.events, err))
        return false;
    if (!folder_has(run, RUN_LOG))
        return true;
    AUTO(MarkedFile) *lines = open_lines(disk, run, mark.lines, step, reporter, err);
    return lines != NULL;
}

void run_log_close(RunLog *log)
{
    if (log->new_events.count > 0)
        write_events(log);
    RELEASE(marked_file_close, log->lines);
    RELEASE(marked_file_close, log->events);
    free(log->new_events.items);
    free(log);
}

void run_log_append(RunLog *log, const Json *record)
{
    AUTO_FREE char *text = json_line(record);
    AUTO_FREE Buffer line = {0};
    buffer_printf(&line, "%s\n", text);
    marked_file_append(log->lines, line.items, line.count);
    events_of_record(&log->new_events, record);
    if (machine_seconds() - log->events_written_at >= SECONDS_BETWEEN_WRITES)
        write_events(log);
}

bool run_log_mark(RunLog *log, LogMark *mark, Error *err)
{
    write_events(log);
    mark->events.file = log->event_file;
    return marked_file_mark(log->lines, &mark->lines, err) && marked_file_mark(log->events, &mark->events.place, err);
}

bool run_log_sync(RunLog *log, Error *err)
{
    return marked_file_sync(log->lines, err) && marked_file_sync(log->events, err);
}

void run_log_after_sync(RunLog *log, LogMark mark, bool synced)
{
    marked_file_after_sync(log->lines, mark.lines, synced);
    marked_file_after_sync(log->events, mark.events.place, synced);
}
