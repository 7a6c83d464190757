#include "store/run/mirror.h"

#include <stdatomic.h>

#include "base/machine.h"
#include "base/random.h"
#include "base/shortage.h"
#include "base/threads.h"
#include "base/words.h"
#include "remote/bucket.h"
#include "store/atomic/manifest.h"
#include "store/checkpoint/layout.h"

#define ID_PREFIX ".pawl-mirror-"
#define STEP_PREFIX RUN_CHECKPOINTS "/step-"

struct Mirror {
    Disk *disk;
    char *address, *id;
    Strings listed; /* at opening */

    /* One upload. While its thread runs, only `ended` may be touched from outside. */
    char *run;
    CheckpointList checkpoints;
    int64_t first_new_step;
    bool started, has_thread, succeeded;
    Error error;
    pthread_t thread;
    atomic_bool ended;
};

/* The checkpoint that a file of the bucket belongs to, or -1. */
static int64_t step_of(const char *file)
{
    if (!starts_with(file, STEP_PREFIX))
        return -1;
    int64_t step = strtoll(file + strlen(STEP_PREFIX), NULL, 10);
    AUTO_FREE char *folder = string_format(STEP_PREFIX "%" PRId64 "/", step);
    return starts_with(file, folder) && !strchr(file + strlen(folder), '/') ? step : -1;
}

static bool is_manifest(const char *file)
{
    return ends_with(file, "/" MANIFEST_NAME);
}

/* The first complete checkpoint after `step`, or -1. */
static int64_t next_step(const Strings *listed, int64_t step)
{
    int64_t next = -1;
    for (int64_t i = 0; i < listed->count; i++) {
        int64_t found = is_manifest(listed->items[i]) ? step_of(listed->items[i]) : -1;
        next = found > step && (next < 0 || found < next) ? found : next;
    }
    return next;
}

int64_t mirror_newest_step(const Mirror *mirror)
{
    int64_t newest = -1;
    for (int64_t i = 0; i < mirror->listed.count; i++)
        if (is_manifest(mirror->listed.items[i]))
            newest = max64(newest, step_of(mirror->listed.items[i]));
    return newest;
}

static bool identify(Mirror *mirror, const char *run, bool has_checkpoints, Error *err)
{
    for (int64_t i = 0; i < mirror->listed.count && !mirror->id; i++)
        if (starts_with(mirror->listed.items[i], ID_PREFIX) && !strchr(mirror->listed.items[i], '/'))
            mirror->id = string_copy(mirror->listed.items[i]);
    if (mirror->id)
        return !has_checkpoints || folder_has(run, mirror->id) ||
               refuse(err, "%s holds another run than %s; give a new folder of the bucket, or an empty out=",
                      mirror->address, run);
    mirror->id = string_format(ID_PREFIX "%016" PRIx64, random_fold((uint64_t)(machine_date() * 1e6), getpid()));
    return mirror->listed.count == 0 ||
           refuse(err, "%s holds %s, which pawl did not write, and no run; give a new folder of the bucket",
                  mirror->address, mirror->listed.items[0]);
}

Mirror *mirror_open(const char *address, Disk *disk, const char *run, bool has_checkpoints, Error *err)
{
    Mirror *mirror = NEW(Mirror);
    *mirror = (Mirror){disk, .address = string_copy(address)};
    if (bucket_check_address(address, err) &&
        (bucket_list(address, &mirror->listed, err) || error_in(err, "cannot list %s", address)) &&
        identify(mirror, run, has_checkpoints, err))
        return mirror;
    mirror_close(mirror);
    return NULL;
}

void mirror_close(Mirror *mirror)
{
    mirror_poll(mirror, true, &(Error){0});
    strings_free(&mirror->listed);
    free(mirror->address);
    free(mirror->id);
    free(mirror);
}

static bool sync_files(Disk *disk, const char *folder, const Strings *files, Error *err)
{
    for (int64_t i = 0; i < files->count; i++) {
        AUTO_FREE char *path = path_join(folder, files->items[i]), *parent = path_parent(path);
        AUTO(DiskFile) *file = disk_open(disk, path, err);
        if (!file || !disk_sync(file, err) || !disk_sync_folder(disk, parent, err))
            return false;
    }
    return true;
}

static bool mark_run(Mirror *mirror, const char *run, Error *err)
{
    return folder_has(run, mirror->id) || sync_files(mirror->disk, run, &(Strings){&mirror->id, 1, 1}, err);
}

bool mirror_claim(Mirror *mirror, const char *run, Error *err)
{
    return mark_run(mirror, run, err) && (bucket_upload(run, mirror->address, &(Strings){&mirror->id, 1, 1}, err) ||
                                          error_in(err, "cannot write to %s", mirror->address));
}

/* Restoring */

static bool is_log_or_setting(const char *file)
{
    return equal(file, RUN_LOG) || equal(file, RUN_CONFIG) || equal(file, RUN_DATA_FOLDERS) ||
           ((starts_with(file, RUN_EVENTS "/") || starts_with(file, RUN_PREDICTIONS "/")) && !strstr(file, "/."));
}

static bool restore_checkpoint(Mirror *mirror, const char *run, int64_t step, Error *err)
{
    AUTO_STRINGS names = {0};
    for (int64_t i = 0; i < mirror->listed.count; i++)
        if (step_of(mirror->listed.items[i]) == step)
            ARRAY_PUSH(&names, path_name(mirror->listed.items[i]));
    AUTO_FREE char *folder = checkpoint_path(run, step), *source = checkpoint_path(mirror->address, step);
    AUTO_FREE char *aside = aside_path(folder, "damaged"); /* since it was not the newest sound one */
    AUTO(Staging) *staging = staging_begin_over(mirror->disk, folder, err);
    return staging && bucket_download(source, staging_folder(staging), &names, err) &&
           sync_files(mirror->disk, staging_folder(staging), &names, err) && staging_replace(staging, aside, err);
}

/* Oldest first, so that a restore that is cut short leaves a run as it once was. */
bool mirror_restore(Mirror *mirror, const char *run, int64_t step, Reporter *reporter, Error *err)
{
    report_note(reporter, "restoring the run up to step %" PRId64 " from %s", mirror_newest_step(mirror),
                mirror->address);
    AUTO_STRINGS logs = {0};
    for (int64_t i = 0; i < mirror->listed.count; i++)
        if (is_log_or_setting(mirror->listed.items[i]))
            ARRAY_PUSH(&logs, string_copy(mirror->listed.items[i]));
    AUTO_FREE char *checkpoints = path_join(run, RUN_CHECKPOINTS);
    bool restored = mark_run(mirror, run, err) && bucket_download(mirror->address, run, &logs, err) &&
                    sync_files(mirror->disk, run, &logs, err) && disk_make_path(mirror->disk, checkpoints, err);
    while (restored && (step = next_step(&mirror->listed, step)) >= 0)
        restored = restore_checkpoint(mirror, run, step, err);
    return restored || error_in(err, "cannot restore %s from %s", run, mirror->address);
}

/* Uploading */

/* Adds the files directly in `folder` of the run, each to `manifests` or to `files`. */
static void add_folder(const char *run, const char *folder, Strings *files, Strings *manifests)
{
    AUTO_FREE char *path = path_join(run, folder);
    AUTO_STRINGS names = {0};
    list_folder(path, &names, &(Error){0});
    for (int64_t i = 0; i < names.count; i++) {
        AUTO_FREE char *file = path_join(path, names.items[i]);
        Strings *list = equal(names.items[i], MANIFEST_NAME) ? manifests : files;
        if (is_file(file) && (names.items[i][0] != '.' || equal(names.items[i], BASE_MARKER)))
            ARRAY_PUSH(list, path_join(folder, names.items[i]));
    }
}

/* rclone passes over a file that has gone, so the checkpoints are looked at again before they are made to count. */
static bool still_exist(const char *run, const Strings *files, Error *err)
{
    for (int64_t i = 0; i < files->count; i++)
        if (step_of(files->items[i]) >= 0 && !folder_has(run, files->items[i]))
            return failure(err, "%s/%s has disappeared", run, files->items[i]);
    return true;
}

/* The newest manifest goes after the others, since resuming from it may need the checkpoint with the best score. */
static bool send_new(Mirror *mirror, const Strings *listed, Error *err)
{
    AUTO_STRINGS files = {0};
    AUTO_STRINGS older = {0};
    AUTO_STRINGS newest = {0};
    static const char *const logs[] = {RUN_LOG, RUN_CONFIG, RUN_DATA_FOLDERS};
    for (size_t i = 0; i < COUNT_OF(logs); i++)
        ARRAY_PUSH(&files, string_copy(logs[i]));
    add_folder(mirror->run, RUN_EVENTS, &files, &files);
    add_folder(mirror->run, RUN_PREDICTIONS, &files, &files);
    AUTO(Json) *complete = json_new_object();
    for (int64_t i = 0; i < listed->count; i++)
        json_set(complete, listed->items[i], NULL);
    for (int64_t i = 0; i < mirror->checkpoints.count; i++) {
        const CheckpointEntry *entry = &mirror->checkpoints.items[i];
        AUTO_FREE char *folder = string_format(STEP_PREFIX "%" PRId64, entry->step);
        AUTO_FREE char *manifest = path_join(folder, MANIFEST_NAME);
        if (entry->state == ENTRY_CURRENT && (entry->step >= mirror->first_new_step || !json_has(complete, manifest)))
            add_folder(mirror->run, folder, &files, newest.count == 0 ? &newest : &older);
    }
    if (newest.count == 0)
        return failure(err, "cannot find the checkpoints of %s", mirror->run);
    add_folder(mirror->run, RUN_MODEL, &files, &newest);
    if (!shortage_check())
        return failure_errno(err, "cannot list the files of %s", mirror->run);
    return bucket_upload(mirror->run, mirror->address, &files, err) && still_exist(mirror->run, &files, err) &&
           bucket_upload(mirror->run, mirror->address, &older, err) &&
           bucket_upload(mirror->run, mirror->address, &newest, err) && still_exist(mirror->run, &newest, err);
}

/* Judged by the list that was uploaded, and not by the folder, which may have gone on to checkpoints that were not. */
static bool is_outdated(const Mirror *mirror, const char *file)
{
    if (starts_with(file, RUN_MODEL "/"))
        return folder_has(mirror->run, RUN_MODEL) && !folder_has(mirror->run, file);
    int64_t step = step_of(file);
    const CheckpointEntry *entry = mirror->checkpoints.items, *end = entry + mirror->checkpoints.count;
    if (step < 0 || step > entry->step)
        return false;
    while (entry < end && entry->step > step)
        entry++;
    return entry == end || entry->step != step;
}

static bool delete_outdated(Mirror *mirror, const Strings *listed, Error *err)
{
    AUTO_STRINGS manifests = {0};
    AUTO_STRINGS files = {0};
    for (int64_t i = 0; i < listed->count; i++) {
        Strings *list = is_manifest(listed->items[i]) ? &manifests : &files;
        if (is_outdated(mirror, listed->items[i]))
            ARRAY_PUSH(list, string_copy(listed->items[i]));
    }
    return bucket_delete(mirror->address, &manifests, err) && bucket_delete(mirror->address, &files, err);
}

static void *upload(void *context)
{
    Mirror *mirror = context;
    AUTO_STRINGS listed = {0};
    Error *err = &mirror->error;
    mirror->succeeded = bucket_list(mirror->address, &listed, err) && send_new(mirror, &listed, err) &&
                        delete_outdated(mirror, &listed, err);
    atomic_store(&mirror->ended, true);
    return NULL;
}

int64_t mirror_start(Mirror *mirror, const char *run, int64_t first_new_step)
{
    assert(!mirror->started);
    mirror->run = string_copy(run);
    mirror->first_new_step = first_new_step;
    list_checkpoints(run, &mirror->checkpoints, &(Error){0});
    int64_t newest = 0;
    for (int64_t i = 0; i < mirror->checkpoints.count; i++)
        if (mirror->checkpoints.items[i].state == ENTRY_CURRENT)
            newest = max64(newest, mirror->checkpoints.items[i].step);
    mirror->started = true;
    atomic_store(&mirror->ended, false);
    if (!(mirror->has_thread = thread_start(&mirror->thread, upload, mirror)))
        upload(mirror);
    return newest;
}

UploadStatus mirror_poll(Mirror *mirror, bool wait, Error *err)
{
    if (!mirror->started)
        return UPLOAD_NONE;
    if (!wait && !atomic_load(&mirror->ended))
        return UPLOAD_UNDER_WAY;
    if (mirror->has_thread)
        thread_join(mirror->thread);
    mirror->started = false;
    free(mirror->run);
    checkpoint_list_free(&mirror->checkpoints);
    if (mirror->succeeded)
        return UPLOAD_DONE;
    *err = mirror->error;
    error_prepend(err, "%s is not up to date", mirror->address);
    return UPLOAD_FAILED;
}
