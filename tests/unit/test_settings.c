#include "base/words.h"
#include "base/yaml.h"
#include "config/settings.h"
#include "support/test.h"
#include "train/optim/schedule.h"

#define WORDS(...) (const char *[]){__VA_ARGS__}, (int)COUNT_OF(((const char *[]){__VA_ARGS__}))

static Settings *parsed(const char *const *words, int count)
{
    Error err;
    Settings *settings = settings_parse(COMMAND_TRAIN, words, count, NULL, &err);
    assert_ok(settings, err);
    return settings;
}

static void bad_words_are_refused_by_key(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"optim.batchsize=3", "nearest is optim.batch_size"},
        {"batch_size=3", "nearest is optim.batch_size"},
        {"optim.lr=3", "nearest is optim.base_lr"},
        {"lr=3", "unknown key lr (the nearest is optim.base_lr)"},
        {"per_device_train_batch_size=3", "nearest is optim.batch_size"},
        {"training.eval_steps=3", "nearest is eval.every_steps"},
        {"eval.step=3", "nearest is eval.steps"},
        {"lora.r=3", "nearest is lora.rank"},
        {"push_to_hub=true", "unknown key push_to_hub; --help"},
        {"foo=1", "unknown key foo; --help"},
        {"data.trian=x", "nearest is data.train"},
        {"optim.batch_size=0", "optim.batch_size must be at least 1"},
        {"optim.batch_size=2.5", "optim.batch_size must be a whole number"},
        {"optim.base_lr=nan", "optim.base_lr must be a number"},
        {"optim.base_lr=", "optim.base_lr must be a number"},
        {"seed=99999999999999999999", "seed must be at most"},
        {"optim.name=lion", "optim.name must be one of adamwscale|"},
        {"model.random_init=maybe", "true or false"},
        {"model.overwrite=3", "model.overwrite.KEY=VALUE"},
        {"data.train=[a,[b]", "data.train: broken YAML"},
        {"cores_per_replica=8", "no effect on this command"},
        {"no-such-file.yaml", "cannot open no-such-file.yaml"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Error err;
        assert_refused(settings_parse(COMMAND_TRAIN, cases[i], 1, NULL, &err), err, cases[i][1]);
    }
}

static void typed_words_beat_the_file_which_beats_the_tasks_defaults(void **state)
{
    (void)state;
    const char *yaml =
        "\xef\xbb\xbfmode: 'ft'\r\nprecision: no\r\nout: 2024\r\noptim:\r\n  base_lr: 1e-3\r\n  grad_acc: 2\r\n"
        "model:\r\n  checkpoint_path: ''\r\n  overwrite: {d_model: 8, d_ff: 9}\r\n";
    const char *json = "{\"task\": \"ft\", \"precision\": \"no\", \"out\": \"2024\", \"optim.base_lr\": 0.001,\n\t"
                       "\"model\": {\"overwrite\": {\"d_model\": 8, \"d_ff\": 9}}}";
    const char *files[] = {scratch_text("recipe.yaml", yaml), scratch_text("RECIPE.JSON", json)};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        AUTO(Settings) *settings = parsed(WORDS(files[i], "optim.grad_acc=1e1", "+model.overwrite.d_ff=10"));
        assert_int_equal(settings->task, TASK_FT);
        assert_int_equal(settings->precision, PRECISION_NO);
        assert_string_equal(settings->out, "2024");
        assert_null(settings->model.checkpoint_path);
        assert_true(settings->optim.base_lr == 1e-3);
        assert_int_equal(settings->optim.grad_acc, 10);
        assert_int_equal(settings->optim.name, OPTIMIZER_ADAMW);
        assert_int_equal(settings->optim.batch_size, 8);
        AUTO_FREE char *overwrite = json_line(settings->model.overwrite);
        assert_string_equal(overwrite, "{\"d_model\": 8, \"d_ff\": 10}");
    }
}

static void aliases_merge_keys_and_grouped_digits_are_read(void **state)
{
    (void)state;
    const char *yaml = "eval: &often {every_steps: &n 1_000, every_minutes: 3}\n"
                       "checkpoint: {every_minutes: 4, <<: [*often, {every_steps: 5, keep_last: 1e1}]}\n"
                       "optim: {warmup_steps: *n, base_lr: 0.000_1}\nout: 2024_01\n";
    AUTO(Settings) *settings = parsed(
        WORDS(scratch_text("recipe.yaml", yaml), "optim.total_steps=65_536", "model.overwrite.vocab_size=32_128"));
    assert_int_equal(settings->checkpoint.every_steps, 1000);
    assert_true(settings->checkpoint.every_minutes == 4);
    assert_int_equal(settings->checkpoint.keep_last, 10);
    assert_int_equal(settings->optim.warmup_steps, 1000);
    assert_true(settings->optim.base_lr == 1e-4);
    assert_int_equal(settings->optim.total_steps, 65536);
    assert_int_equal(json_as_integer(json_get(settings->model.overwrite, "vocab_size"), 0), 32128);
    assert_string_equal(settings->out, "2024_01");
}

static void nanot5s_base_file_alone_fine_tunes_as_nanot5_does(void **state)
{
    (void)state;
    const char *file = scratch_text("default.yaml", "defaults: [_self_, {task: pt}, {local_env: default}]\nmode: pt\n"
                                                    "optim: {name: adamwscale, base_lr: 2e-2, batch_size: 128}\n");
    AUTO(Settings) *tuning = parsed(WORDS(file, "task=ft", "optim.batch_size=4"));
    assert_true(tuning->task == TASK_FT && tuning->optim.name == OPTIMIZER_ADAMW && tuning->optim.base_lr == 5e-5);
    assert_true(tuning->optim.epochs == 2 && tuning->optim.batch_size == 4);
    AUTO(Settings) *budget = parsed(WORDS(file, "task=pt_4h"));
    assert_true(budget->task == TASK_PT && budget->optim.base_lr == 2e-2 && budget->optim.batch_size == 256);
    AUTO(Settings) *causal = parsed(WORDS(file, "task=lm"));
    assert_int_equal(causal->task, TASK_LM);
}

static void templates_and_file_names_are_not_hydras(void **state)
{
    (void)state;
    const char *file = scratch_text("recipe.yaml", "data: {template: 'costs ${seed}', train: {a.txt: 3}}\nseed: 1\n");
    AUTO(Settings) *settings = parsed(WORDS(file, "data.target_template=${price}"));
    assert_string_equal(settings->data.template, "costs ${seed}");
    assert_string_equal(settings->data.target_template, "${price}");
    assert_true(json_has(settings->data.train, "a.txt"));
}

static void a_tilde_is_the_home_folder(void **state)
{
    (void)state;
    setenv("HOME", "/home/user", true);
    AUTO(Settings) *settings = parsed(WORDS("model.tokenizer=~/pieces"));
    assert_string_equal(settings->model.tokenizer, "/home/user/pieces");
}

static void a_budget_yields_to_typed_keys_in_any_order(void **state)
{
    (void)state;
    AUTO(Settings) *settings = parsed(WORDS("optim.grad_acc=8", "task=pt_8h", "optim.batch_size=16"));
    assert_int_equal(settings->task, TASK_PT);
    assert_int_equal(settings->optim.total_steps, 26666);
    assert_int_equal(settings->optim.warmup_steps, 3332);
    assert_int_equal(settings->optim.grad_acc, 8);
    assert_int_equal(settings->optim.batch_size, 16);
}

static void broken_files_are_refused_by_line(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"seed: 1\noptim:\n\tbase_lr: 2\n", "line 3: broken YAML"},
        {"seed: 1\nseed: 2\n", "line 2: the key seed appears twice"},
        {"seed: &a 1\nthreads: *b\n", "line 2: the alias *b follows no"},
        {"optim: &a {epochs: *a}\n", "line 1: the alias *a follows no"},
        {"optim: {<<: 3}\n", "line 1: the merge key"},
        {"a: &a [1,1,1,1,1,1,1,1]\nb: &b [*a,*a,*a,*a,*a,*a,*a,*a]\nc: &c [*b,*b,*b,*b,*b,*b,*b,*b]\n"
         "d: &d [*c,*c,*c,*c,*c,*c,*c,*c]\ne: &e [*d,*d,*d,*d,*d,*d,*d,*d]\nf: [*e,*e,*e,*e,*e,*e]\n",
         "line 6: aliases expand to more than"},
        {"out: caf\xe9\n", "not UTF-8"},
        {"seed=1\n", "key: value"},
        {"a: [[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[\n", "nested more than"},
        {"optim:\n  speed: 1\n", "bad.yaml: unknown key optim.speed"},
        {"max_steps: 1\nseed: 1\nreport_to: x\n", "keys max_steps (the nearest is optim.total_steps), report_to;"},
        {"out: ${nowhere}\n", "out refers to ${nowhere}"},
        {"out: logs/${now:%Y}\n", "out holds an interpolation that pawl does not read"},
        {"out: a${seed\n", "out has a ${ that is never closed"},
        {"out: ${oc.env:NO_SUCH_VARIABLE}\n", "needs the environment variable NO_SUCH_VARIABLE"},
        {"out: ${seed}\nseed: ${out}\n", "refers to itself"},
        {"out: ???\n", "out is ???"},
        {"defaults: [bad]\n", "name each other"},
        {"defaults: [{optim: fast}]\n", "optim/fast.yaml, which does not exist"},
        {"defaults: [{optim: \"???\"}]\n", "leaves optim open"},
        {"defaults: [{optim: '${task}'}]\n", "not read in a defaults list"},
        {"defaults: [{override optim: fast}]\n", "matches nothing"},
        {"defaults: [{task: pt}, {task: ft}]\n", "twice"},
        {"defaults: [3]\n", "each item of defaults"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Error err;
        assert_refused(settings_parse(COMMAND_TRAIN, WORDS(scratch_text("bad.yaml", cases[i][0])), NULL, &err), err,
                       cases[i][1]);
    }
}

static void the_saved_config_reads_back_as_it_was(void **state)
{
    (void)state;
    AUTO(Settings) *settings =
        parsed(WORDS("data.train=['it''s: #1.txt', {path: 'no', weight: 0.1}]", "model.name=007",
                     "optim.base_lr=0.1234567890123456", "data.valid=true", "model.config=a\\${b}${c"));
    AUTO(Json) *tree = settings_tree(settings);
    AUTO_FREE char *text = yaml_format(tree);
    AUTO(Settings) *again = parsed(WORDS(scratch_text("config.yaml", text)));
    AUTO(Json) *before = settings_stored(settings);
    AUTO(Json) *after = settings_stored(again);
    assert_true(json_same(before, after));
    assert_string_equal(again->model.name, "007");
}

static void hints_are_plain_text_and_follow_their_message(void **state)
{
    (void)state;
    Error err;
    refuse(&err, "it failed");
    error_hint(&err, "; try ", HINT(HINT_RERUN, "out=my run", "stop.step", "seed=2"));
    error_prepend(&err, "step 3");
    assert_string_equal(err.message,
                        "step 3: it failed; try the same settings with out=my run, seed=2 and without stop.step");
    assert_int_equal(err.hints[0].start, strlen("step 3: it failed; try "));
    assert_int_equal(err.hints[0].end, strlen(err.message));
}

static void schedules_follow_their_formulas(void **state)
{
    (void)state;
    AUTO(Settings) *cosine = parsed(WORDS("optim.total_steps=300", "optim.warmup_steps=100", "optim.warmup_start=0"));
    AUTO(Settings) *legacy = parsed(WORDS("optim.lr_scheduler=legacy", "optim.total_steps=100000"));
    AUTO(Settings) *constant = parsed(WORDS("optim.lr_scheduler=constant"));
    AUTO(Settings) *annealed =
        parsed(WORDS("optim.warmup_steps=100", "optim.anneal_steps=50", "optim.schedule_shift=2"));
    AUTO(Settings) *root = parsed(WORDS("optim.lr_scheduler=inverse_sqrt", "optim.base_lr=0.01"));
    AUTO(Settings) *cut_short = parsed(WORDS("optim.lr_scheduler=wsd", "optim.total_steps=5000"));
    const struct {
        const Settings *settings;
        int64_t done;
        double rate;
    } cases[] = {
        {cosine, 0, 0},           {cosine, 25, 0.005},       {cosine, 100, 0.02},
        {cosine, 200, 0.010005},  {cosine, 300, 1e-5},       {legacy, 0, 0.01},
        {legacy, 10000, 0.01},    {legacy, 40000, 0.005},    {legacy, 95000, 1.0 / 600},
        {legacy, 100000, 0},      {constant, 0, 0.02},       {constant, 50000, 0.02},
        {annealed, 98, 0.02},     {annealed, 123, 0.010005}, {annealed, 190, 1e-5},
        {root, 0, 0.01},          {root, 10000, 0.01},       {root, 250000, 0.002},
        {cut_short, 4000, 0.014}, {cut_short, 4500, 0.01},   {cut_short, 5000, 0},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_float_equal(scheduled_lr(cases[i].settings, cases[i].done), cases[i].rate, 1e-12);
}

/* Some versions of json-c need help with these two, which must make pawl no more lenient. */
static void json_may_hold_any_text_and_huge_integers(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        bool valid;
    } cases[] = {
        {"[\"é\", 1000000000000000019884624838656, \"1234567890123456789012\"]", true},
        {"[\"é\", -1000000000000000019884624838656.5e3, \"1234567890123456789012\"]", true},
        {"[\"é\", 1,]", false},
        {"[1000000000000000019884624838656,]", false},
        {"[\"é\", é]", false},
        {"[\"é\\x\"]", false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO(Json) *json = NULL;
        assert_int_equal(json_parse(cases[i].text, (int64_t)strlen(cases[i].text), &json, NULL, &(Error){0}),
                         cases[i].valid);
        if (cases[i].valid) {
            assert_string_equal(json_as_string(json_at(json, 0), ""), "é");
            assert_string_equal(json_as_string(json_at(json, 2), ""), "1234567890123456789012");
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(json_may_hold_any_text_and_huge_integers),
        cmocka_unit_test(bad_words_are_refused_by_key),
        cmocka_unit_test(typed_words_beat_the_file_which_beats_the_tasks_defaults),
        cmocka_unit_test(aliases_merge_keys_and_grouped_digits_are_read),
        cmocka_unit_test(nanot5s_base_file_alone_fine_tunes_as_nanot5_does),
        cmocka_unit_test(templates_and_file_names_are_not_hydras),
        cmocka_unit_test(a_tilde_is_the_home_folder),
        cmocka_unit_test(a_budget_yields_to_typed_keys_in_any_order),
        cmocka_unit_test(broken_files_are_refused_by_line),
        cmocka_unit_test(the_saved_config_reads_back_as_it_was),
        cmocka_unit_test(hints_are_plain_text_and_follow_their_message),
        cmocka_unit_test(schedules_follow_their_formulas),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
