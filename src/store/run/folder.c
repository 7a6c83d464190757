/* run_folder_open() syncs whatever a killed process may have left unsynced. From then on, all that is seen in the
 * folder is durable, and each change is synced before anything that depends on it. */
#include "store/run/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/files.h"
#include "base/shortage.h"
#include "base/threads.h"
#include "base/words.h"
#include "store/run/data_folders.h"
#include "store/run/mirror.h"
#include "store/run/predictions.h"
#include "store/run/snapshot.h"

/* Messages from saves, kept for the caller's thread. Each is reported once in a run. */
typedef struct {
    Reporter reporter;
    Strings texts;
    ARRAY(ReportLevel) levels;
    int64_t reported;
} DeferredMessages;

/* One save. While its thread runs, only `ended` may be touched from outside. */
typedef struct {
    const Snapshot *snapshot; /* only for streaming */
    ShardWriter *shards;
    Staging *staging;
    Json *facts;
    LogMark mark;
    bool may_have_diverged, log_synced, succeeded;
    Error error;
    atomic_bool ended;
} Save;

struct RunFolder {
    Disk *disk;
    Reporter *reporter;
    char *path, *checkpoints;
    int folder_lock, marker_lock;
    Checkpoint *resumed;    /* the newest sound one at opening, or NULL */
    CheckpointList damaged; /* newer than that, and not yet set aside */

    RunLog *log; /* once started */
    Retention retention;
    int64_t checkpoint_bytes;
    int64_t kept, unpruned; /* by the last pruning, and saved since */
    bool may_have_diverged; /* by the newest checkpoint, so that no older one is redundant */

    Save save;
    bool committing, has_thread;
    pthread_t thread;
    DeferredMessages deferred;

    Mirror *mirror; /* or NULL */
    char *mirror_address;
    int64_t first_unmirrored, last_uploading; /* steps; the second is 0 between uploads */
    bool mirror_is_claimed, mirror_is_behind, mirror_has_failed;
};

/* Locking and scanning */

/* The kernel drops a lock when its holder dies, though only after it has freed that process's memory. */
static bool take_lock(RunFolder *run, int descriptor, Error *err)
{
    enum { TRIES = 50, PAUSE_MICROSECONDS = 20000 };
    for (int i = 0; i < TRIES; i++, usleep(PAUSE_MICROSECONDS))
        if (thread_group_flock(descriptor, LOCK_EX | LOCK_NB) == 0 ||
            errno != EWOULDBLOCK) /* some file systems have no locks */
            return true;
    return refuse(err, "another pawl is running in %s; stop it first, or give another out=", run->path);
}

/* The folder's own lock needs no file, and so covers a run that has yet to write one. The marker's is the one that NFS
 * shows to other machines. */
static bool lock_folder(RunFolder *run, Error *err)
{
    if (run->folder_lock < 0) {
        run->folder_lock = open(run->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (run->folder_lock < 0)
            return refuse_errno(err, "cannot use %s as the run folder", run->path);
        if (!take_lock(run, run->folder_lock, err))
            return false;
    }
    if (run->marker_lock < 0 && (run->marker_lock = openat(run->folder_lock, RUN_MARKER, O_RDWR | O_CLOEXEC)) < 0)
        shortage_note(run->path);
    return run->marker_lock < 0 || take_lock(run, run->marker_lock, err);
}

static bool check_unused(const char *path, Error *err)
{
    AUTO_STRINGS names = {0};
    if (!list_folder(path, &names, err))
        return false;
    for (int64_t i = 0; i < names.count; i++)
        /* The root of a fresh volume, where a profile was taken, or where the run's data was put. */
        if (!equal(names.items[i], "lost+found") && !equal(names.items[i], RUN_TRACE) &&
            !equal(names.items[i], RUN_DATA))
            return refuse(err,
                          "%s holds %s, which pawl did not write, and no run; give a new or empty folder as out=", path,
                          names.items[i]);
    return true;
}

static bool lock_and_scan(RunFolder *run, Mesh *mesh, Error *err)
{
    if (!lock_folder(run, err))
        return false;
    if (!is_run_folder(run->path))
        return check_unused(run->path, err);
    if (!checkpoint_newest(run->path, mesh, &run->resumed, &run->damaged, run->reporter, err))
        return false;
    if (!run->resumed && folder_has(run->path, RUN_MODEL))
        return refuse(err,
                      "%s holds a model but no checkpoint to continue; start from its weights with model.name=%s and "
                      "a fresh out=",
                      run->path, run->path);
    return disk_sync_folder(run->disk, run->path, err) &&
           (!run->resumed || disk_sync_folder(run->disk, run->checkpoints, err));
}

static void defer_message(Reporter *self, ReportLevel level, const char *text)
{
    DeferredMessages *deferred = (DeferredMessages *)self;
    for (int64_t i = 0; i < deferred->texts.count; i++)
        if (equal(deferred->texts.items[i], text))
            return;
    ARRAY_PUSH(&deferred->texts, string_copy(text));
    ARRAY_PUSH(&deferred->levels, level);
}

static void flush_messages(RunFolder *run)
{
    for (DeferredMessages *deferred = &run->deferred; deferred->reported < deferred->texts.count; deferred->reported++)
        (deferred->levels.items[deferred->reported] == REPORT_WARNING ? report_warning : report_note)(
            run->reporter, "%s", deferred->texts.items[deferred->reported]);
}

/* Pruning */

static Pruned prune(RunFolder *run, Retention retention)
{
    shortage_forget();
    int64_t trusted_from = run->resumed ? run->resumed->step : 0;
    retention.first_in_use = run->first_unmirrored;
    retention.last_in_use = run->last_uploading;
    Pruned pruned = prune_checkpoints(run->disk, run->path, retention, trusted_from, &run->deferred.reporter);
    run->kept = pruned.kept;
    run->unpruned = 0;
    return pruned;
}

/* It reads every manifest, so a run that keeps many prunes less often, and a save's cost does not grow. */
static void prune_if_due(RunFolder *run)
{
    enum { MANIFESTS_A_SAVE = 32 };
    if (++run->unpruned >= run->kept / MANIFESTS_A_SAVE)
        prune(run, run->retention);
}

/* At other times than just after a save, the newest checkpoint may be one whose sync has failed. */
static bool may_prune(RunFolder *run)
{
    return !run->may_have_diverged && disk_sync_folder(run->disk, run->checkpoints, &(Error){0});
}

static void prune_backlog(RunFolder *run)
{
    if (run->unpruned > 0 && may_prune(run))
        prune(run, run->retention);
    flush_messages(run);
}

/* Keeps fewer checkpoints from now on, if that removes one: the oldest of the recent ones go first, and then the one
 * with the lowest loss. Milestones were asked for, and the best score decides the result, so those stay. */
static bool make_room(RunFolder *run)
{
    if (!may_prune(run))
        return false;
    Retention fewer = run->retention;
    Pruned pruned = prune(run, fewer);
    if (pruned.removed > 0)
        return true;
    while (pruned.removed == 0 && (fewer.keep_last > 1 || fewer.keep_lowest_loss)) {
        fewer.keep_lowest_loss &= fewer.keep_last > 1;
        fewer.keep_last = max64(min64(fewer.keep_last, pruned.kept) - 1, 1);
        pruned = prune(run, fewer);
    }
    if (pruned.removed > 0) {
        run->retention = fewer;
        report_warning(&run->deferred.reporter, "the disk of %s is full, so fewer checkpoints are kept", run->path);
    }
    flush_messages(run);
    return pruned.removed > 0;
}

/* Returns the bytes that are then free. It counts them itself, since some file systems are slow to. */
static int64_t make_room_for(RunFolder *run, int64_t bytes)
{
    int64_t available = disk_free_bytes(run->disk, run->checkpoints);
    while (available < bytes && make_room(run))
        available += run->checkpoint_bytes;
    return available;
}

char *run_folder_path(const RunFolder *run)
{
    AUTO_FREE char *named = realpath(run->path, NULL), *actual = platform_current_name(run->folder_lock);
    return actual && !(named && equal(named, actual)) ? TAKE(actual) : string_copy(run->path);
}

/* Moves to the folder's new name if it has been renamed, and says whether it had. */
static bool follow_folder(RunFolder *run)
{
    AUTO_FREE char *path = run_folder_path(run);
    if (equal(path, run->path))
        return false;
    report_note(run->reporter, "%s has been renamed, so the run goes on in %s", run->path, path);
    free(run->path);
    free(run->checkpoints);
    run->path = TAKE(path);
    run->checkpoints = path_join(run->path, RUN_CHECKPOINTS);
    return true;
}

bool run_folder_remedy(RunFolder *run, const Error *failure)
{
    return follow_folder(run) || (disk_was_full(failure) && make_room(run));
}

/* Opening and closing */

RunFolder *run_folder_open(const char *path, Disk *disk, Mesh *mesh, Checkpoint **newest, Reporter *reporter,
                           Error *err)
{
    AUTO(RunFolder) *run = NEW(RunFolder);
    run->disk = disk;
    run->reporter = reporter;
    run->path = string_copy(path);
    run->checkpoints = path_join(path, RUN_CHECKPOINTS);
    run->folder_lock = run->marker_lock = -1;
    run->deferred.reporter.message = defer_message;
    *newest = NULL;
    if (!*path) {
        refuse(err, "out= is empty; it should name the run folder");
        return NULL;
    }
    if (!check_local_destination(path, err) || (path_exists(path) && !lock_and_scan(run, mesh, err)))
        return NULL;
    *newest = run->resumed ? checkpoint_clone(run->resumed) : NULL;
    return TAKE(run);
}

void run_folder_close(RunFolder *run)
{
    Error problem;
    if (run_folder_poll(run, true, &problem) == SAVE_FAILED)
        report_warning(run->reporter, "%s", problem.message);
    if (run->mirror_is_claimed && !run_folder_flush_mirror(run, &problem))
        report_warning(run->reporter, "%s", problem.message);
    prune_backlog(run);
    RELEASE(mirror_close, run->mirror);
    free(run->mirror_address);
    if (run->log)
        run_log_close(run->log);
    assert(!run->save.staging);
    checkpoint_free(run->resumed);
    checkpoint_list_free(&run->damaged);
    strings_free(&run->deferred.texts);
    free(run->deferred.levels.items);
    auto_close(&run->marker_lock);
    auto_close(&run->folder_lock);
    free(run->checkpoints);
    free(run->path);
    free(run);
}

/* Starting */

/* Leftovers cost only space, so a failure to clear them stops nothing. */
static void clear_leftovers(RunFolder *run, const char *parent)
{
    Error problem;
    if (!staging_clear_leftovers(run->disk, parent, &problem))
        report_warning(run->reporter, "%s", problem.message);
}

static bool recover(RunFolder *run, Error *err)
{
    for (int64_t i = 0; i < run->damaged.count; i++)
        if (!set_checkpoint_aside(run->disk, run->path, &run->damaged.items[i], run->reporter, err))
            return false;
    checkpoint_list_free(&run->damaged);
    clear_leftovers(run, run->checkpoints);
    clear_leftovers(run, run->path);
    static const char *const drafts[] = {DRAFT_OF(RUN_CONFIG), DRAFT_OF(RUN_DATA_FOLDERS)};
    for (size_t i = 0; i < COUNT_OF(drafts); i++) {
        AUTO_FREE char *draft = path_join(run->path, drafts[i]);
        if (path_exists(draft) && !disk_remove(run->disk, draft, err))
            return false;
    }
    return true;
}

static bool check_space(RunFolder *run, const RunStart *start, Error *err)
{
    double each = start->checkpoint_bytes;
    double model = folder_has(run->path, RUN_MODEL) ? 0 : start->model_bytes; /* withdrawing one makes its room */
    double available = make_room_for(run, run->resumed ? (int64_t)(each + model) : 0);
    AUTO_CHECKPOINT_LIST list = {0};
    if (!list_checkpoints(run->path, &list, err))
        return false;
    if (available < each + model)
        return failure(err,
                       "%s has %s free, but one checkpoint and the finished model need %s; free some space or "
                       "give another out=",
                       run->path, human_bytes(available).text, human_bytes(each + model).text);
    /* The new one is written before an old one goes. */
    Retention keeps = run->retention;
    double kept = (double)keeps.keep_last + keeps.keep_lowest_loss + keeps.keep_best_score + 1 - (double)list.count;
    if (available < kept * each + model)
        report_warning(run->reporter,
                       "%s has %s free, and the checkpoints to be kept may need %s; lower checkpoint.keep_last or "
                       "free some space",
                       run->path, human_bytes(available).text, human_bytes(kept * each + model).text);
    return true;
}

static bool check_saving(RunFolder *run, Error *err)
{
    while (!staging_probe(run->disk, run->checkpoints, err))
        if (!run_folder_remedy(run, err))
            return error_in(err, "no checkpoint could be saved in %s", run->path);
    return true;
}

/* The marker is durable before anything else is made, or a power cut could leave files that pass for someone else's. */
static bool claim_folder(RunFolder *run, Error *err)
{
    if (folder_has(run->path, RUN_MARKER) && run->folder_lock >= 0)
        return lock_folder(run, err);
    if (!disk_make_path(run->disk, run->path, err) || !lock_folder(run, err))
        return false;
    if (!run->resumed && is_run_folder(run->path))
        return refuse(err, "another pawl has just started a run in %s; give the command again to continue it",
                      run->path);
    if (!is_run_folder(run->path) && !check_unused(run->path, err))
        return false;
    AUTO_FREE char *path = path_join(run->path, RUN_MARKER);
    AUTO(DiskFile) *marker = disk_open(run->disk, path, err);
    return marker && lock_folder(run, err) && disk_sync_folder(run->disk, run->path, err);
}

/* The mirror */

bool run_folder_use_mirror(RunFolder *run, const char *address, Mesh *mesh, Checkpoint **newest, Error *err)
{
    if (address && run->mirror && equal(address, run->mirror_address))
        return true;
    RELEASE(mirror_close, run->mirror);
    if (!address)
        return true;
    free(run->mirror_address);
    run->mirror_address = string_copy(address);
    if (!(run->mirror = mirror_open(address, run->disk, run->path, run->resumed != NULL, err)))
        return false;
    int64_t step = run->resumed ? run->resumed->step : -1;
    if (mirror_newest_step(run->mirror) <= step)
        return true;
    if (!newest)
        return refuse(err, "%s is ahead of %s; give it on the command line to continue from it", address, run->path);
    if (!claim_folder(run, err) || !mirror_restore(run->mirror, run->path, step, run->reporter, err))
        return false;
    checkpoint_free(TAKE(run->resumed));
    checkpoint_list_free(&run->damaged);
    if (!lock_and_scan(run, mesh, err))
        return false;
    checkpoint_free(*newest);
    *newest = checkpoint_clone(run->resumed);
    return true;
}

/* Only once nothing more can be refused. What an earlier process saved last may not have arrived. */
static bool claim_mirror(RunFolder *run, Error *err)
{
    if (!run->mirror || run->mirror_is_claimed)
        return true;
    run->first_unmirrored = min64(mirror_newest_step(run->mirror), run->resumed ? run->resumed->step : 0);
    run->mirror_is_claimed = mirror_claim(run->mirror, run->path, err);
    run->mirror_is_behind = run->mirror_is_claimed && run->resumed;
    return run->mirror_is_claimed;
}

/* Not while a commit may be pruning. A step stays "unmirrored" after its upload, since it may be saved again. */
static UploadStatus poll_mirror(RunFolder *run, bool wait, Error *err)
{
    UploadStatus status = mirror_poll(run->mirror, wait, err);
    if (status == UPLOAD_DONE)
        run->first_unmirrored = run->last_uploading;
    if (status == UPLOAD_DONE || status == UPLOAD_FAILED) {
        run->unpruned += run->mirror_is_behind; /* a save has had to spare what was being uploaded */
        run->mirror_has_failed = status == UPLOAD_FAILED;
        run->last_uploading = 0;
    }
    return status;
}

/* What the last upload held back is pruned first, or uploads that keep failing would hold it for ever. */
static void start_upload(RunFolder *run)
{
    prune_backlog(run);
    run->mirror_is_behind = false;
    run->last_uploading = mirror_start(run->mirror, run->path, run->first_unmirrored);
}

/* Saves that come during an upload are sent together after it. One that fails is tried again with the next save. */
static void tend_mirror(RunFolder *run)
{
    if (!run->mirror_is_claimed)
        return;
    Error problem;
    UploadStatus status = poll_mirror(run, false, &problem);
    if (status == UPLOAD_FAILED)
        report_warning(run->reporter, "%s; pawl will try again after the next save", problem.message);
    if (status != UPLOAD_UNDER_WAY && run->mirror_is_behind)
        start_upload(run);
}

bool run_folder_flush_mirror(RunFolder *run, Error *err)
{
    if (!run->mirror)
        return true;
    if (!claim_mirror(run, err))
        return false;
    run->mirror_is_claimed = false; /* so that closing does not try again */
    if (run->last_uploading > 0 || run->mirror_is_behind)
        report_note(run->reporter, "waiting for the upload to %s", run->mirror_address);
    poll_mirror(run, true, err);
    if (!run->mirror_is_behind && !run->mirror_has_failed)
        return true;
    start_upload(run);
    if (poll_mirror(run, true, err) == UPLOAD_DONE)
        return true;
    error_append(err, "; the run is saved in %s, and the same command uploads it", run->path);
    return false;
}

/* NULL `text` asks for no such file. */
static bool is_up_to_date(const RunFolder *run, const char *name, const char *text)
{
    AUTO_FREE char *path = path_join(run->path, name);
    AUTO_FREE Buffer found = {0};
    return !text || (read_file(path, (int64_t)strlen(text), &found, &(Error){0}) && equal(found.items, text));
}

static bool update_file(RunFolder *run, const char *name, const char *text, Error *err)
{
    AUTO_FREE char *path = path_join(run->path, name);
    return is_up_to_date(run, name, text) || disk_replace(run->disk, path, text, (int64_t)strlen(text), err);
}

/* Whether a start would add, change or remove no name in the folder itself, as most resumes do not. */
static bool is_ready(RunFolder *run, const char *yaml, const char *data_folders)
{
    return is_folder(run->checkpoints) && folder_has(run->path, RUN_LOG) && folder_has(run->path, RUN_EVENTS) &&
           !folder_has(run->path, RUN_MODEL) && is_up_to_date(run, RUN_CONFIG, yaml) &&
           is_up_to_date(run, RUN_DATA_FOLDERS, data_folders);
}

/* Truncates the log and the predictions to the step of the checkpoint. */
static RunLog *open_log(RunFolder *run, Error *err)
{
    if (!predictions_drop_after(run->disk, run->path, run->resumed ? run->resumed->step : -1, err))
        return NULL;
    if (run->resumed)
        return run_log_open(run->disk, run->path, run->resumed->log, run->resumed->step, run->reporter, err);
    AUTO_FREE char *path = path_join(run->path, RUN_LOG);
    if (path_size(path) > 0)
        report_warning(run->reporter, "the run in %s has no checkpoint, so it starts from the beginning", run->path);
    return run_log_open(run->disk, run->path, (LogMark){0}, 0, run->reporter, err);
}

bool run_folder_start(RunFolder *run, const RunStart *start, Error *err)
{
    assert(!run->log);
    if (!shortage_check()) /* the run may have been set up without one of its files */
        return failure_errno(err, "cannot start the run in %s", run->path);
    run->retention = start->retention;
    run->checkpoint_bytes = start->checkpoint_bytes;
    run->may_have_diverged = start->may_have_diverged;
    /* Leftovers go first, since they may be what fills the disk. */
    if ((run->folder_lock >= 0 && !recover(run, err)) || !check_space(run, start, err) || !claim_folder(run, err))
        return false;
    AUTO_FREE char *data_folders = data_folders_text(run->path, start->data_folders);
    bool ready = is_ready(run, start->config_yaml, data_folders);
    if ((!is_folder(run->checkpoints) && !disk_make_folder(run->disk, run->checkpoints, err)) ||
        !check_saving(run, err) || !claim_mirror(run, err))
        return false;
    if (ready) {
        run->log = open_log(run, err);
        return run->log != NULL;
    }
    if (!finished_model_withdraw(run->disk, run->path, run->reporter, err))
        return false;
    AUTO(RunLog) *log = open_log(run, err);
    if (!log || !update_file(run, RUN_CONFIG, start->config_yaml, err) ||
        !update_file(run, RUN_DATA_FOLDERS, data_folders, err) || !disk_sync_folder(run->disk, run->path, err))
        return false;
    clear_leftovers(run, run->path);
    run->log = TAKE(log);
    return true;
}

void run_folder_log(RunFolder *run, const Json *line)
{
    run_log_append(run->log, line);
}

bool run_folder_keep_predictions(RunFolder *run, int64_t step, const Buffer *lines, Error *err)
{
    shortage_forget();
    AUTO_FREE char *path = run_folder_path(run);
    return predictions_write_step(run->disk, path, step, lines, err);
}

/* Saving */

const Staging *run_folder_begin_save(RunFolder *run, const Snapshot *snapshot, Error *err)
{
    Save *save = &run->save;
    assert(run->log && !run->committing && !save->staging);
    follow_folder(run);
    if (!snapshot->may_have_diverged)
        make_room_for(run, run->checkpoint_bytes);
    /* Someone short of space may have deleted all the checkpoints, folder and all. */
    if (!is_folder(run->checkpoints) &&
        !(disk_make_folder(run->disk, run->checkpoints, err) && disk_sync_folder(run->disk, run->path, err)))
        return NULL;
    shortage_forget();
    AUTO_FREE char *folder = checkpoint_path(run->path, snapshot->step);
    if (!run_log_mark(run->log, &save->mark, err) || !(save->staging = staging_begin_over(run->disk, folder, err)))
        return NULL;
    save->snapshot = snapshot;
    save->facts = checkpoint_facts(snapshot, save->mark);
    save->may_have_diverged = snapshot->may_have_diverged;
    return save->staging;
}

static bool publish(RunFolder *run, Save *save, Error *err)
{
    AUTO(Staging) *staging = TAKE(save->staging);
    AUTO(Json) *facts = TAKE(save->facts);
    AUTO_FREE char *folder = checkpoint_path(run->path, json_as_integer(json_get(facts, "step"), 0));
    AUTO_FREE char *aside = aside_path(folder, "replaced");
    return (save->log_synced = run_log_sync(run->log, err)) &&
           (save->shards ? shard_writer_stage(save->shards, staging, err)
                         : checkpoint_write_files(staging, save->snapshot, err)) &&
           manifest_write(staging, facts, err) && staging_replace(staging, aside, err);
}

static void *commit(void *run_folder)
{
    RunFolder *run = run_folder;
    Save *save = &run->save;
    save->succeeded = publish(run, save, &save->error);
    if (save->succeeded && !(run->may_have_diverged = save->may_have_diverged))
        prune_if_due(run);
    atomic_store(&save->ended, true);
    return NULL;
}

void run_folder_commit(RunFolder *run, ShardWriter *shards, bool in_background)
{
    run->save.shards = shards;
    run->committing = true;
    atomic_store(&run->save.ended, false);
    if (!(run->has_thread = in_background && thread_start(&run->thread, commit, run)))
        commit(run);
}

SaveStatus run_folder_poll(RunFolder *run, bool wait, Error *err)
{
    if (!run->committing) {
        tend_mirror(run);
        return SAVE_NONE;
    }
    if (!wait && !atomic_load(&run->save.ended))
        return SAVE_UNDER_WAY;
    if (run->has_thread)
        thread_join(run->thread);
    run->committing = run->has_thread = false;
    run_log_after_sync(run->log, run->save.mark, run->save.log_synced);
    flush_messages(run);
    run->mirror_is_behind |= run->save.succeeded;
    tend_mirror(run);
    if (!run->save.succeeded)
        *err = run->save.error;
    return run->save.succeeded ? SAVE_DONE : SAVE_FAILED;
}

/* Finishing */

/* Opening or saving has verified its contents, and copying checks them again. */
static Checkpoint *last_checkpoint(RunFolder *run, Error *err)
{
    AUTO_CHECKPOINT_LIST list = {0};
    Checkpoint *last = NULL;
    if (!list_checkpoints(run->path, &list, err))
        return NULL;
    for (int64_t i = 0; i < list.count; i++) {
        if (list.items[i].state != ENTRY_SET_ASIDE) {
            checkpoint_read(list.items[i].folder, list.items[i].step, CHECK_SIZES, &last, err);
            return last;
        }
    }
    failure(err, "the checkpoints of %s have disappeared", run->path);
    return NULL;
}

static bool write_model(RunFolder *run, FinalModelOptions options, Error *err)
{
    shortage_forget();
    AUTO(Checkpoint) *last = last_checkpoint(run, err);
    return last && finished_model_write(run->disk, run->path, last, options, run->reporter, err);
}

static bool model_is_current(RunFolder *run, FinalModelOptions options)
{
    AUTO_FREE char *folder = path_join(run->path, RUN_MODEL);
    AUTO(Json) *manifest = NULL;
    return manifest_verify(folder, &manifest, &(Error){0}) == SOUND &&
           finished_model_is_current(manifest, run->resumed, options);
}

/* What a crash may have cut short between the last save and model/, or an abandoned extension added to the log. */
static bool catch_up(RunFolder *run, Error *err)
{
    prune(run, run->retention);
    flush_messages(run);
    const Checkpoint *last = run->resumed;
    return predictions_drop_after(run->disk, run->path, last->step, err) &&
           run_log_truncate(run->disk, run->path, last->log, last->step, run->reporter, err);
}

bool run_folder_finish(RunFolder *run, Retention retention, FinalModelOptions options, Error *err)
{
    if (run_folder_poll(run, true, err) == SAVE_FAILED)
        return false;
    follow_folder(run);
    if (!run->log) {
        assert(run->resumed);
        run->retention = retention;
        if (!recover(run, err) || !claim_mirror(run, err))
            return false;
        /* model/ is written last, so with it all is done, and other checkpoint.* settings must delete nothing. */
        if (model_is_current(run, options))
            return true;
        if (!catch_up(run, err))
            return false;
    }
    while (!write_model(run, options, err))
        if (!run_folder_remedy(run, err))
            return error_in(err,
                            "training is complete, but %s/" RUN_MODEL " is not written (the same command tries again)",
                            run->path);
    clear_leftovers(run, run->path); /* model/ in its other form */
    run->mirror_is_behind = true;
    if (!run->log)
        report_note(run->reporter, "wrote %s/" RUN_MODEL " from step %" PRId64, run->path,
                    finished_model_of(run->path).step);
    return true;
}
