#include "support/crash_trial.h"

#include <ctype.h>
#include <errno.h>

#include "base/files.h"
#include "base/random.h"
#include "base/words.h"
#include "store/run/finished_model.h"
#include "support/run_digest.h"
#include "support/test.h"

#define OUT "runs/trial" /* two levels, so that making parents is tried too */
enum { MOST_COMMANDS = 8, NO_CUT = -1 };

/* Sanitizers make a run several times slower, and have nothing to learn from each state's near twins. */
#if defined(__SANITIZE_ADDRESS__)
enum { SAMPLE_ONE_IN = 20 };
#elif defined(__has_feature)
enum { SAMPLE_ONE_IN = __has_feature(address_sanitizer) ? 20 : 1 };
#else
enum { SAMPLE_ONE_IN = 1 };
#endif

typedef struct {
    int64_t first_event, end_event, operations;
    char *result, *everything; /* digests of the folder that it leaves */
    bool leaves_model;
} Reference;

struct Trial {
    Story story;
    const char *root, *out;
    History unbroken;
    Reference references[MOST_COMMANDS];
    Json *survived; /* a set of states */
    int64_t crashes, reruns;
    Error verdict; /* why the last state was not survived */
};

void promise_step(FaultyDisk *disk, int64_t step)
{
    faulty_disk_note(disk, "saved", step);
}

typedef struct {
    int command;  /* the last one begun */
    int64_t step; /* the last one promised, or -1 */
    bool ended;   /* that command has returned success */
} Promises;

static Promises promises_of(const History *history)
{
    Promises promises = {.step = -1};
    for (const DiskEvent *event = history->items; event < history->items + history->count; event++) {
        if (event->kind != EVENT_NOTE)
            continue;
        if (equal(event->path, "saved"))
            promises.step = event->number;
        if (equal(event->path, "begun"))
            promises.command = (int)event->number;
        promises.ended = equal(event->path, "ended");
    }
    return promises;
}

/* Gives the command on whatever is under the root. Nothing that a fault leaves may be taken for damage. */
static bool give(Trial *trial, int command, FaultyDisk *disk, Error *err)
{
    Transcript said = transcript_new();
    faulty_disk_note(disk, "begun", command);
    bool succeeded = trial->story.give(command, trial->out, disk, &said.reporter, err);
    if (text_contains(said.text, "damaged") || text_contains(said.text, "is not as it was"))
        return failure(err, "damage was found: %s", said.text);
    if (succeeded)
        faulty_disk_note(disk, "ended", command);
    return succeeded;
}

static bool give_again(Trial *trial, History *history, Error *err)
{
    AUTO(FaultyDisk) *disk = faulty_disk_new(trial->root, history);
    trial->reruns++;
    return give(trial, promises_of(history).command, disk, err);
}

static void restore(Trial *trial, const History *history)
{
    AUTO(DiskImage) *image = disk_image_after(history);
    disk_image_write(image, trial->root);
}

Trial *trial_new(Story story)
{
    Trial *trial = NEW(Trial);
    *trial = (Trial){.story = story, .root = scratch_path("disk"), .out = scratch_path("disk/" OUT)};
    trial->survived = json_new_object();
    restore(trial, &trial->unbroken);
    for (int command = 0; command < story.commands; command++) {
        AUTO(FaultyDisk) *disk = faulty_disk_new(trial->root, &trial->unbroken);
        Reference *reference = &trial->references[command];
        reference->first_event = trial->unbroken.count;
        Error err;
        assert_ok(give(trial, command, disk, &err), err);
        reference->end_event = trial->unbroken.count;
        reference->operations = disk->operations;
        reference->result = run_digest(trial->out, DIGEST_RESULT);
        reference->everything = run_digest(trial->out, DIGEST_EVERYTHING);
        reference->leaves_model = folder_has(trial->out, RUN_MODEL);
    }
    /* The history accounts for every byte, so nothing was written behind the Disk's back. */
    AUTO_FREE char *real = run_digest(trial->root, DIGEST_BYTES);
    restore(trial, &trial->unbroken);
    AUTO_FREE char *replayed = run_digest(trial->root, DIGEST_BYTES);
    assert_string_equal(real, replayed);
    return trial;
}

void trial_free(Trial *trial)
{
    for (int command = 0; command < trial->story.commands; command++) {
        free(trial->references[command].result);
        free(trial->references[command].everything);
    }
    history_free(&trial->unbroken);
    json_free(trial->survived);
    free(trial);
}

/* What a user, or transformers, finds before any pawl has recovered anything. */
static bool keeps_promises(Trial *trial, Promises promises, Error *err)
{
    AUTO_CHECKPOINT_LIST list = {0};
    if (!list_checkpoints(trial->out, &list, err))
        return false;
    for (int64_t i = 0; i < list.count; i++) {
        AUTO(Checkpoint) *checkpoint = NULL;
        if (checkpoint_read(list.items[i].folder, list.items[i].step, CHECK_CONTENTS, &checkpoint, err) != SOUND)
            return false;
    }
    int64_t newest = list.count > 0 ? list.items[0].step : -1;
    if (newest < promises.step)
        return failure(err, "step %" PRId64 " was reported saved, but the newest is %" PRId64, promises.step, newest);

    AUTO_FREE char *model = path_join(trial->out, RUN_MODEL);
    if (!is_folder(model))
        return !(promises.ended && trial->references[promises.command].leaves_model) ||
               failure(err, "the run was reported complete, but has no model/");
    AUTO(Json) *manifest = NULL;
    return manifest_verify(model, &manifest, err) == SOUND &&
           (json_as_integer(json_get(manifest, "step"), -1) == newest || failure(err, "model/ is out of date"));
}

static bool ends_as_unbroken(Trial *trial, int command, DigestScope scope, Error *err)
{
    const Reference *reference = &trial->references[command];
    if (!reference->leaves_model) /* pruning that a crash cut short waits for the next save */
        scope = DIGEST_RESULT;
    const char *expected = scope == DIGEST_RESULT ? reference->result : reference->everything;
    AUTO_FREE char *found = run_digest(trial->out, scope);
    size_t line = 0;
    for (size_t i = 0; found[i] && found[i] == expected[i]; i++)
        line = found[i] == '\n' ? i + 1 : line;
    return equal(found, expected) ||
           failure(err, "it ends with\n%.300s\ninstead of\n%.300s", found + line, expected + line);
}

/* Adds to a set, and says whether the key is new. */
static bool is_new(Json *set, uint64_t key)
{
    AUTO_FREE char *name = string_format("%" PRIx64, key);
    bool known = json_has(set, name);
    json_set(set, name, NULL);
    return !known;
}

typedef struct {
    DigestScope scope;
    bool sampled;
    bool overlooks_empty_events; /* each recovery adds such a file, which would make every state after it a new one */
} Rigour;

static uint64_t state_of(const DiskImage *image, Promises promises, bool overlooks_empty_events)
{
    uint64_t state = disk_image_checksum(image, ".pawl-partial", overlooks_empty_events ? "events.out." : NULL);
    return random_fold(random_fold(state, promises.step), promises.command * 2 + promises.ended);
}

/* Whether the state after `history` is survived. States that differ only in what a folder still being written holds
 * count as one, since nothing reads it. If this one was not known, the rerun's events are appended to `history`. */
static bool survives(Trial *trial, History *history, Rigour rigour)
{
    Promises promises = promises_of(history);
    AUTO(DiskImage) *image = disk_image_after(history);
    uint64_t state = state_of(image, promises, rigour.overlooks_empty_events);
    AUTO_FREE char *key = string_format("%" PRIx64 "-%d", state, rigour.scope);
    trial->crashes++;
    if (json_has(trial->survived, key) || (rigour.sampled && state % SAMPLE_ONE_IN != 0))
        return true;
    disk_image_write(image, trial->root);
    Error *err = &trial->verdict;
    if (!keeps_promises(trial, promises, err) || !give_again(trial, history, err) ||
        !ends_as_unbroken(trial, promises.command, rigour.scope, err))
        return false;
    json_set(trial->survived, key, NULL);
    return true;
}

static History crashed(const History *history, int64_t count, int64_t cut)
{
    History crash = {0};
    history_append(&crash, history, count);
    if (cut != NO_CUT)
        history_add(&crash, EVENT_POWER_CUT, "", cut);
    return crash;
}

static int64_t cuts_after(const History *history, int64_t count)
{
    AUTO(DiskImage) *image = disk_image_after(&(History){.items = history->items, .count = count});
    return disk_image_cuts(image);
}

/* A kill, and every power cut, after the first `count` events. */
static bool survives_crashes(Trial *trial, const History *history, int64_t count, Rigour rigour)
{
    for (int64_t cut = NO_CUT, cuts = cuts_after(history, count); cut < cuts; cut++) {
        AUTO_HISTORY crash = crashed(history, count, cut);
        if (!survives(trial, &crash, rigour))
            return error_in(&trial->verdict, "cut %" PRId64 " after event %" PRId64, cut, count);
    }
    return true;
}

static void give_up(Trial *trial, const History *history, int64_t count)
{
    for (int64_t i = max64(count - 25, 0); i < count; i++) {
        AUTO_FREE char *text = event_text(&history->items[i]);
        print_message("%5" PRId64 " %s (%" PRId64 ")\n", i + 1, text, history->items[i].number);
    }
    test_abandon("%s", trial->verdict.message);
}

/* The recovery is over once training logs again. */
static int64_t end_of_recovery(const History *history, int64_t start)
{
    while (start < history->count &&
           !(history->items[start].kind == EVENT_WRITE && ends_with(history->items[start].path, RUN_LOG)))
        start++;
    return start;
}

/* Of the trial save before step 1. Nothing depends on its syncs, and one crash in it stands for a second. */
static bool is_probe(const DiskEvent *event)
{
    return strstr(event->path, ".probe.") != NULL;
}

/* Of the events' kinds and paths, without step numbers, and with the removal of a folder's files as one. */
static uint64_t shape_of(const History *history, int64_t first, int64_t end)
{
    uint64_t shape = 0;
    for (int64_t i = first; i < end; i++) {
        const DiskEvent *event = &history->items[i];
        if (is_probe(event) || (event->kind == EVENT_REMOVE && i + 1 < end && event[1].kind == EVENT_REMOVE))
            continue;
        shape = random_fold(shape, event->kind);
        for (const char *letter = event->path; *letter; letter++)
            shape = isdigit((unsigned char)*letter) ? shape : random_fold(shape, *letter);
    }
    return shape;
}

static bool is_promise(const DiskEvent *event)
{
    return event->kind == EVENT_NOTE && !equal(event->path, "begun");
}

/* Crashes after each event of the recovery that begins at `start`, and then at the next promise, which a sync that the
 * first crash cut short might yet break. Returns the count of events at which one is not survived, or 0. */
static int64_t break_recovery(Trial *trial, const History *history, int64_t start, Rigour rigour)
{
    int64_t count = start + 1;
    for (int64_t end = end_of_recovery(history, start); count <= end; count++)
        if (!is_probe(&history->items[count - 1]) && !survives_crashes(trial, history, count, rigour))
            return count;
    while (count <= history->count && !is_promise(&history->items[count - 1]))
        count++;
    if (count > history->count)
        return 0;
    AUTO_HISTORY crash = crashed(history, count, CUT_LOSES_ALL);
    return survives(trial, &crash, rigour) ? 0 : count;
}

typedef struct {
    History history;
    int64_t start;
} Recovery;

void trial_crashes(Trial *trial)
{
    const Rigour rigour = {DIGEST_EVERYTHING, .sampled = true};
    const History *unbroken = &trial->unbroken;
    AUTO(Json) *shapes = json_new_object();
    AUTO_FREE ARRAY(Recovery) recoveries = {0};
    trial->crashes = trial->reruns = 0;
    for (int64_t count = 1; count <= unbroken->count; count++) {
        for (int64_t cut = NO_CUT, cuts = cuts_after(unbroken, count); cut < cuts; cut++) {
            AUTO_HISTORY crash = crashed(unbroken, count, cut);
            int64_t start = crash.count;
            if (!survives(trial, &crash, rigour)) {
                error_prepend(&trial->verdict, "cut %" PRId64, cut);
                give_up(trial, unbroken, count);
            }
            /* After a kill, what is still unsynced matters too, and the last event tells what that is. */
            int64_t first = cut == NO_CUT ? start - 1 : start;
            if (crash.count > start && !is_probe(&unbroken->items[count - 1]) &&
                is_new(shapes, shape_of(&crash, first, end_of_recovery(&crash, start)))) {
                ARRAY_PUSH(&recoveries, {crash, start});
                crash = (History){0};
            }
        }
    }
    int64_t operations = 0;
    for (int command = 0; command < trial->story.commands; command++)
        operations += trial->references[command].operations;
    print_message("%" PRId64 " operations: %" PRId64 " crashes, %" PRId64 " different states run to the end\n",
                  operations, trial->crashes, trial->reruns);

    trial->crashes = trial->reruns = 0;
    for (int64_t i = 0; i < recoveries.count; i++) {
        Recovery *recovery = &recoveries.items[i];
        Rigour second = {DIGEST_EVERYTHING, .sampled = true, .overlooks_empty_events = true};
        bool is_tried = i % (1 + trial->story.recoveries_skipped) == 0;
        int64_t fatal = is_tried ? break_recovery(trial, &recovery->history, recovery->start, second) : 0;
        if (fatal)
            give_up(trial, &recovery->history, fatal);
        history_free(&recovery->history);
    }
    print_message("%" PRId64 " different recoveries: %" PRId64 " second crashes, %" PRId64 " more states\n",
                  recoveries.count, trial->crashes, trial->reruns);
}

static bool leaves_nothing_half_made(Trial *trial, Error *err)
{
    AUTO_FREE char *listing = run_digest(trial->root, DIGEST_BYTES);
    return !text_contains(listing, ".pawl-partial") || failure(err, "a half-written folder was left");
}

/* Returns whether the command succeeded in spite of the failure. */
static bool fail_operation(Trial *trial, int command, int64_t operation, int error, bool lasting)
{
    /* A failed save is tried again at a later step, so other checkpoints may be kept, but the result is the same. */
    const Rigour rigour = {DIGEST_RESULT, .sampled = false};
    AUTO_HISTORY history = crashed(&trial->unbroken, trial->references[command].first_event, NO_CUT);
    restore(trial, &history);
    AUTO(FaultyDisk) *disk = faulty_disk_new(trial->root, &history);
    disk->fail_at = operation;
    disk->fail_with = error;
    disk->stays_full = lasting;
    Error *err = &trial->verdict;
    bool succeeded = give(trial, command, disk, err);
    bool right = succeeded ? ends_as_unbroken(trial, command, DIGEST_RESULT, err)
                           : err->kind == ERROR_FAILURE && text_contains(err->message, strerror(error));
    right = right && leaves_nothing_half_made(trial, err);
    static const int64_t cuts[] = {NO_CUT, CUT_LOSES_ALL};
    for (size_t i = 0; right && i < COUNT_OF(cuts); i++) {
        AUTO_HISTORY crash = crashed(&history, history.count, cuts[i]);
        right = survives(trial, &crash, rigour);
    }
    if (!right) {
        error_prepend(err, "%s at operation %" PRId64 " of command %d", strerror(error), operation, command);
        give_up(trial, &history, history.count);
    }
    return succeeded;
}

void trial_failures(Trial *trial, int error, bool lasting)
{
    int64_t tried = 0, overcome = 0;
    for (int command = 0; command < trial->story.commands; command++) {
        for (int64_t operation = 0; operation < trial->references[command].operations; operation += SAMPLE_ONE_IN) {
            overcome += fail_operation(trial, command, operation, error, lasting);
            tried++;
        }
    }
    print_message("%s, %s, at %" PRId64 " operations: the command overcame %" PRId64 ", and its rerun the rest\n",
                  strerror(error), lasting ? "lasting" : "once", tried, overcome);
    assert_true(lasting ? overcome < tried : overcome > 0);
}

static bool is_sync(const DiskEvent *event)
{
    return event->kind == EVENT_SYNC || event->kind == EVENT_SYNC_FOLDER;
}

static bool is_missed(Trial *trial, const History *history, int64_t sync)
{
    AUTO_HISTORY without = crashed(history, history->count, NO_CUT);
    without.items[sync].kind = EVENT_NOTE;
    const Rigour rigour = {DIGEST_EVERYTHING, .sampled = false};
    /* Most are missed at the next promise, and looking there first saves running every state on the way. */
    int64_t promised = sync + 1;
    while (promised < without.count && !is_promise(&history->items[promised - 1]))
        promised++;
    AUTO_HISTORY likeliest = crashed(&without, promised, CUT_LOSES_ALL);
    if (!survives(trial, &likeliest, rigour))
        return true;
    for (int64_t count = sync + 1; count <= without.count; count++)
        if (!survives_crashes(trial, &without, count, rigour))
            return true;
    return false;
}

/* A command begins by syncing the folders that a killed one may have left unsynced. Whether it is missed shows only
 * after such a kill: just before a sync of the same folder. */
static bool is_missed_after_kill(Trial *trial, const char *folder)
{
    for (int64_t kill = 0; kill < trial->unbroken.count; kill++) {
        const DiskEvent *next = &trial->unbroken.items[kill];
        if (next->kind != EVENT_SYNC_FOLDER || !equal(next->path, folder))
            continue;
        AUTO_HISTORY history = crashed(&trial->unbroken, kill, NO_CUT);
        restore(trial, &history);
        assert_ok(give_again(trial, &history, &trial->verdict), trial->verdict);
        int64_t sync = kill;
        while (sync < history.count && !(is_sync(&history.items[sync]) && equal(history.items[sync].path, folder)))
            sync++;
        if (sync == history.count)
            continue;
        history.items[sync].kind = EVENT_NOTE;
        if (break_recovery(trial, &history, kill, (Rigour){DIGEST_EVERYTHING, .sampled = false}))
            return true;
    }
    return false;
}

void trial_missing_syncs(Trial *trial)
{
    static const char *const recovered_folders[] = {"", "runs", OUT, OUT "/" RUN_CHECKPOINTS};
    for (size_t i = 0; i < COUNT_OF(recovered_folders); i++)
        if (!is_missed_after_kill(trial, recovered_folders[i]))
            test_abandon("a recovery's sync of \"%s\" is never missed", recovered_folders[i]);

    int64_t missed = 0;
    bool recovering = false;
    for (int64_t i = 0; i < trial->unbroken.count; i++) {
        const DiskEvent *event = &trial->unbroken.items[i];
        if (is_probe(event))
            continue;
        if (!is_sync(event)) {
            recovering = event->kind == EVENT_NOTE && equal(event->path, "begun");
        } else if (!recovering && missed++ % SAMPLE_ONE_IN == 0 && !is_missed(trial, &trial->unbroken, i)) {
            failure(&trial->verdict, "the last of these syncs is never missed");
            give_up(trial, &trial->unbroken, i + 1);
        }
    }
    print_message("each of %" PRId64 " syncs, and of %zu more in recoveries, is missed when taken out\n",
                  ceil_div(missed, SAMPLE_ONE_IN), COUNT_OF(recovered_folders));
}
