#include "store/run/predictions.h"

#include "base/files.h"
#include "base/words.h"
#include "store/checkpoint/layout.h"

#define STEP_FILE "step-%" PRId64 ".jsonl"

bool predictions_write(Disk *disk, const char *folder, const char *name, const Buffer *lines, Error *err)
{
    AUTO_FREE char *path = path_join(folder, name);
    return disk_make_path(disk, folder, err) && disk_replace(disk, path, lines->items, lines->count, err) &&
           disk_sync_folder(disk, folder, err);
}

bool predictions_write_step(Disk *disk, const char *run, int64_t step, const Buffer *lines, Error *err)
{
    AUTO_FREE char *folder = path_join(run, RUN_PREDICTIONS), *name = string_format(STEP_FILE, step);
    return predictions_write(disk, folder, name, lines, err);
}

static int64_t step_in(const char *name)
{
    return strtoll(name + strcspn(name, "0123456789"), NULL, 10);
}

char *predictions_newest(const char *run, int64_t last_step, int64_t *step)
{
    AUTO_FREE char *folder = path_join(run, RUN_PREDICTIONS);
    AUTO_STRINGS names = {0};
    list_folder(folder, &names, &(Error){0});
    const char *newest = NULL;
    for (int64_t i = 0; i < names.count; i++) {
        AUTO_FREE char *whole = string_format(STEP_FILE, step_in(names.items[i]));
        if (equal(names.items[i], whole) && step_in(whole) <= last_step &&
            (!newest || step_in(whole) > step_in(newest)))
            newest = names.items[i];
    }
    *step = newest ? step_in(newest) : 0;
    return newest ? path_join(folder, newest) : NULL;
}

/* Only names that pawl itself would give count. */
static bool is_stale(const char *name, int64_t last_step)
{
    int64_t step = step_in(name);
    AUTO_FREE char *whole = string_format(STEP_FILE, step), *draft = string_format(DRAFT_OF(STEP_FILE), step);
    return equal(name, draft) || (equal(name, whole) && step > last_step);
}

bool predictions_drop_after(Disk *disk, const char *run, int64_t step, Error *err)
{
    AUTO_FREE char *folder = path_join(run, RUN_PREDICTIONS);
    AUTO_STRINGS names = {0};
    if (!is_folder(folder))
        return true;
    if (!list_folder(folder, &names, err))
        return false;
    for (int64_t i = 0; i < names.count; i++) {
        AUTO_FREE char *path = path_join(folder, names.items[i]);
        if (is_stale(names.items[i], step) && !disk_remove(disk, path, err))
            return false;
    }
    return disk_sync_folder(disk, folder, err);
}
