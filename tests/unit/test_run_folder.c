/* The run folder on its own, under a toy trainer whose weights are a function of the step. */
#include <errno.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/files.h"
#include "base/words.h"
#include "store/run/folder.h"
#include "support/crash_trial.h"
#include "support/run_digest.h"
#include "support/test.h"

static Model *model;
static Error err;
static Transcript said;
static const char *out;

static int make_model(void **state)
{
    (void)state;
    AUTO(Json) *config = model_preset("t5-tiny");
    static const char *const small[] = {"d_model", "d_ff", "d_kv", "num_heads", "num_layers"};
    for (size_t i = 0; i < COUNT_OF(small); i++)
        json_set(config, small[i], json_new_integer(i < 3 ? 4 : 1));
    json_set(config, "vocab_size", json_new_integer(16));
    model = model_new(config, HEAD_INIT_SCALED, "the test", &err);
    return model ? 0 : -1;
}

static int free_model(void **state)
{
    (void)state;
    model_free(model);
    return 0;
}

static int fresh_folder(void **state)
{
    (void)state;
    out = scratch_path("run");
    remove_tree(out);
    said = transcript_new();
    return 0;
}

typedef struct {
    int64_t until;
    bool finishes, in_background;
    Retention retention;
    const double *losses; /* held out, by step */
    FaultyDisk *disk;     /* or NULL, for the real one */
} Toy;

/* As the checkpointer does in one process. */
static bool save(RunFolder *run, const Snapshot *snapshot, bool in_background, Error *problem)
{
    const Staging *staging = run_folder_begin_save(run, snapshot, problem);
    if (!staging)
        return false;
    AUTO(Backend) *backend = cpu_backend_open(1, NULL, problem);
    AUTO(DeviceTensors) *weights = device_tensors_new(backend, &model->params, "", problem);
    AUTO(DeviceTensors) *optimizer = device_tensors_new(backend, &model->params, "", problem);
    ShardedTensors shards[] = {{model->params, weights}, {model->params, optimizer}};
    AUTO(ShardWriter) *writer = shard_writer_new(mesh_alone(), ONE_PROCESS, disk_system(), shards, shards + 1);
    if (in_background) {
        Staging *draft = staging_draft();
        assert_true(weights_load(weights, snapshot->weights, problem) &&
                    weights_load(optimizer, snapshot->optimizer, problem));
        assert_true(checkpoint_write_files(draft, snapshot, problem) &&
                    shard_writer_start(writer, draft, staging, true));
    }
    run_folder_commit(run, in_background ? writer : NULL, in_background);
    return run_folder_poll(run, true, problem) == SAVE_DONE;
}

static bool save_step(RunFolder *run, Toy toy, int64_t step, Error *problem)
{
    AUTO(TensorSet) *weights = model_initial_weights(model, step);
    AUTO(TensorSet) *optimizer = model_initial_weights(model, ~step);
    AUTO(Json) *state = json_new_object();
    json_set(state, "position", json_new_integer(7 * step));
    Snapshot snapshot = {
        .step = step,
        .finished = toy.finishes && step == toy.until,
        .held_out_loss = toy.losses ? toy.losses[step] : NAN,
        .state = state,
        .model = model,
        .weights = weights,
        .optimizer = optimizer,
    };
    while (!save(run, &snapshot, toy.in_background, problem))
        if (!run_folder_remedy(run, problem))
            return false;
    if (toy.disk)
        promise_step(toy.disk, step);
    return true;
}

static char *toy_card(const Checkpoint *checkpoint, const Checkpoint *last, bool merged)
{
    (void)last, (void)merged;
    return string_format("%" PRId64 " steps\n", checkpoint->step);
}

/* Logs and saves every step. */
static bool toy_train(const char *folder, Toy toy, Reporter *reporter, Error *problem)
{
    AUTO(Checkpoint) *newest = NULL;
    AUTO(RunFolder) *run =
        run_folder_open(folder, toy.disk ? &toy.disk->disk : disk_system(), NULL, &newest, reporter, problem);
    if (!run)
        return false;
    int64_t step = newest ? newest->step : 0;
    if (newest && toy.disk)
        promise_step(toy.disk, step);
    bool is_saved = newest && step == toy.until && newest->finished == toy.finishes;
    AUTO_FREE char *config = string_format("until: %" PRId64 "\nfinishes: %d\n", toy.until, toy.finishes);
    if (!(is_saved && toy.finishes) &&
        !run_folder_start(run, &(RunStart){step, config, toy.retention, 10 * KIB, 5 * KIB, NULL, false}, problem))
        return false;
    while (step < toy.until) {
        AUTO(Json) *line = json_new_object();
        json_set(line, "step", json_new_integer(++step));
        run_folder_log(run, line);
        if (step < toy.until)
            save_step(run, toy, step, problem);
    }
    return (is_saved || save_step(run, toy, step, problem)) &&
           (!toy.finishes || run_folder_finish(run, toy.retention, (FinalModelOptions){.card = toy_card}, problem));
}

static bool train_to(int64_t step, int64_t keep_last)
{
    return toy_train(out, (Toy){step, .retention.keep_last = keep_last}, &said.reporter, &err);
}

static bool finish_at(int64_t step)
{
    return toy_train(out, (Toy){step, .finishes = true, .retention.keep_last = 2}, &said.reporter, &err);
}

static const char *in_run(const char *name)
{
    return scratch_path("run/%s", name);
}

static void assert_names(const char *folder, const char *expected)
{
    AUTO_STRINGS names = {0};
    AUTO_FREE Buffer line = {0};
    assert_ok(list_folder(in_run(folder), &names, &err), err);
    buffer_append(&line, "", 0);
    for (int64_t i = 0; i < names.count; i++)
        buffer_printf(&line, "%s%s", i ? " " : "", names.items[i]);
    assert_string_equal(line.items, expected);
}

static void assert_log_runs_to(int64_t last)
{
    AUTO_FREE Buffer log = {0}, expected = {0};
    assert_ok(read_file(in_run(RUN_LOG), MIB, &log, &err), err);
    for (int64_t step = 1; step <= last; step++)
        buffer_printf(&expected, "{\"step\": %" PRId64 "}\n", step);
    assert_string_equal(log.items, expected.items);
}

static void assert_unchanged(const char *before)
{
    AUTO_FREE char *after = run_digest(out, DIGEST_BYTES);
    assert_string_equal(after, before);
}

static void flip(const char *path, int64_t offset, int mask)
{
    FILE *file = fopen(path, "r+b");
    assert_non_null(file);
    fseek(file, offset, SEEK_SET);
    int byte = fgetc(file);
    fseek(file, offset, SEEK_SET);
    fputc(byte ^ mask, file);
    fclose(file);
}

static void keeps_the_last_few_milestones_the_best_and_the_end(void **state)
{
    (void)state;
    static const double losses[] = {0, 9, NAN, 2, 8, 7, 6, 5, 4, 3, 3, 3, 3, 3};
    Toy toy = {7, .finishes = true, .retention = {2, 5, .keep_lowest_loss = true}, .losses = losses};
    assert_ok(toy_train(out, toy, NULL, &err), err);
    assert_names(RUN_CHECKPOINTS, "step-3 step-5 step-6 step-7");
    toy.until = 13;
    toy.in_background = true;
    assert_ok(toy_train(out, toy, NULL, &err), err);
    assert_names(RUN_CHECKPOINTS, "step-10 step-12 step-13 step-3 step-5 step-7");
    assert_names("", ".pawl-run checkpoints config.yaml metrics.jsonl model tensorboard");
    assert_log_runs_to(13);
}

static void notices_every_flipped_byte(void **state)
{
    (void)state;
    assert_ok(train_to(1, 1), err);
    const char *folder = in_run("checkpoints/step-1");
    AUTO_STRINGS names = {0};
    assert_ok(list_folder(folder, &names, &err), err);
    assert_int_equal(names.count, 5);
    for (int64_t i = 0; i < names.count; i++) {
        AUTO_FREE char *path = path_join(folder, names.items[i]);
        struct stat status;
        assert_int_equal(stat(path, &status), 0);
        for (int64_t offset = 0; offset < status.st_size; offset++) {
            Checkpoint *checkpoint;
            flip(path, offset, 1 << offset % 8);
            assert_int_not_equal(checkpoint_read(folder, 1, CHECK_CONTENTS, &checkpoint, &err), SOUND);
            assert_contains(err.message, path);
            flip(path, offset, 1 << offset % 8);
        }
    }
    AUTO(Checkpoint) *restored = checkpoint_find(folder, NULL, &err);
    assert_ok(restored, err);
    assert_int_equal(json_as_integer(json_get(restored->state, "position"), 0), 7);
}

static void sets_damage_aside_and_falls_back(void **state)
{
    (void)state;
    assert_ok(train_to(3, 3), err);
    flip(in_run("checkpoints/step-3/model.safetensors"), 3000, 1);
    remove(in_run("checkpoints/step-2/" MANIFEST_NAME));

    AUTO_FREE char *before = run_digest(out, DIGEST_BYTES);
    Checkpoint *newest;
    run_folder_close(
        run_folder_open(out, disk_system(), NULL, &newest, NULL, &err)); /* as when the recipe is refused */
    assert_int_equal(newest->step, 1);
    checkpoint_free(newest);
    assert_unchanged(before);

    assert_ok(train_to(3, 1), err);
    assert_contains(said.text, "step-3/model.safetensors does not match its checksum");
    assert_contains(said.text, "step-2/" MANIFEST_NAME " is missing");
    assert_names(RUN_CHECKPOINTS, "step-2.damaged step-3 step-3.damaged");
    assert_log_runs_to(3);
}

static void stops_every_time_when_none_is_sound(void **state)
{
    (void)state;
    assert_ok(train_to(1, 1), err);
    remove(in_run("checkpoints/step-1/config.json"));
    AUTO_FREE char *before = run_digest(out, DIGEST_BYTES);
    for (int i = 0; i < 2; i++)
        assert_refused(train_to(2, 1), err, "no sound checkpoint");
    assert_unchanged(before);
    rename(in_run("checkpoints/step-1"), in_run("checkpoints/step-1.damaged"));
    assert_refused(train_to(2, 1), err, "no sound checkpoint");
}

static void does_not_prune_an_old_damaged_checkpoint(void **state)
{
    (void)state;
    assert_ok(train_to(2, 2), err);
    flip(in_run("checkpoints/step-1/optimizer.safetensors"), 3000, 4);
    assert_ok(train_to(4, 1), err);
    assert_contains(said.text, "step-1/optimizer.safetensors does not match");
    assert_names(RUN_CHECKPOINTS, "step-1.damaged step-4");
}

static void refuses_a_newer_format_and_leaves_it_alone(void **state)
{
    (void)state;
    assert_ok(train_to(2, 2), err);
    scratch_text("run/checkpoints/step-2/" MANIFEST_NAME, "{\"format_version\": 99, \"sealed\": \"otherwise\"}");
    AUTO_FREE char *before = run_digest(out, DIGEST_BYTES);
    assert_refused(train_to(3, 2), err, "format version 99");
    assert_unchanged(before);
}

static void deletes_only_what_it_wrote(void **state)
{
    (void)state;
    assert_ok(finish_at(2), err);
    scratch_text("run/checkpoints/step-1/notes.txt", "mine");
    scratch_text("run/checkpoints/step-1.bak/notes.txt", "mine");
    scratch_text("run/checkpoints/step-09/notes.txt", "mine");
    scratch_text("run/model/README.md", "mine");
    scratch_text("run/plot.png", "mine");
    assert_ok(finish_at(6), err);
    assert_names(RUN_CHECKPOINTS, "step-09 step-1 step-1.bak step-2 step-5 step-6");
    assert_names("", ".pawl-run checkpoints config.yaml metrics.jsonl model model.old plot.png tensorboard");
    assert_true(is_file(in_run("checkpoints/step-1/notes.txt")) && is_file(in_run("model.old/README.md")));
    const char *warning = strstr(said.text, "holds notes.txt");
    assert_true(warning && !strstr(warning + 1, "holds notes.txt"));
}

static void does_not_prune_through_a_link(void **state)
{
    (void)state;
    assert_ok(train_to(1, 1), err);
    const char *elsewhere = scratch_path("elsewhere");
    assert_int_equal(rename(in_run("checkpoints/step-1"), elsewhere), 0);
    assert_int_equal(symlink(elsewhere, in_run("checkpoints/step-1")), 0);
    assert_ok(train_to(3, 1), err);
    AUTO(Checkpoint) *moved = checkpoint_find(elsewhere, NULL, &err);
    assert_ok(moved, err);
}

static void refuses_a_folder_of_someone_elses(void **state)
{
    (void)state;
    scratch_text("run/config.yaml", "mine");
    AUTO_FREE char *before = run_digest(out, DIGEST_BYTES);
    assert_refused(train_to(1, 1), err, "holds config.yaml");
    assert_refused(toy_train(in_run("config.yaml"), (Toy){.until = 1}, NULL, &err), err, "as the run folder");
    assert_refused(toy_train(in_run("config.yaml/run"), (Toy){.until = 1}, NULL, &err), err, "cannot create");
    assert_unchanged(before);
}

static void refuses_the_slower_of_two_first_starts(void **state)
{
    (void)state;
    Checkpoint *newest;
    AUTO(RunFolder) *slower = run_folder_open(out, disk_system(), NULL, &newest, NULL, &err);
    assert_false(path_exists(out));
    assert_ok(finish_at(1), err);
    AUTO_FREE char *before = run_digest(out, DIGEST_BYTES);
    assert_refused(run_folder_start(slower, &(RunStart){.config_yaml = ""}, &err), err, "another pawl");
    assert_unchanged(before);
}

static void checks_for_space_before_creating_anything(void **state)
{
    (void)state;
    AUTO_HISTORY history = {0};
    AUTO(FaultyDisk) *disk = faulty_disk_new(scratch_path("%s", ""), &history);
    Toy toy = {1, .retention.keep_last = 3, .disk = disk};
    disk->free_bytes = 14 * KIB;
    assert_false(toy_train(out, toy, &said.reporter, &err));
    assert_contains(err.message, "free some space");
    assert_false(path_exists(out));
    disk->free_bytes = 20 * KIB;
    assert_ok(toy_train(out, toy, &said.reporter, &err), err);
    assert_contains(said.text, "lower checkpoint.keep_last");
}

/* A quota, which the free space does not show: checkpoints/ has room for so many folders. */
static int64_t quota;

static int make_folder_within_quota(Disk *self, const char *path)
{
    AUTO_CHECKPOINT_LIST list = {0};
    assert_ok(list_checkpoints(out, &list, &(Error){0}), err);
    errno = EDQUOT;
    return strstr(path, ".pawl-partial") && list.count >= quota ? -1 : disk_system()->make_folder(self, path);
}

static void a_full_disk_costs_redundant_checkpoints_and_no_step(void **state)
{
    (void)state;
    static const double losses[] = {0, 9, 2, 8, 7, 6, 5, 4, 3, 3, 3, 3, 3};
    AUTO_HISTORY history = {0};
    AUTO(FaultyDisk) *disk = faulty_disk_new(scratch_path("%s", ""), &history);
    disk->disk.make_folder = make_folder_within_quota;
    Toy toy = {8, .retention = {1000, 5, .keep_lowest_loss = true}, .losses = losses, .disk = disk};
    quota = 5;
    assert_ok(toy_train(out, toy, &said.reporter, &err), err);
    assert_names(RUN_CHECKPOINTS, "step-2 step-5 step-6 step-7 step-8");
    assert_contains(said.text, "is full, so fewer checkpoints are kept");

    quota = 3;
    toy.until = 9;
    assert_ok(toy_train(out, toy, NULL, &err), err);
    assert_names(RUN_CHECKPOINTS, "step-5 step-9");

    quota = 2;
    toy.until = 10;
    assert_false(toy_train(out, toy, NULL, &err));
    assert_names(RUN_CHECKPOINTS, "step-5 step-9");
}

static void a_restart_prunes_before_it_checks_for_space(void **state)
{
    (void)state;
    assert_ok(train_to(4, 4), err);
    AUTO_HISTORY history = {0};
    AUTO(FaultyDisk) *disk = faulty_disk_new(scratch_path("%s", ""), &history);
    disk->free_bytes = 1 * KIB;
    assert_ok(toy_train(out, (Toy){4, .retention.keep_last = 4, .disk = disk}, NULL, &err), err);
    assert_names(RUN_CHECKPOINTS, "step-3 step-4");
}

static int rename_only_files(Disk *self, const char *from, const char *to)
{
    errno = ENOSYS;
    return is_folder(from) ? -1 : disk_system()->rename(self, from, to);
}

static void a_disk_that_cannot_save_is_found_before_step_1(void **state)
{
    (void)state;
    Disk disk = *disk_system();
    disk.rename = rename_only_files;
    Checkpoint *newest;
    AUTO(RunFolder) *run = run_folder_open(out, &disk, NULL, &newest, NULL, &err);
    assert_false(run_folder_start(run, &(RunStart){.config_yaml = ""}, &err));
    assert_contains(err.message, "no checkpoint could be saved");
    assert_contains(err.message, "cannot rename");
    assert_names(RUN_CHECKPOINTS, "");
}

static void a_renamed_run_goes_on_and_leaves_its_old_name_alone(void **state)
{
    (void)state;
    const char *moved = scratch_path("moved");
    Toy toy = {2, .finishes = true, .retention.keep_last = 1};
    Checkpoint *newest;
    AUTO(RunFolder) *run = run_folder_open(out, disk_system(), NULL, &newest, &said.reporter, &err);
    assert_ok(run_folder_start(run, &(RunStart){.config_yaml = "", .retention = toy.retention}, &err), err);
    assert_ok(save_step(run, toy, 1, &err), err);
    assert_int_equal(rename(out, moved), 0);
    assert_ok(train_to(1, 1), err);
    AUTO_FREE char *successor = run_digest(out, DIGEST_BYTES);
    AUTO(Json) *line = json_new_object();
    json_set(line, "step", json_new_integer(2));
    run_folder_log(run, line);
    assert_ok(save_step(run, toy, 2, &err), err);
    assert_ok(run_folder_finish(run, toy.retention, (FinalModelOptions){.card = toy_card}, &err), err);
    assert_unchanged(successor);
    AUTO(Checkpoint) *saved = checkpoint_find(moved, NULL, &err);
    assert_true(saved && saved->step == 2 && file_mark_is_valid(scratch_path("moved/" RUN_LOG), saved->log.lines));
    assert_int_equal(finished_model_of(moved).step, 2);
}

static int64_t prunings;

/* Pruning syncs checkpoints/ once more than publishing does. */
static int count_prunings(Disk *self, const char *path)
{
    (void)self;
    prunings += ends_with(path, RUN_CHECKPOINTS);
    return 0;
}

static void many_checkpoints_are_pruned_in_batches_and_exactly_at_the_end(void **state)
{
    (void)state;
    AUTO_HISTORY history = {0};
    AUTO(FaultyDisk) *disk = faulty_disk_new(scratch_path("%s", ""), &history);
    disk->disk.sync_folder = count_prunings;
    assert_ok(toy_train(out, (Toy){137, .retention.keep_last = 96, .disk = disk}, NULL, &err), err);
    assert_in_range(prunings - 137, 1, 15);
    AUTO_CHECKPOINT_LIST list = {0};
    assert_ok(list_checkpoints(out, &list, &err), err);
    assert_int_equal(list.count, 96);
}

static bool read_with_infinity(TensorSet *self, int index, int64_t first, int64_t count, float *values, Error *problem)
{
    (void)self, (void)index, (void)first, (void)problem;
    memset(values, 0, count * sizeof *values);
    values[count / 2] = -INFINITY;
    return true;
}

static void never_saves_what_is_not_finite(void **state)
{
    (void)state;
    for (int i = 0; i < 130; i++) {
        float values[130] = {3.4028235e38F, -3.4028235e38F, 1e-45F};
        assert_true(check_finite("values", values, 130, &err));
        values[i] = i % 2 ? NAN : INFINITY;
        assert_false(check_finite("values", values, 130, &err));
    }
    assert_ok(train_to(1, 1), err);
    AUTO(Checkpoint) *newest = NULL;
    AUTO(RunFolder) *run = run_folder_open(out, disk_system(), NULL, &newest, NULL, &err);
    assert_ok(run_folder_start(run, &(RunStart){.step = 1, .config_yaml = ""}, &err), err);
    AUTO(TensorSet) *weights = model_initial_weights(model, 0);
    TensorSet optimizer = {weights->count, weights->infos, read_with_infinity, NULL};
    Snapshot snapshot = {2, .model = model, .weights = weights, .optimizer = &optimizer};
    for (int in_background = 0; in_background < 2; in_background++) {
        assert_false(save(run, &snapshot, in_background, &err));
        assert_contains(err.message, "weight holds a value that is not finite");
    }
    assert_int_equal(run_folder_poll(run, true, &err), SAVE_NONE);
    assert_names(RUN_CHECKPOINTS, "step-1");
}

static void assert_model_is(const char *expected)
{
    AUTO_FREE char *folder = model_folder_of(out, &said.reporter, &err);
    assert_ok(folder, err);
    assert_string_equal(folder, in_run(expected));
}

static void model_is_current_or_absent(void **state)
{
    (void)state;
    assert_ok(finish_at(2), err);
    assert_model_is(RUN_MODEL);
    AUTO_FREE char *finished = run_digest(out, DIGEST_BYTES);
    assert_ok(toy_train(out, (Toy){2, .finishes = true, .retention.keep_last = 1}, NULL, &err), err);
    assert_unchanged(finished);

    flip(in_run("model/config.json"), 5, 1);
    assert_model_is("checkpoints/step-2");
    assert_ok(finish_at(2), err);
    assert_true(is_folder(in_run("model.damaged")));
    remove_tree(in_run("model.damaged"));
    assert_unchanged(finished);

    assert_ok(train_to(3, 2), err);
    assert_false(path_exists(in_run(RUN_MODEL)));
    assert_model_is("checkpoints/step-3");
}

static void a_model_without_checkpoints_is_not_trained_over(void **state)
{
    (void)state;
    assert_ok(finish_at(1), err);
    remove_tree(in_run(RUN_CHECKPOINTS));
    assert_refused(finish_at(1), err, "model.name=");
    assert_model_is(RUN_MODEL);
}

static void mends_a_log_that_was_edited(void **state)
{
    (void)state;
    assert_ok(train_to(2, 1), err);
    scratch_text("run/" RUN_LOG, "{\"step\":1}\r\n\n{\"step\":2}\r\n{\"step\":3}\r\n{\"st");
    assert_ok(train_to(3, 1), err);
    assert_contains(said.text, "is not as it was at step 2");
    AUTO_FREE Buffer log = {0};
    assert_ok(read_file(in_run(RUN_LOG), MIB, &log, &err), err);
    assert_string_equal(log.items, "{\"step\":1}\r\n\n{\"step\":2}\r\n{\"step\": 3}\n");
}

/* The log is a terabyte, nearly all of it a hole: reading through it would not end. */
static void resumes_without_reading_the_log(void **state)
{
    (void)state;
    assert_ok(train_to(1, 1), err);
    AUTO(Checkpoint) *saved = checkpoint_find(out, NULL, &err);
    const char *path = in_run(RUN_LOG);
    assert_int_equal(truncate(path, 1024 * GIB), 0);
    FILE *file = fopen(path, "ab");
    fprintf(file, "%256s", "\n");
    fprintf(file, "torn");
    fclose(file);
    AUTO_FREE char *tail = string_format("%256s", "\n");
    LogMark mark = {{1024 * GIB + 256, checksum_of(tail, 256)}, saved->log.events};
    AUTO(RunLog) *log = run_log_open(disk_system(), out, mark, 1000000, &said.reporter, &err);
    assert_ok(log, err);
    assert_int_equal(path_size(path), mark.lines.bytes);
    assert_string_equal(said.text, "");
    remove(path);
}

/* Killed before it synced, a start leaves the file at the right length, but a power cut would undo that. */
static void syncs_events_that_a_killed_start_may_have_cut(void **state)
{
    (void)state;
    assert_ok(train_to(1, 1), err);
    scratch_text("run/" RUN_EVENTS "/events.out.tfevents.000002.after-step-1", "");
    AUTO_HISTORY history = {0};
    AUTO(FaultyDisk) *disk = faulty_disk_new(scratch_path("%s", ""), &history);
    assert_ok(toy_train(out, (Toy){2, .retention.keep_last = 1, .disk = disk}, NULL, &err), err);
    int syncs = 0;
    for (int64_t i = 0; i < history.count; i++)
        syncs += history.items[i].kind == EVENT_SYNC && strstr(history.items[i].path, ".after-step-");
    assert_int_equal(syncs, 3);
}

static int (*plain_rename)(Disk *self, const char *from, const char *to);
static bool renamed_with_signals_blocked;

static int rename_noting_signals(Disk *self, const char *from, const char *to)
{
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    renamed_with_signals_blocked = sigismember(&blocked, SIGINT) && sigismember(&blocked, SIGUSR1);
    return plain_rename(self, from, to);
}

static void the_background_thread_takes_no_signals(void **state)
{
    (void)state;
    AUTO_HISTORY history = {0};
    AUTO(FaultyDisk) *disk = faulty_disk_new(scratch_path("%s", ""), &history);
    plain_rename = disk->disk.rename;
    disk->disk.rename = rename_noting_signals;
    assert_ok(toy_train(out, (Toy){1, .in_background = true, .disk = disk}, NULL, &err), err);
    assert_true(renamed_with_signals_blocked);
    assert_ok(toy_train(out, (Toy){2, .disk = disk}, NULL, &err), err);
    assert_false(renamed_with_signals_blocked);
}

/* Stops at step 2, and then ends there after all, so that one checkpoint takes the place of another. */
static bool replace_a_checkpoint(int command, const char *folder, FaultyDisk *disk, Reporter *reporter, Error *problem)
{
    return toy_train(folder, (Toy){2, .finishes = command == 1, .retention.keep_last = 1, .disk = disk}, reporter,
                     problem);
}

static void a_save_that_replaces_another_survives_every_fault(void **state)
{
    (void)state;
    AUTO(Trial) *trial = trial_new((Story){2, .give = replace_a_checkpoint});
    trial_crashes(trial);
    trial_failures(trial, EIO, false);
    trial_failures(trial, ENOSPC, true);
}

int main(void)
{
#define IN_FRESH_FOLDER(test) cmocka_unit_test_setup(test, fresh_folder)
    keep_scratch_in_memory();
    const struct CMUnitTest tests[] = {
        IN_FRESH_FOLDER(keeps_the_last_few_milestones_the_best_and_the_end),
        IN_FRESH_FOLDER(notices_every_flipped_byte),
        IN_FRESH_FOLDER(sets_damage_aside_and_falls_back),
        IN_FRESH_FOLDER(stops_every_time_when_none_is_sound),
        IN_FRESH_FOLDER(does_not_prune_an_old_damaged_checkpoint),
        IN_FRESH_FOLDER(refuses_a_newer_format_and_leaves_it_alone),
        IN_FRESH_FOLDER(deletes_only_what_it_wrote),
        IN_FRESH_FOLDER(does_not_prune_through_a_link),
        IN_FRESH_FOLDER(refuses_a_folder_of_someone_elses),
        IN_FRESH_FOLDER(refuses_the_slower_of_two_first_starts),
        IN_FRESH_FOLDER(checks_for_space_before_creating_anything),
        IN_FRESH_FOLDER(a_full_disk_costs_redundant_checkpoints_and_no_step),
        IN_FRESH_FOLDER(a_restart_prunes_before_it_checks_for_space),
        IN_FRESH_FOLDER(a_disk_that_cannot_save_is_found_before_step_1),
        IN_FRESH_FOLDER(a_renamed_run_goes_on_and_leaves_its_old_name_alone),
        IN_FRESH_FOLDER(many_checkpoints_are_pruned_in_batches_and_exactly_at_the_end),
        IN_FRESH_FOLDER(never_saves_what_is_not_finite),
        IN_FRESH_FOLDER(model_is_current_or_absent),
        IN_FRESH_FOLDER(a_model_without_checkpoints_is_not_trained_over),
        IN_FRESH_FOLDER(mends_a_log_that_was_edited),
        IN_FRESH_FOLDER(resumes_without_reading_the_log),
        IN_FRESH_FOLDER(syncs_events_that_a_killed_start_may_have_cut),
        IN_FRESH_FOLDER(the_background_thread_takes_no_signals),
        cmocka_unit_test(a_save_that_replaces_another_survives_every_fault),
    };
    return cmocka_run_group_tests(tests, make_model, free_model);
}
