#include "base/files.h"
#include "base/words.h"
#include "compat/mtj/mtj.h"
#include "compat/mtj/shards.h"

#define META "meta.json"
enum { MAX_META = 16 * MIB };

typedef ARRAY(int64_t) Steps;

static int64_t number_in_name(const char *name)
{
    const char *digits = starts_with(name, "step_") ? name + strlen("step_") : "";
    size_t length = strspn(digits, "0123456789");
    return length > 0 && length < 16 && !digits[length] ? strtoll(digits, NULL, 10) : -1;
}

static char *step_folder(const char *run, int64_t step)
{
    AUTO_FREE char *name = string_format("step_%" PRId64, step);
    return path_join(run, name);
}

static int ascending(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

static Steps steps_on_disk(const char *run)
{
    AUTO_STRINGS names = {0};
    Steps steps = {0};
    list_folder(run, &names, &(Error){0});
    for (int64_t i = 0; i < names.count; i++)
        if (number_in_name(names.items[i]) >= 0)
            ARRAY_PUSH(&steps, number_in_name(names.items[i]));
    if (steps.count > 0)
        qsort(steps.items, steps.count, sizeof *steps.items, ascending);
    return steps;
}

static Json *read_meta(const char *run, Error *err)
{
    AUTO_FREE char *path = path_join(run, META);
    return json_read_object(path, MAX_META, err);
}

bool mtj_is_run_or_step(const char *path)
{
    AUTO_FREE Steps steps = steps_on_disk(path);
    for (int64_t i = 0; i < steps.count; i++) {
        AUTO_FREE char *folder = step_folder(path, steps.items[i]);
        if (mtj_is_step(folder))
            return true;
    }
    AUTO(Json) *meta = read_meta(path, &(Error){0});
    return (json_has(meta, "checkpoints") && json_has(meta, "aux")) || mtj_is_step(path);
}

static bool holds_step(const Steps *steps, int64_t step)
{
    for (int64_t i = 0; i < steps->count; i++)
        if (steps->items[i] == step)
            return true;
    return false;
}

/* In the order in which they were saved. */
static bool list_saves(const char *run, Steps *saves, Reporter *reporter, Error *err)
{
    if (!folder_has(run, META)) {
        *saves = steps_on_disk(run);
        return true;
    }
    AUTO(Json) *meta = read_meta(run, err);
    if (!meta) {
        error_append(err, "; name one of the run's step_N folders instead");
        return false;
    }
    const Json *listed = json_get(meta, "checkpoints");
    for (int64_t i = 0; json_kind(listed) == JSON_ARRAY && i < json_length(listed); i++)
        ARRAY_PUSH(saves, json_as_integer(json_at(listed, i), -1));
    AUTO_FREE Steps present = steps_on_disk(run);
    for (int64_t i = 0; i < present.count; i++) {
        AUTO_FREE char *folder = step_folder(run, present.items[i]);
        if (!holds_step(saves, present.items[i]) &&
            (saves->count == 0 || present.items[i] > saves->items[saves->count - 1]))
            report_warning(reporter, "passing over %s, which may be half written: " META " does not list it", folder);
    }
    return true;
}

char *mtj_find_step(const char *path, Reporter *reporter, Error *err)
{
    if (mtj_is_step(path))
        return string_copy(path);
    AUTO_FREE Steps saves = {0};
    if (!list_saves(path, &saves, reporter, err))
        return NULL;
    AUTO_STRINGS problems = {0};
    for (int64_t i = saves.count - 1; i >= 0; i--) {
        AUTO_FREE char *folder = step_folder(path, saves.items[i]);
        Error problem;
        AUTO(MtjShards) *shards = mtj_shards_open(folder, &problem);
        for (int64_t p = 0; shards && p < problems.count; p++)
            report_warning(reporter, "passing over a step that is not whole: %s", problems.items[p]);
        if (shards)
            return TAKE(folder);
        ARRAY_PUSH(&problems, string_copy(problem.message));
    }
    refuse(err, "%s has no whole checkpoint: %s", path, problems.count ? problems.items[0] : "its " META " lists none");
    return NULL;
}

int64_t mtj_step_number(const char *folder)
{
    AUTO_FREE char *resolved = realpath(folder, NULL);
    AUTO_FREE char *name = path_name(folder), *real_name = path_name(resolved ? resolved : folder);
    return number_in_name(number_in_name(name) >= 0 ? name : real_name);
}

Json *mtj_step_loader(const char *folder)
{
    AUTO_FREE char *name = path_name(folder);
    AUTO_FREE char *run = number_in_name(name) >= 0 ? path_parent(folder) : path_join(folder, "..");
    AUTO_FREE char *step = string_format("%" PRId64, mtj_step_number(folder));
    AUTO(Json) *meta = read_meta(run, &(Error){0});
    return json_clone(json_get(json_get(json_get(meta, "aux"), step), "train_loader"));
}
