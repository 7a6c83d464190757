#include "data/pairs/task_lists.h"

#include <sys/stat.h>

#include "base/files.h"
#include "base/words.h"
#include "data/pairs/row_values.h"
#include "formats/records/characters.h"
#include "formats/records/window.h"

#define TRAIN_LIST "train_tasks.txt"
#define TEST_LIST "test_tasks.txt"

static char *folder_of_lists(const char *folder)
{
    return folder_has(folder, "splits/default/" TRAIN_LIST) ? path_join(folder, "splits/default") : string_copy(folder);
}

bool has_task_lists(const char *path)
{
    AUTO_FREE char *folder = folder_of_lists(path);
    return is_file(path) ? ends_with(path, "_tasks.txt") : folder_has(folder, TRAIN_LIST);
}

/* Where the layout has it, or else where nanoT5 does. */
static char *usual_task_dir(const char *list)
{
    AUTO_FREE char *split = path_parent(list);
    AUTO_FREE char *beside = path_join(split, "../../tasks");
    char *folder = realpath(beside, NULL);
    return folder ? folder : string_copy("data/tasks");
}

static bool add_task(Line line, const char *task_dir, DataFiles *files, Error *err)
{
    AUTO_FREE char *text = string_format("%.*s", (int)line.length, line.text), *name = trimmed_copy(text);
    AUTO_FREE char *file = string_format("%s%s", name, ends_with(name, ".json") ? "" : ".json");
    AUTO_FREE char *path = path_join(task_dir, file);
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return refuse(err, "there is no task file %.400s%s", path,
                      files->count ? "" : "; data.task_dir names the folder that holds them");
    for (int64_t i = 0; i < files->count; i++)
        if (equal(files->items[i].path, path))
            return refuse(err, "%s is listed twice", name);
    data_files_add(files, &(DataFile){.path = path, .size = status.st_size});
    return true;
}

static bool read_list(const char *list, const char *task_dir, DataFiles *files, Error *err)
{
    AUTO_FREE char *folder = task_dir ? string_copy(task_dir) : usual_task_dir(list);
    __attribute__((cleanup(window_close))) Window window = {0};
    if (!window_open(&window, list, err))
        return false;
    for (Line line; window_line(&window, 0, &line, err); window_take(&window, line.end)) {
        if (line.end == 0)
            return files->count > 0 || refuse(err, "%s, line 1: the list is empty: it names no task", list);
        if (!is_blank(line.text, line.length) && !add_task(line, folder, files, err))
            return error_in(err, "%s, line %" PRId64, list, window.line);
    }
    return false;
}

bool task_lists_find(const char *path, const char *task_dir, Listing *listing, Error *err)
{
    if (is_file(path))
        return read_list(path, task_dir, &listing->files[NAMED_PLAINLY], err);
    AUTO_FREE char *folder = folder_of_lists(path);
    AUTO_FREE char *train = path_join(folder, TRAIN_LIST);
    AUTO_FREE char *test = path_join(folder, TEST_LIST);
    return read_list(train, task_dir, &listing->files[NAMED_PLAINLY], err) &&
           read_list(test, task_dir, &listing->files[NAMED_VALIDATION], err);
}
