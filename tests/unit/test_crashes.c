/* The real trainer, with dropout and span masking on, under every fault of the simulated disk. */
#include <errno.h>
#include <unistd.h>

#include "base/words.h"
#include "support/crash_trial.h"
#include "support/test.h"
#include "support/thread_mesh.h"
#include "tools/tools.h"
#include "train/spmd.h"
#include "train/train.h"

/* The trainer says nothing of a save in mid-run, so the promise is taken from the moment at which it is told that one
 * has succeeded: the sync that follows the rename. */
typedef struct {
    Disk plain;
    FaultyDisk *faulty;
    int64_t renamed_step;
} Watch;

static Watch watch;

static int watch_rename(Disk *self, const char *from, const char *to)
{
    int result = watch.plain.rename(self, from, to);
    if (result == 0 && ends_with(from, ".pawl-partial") && strstr(to, "/step-"))
        watch.renamed_step = strtoll(strrchr(to, '-') + 1, NULL, 10);
    return result;
}

static int watch_sync_folder(Disk *self, const char *path)
{
    int result = watch.plain.sync_folder(self, path);
    if (result == 0 && watch.renamed_step > 0)
        promise_step(watch.faulty, watch.renamed_step);
    watch.renamed_step = 0;
    return result;
}

static const char *tokenizer_word, *base_word;

/* A run that saves in the background, and its extension, which streams its saves and is stopped on the way. The
 * extension spells a path anew, so that data-folders.json is replaced too. */
static const char *const commands[][3] = {
    {"optim.total_steps=6", "stop.step=0", "data.valid=corpus.txt"},
    {"optim.total_steps=12", "stop.step=9", "data.valid=./corpus.txt"},
    {"optim.total_steps=12", "stop.step=0", "data.valid=./corpus.txt"},
};

typedef struct {
    Settings *settings;
    TrainHooks hooks;
    TrainOutcome outcome;
    Error *err;
    bool succeeded;
} Job;

static void run_rank(Mesh *mesh, void *context)
{
    Job *job = context;
    TrainHooks hooks = job->hooks;
    hooks.mesh = mesh;
    if (mesh->rank > 0)
        return spmd_main(&(TrainHooks){.disk = hooks.disk, .mesh = mesh});
    job->succeeded = train(job->settings, &hooks, &job->outcome, job->err);
    mesh_finish(mesh);
}

static bool give_words(const char *const *words, int count, int ranks, FaultyDisk *disk, Reporter *reporter, Error *err)
{
    AUTO(Settings) *settings = settings_parse(COMMAND_TRAIN, words, count, reporter, err);
    assert_ok(settings, *err);
    watch = (Watch){.plain = disk->disk, .faulty = disk};
    disk->disk.rename = watch_rename;
    disk->disk.sync_folder = watch_sync_folder;
    Job job = {settings, {.disk = &disk->disk, .reporter = reporter}, .err = err};
    if (ranks > 1)
        run_on_thread_mesh(ranks, run_rank, &job);
    else
        run_rank(mesh_alone(), &job);
    if (job.succeeded)
        promise_step(disk, job.outcome.step);
    return job.succeeded;
}

static bool give_saving(int command, bool in_background, const char *out, FaultyDisk *disk, Reporter *reporter,
                        Error *err)
{
    AUTO_FREE char *out_word = string_format("out=%s", out);
    const char *words[] = {
        "model.name=t5-tiny",
        "model.overwrite={d_model: 4, d_ff: 4, d_kv: 4, num_heads: 1, num_layers: 1, vocab_size: 68}",
        "model.overwrite.dropout_rate=0.1",
        "data.input_length=8",
        "optim.batch_size=2",
        "optim.warmup_steps=2",
        "eval.every_steps=4",
        "eval.steps=1",
        "checkpoint.every_steps=2",
        "checkpoint.keep_last=1",
        "threads=1",
        tokenizer_word,
        "data.train=corpus.txt",
        out_word,
        commands[command][0],
        commands[command][1],
        commands[command][2],
        in_background ? "checkpoint.background=true" : "checkpoint.background=false",
    };
    return give_words(words, COUNT_OF(words), 1, disk, reporter, err);
}

static bool give_train(int command, const char *out, FaultyDisk *disk, Reporter *reporter, Error *err)
{
    return give_saving(command, command == 0, out, disk, reporter, err);
}

static bool give_streaming(int command, const char *out, FaultyDisk *disk, Reporter *reporter, Error *err)
{
    return give_saving(command, false, out, disk, reporter, err);
}

/* Adapters on a frozen base, whose model/ is then asked for merged. */
static bool give_adapters(int command, const char *out, FaultyDisk *disk, Reporter *reporter, Error *err)
{
    AUTO_FREE char *out_word = string_format("out=%s", out);
    const char *words[] = {
        base_word,
        "model.random_init=false",
        "lora.rank=1",
        "lora.dropout=0.1",
        command ? "lora.merge=true" : "lora.merge=false",
        "data.input_length=8",
        "optim.batch_size=2",
        "optim.total_steps=2",
        "eval.steps=0",
        "checkpoint.every_steps=1",
        "threads=1",
        "data.train=corpus.txt",
        out_word,
    };
    return give_words(words, COUNT_OF(words), 1, disk, reporter, err);
}

/* A save in the background and a streamed one, in blocks so small that every rank has some of each file. */
static bool give_on_mesh(int command, const char *out, FaultyDisk *disk, Reporter *reporter, Error *err)
{
    (void)command;
    AUTO_FREE char *out_word = string_format("out=%s", out);
    const char *words[] = {
        "model.name=t5-tiny",
        "model.overwrite={d_model: 4, d_ff: 4, d_kv: 4, num_heads: 1, num_layers: 1, vocab_size: 68}",
        "data.input_length=8",
        "optim.batch_size=2",
        "optim.total_steps=2",
        "eval.steps=0",
        "checkpoint.every_steps=1",
        "checkpoint.keep_last=1",
        "threads=1",
        tokenizer_word,
        "data.train=corpus.txt",
        out_word,
    };
    disk->disk.block_bytes = 2 * KIB;
    return give_words(words, COUNT_OF(words), 2, disk, reporter, err);
}

static int rehearse(void **state)
{
    tokenizer_word = string_format("model.tokenizer=%s", source_path("tests/stored-runs/v1/run/checkpoints/step-5"));
    const char *base = scratch_path("base"); /* a copy, since a checkpoint that becomes a base is marked */
    Error err;
    AUTO(Settings) *settings = settings_parse(COMMAND_CONVERT, NULL, 0, NULL, &err);
    assert_ok(convert_model(settings, strchr(tokenizer_word, '=') + 1, base, NULL, &(ConvertResult){0}, &err), err);
    base_word = string_format("model.name=%s", base);
    assert_int_equal(chdir(source_path("tests/stored-runs")), 0);
    *state = trial_new((Story){COUNT_OF(commands), .give = give_train});
    return 0;
}

static int finish(void **state)
{
    trial_free(*state);
    return 0;
}

static void survives_a_crash_anywhere_and_another_in_the_recovery(void **state)
{
    trial_crashes(*state);
}

static void survives_an_io_error_anywhere(void **state)
{
    trial_failures(*state, EIO, false);
}

static void survives_a_disk_that_stays_full(void **state)
{
    trial_failures(*state, ENOSPC, true);
}

/* A background save that starts late syncs the next one's lines of the log too, so here all saves are streamed. */
static void would_not_survive_without_any_one_sync(void **state)
{
    (void)state;
    AUTO(Trial) *trial = trial_new((Story){COUNT_OF(commands), .give = give_streaming});
    trial_missing_syncs(trial);
}

static void adapters_survive_a_crash_anywhere(void **state)
{
    (void)state;
    AUTO(Trial) *trial = trial_new((Story){2, .give = give_adapters});
    trial_crashes(trial);
}

static void a_mesh_survives_a_fault_in_any_operation_of_any_rank(void **state)
{
    (void)state;
    AUTO(Trial) *trial = trial_new((Story){1, give_on_mesh, .recoveries_skipped = 5});
    trial_crashes(trial);
    trial_failures(trial, EIO, false);
    trial_failures(trial, ENOSPC, true);
}

/* An argument picks tests by name, as in "*sync". */
int main(int argc, char **argv)
{
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    keep_scratch_in_memory();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(survives_a_crash_anywhere_and_another_in_the_recovery),
        cmocka_unit_test(survives_an_io_error_anywhere),
        cmocka_unit_test(survives_a_disk_that_stays_full),
        cmocka_unit_test(would_not_survive_without_any_one_sync),
        cmocka_unit_test(adapters_survive_a_crash_anywhere),
        cmocka_unit_test(a_mesh_survives_a_fault_in_any_operation_of_any_rank),
    };
    return cmocka_run_group_tests(tests, rehearse, finish);
}
