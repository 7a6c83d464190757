#include "store/run_log.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/files.h"

enum { TAIL_BYTES = 256 };

struct RunLog {
    DiskFile *file;
    int64_t synced;  /* bytes of the file */
    Buffer pending;  /* what follows them, kept because a failed sync loses it */
    int64_t written; /* bytes of `pending` */
};

/* 0 if the file is too short. */
static uint64_t tail_checksum(const char *path, int64_t end)
{
    AUTO_CLOSE int file = open(path, O_RDONLY | O_CLOEXEC);
    char tail[TAIL_BYTES];
    int64_t count = min64(end, TAIL_BYTES);
    return count > 0 && read_at(file, path, end - count, tail, count, &(Error){0}) ? checksum_of(tail, count) : 0;
}

DEFINE_AUTO(FILE, fclose)

/* Where the last whole line of a step up to `step` ends. */
static int64_t end_of_step(const char *path, int64_t step)
{
    AUTO(FILE) *file = fopen(path, "rbe");
    AUTO_FREE char *text = NULL;
    size_t capacity = 0;
    int64_t offset = 0, end = 0;
    for (ssize_t length; file && (length = getline(&text, &capacity, file)) > 0 && text[length - 1] == '\n';) {
        AUTO(Json) *line = NULL;
        offset += length;
        json_parse(text, length, &line, NULL, &(Error){0});
        if (json_as_integer(json_get(line, "step"), INT64_MAX) <= step)
            end = offset;
    }
    return end;
}

RunLog *run_log_open(Disk *disk, const char *path, LogMark mark, int64_t step, Reporter *reporter, Error *err)
{
    AUTO(RunLog) *log = NEW(RunLog);
    log->file = disk_open(disk, path, err);
    if (!log->file)
        return NULL;
    log->synced = mark.bytes;
    if (mark.bytes > 0 && (mark.tail == 0 || tail_checksum(path, mark.bytes) != mark.tail)) {
        report_warning(reporter, "%s is not as it was at step %" PRId64 "; its lines up to that step are kept", path,
                       step);
        log->synced = end_of_step(path, step);
    }
    if (lseek(log->file->descriptor, 0, SEEK_END) > log->synced && !disk_truncate(log->file, log->synced, err))
        return NULL;
    return TAKE(log);
}

static bool write_pending(RunLog *log, Error *err)
{
    int64_t offset = log->synced + log->written, count = log->pending.count - log->written;
    if (count > 0 && !disk_write(log->file, offset, log->pending.items + log->written, count, err)) {
        disk_truncate(log->file, offset, &(Error){0}); /* so that no reader meets half a line */
        return false;
    }
    log->written += count;
    return true;
}

void run_log_close(RunLog *log)
{
    write_pending(log, &(Error){0});
    disk_close(log->file);
    free(log->pending.items);
    free(log);
}

void run_log_append(RunLog *log, const Json *line)
{
    AUTO_FREE char *text = json_line(line);
    buffer_printf(&log->pending, "%s\n", text);
    write_pending(log, &(Error){0});
}

bool run_log_mark(RunLog *log, LogMark *mark, Error *err)
{
    if (!write_pending(log, err))
        return false;
    mark->bytes = log->synced + log->written;
    mark->tail = tail_checksum(log->file->path, mark->bytes);
    return true;
}

bool run_log_sync(RunLog *log, Error *err)
{
    return disk_sync(log->file, err);
}

void run_log_settle(RunLog *log, LogMark mark, bool synced)
{
    int64_t count = mark.bytes - log->synced;
    if (!synced) {
        log->written = 0;
    } else if (count > 0) {
        log->synced += count;
        log->written -= count;
        log->pending.count -= count;
        memmove(log->pending.items, log->pending.items + count, log->pending.count);
    }
}
