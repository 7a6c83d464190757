/* Every default that is not simply the one in config/table.c is decided here, in the order of the sections below. The
 * sequences themselves are at the end, starting with resolve_training().
 *
 * The functions that this file calls take constant settings and return facts. Only SET and SET_DEFAULT apply them. The
 * results are saved in each checkpoint, so a continued run inherits them and does not decide again. */
#include "train/resolve.h"

#include <math.h>

#include "base/files.h"
#include "base/machine.h"
#include "base/words.h"
#include "data/vocabulary.h"
#include "generate/prompt_template.h"
#include "models/family.h"
#include "store/model/adapter.h"
#include "store/model/generation_config.h"
#include "store/model/placement.h"
#include "store/model/resize_vocabulary.h"
#include "tokenizer/resize.h"
#include "train/allocate.h"
#include "train/config_file.h"
#include "train/length.h"
#include "train/memory_fit.h"
#include "train/optim/schedule.h"

/* A key is named by its field, so the compiler checks its spelling and its type. A choice is given as text. */
#define SET(key, value) \
    settings_choose(settings, #key,                                                                        \
                    _Generic(settings->key, bool: json_new_bool, int64_t: json_new_integer, double: json_new_real, \
                             const Json *: json_clone, default: json_new_string)(value))
/* The user gave it, on the command line or in the settings file. */
#define IS_GIVEN(key) ((void)sizeof settings->key, settings_given(settings, #key))
/* Neither the user nor the run that is continued has a value for it. */
#define IS_DEFAULT(key) ((void)sizeof settings->key, settings_origin(settings, #key) == ORIGIN_DEFAULT)
#define SET_DEFAULT(key, value) (IS_DEFAULT(key) ? SET(key, value) : (void)0)

/* `proposed` is as in {"data.input_length": 1024}. */
static void set_defaults(Settings *settings, const Json *proposed)
{
    for (JsonMember member = json_first(proposed); member.key; member = json_next(member))
        if (settings_origin(settings, member.key) == ORIGIN_DEFAULT)
            settings_choose(settings, member.key, json_clone(member.value));
}

/* ---- The task and the run folder ---- */

static char *default_out(const Settings *settings, const char *suffix)
{
    AUTO_FREE char *model = path_name(settings->model.name);
    return string_format("runs/%s-%s", model, suffix);
}

static bool has_default_run(const Settings *settings)
{
    AUTO_FREE char *out = default_out(settings, task_of(settings)->name);
    return settings->command == COMMAND_TRAIN && !settings->out && is_run_folder(out);
}

/* The task has defaults of its own, and decides how the data is read, so it is chosen before the model is opened in
 * full. It is the model's own, except that a pretrained model of text is fine-tuned if the data is pairs, no setting
 * says otherwise, and no run has begun the other way. Returns false if the model cannot be read. */
static bool choose_task_early(Settings *settings, const char *model_name, Reporter *reporter)
{
    if (!settings_task_is_open(settings))
        return true;
    AUTO(StoredModel) *stored = peek_model(settings, model_name);
    if (!stored)
        return false;
    const char *usual = task_default_for(stored->model)->name;
    settings_choose_task(settings, usual);
    const char *template = json_as_string(json_get(stored->generation, TEMPLATE_KEY), NULL);
    if (template && settings->command == COMMAND_EVAL)
        SET_DEFAULT(generate.template, template);
    bool pretrained = stored->folder && !IS_GIVEN(model.random_init); /* only pre-training asks for that key */
    if (pretrained && !stored->model->family->input_kind && !has_default_run(settings) &&
        task_data_is_pairs(settings, reporter)) {
        settings_choose_task(settings, seq2seq_task.name);
        if (!settings_check_task(settings, &(Error){0}))
            settings_choose_task(settings, usual);
    }
    return true;
}

/* runs/MODEL-TASK. If the model has been deleted since the run began, the folder that exists tells the task. */
static void choose_out(Settings *settings, bool knows_task)
{
    for (const Task *const *task = all_tasks; *task && !knows_task; task++) {
        AUTO_FREE char *existing = default_out(settings, (*task)->name);
        if (is_run_folder(existing))
            settings_choose_task(settings, (*task)->name);
    }
    AUTO_FREE char *out = default_out(settings, task_of(settings)->name);
    SET(out, out);
}

/* ---- What a continued run inherits ---- */

/* The command line overrides the settings file, which overrides `saved`. */
static bool inherit(Settings *settings, const Checkpoint *checkpoint, const Json *saved, Error *err)
{
    if (!settings_inherit(settings, saved, err))
        return false;
    if (settings->precision == PRECISION_AUTO && json_has(saved, "precision")) /* even if `auto` is given again */
        SET(precision, json_as_string(json_get(saved, "precision"), "auto"));
    data_paths_locate(settings, checkpoint);
    return true;
}

static bool inherit_run(Settings *settings, ResolvedRun *run, Error *err)
{
    if (!config_file_adopt_edits(settings, &run->resume, err))
        return false;
    const Checkpoint *checkpoint = resume_checkpoint(&run->resume);
    if (!checkpoint)
        return true;
    run->progress = resume_progress(&run->resume);
    AUTO(Json) *saved = resume_settings(settings, &run->resume);
    return inherit(settings, checkpoint, saved, err);
}

static bool resolve_folder(Settings *settings, ResolvedRun *run, bool step_api, Error *err)
{
    if (!settings->out && !settings->resume_from)
        choose_out(settings, choose_task_early(settings, settings->model.name, run->reporter));
    if (!resume_open(settings, step_api, hooks_disk(run->hooks), run->hooks->mesh, &run->folder, &run->resume,
                     run->reporter, err) ||
        !inherit_run(settings, run, err) || !resume_use_mirror(settings, run->folder, err))
        return false;
    /* A model that cannot be read is refused for that later, and not now for keys that may suit its task. */
    if (is_new_run(settings, &run->resume) && IS_GIVEN(out) &&
        !choose_task_early(settings, settings->model.name, run->reporter))
        return true;
    return settings_check_task(settings, err);
}

/* ---- The mesh and the device ---- */

/* Every rank is data parallel unless mesh.tensor is given. A saved mesh is kept as long as it matches the ranks, and
 * so is one replica of it, which gives the same bits. */
static bool choose_mesh(Settings *settings, int ranks, Error *err)
{
    bool keeps_tensor = IS_GIVEN(mesh.tensor) || settings->mesh.data * settings->mesh.tensor == ranks ||
                        (!IS_GIVEN(mesh.data) && settings->mesh.tensor == ranks);
    SET(mesh.tensor, keeps_tensor ? settings->mesh.tensor : 1);
    if (!IS_GIVEN(mesh.data))
        SET(mesh.data, max64(ranks / settings->mesh.tensor, 1));
    return placement_check_mesh(settings, ranks, err);
}

static void record_backend(Settings *settings, const Backend *backend)
{
    SET(device, backend->device);
    SET(threads, backend->threads);
}

/* A GPU if there is one, this rank's share of the cores, and bf16 where the hardware is fast at it. */
static bool resolve_devices(Settings *settings, ResolvedRun *run, int ranks, Error *err)
{
    if (!choose_mesh(settings, ranks, err))
        return false;
    int64_t threads_asked = settings->threads;
    const char *precision;
    Backend *backend = placement_for_training(settings, run->coordinator.mesh, &precision, run->reporter, err);
    if (!backend)
        return false;
    record_backend(settings, backend);
    SET(precision, precision);
    return coordinator_open(&run->coordinator, backend, threads_asked, run->reporter, err);
}

/* ---- The model ---- */

/* The model decides the task, and proposes sequence lengths. A preset may propose a whole recipe. */
bool resolve_model_defaults(Settings *settings, const Model *model, const char *name, Error *err)
{
    if (settings_task_is_open(settings))
        settings_choose_task(settings, task_default_for(model)->name);
    if (!task_check_model(settings, model, name, err) || !settings_check_task(settings, err))
        return false;
    AUTO(Json) *proposed = task_model_defaults(settings, model, name);
    set_defaults(settings, proposed);
    return task_check_positions(settings, model, name, err);
}

/* A task's recipe follows the data, and so applies only when the data is first seen. */
static const TaskRecipe *task_recipe(const Settings *settings, const ResolvedRun *run)
{
    const Task *task = task_of(settings);
    return run->resume.latest || run->ignores_recipe || !task->recipe ? NULL : task->recipe(settings, run->data.corpus);
}

/* Gives model.overwrite the dropout rates that it lacks, so that a continued run has them. */
static void record_dropout(Settings *settings, const Model *model)
{
    AUTO(Json) *rates = json_new_object();
    for (const char *const *key = model->family->dropout_keys; *key; key++)
        if (!json_has(settings->model.overwrite, *key))
            json_set(rates, *key, json_new_real(json_as_real(json_get(model->config, *key), 0)));
    SET(model.overwrite, rates); /* adds to the members that it has */
}

/* A model is opened with no dropout but what model.overwrite asks for, as in nanoT5, so a recipe has to ask first. */
static void choose_dropout(Settings *settings, const ResolvedRun *run)
{
    const TaskRecipe *recipe = is_new_run(settings, &run->resume) ? task_recipe(settings, run) : NULL;
    AUTO(StoredModel) *stored = recipe && recipe->keeps_dropout ? peek_model(settings, settings->model.name) : NULL;
    if (stored && stored->folder) /* a preset has no weights to fine-tune */
        record_dropout(settings, stored->model);
}

/* Another trainer's run goes on from its step, at the same point of its schedule, with its kind of optimizer. */
static bool resolve_foreign_run(Settings *settings, ResolvedRun *run, Error *err)
{
    if (!check_tokenizer(settings, run->stored, run->data.corpus, err))
        return false;
    ForeignRun *foreign = run->resume.foreign = foreign_run_open(settings, run->stored->model, run->reporter, err);
    if (!foreign)
        return false;
    run->progress.step = run->progress.data_start_step = foreign->step;
    run->progress.updates = foreign->updates;
    if (!IS_GIVEN(optim.schedule_shift))
        SET(optim.schedule_shift, foreign->schedule_shift);
    if (!IS_GIVEN(optim.name) && equal(foreign->optimizer_name, "adafactor"))
        SET(optim.name, "adafactor");
    return true;
}

static bool open_model(Settings *settings, ResolvedRun *run, bool shape_only, Error *err)
{
    bool is_foreign = settings->resume_from && !resume_checkpoint(&run->resume);
    if (is_foreign && !IS_GIVEN(model.name))
        SET(model.name, settings->resume_from);
    choose_dropout(settings, run);
    ModelRequest request = run_model_request(settings, &run->resume, shape_only);
    run->stored = load_model(settings, &run->resume, request, run->data.corpus, run->reporter, err);
    return run->stored &&
           resolve_model_defaults(settings, run->stored->model, request.config ? request.config : request.name, err) &&
           (!is_foreign || resolve_foreign_run(settings, run, err));
}

/* ---- The vocabulary of a new run ---- */

/* As many as the task's objectives need, and at least `least`. */
static bool choose_sentinels(Settings *settings, int64_t least, Error *err)
{
    const Task *task = task_of(settings);
    int64_t count;
    if (!task->count_sentinels || IS_GIVEN(vocab.sentinels))
        return true;
    if (!task->count_sentinels(settings, least, &count, err))
        return false;
    SET(vocab.sentinels, count);
    return true;
}

static int64_t sentinels_used(const Settings *settings)
{
    return task_of(settings)->count_sentinels ? settings->vocab.sentinels : 0;
}

/* Without vocab.size, the size follows the amount of text. */
static bool train_vocabulary(Settings *settings, ResolvedRun *run, const ModelRequest *request, Error *err)
{
    /* Training a vocabulary is slow, so a model that cannot fit is refused first. */
    Budget budget = {run->engine.backend, run->stored->model, settings, coordinator_room(&run->coordinator)};
    if (!budget_check_model(&budget, (int)(settings->mesh.data * settings->mesh.tensor), false, err) ||
        !choose_sentinels(settings, settings->vocab.sentinels, err))
        return false;
    Tokenizer *tokenizer = vocabulary_train(run->data.corpus, settings, run->reporter, err);
    if (tokenizer && settings->vocab.size == 0)
        SET(vocab.size, tokenizer_vocabulary(tokenizer)->size - sentinels_used(settings));
    return tokenizer && stored_model_adopt(run->stored, request, tokenizer, err);
}

/* The model's own vocabulary, with any sentinels that it lacks; or else one that is trained on the data. */
static bool resolve_vocabulary(Settings *settings, ResolvedRun *run, Error *err)
{
    const Task *task = task_of(settings);
    ModelRequest request = run_model_request(settings, &run->resume, false);
    bool trains;
    if (!check_vocabulary(settings, run->stored, run->data.corpus, &trains, err))
        return false;
    if (trains)
        return train_vocabulary(settings, run, &request, err);
    if (!run->stored->tokenizer || !task->add_sentinels)
        return true;
    return choose_sentinels(settings, tokenizer_vocabulary(run->stored->tokenizer)->sentinel_count, err) &&
           task->add_sentinels(run->stored, &request, settings->vocab.sentinels, settings->lora.rank > 0, run->reporter,
                               err);
}

/* ---- Conversations ---- */

bool resolve_chat(Settings *settings, StoredModel *stored, const Corpus *corpus, Reporter *reporter, Error *err)
{
    enum { USUAL_LENGTH = 2048 };
    if (!reads_pairs(settings) || !stored->tokenizer)
        return true;
    bool has_conversations = corpus && corpus_has_conversations(corpus, reporter);
    if (has_conversations && !stored->model->family->has_encoder)
        SET_DEFAULT(data.max_seq_len, USUAL_LENGTH);
    if (has_conversations)
        SET_DEFAULT(data.max_target_len, settings->data.max_seq_len);
    return load_chat_template(settings, stored, has_conversations, err);
}

/* ---- The lengths of pairs ---- */

FittedLengths lengths_left_open(const Settings *settings, const Checkpoint *checkpoint)
{
    FittedLengths before = checkpoint ? state_fitted_lengths(checkpoint->state) : (FittedLengths){true, true};
    return (FittedLengths){before.source && !IS_GIVEN(data.max_seq_len),
                           before.target && !IS_GIVEN(data.max_target_len)};
}

ExampleLimits longest_lengths(const Settings *settings, const Model *model, FittedLengths open)
{
    /* For a model that takes any length. Attention is quadratic, and a longer row is more likely a mistake. */
    enum { MOST_TOKENS = 16384 };
    ExampleLimits now = {settings->data.max_seq_len, settings->data.max_target_len};
    int64_t most = model && model->max_positions ? model->max_positions : max64(MOST_TOKENS, now.source);
    int64_t source = open.source ? most : now.source;
    return (ExampleLimits){source, open.target ? max64(source, now.target) : now.target};
}

static PairNeeds initial_needs(const Settings *settings, const Model *model, FittedLengths open)
{
    return (PairNeeds){.room = {settings->data.max_seq_len, settings->data.max_target_len},
                       .most = longest_lengths(settings, model, open),
                       .keeps_whole = open.source};
}

/* A truncated source may lack what its target follows from, and a truncated target teaches the model to stop in
 * mid-sentence. So nothing is cut unless the user has set a length. Returns whether a length has grown. */
static bool adopt_lengths(Settings *settings, const PairNeeds *needs)
{
    bool grows = needs->room.source > settings->data.max_seq_len || needs->room.target > settings->data.max_target_len;
    SET(data.max_seq_len, needs->room.source);
    SET(data.max_target_len, needs->room.target);
    return grows;
}

static bool check_pairs_fit(const PairNeeds *needs, Error *err)
{
    if (needs->too_long.kind != ERROR_NONE)
        *err = needs->too_long;
    return needs->too_long.kind == ERROR_NONE;
}

/* The index holds the pairs that the old tokenizer and lengths allowed, and a resumed run will know only the new. */
static bool reopen_corpus(Corpus **corpus, Error *err)
{
    AUTO(Corpus) *old = *corpus;
    return (*corpus = corpus_reopen(old, err));
}

bool resolve_evaluation_lengths(Settings *settings, const StoredModel *stored, const Checkpoint *checkpoint,
                                Corpus **corpus, Reporter *reporter, Error *err)
{
    if (!reads_pairs(settings) || corpus_is_continued(*corpus))
        return true;
    PairNeeds needs = initial_needs(settings, stored->model, lengths_left_open(settings, checkpoint));
    StreamOptions options = stream_options(settings, stored, SPLIT_VALID);
    return stream_find_needs(*corpus, &options, &needs, reporter, err) && check_pairs_fit(&needs, err) &&
           (!adopt_lengths(settings, &needs) || reopen_corpus(corpus, err));
}

/* ---- LoRA ---- */

/* The lora.* keys describe the adapters that the model ends up with, whether they are new or stored. */
static bool resolve_adapters(Settings *settings, StoredModel *stored, bool shape_only, Error *err)
{
    if (!lora_attach(settings, stored, shape_only, err))
        return false;
    const Lora *lora = &stored->model->lora;
    if (lora->rank == 0)
        return true;
    SET(lora.rank, lora->rank);
    SET(lora.alpha, lora->alpha);
    SET(lora.dropout, lora->dropout);
    if (!settings->lora.targets && stored->adapter)
        SET(lora.targets, json_get(stored->adapter->config, "target_modules"));
    /* AdamWScale steps in proportion to a tensor's size, so it would hardly move B, which starts at zero. */
    SET_DEFAULT(optim.name, "adamw");
    return true;
}

/* ---- The learning rate ---- */

/* The first rule that applies decides. It needs optim.name and optim.total_steps. */
static double learning_rate(const Settings *settings, const ResolvedRun *run)
{
    const double current = settings->optim.base_lr; /* the user's, the saved one, the preset's or the task's */
    const Checkpoint *before = resume_checkpoint(&run->resume);
    const Json *saved = before ? state_settings(before->state) : NULL;
    bool is_muon = settings->optim.name == OPTIMIZER_MUON;
    bool has_weights = run->stored->weights;

    if (IS_GIVEN(optim.base_lr))
        return current;
    const TaskRecipe *recipe = IS_DEFAULT(optim.base_lr) && !is_muon ? task_recipe(settings, run) : NULL;
    double tuned = recipe ? recipe->learning_rate(settings, run->stored) : 0;
    if (tuned > 0)
        return tuned;
    if (IS_DEFAULT(optim.base_lr) && run->stored->model->lora.rank > 0)
        return 3e-4;
    /* Muon's rate is relative to each tensor's size, so no other optimizer's carries over, even from a saved run. */
    if (is_muon && !equal(json_as_string(json_get(saved, "optim.name"), ""), "muon"))
        return has_weights ? 2e-3 : 2e-2;
    if (is_muon || !IS_DEFAULT(optim.base_lr))
        return current;
    /* The pre-training tasks' rates are for random weights, and would wreck trained ones. */
    if (is_new_run(settings, &run->resume) && has_weights && !task_of(settings)->fine_tunes)
        return current / 10;
    return current;
}

/* ---- The batch size, the length and the warm-up ---- */

static bool apply_recipe(Settings *settings, const ResolvedRun *run, const TaskRecipe *recipe, Error *err)
{
    AUTO(Json) *defaults = recipe->defaults ? json_literal(recipe->defaults) : NULL;
    int64_t examples;
    if (settings->optim.epochs == 0 && !IS_GIVEN(optim.total_steps))
        return refuse(err, "optim.epochs=0 would make no update; leave it out, and the length follows the data");
    set_defaults(settings, defaults);
    if (!run->data.train) /* the batches are the caller's */
        return true;
    if (!stream_count_examples(run->data.train, &examples, err))
        return false;
    SET_DEFAULT(optim.batch_size, recipe->batch_size(run->stored->model, examples));
    if (!length_is_given(settings))
        SET(optim.epochs, recipe->epochs(run->stored->model, ceil_div(max64(examples, 1), settings->optim.batch_size)));
    return true;
}

/* The default length is meant for a corpus that is never repeated. A small one is read a few times, in smaller batches
 * if it would give too few steps. New weights still gain from the 16th epoch (Muennighoff et al., 2023). */
static bool shorten_pretraining(Settings *settings, const ResolvedRun *run, Error *err)
{
    enum { EPOCHS_FROM_SCRATCH = 16, EPOCHS_PRETRAINED = 3, WANTED_STEPS = 1000, LEAST_BATCH = 8, ESTIMATE_ERROR = 4 };
    if (task_of(settings)->fine_tunes || !is_new_run(settings, &run->resume) || length_is_given(settings) ||
        corpus_is_synthetic(run->data.corpus))
        return true;
    int64_t epochs = settings->model.random_init ? EPOCHS_FROM_SCRATCH : EPOCHS_PRETRAINED, examples;
    double planned = (double)settings->optim.total_steps * (double)settings->optim.batch_size;
    if (stream_estimate_examples(run->data.train) * (double)epochs > ESTIMATE_ERROR * planned)
        return true;
    if (!stream_count_examples(run->data.train, &examples, err))
        return false;
    if ((double)(examples * epochs) >= planned)
        return true;
    while (IS_DEFAULT(optim.batch_size) && settings->optim.batch_size >= 2 * LEAST_BATCH &&
           examples * epochs < WANTED_STEPS * settings->optim.batch_size)
        SET(optim.batch_size, settings->optim.batch_size / 2);
    SET(optim.epochs, epochs);
    return true;
}

/* The best model is chosen among these evaluations, and early stopping needs more of them. */
static int64_t evaluation_interval(const Settings *settings)
{
    enum { LEAST_STEPS = 10, MOST_STEPS = 100000 };
    int64_t evaluations = settings->stop.patience > 0 ? 20 : 5;
    return min64(max64(ceil_div(settings->optim.total_steps, evaluations), LEAST_STEPS), MOST_STEPS);
}

/* Sets the length in steps, turns off the units that did not decide it, and fits the schedule to it. */
static bool choose_schedule(Settings *settings, const ResolvedRun *run, Length length, Error *err)
{
    length_report_unused(settings, run->resume.latest, length, run->reporter);
    SET(optim.total_steps, length.steps);
    if (length.unit != IN_EPOCHS)
        SET(optim.epochs, -1);
    if (length.unit != IN_TOKENS)
        SET(optim.total_tokens, 0);
    if (length.unit != IN_HOURS)
        SET(optim.total_hours, 0);

    const TaskRecipe *recipe = task_recipe(settings, run);
    if (recipe)
        SET_DEFAULT(optim.warmup_steps, recipe->warmup_steps(run->stored->model, length.steps));
    else if (settings->optim.lr_scheduler != SCHEDULE_INVERSE_SQRT) /* nanoT5's 10,000 of 65,536 are just under this */
        SET_DEFAULT(optim.warmup_steps, min64(settings->optim.warmup_steps, length.steps / 6));
    SET(optim.base_lr, learning_rate(settings, run));
    SET_DEFAULT(eval.every_steps, recipe && recipe->never_overfits ? 0 : evaluation_interval(settings));

    if (recipe && length.steps == 1 && settings->optim.base_lr > 0 && scheduled_lr(settings, 0) == 0)
        return refuse(err, "the run's only step would warm up from a learning rate of 0, and make no update; set "
                           "optim.warmup_steps=0");
    return length_check_change(settings, run->resume.latest, run->progress.step, length.unit, run->reporter, err);
}

static bool resolve_length(Settings *settings, ResolvedRun *run, Error *err)
{
    const TaskRecipe *recipe = task_recipe(settings, run);
    Length length;
    if (!(recipe ? apply_recipe(settings, run, recipe, err) : shorten_pretraining(settings, run, err)) ||
        !length_of_run(settings, &run->resume, run->data.train, run->progress.data_start_step, &length, err))
        return false;
    if (length.steps > 0)
        return choose_schedule(settings, run, length, err);
    /* Until steps have been timed, it is enough that one is left. */
    SET(optim.total_steps, run->progress.step + 1);
    SET_DEFAULT(eval.every_steps, evaluation_interval(settings));
    if (settings->command == COMMAND_TRAIN)
        run->status = RUN_NEEDS_TIMING;
    else /* a plan or a profile goes no further */
        SET(optim.base_lr, learning_rate(settings, run));
    return true;
}

bool resolve_timed_length(Settings *settings, ResolvedRun *run, double step_seconds, Error *err)
{
    if (!choose_schedule(settings, run, length_from_timing(settings, step_seconds), err))
        return false;
    report_note(run->reporter,
                "a step takes %.3g s, so optim.total_hours=%g is %" PRId64 " steps, which the run keeps from here on",
                step_seconds, settings->optim.total_hours, settings->optim.total_steps);
    run->status = RUN_READY;
    return true;
}

/* ---- The best model ---- */

static bool resolve_selection(const Settings *settings, ResolvedRun *run, Error *err)
{
    if (length_is_extended(settings, run->resume.latest))
        run->progress.selection.since_best = 0;
    bool on_test_split = run->data.held_out && corpus_validates_on_test_split(run->data.corpus);
    if (settings->stop.patience > 0 && (!run->data.held_out || on_test_split || settings->eval.every_steps == 0))
        return refuse(err, "stop.patience needs %s",
                      on_test_split        ? "validation data, and these files are named as a test split"
                      : run->data.held_out ? "eval.every_steps above 0"
                                           : "validation data, and this run evaluates on none");
    if (on_test_split && settings->checkpoint.final == FINAL_BEST && !run->resume.latest)
        report_note(run->reporter,
                    "the evaluation data is a test split, so the last step becomes the model, not the best");
    return true;
}

/* ---- Gradient accumulation ---- */

/* optim.grad_acc is raised until a micro-batch fits in memory. The plan may also turn on activation checkpointing and
 * FSDP. Those change no result, so they stay `auto`, and are decided anew each time the run is started. */
static bool resolve_step(Settings *settings, ResolvedRun *run, Error *err)
{
    TrainJob job = resolved_run_job(run);
    if (!plan_step(&run->coordinator, &job, run->limits, err))
        return false;
    SET(optim.grad_acc, run->engine.train_step->shape.micro_batches);
    return true;
}

/* ---- The sequences ---- */

static bool open_corpus(Settings *settings, ResolvedRun *run, Error *err)
{
    bool restarts;
    if (is_new_run(settings, &run->resume))
        task_choose_columns(settings, run->reporter);
    run->data.corpus = load_corpus(settings, &run->resume, run->progress.cursor, &restarts, run->reporter, err);
    if (restarts) {
        RELEASE(json_free, run->progress.cursor);
        run->progress.data_start_step = run->progress.step;
    }
    return run->data.corpus;
}

static bool find_needs(const Settings *settings, const ResolvedRun *run, PairNeeds *needs, Error *err)
{
    for (Split split = SPLIT_TRAIN; split <= (settings->eval.steps ? SPLIT_VALID : SPLIT_TRAIN); split++) {
        StreamOptions options = stream_options(settings, run->stored, split);
        if (!stream_find_needs(run->data.corpus, &options, needs, run->reporter, err))
            return false;
    }
    return true;
}

static bool add_characters(ResolvedRun *run, const Strings *missing, Error *err)
{
    enum { SHOWN = 12 };
    if (!stored_model_add_characters(run->stored, missing, err))
        return false;
    AUTO_FREE Buffer list = {0};
    for (int64_t i = 0; i < min64(missing->count, SHOWN); i++) {
        AUTO(Json) *character = json_new_string(missing->items[i]);
        AUTO_FREE char *quoted = json_line(character);
        buffer_printf(&list, " %s", quoted);
    }
    report_note(run->reporter, "the vocabulary gains %" PRId64 " of the data's characters (vocab.add_missing):%s%s%s",
                missing->count, list.items, missing->count > SHOWN ? " ..." : "",
                run->stored->model->lora.rank > 0 ? "; the embedding and head train beside the adapters" : "");
    return true;
}

/* When a run first sees its pairs, the lengths grow to fit them, and a new model gets the characters that
 * it lacks. */
static bool fit_to_pairs(Settings *settings, ResolvedRun *run, Error *err)
{
    if (!reads_pairs(settings) || corpus_is_continued(run->data.corpus))
        return true;
    const StoredModel *stored = run->stored;
    bool may_add = is_new_run(settings, &run->resume) && settings->vocab.add_missing && stored->tokenizer &&
                   tokenizer_is_lossy(stored->tokenizer);
    FittedLengths open = run->progress.fitted = lengths_left_open(settings, run->resume.parent);
    if (!may_add && !open.source && !open.target)
        return true;
    AUTO_FREE PairCharacters *seen = may_add ? NEW(PairCharacters) : NULL;
    PairNeeds needs = initial_needs(settings, stored->model, open);
    needs.characters = seen;
    if (!find_needs(settings, run, &needs, err) || !check_pairs_fit(&needs, err))
        return false;
    AUTO_STRINGS missing = may_add ? pair_characters_missing(seen, stored->tokenizer) : (Strings){0};
    if (missing.count > 0 && !add_characters(run, &missing, err))
        return false;
    if (missing.count > 0 && needs.tokenized_bytes > 0) { /* the long pairs have other tokens now */
        needs = initial_needs(settings, stored->model, open);
        if (!find_needs(settings, run, &needs, err) || !check_pairs_fit(&needs, err))
            return false;
    }
    return (!adopt_lengths(settings, &needs) && missing.count == 0) || reopen_corpus(&run->data.corpus, err);
}

static bool open_streams(Settings *settings, ResolvedRun *run, Error *err)
{
    if (!resolve_chat(settings, run->stored, run->resume.latest ? NULL : run->data.corpus, run->reporter, err))
        return false;
    /* Without an encoder, nothing else would show the model where a source ends and its target begins. */
    if (is_new_run(settings, &run->resume) && reads_pairs(settings) && !run->stored->model->family->has_encoder)
        SET_DEFAULT(data.source_newline, true);
    if (!fit_to_pairs(settings, run, err) ||
        !load_streams(settings, &run->resume, run->stored, run->progress.cursor, &run->data, run->reporter, err))
        return false;
    run->limits = stream_limits(run->data.train);
    if (run->progress.fitted.target && !corpus_is_continued(run->data.corpus) && IS_DEFAULT(generate.max_new_tokens))
        decoding_make_room(run->stored, run->limits.target, settings->data.max_target_len);
    prompt_template_remember(run->stored, run->data.corpus);
    return decoding_remember_labels(run->stored, run->data.corpus, run->reporter, err);
}

static bool resolve_model(Settings *settings, ResolvedRun *run, bool step_api, Error *err)
{
    if (!open_model(settings, run, false, err))
        return false;
    if (is_new_run(settings, &run->resume)) {
        if (!load_initial_weights(settings, step_api, &run->stored, run->reporter, err))
            return false;
        if (!IS_GIVEN(model.random_init))
            SET(model.random_init, !run->stored->weights);
        if (!resolve_vocabulary(settings, run, err))
            return false;
    }
    if (!resume_checkpoint(&run->resume))
        record_dropout(settings, run->stored->model);
    if (run->stored->model->family->forward)
        decoding_override(settings, run->stored->generation);
    return resolve_adapters(settings, run->stored, false, err);
}

static bool resolve_model_and_data(Settings *settings, ResolvedRun *run, Error *err)
{
    return open_corpus(settings, run, err) && resolve_model(settings, run, false, err) &&
           open_streams(settings, run, err) && resolve_length(settings, run, err);
}

bool resolve_training(Settings *settings, ResolvedRun *run, Error *err)
{
    if (!resolve_folder(settings, run, false, err))
        return false;
    if (length_is_reached(settings, run->resume.latest, &run->progress.selection)) {
        run->status = RUN_COMPLETE;
        return true;
    }
    if (!resolve_devices(settings, run, run->coordinator.mesh->ranks, err) ||
        !resolve_model_and_data(settings, run, err) || !resolve_selection(settings, run, err))
        return false;
    int64_t stop = settings->stop.step;
    if (stop > 0 && stop <= run->progress.step && stop < settings->optim.total_steps) {
        run->status = RUN_AT_STOP_STEP;
        return true;
    }
    return resolve_step(settings, run, err);
}

/* Its batches are pairs of a source and a target, so it has the defaults of fine-tuning, but it has no epochs. */
bool resolve_step_api(Settings *settings, ResolvedRun *run, Error *err)
{
    settings_choose_task(settings, seq2seq_task.name);
    SET(optim.epochs, -1);
    if (!(settings->out ? resolve_folder(settings, run, true, err) : settings_check_task(settings, err)) ||
        !resolve_devices(settings, run, 1, err))
        return false;
    bool has_model = resolve_model(settings, run, true, err);
    if (run->stored && !run->stored->model->family->forward) /* which says more than the task's own refusal */
        return refuse(err, "%s reads tables, so it trains only as a whole run, through pawl_train()",
                      settings->model.name);
    if (!has_model || !resolve_length(settings, run, err))
        return false;
    if (task_recipe(settings, run) && !IS_GIVEN(optim.total_steps)) { /* the caller may stop at any step */
        SET_DEFAULT(optim.lr_scheduler, "constant");
        SET_DEFAULT(optim.warmup_steps, 0);
    }
    return optimizer_check(settings, &run->stored->model->params, err);
}

/* The counterpart of resolve_model_and_data() that finds only the shapes. */
static bool resolve_shapes(Settings *settings, ResolvedRun *run, bool one_layer, Error *err)
{
    bool is_new = is_new_run(settings, &run->resume);
    if (is_new)
        choose_task_early(settings, settings->model.name, run->reporter);
    /* In pre-training every example has the full length. In fine-tuning the data decides. */
    bool reads_data = task_of(settings)->fine_tunes && corpus_is_named(settings);
    if ((reads_data && !open_corpus(settings, run, err)) || !open_model(settings, run, true, err))
        return false;
    RELEASE(foreign_run_close, run->resume.foreign);

    bool new_vocabulary = is_new && settings->vocab.size > 0;
    if (new_vocabulary && !choose_sentinels(settings, settings->vocab.sentinels, err))
        return false;
    int64_t vocabulary = new_vocabulary ? settings->vocab.size + sentinels_used(settings) : 0;
    if (((new_vocabulary || one_layer) && !reshape_model(settings, run->stored, vocabulary, one_layer, err)) ||
        !resolve_adapters(settings, run->stored, true, err))
        return false;
    RELEASE(tensors_close, run->stored->weights);

    run->limits = task_of(settings)->limits(settings, run->stored->model);
    if (!reads_data) {
        SET(optim.base_lr, learning_rate(settings, run));
        return true;
    }
    bool resolved = open_streams(settings, run, err) && resolve_length(settings, run, err);
    RELEASE(stream_close, run->data.held_out);
    RELEASE(stream_close, run->data.train);
    return resolved;
}

bool resolve_dry_run(Settings *settings, ResolvedRun *run, Error *err)
{
    int ranks;
    if (!resume_peek(settings, &run->resume, run->hooks->reporter, err) || !inherit_run(settings, run, err) ||
        !placement_ranks_to_plan(settings, run->coordinator.mesh, &ranks, err) ||
        !resolve_devices(settings, run, ranks, err) || !resolve_shapes(settings, run, false, err))
        return false;
    AUTO_FREE char *out = default_out(settings, "profile");
    if (settings->command == COMMAND_PROFILE && !settings->out)
        SET(out, out);
    return true;
}

static void close_model_and_data(ResolvedRun *run)
{
    RELEASE(train_step_free, run->engine.train_step);
    RELEASE(stream_close, run->data.held_out);
    RELEASE(stream_close, run->data.train);
    RELEASE(corpus_close, run->data.corpus);
    RELEASE(foreign_run_close, run->resume.foreign);
    RELEASE(stored_model_close, run->stored);
}

bool resolve_profile(Settings *settings, ResolvedRun *run, bool one_layer, Error *err)
{
    close_model_and_data(run);
    if (one_layer)
        return resolve_shapes(settings, run, true, err);
    if (!(corpus_is_named(settings) ? resolve_model_and_data(settings, run, err)
                                    : resolve_shapes(settings, run, false, err)))
        return false;
    RELEASE(stream_close, run->data.held_out);
    return resolve_step(settings, run, err);
}

bool resolve_evaluation_data(Settings *settings, const char *name, const Checkpoint *checkpoint, const Json *inherited,
                             Error *err)
{
    if (checkpoint && !inherit(settings, checkpoint, inherited, err))
        return false;
    settings_choose_task(settings, settings_task_asked_for(settings, task_of(settings)->name));
    if (corpus_is_named(settings))
        choose_task_early(settings, name, NULL);
    return settings_check_task(settings, err);
}

/* Sources get the prompt that pawl generate would make of them. */
static bool resolve_prompting(Settings *settings, const StoredModel *stored, Error *err)
{
    const char *template = prompt_template_spelling(settings, stored, err);
    if (template && !equal(template, "none")) {
        SET_DEFAULT(data.source_newline, ends_with(template, "\n"));
        SET(generate.template, template);
    } else if (template && settings->generate.template &&
               settings_origin(settings, "data.chat_template") != ORIGIN_TYPED) {
        SET(data.chat_template, "none");
    }
    return template;
}

bool resolve_evaluation_model(Settings *settings, const char *name, const LoadedModel *loaded, Error *err)
{
    record_backend(settings, loaded->backend);
    if (settings->command == COMMAND_EVAL)
        SET_DEFAULT(eval.steps, -1);
    return (!reads_pairs(settings) || resolve_prompting(settings, loaded->stored, err)) &&
           resolve_model_defaults(settings, loaded->stored->model, name, err);
}

Settings *resolve_saved(const Checkpoint *checkpoint, Error *err)
{
    AUTO(Settings) *settings = settings_parse(COMMAND_TRAIN, NULL, 0, NULL, err);
    return settings && inherit(settings, checkpoint, state_settings(checkpoint->state), err) ? TAKE(settings) : NULL;
}

void resolved_run_init(ResolvedRun *run, const Settings *settings, const TrainHooks *hooks)
{
    *run = (ResolvedRun){settings, hooks, hooks->reporter, machine_seconds(), .progress.best_loss = INFINITY};
    run->coordinator = coordinator_new(&run->engine, hooks->mesh, hooks_disk(hooks), hooks->signal);
    mesh_set_timeout(run->coordinator.mesh, settings->mesh.timeout_minutes);
}

void resolved_run_release(ResolvedRun *run)
{
    RELEASE(run_folder_close, run->folder); /* first, because a save in the background borrows the model */
    close_model_and_data(run);
    coordinator_release(&run->coordinator);
    RELEASE(checkpoint_free, run->resume.parent);
    RELEASE(checkpoint_free, run->resume.latest);
    progress_free(&run->progress);
}

TrainJob resolved_run_job(ResolvedRun *run)
{
    return (TrainJob){run->config,  run->hooks,  run->reporter, run->started_at,           run->folder,
                      &run->resume, run->stored, run->data,     .progress = &run->progress};
}
