#include "store/checkpoint/layout.h"

#include <ctype.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/words.h"
#include "store/atomic/manifest.h"

#define DIGITS "0123456789"

void checkpoint_list_free(CheckpointList *list)
{
    for (int64_t i = 0; i < list->count; i++)
        free(list->items[i].folder);
    free(list->items);
    *list = (CheckpointList){0};
}

/* Whether `suffix` is one that aside_path() gives for `reason`. */
static bool is_aside_suffix(const char *suffix, const char *reason)
{
    if (suffix[0] != '.' || !starts_with(suffix + 1, reason))
        return false;
    const char *rest = suffix + 1 + strlen(reason);
    return !*rest || (rest[0] == '-' && isdigit((unsigned char)rest[1]) && !rest[1 + strspn(rest + 1, DIGITS)]);
}

/* Only names that pawl itself would give count: "step-007" and "step-7.bak" are the user's. */
static bool parse_name(const char *name, CheckpointEntry *entry)
{
    if (!starts_with(name, "step-"))
        return false;
    const char *number = name + strlen("step-");
    size_t digits = strspn(number, DIGITS);
    if (digits == 0 || digits > 18 || (number[0] == '0' && digits > 1))
        return false;
    const char *suffix = number + digits;
    entry->step = strtoll(number, NULL, 10);
    entry->state = !*suffix ? ENTRY_CURRENT : is_aside_suffix(suffix, "replaced") ? ENTRY_REPLACED : ENTRY_SET_ASIDE;
    return entry->state != ENTRY_SET_ASIDE || is_aside_suffix(suffix, "damaged");
}

static int newest_first(const void *left, const void *right)
{
    const CheckpointEntry *a = left, *b = right;
    if (a->step != b->step)
        return a->step > b->step ? -1 : 1;
    return a->state != b->state ? (int)a->state - (int)b->state : strcmp(b->folder, a->folder);
}

bool list_checkpoints(const char *run, CheckpointList *list, Error *err)
{
    AUTO_FREE char *parent = path_join(run, RUN_CHECKPOINTS);
    AUTO_STRINGS names = {0};
    /* A link that leads nowhere, to a disk that is not mounted perhaps, is an error and not an empty list. */
    if (path_exists(parent) && !list_folder(parent, &names, err))
        return false;
    for (int64_t i = 0; i < names.count; i++) {
        CheckpointEntry entry;
        if (parse_name(names.items[i], &entry)) {
            entry.folder = path_join(parent, names.items[i]);
            ARRAY_PUSH(list, entry);
        }
    }
    if (list->count > 1)
        qsort(list->items, list->count, sizeof *list->items, newest_first);
    return true;
}

char *checkpoint_path(const char *run, int64_t step)
{
    AUTO_FREE char *name = string_format(RUN_CHECKPOINTS "/step-%" PRId64, step);
    return path_join(run, name);
}

char *aside_path(const char *path, const char *reason)
{
    char *aside = string_format("%s.%s", path, reason);
    for (int number = 2; path_exists(aside); number++) {
        free(aside);
        aside = string_format("%s.%s-%d", path, reason, number);
    }
    return aside;
}

bool keep_as_old(Disk *disk, const char *path, Reporter *reporter, Error *err)
{
    AUTO_FREE char *aside = aside_path(path, "old");
    if (!disk_rename(disk, path, aside, err))
        return false;
    report_note(reporter, "the earlier %s is kept as %s", path, aside);
    return true;
}

bool is_run_folder(const char *path)
{
    if (folder_has(path, RUN_MARKER))
        return true;
    /* Some ways of copying a folder leave hidden files behind. */
    AUTO_CHECKPOINT_LIST list = {0};
    list_checkpoints(path, &list, &(Error){0});
    for (int64_t i = 0; i < list.count; i++)
        if (folder_has(list.items[i].folder, MANIFEST_NAME))
            return true;
    return folder_has(path, RUN_LOG) && folder_has(path, RUN_MODEL "/" MANIFEST_NAME);
}

char *run_holding(const char *folder)
{
    AUTO_FREE char *real = realpath(folder, NULL);
    if (!real)
        return NULL;
    AUTO_FREE char *parent = path_parent(real);
    AUTO_FREE char *run = ends_with(parent, "/" RUN_CHECKPOINTS) ? path_parent(parent) : string_copy(parent);
    return is_run_folder(run) ? TAKE(run) : NULL;
}
