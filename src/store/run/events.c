#include "store/run/events.h"

#include <math.h>

#include "base/files.h"
#include "base/machine.h"
#include "base/words.h"
#include "formats/tfrecord.h"
#include "store/checkpoint/layout.h"

/* TensorBoard reads the files that have "tfevents" in their names, in the order of those. */
#define NAME_START "events.out.tfevents."
#define NAME_MIDDLE ".after-step-"
#define FILE_NAME NAME_START "%06" PRId64 NAME_MIDDLE "%" PRId64

typedef struct {
    int64_t number, after_step;
} EventFile;
typedef ARRAY(EventFile) EventFiles;

static char *path_of(const char *run, EventFile file)
{
    AUTO_FREE char *name = string_format(RUN_EVENTS "/" FILE_NAME, file.number, file.after_step);
    return path_join(run, name);
}

/* Only names that pawl itself would give count. */
static bool parse_name(const char *name, EventFile *file)
{
    const char *middle = strstr(name, NAME_MIDDLE);
    if (!starts_with(name, NAME_START) || !middle)
        return false;
    *file = (EventFile){strtoll(name + strlen(NAME_START), NULL, 10), strtoll(middle + strlen(NAME_MIDDLE), NULL, 10)};
    AUTO_FREE char *ours = string_format(FILE_NAME, file->number, file->after_step);
    return equal(name, ours) && file->number > 0 && file->number < INT32_MAX;
}

/* Oldest first. */
static bool list_files(const char *run, EventFiles *files, Error *err)
{
    AUTO_FREE char *folder = path_join(run, RUN_EVENTS);
    AUTO_STRINGS names = {0};
    if (is_folder(folder) && !list_folder(folder, &names, err))
        return false;
    for (int64_t i = 0; i < names.count; i++) {
        EventFile file;
        if (parse_name(names.items[i], &file))
            ARRAY_PUSH(files, file);
    }
    return true;
}

bool event_mark_is_valid(const char *run, EventMark mark)
{
    AUTO_FREE EventFiles files = {0};
    list_files(run, &files, &(Error){0});
    for (int64_t i = 0; i < files.count; i++) {
        AUTO_FREE char *path = path_of(run, files.items[i]);
        if (files.items[i].number == mark.file)
            return file_mark_is_valid(path, mark.place);
    }
    return false;
}

static bool cut_files(Disk *disk, const char *run, const EventFiles *files, EventMark mark, Error *err)
{
    /* A later file shows that a start has been here before. It may have cut these, and been killed before it synced. */
    bool was_continued = files->count > 0 && files->items[files->count - 1].number > mark.file;
    for (int64_t i = 0; i < files->count; i++) {
        if (files->items[i].number < mark.file)
            continue;
        AUTO_FREE char *path = path_of(run, files->items[i]);
        int64_t length = files->items[i].number == mark.file ? mark.place.bytes : 0;
        if (!was_continued && path_size(path) == length)
            continue;
        AUTO(DiskFile) *file = disk_open(disk, path, err);
        if (!file || !disk_truncate(file, length, err) || !disk_sync(file, err))
            return false;
    }
    return true;
}

bool events_truncate(Disk *disk, const char *run, EventMark mark, Error *err)
{
    AUTO_FREE EventFiles files = {0};
    return list_files(run, &files, err) && cut_files(disk, run, &files, mark, err);
}

MarkedFile *events_begin(Disk *disk, const char *run, EventMark mark, int64_t step, int64_t *number, Error *err)
{
    AUTO_FREE char *folder = path_join(run, RUN_EVENTS);
    AUTO_FREE EventFiles earlier = {0};
    if (!list_files(run, &earlier, err) || (!is_folder(folder) && !disk_make_folder(disk, folder, err)))
        return NULL;
    *number = 1 + (earlier.count > 0 ? earlier.items[earlier.count - 1].number : 0);
    AUTO_FREE char *path = path_of(run, (EventFile){*number, step});
    AUTO(MarkedFile) *file = marked_file_open(disk, path, 0, err); /* before the cut, for the sake of was_continued */
    return file && cut_files(disk, run, &earlier, mark, err) && disk_sync_folder(disk, folder, err) ? TAKE(file) : NULL;
}

void events_opening(Buffer *events, int64_t first_step)
{
    tfevents_open_file(events, machine_date(), first_step);
}

/* A figure that was not finite is null in the log. */
static void add_figures(Buffer *scalars, const char *group, const Json *figures)
{
    for (JsonMember figure = json_first(figures); figure.key; figure = json_next(figure)) {
        if (equal(figure.key, "step") || (figure.value && !json_is_number(figure.value)))
            continue;
        AUTO_FREE char *tag = string_format("%s/%s", group, figure.key);
        tfevents_add_scalar(scalars, tag, (float)json_as_real(figure.value, NAN));
    }
}

void events_of_record(Buffer *events, const Json *record)
{
    const char *split = json_as_string(json_get(record, "split"), NULL);
    int64_t step = json_as_integer(json_get(record, "step"), -1);
    if (!split || step < 0)
        return;
    AUTO_FREE Buffer scalars = {0};
    add_figures(&scalars, split, record);
    const Json *tasks = json_get(record, "tasks");
    for (JsonMember task = json_first(tasks); task.key && json_length(tasks) > 1; task = json_next(task)) {
        AUTO_FREE char *group = string_format("tasks/%s", task.key);
        add_figures(&scalars, group, task.value);
    }
    tfevents_add_step(events, machine_date(), step, &scalars);
}

Steps events_restarts(const char *run)
{
    AUTO_FREE EventFiles files = {0};
    list_files(run, &files, &(Error){0});
    Steps steps = {0};
    for (int64_t i = 0; i < files.count; i++) {
        int64_t step = files.items[i].after_step;
        while (steps.count > 0 && steps.items[steps.count - 1] >= step)
            steps.count--;
        if (step > 0)
            ARRAY_PUSH(&steps, step);
    }
    return steps;
}
