/* Where a run's weights, tokenizer and data come from. */
#include "base/files.h"
#include "base/words.h"
#include "data/vocabulary.h"
#include "models/family.h"
#include "tasks/denoise/sentinels.h"
#include "tasks/tables/defaults.h"
#include "train/optim/muon.h"
#include "train/run.h"
#include "train/task.h"

#define BERT "google-bert/bert-base-uncased"

/* The parent's data with the parent's held-out part, if the settings that begin with `keys` are as they were. */
static Corpus *open_like_parent(const Run *run, const char *const *keys, const Json *cursor, Error *change)
{
    AUTO(Json) *before = settings_subset(state_settings(run->resume.parent->state), keys);
    return settings_check_recipe(run->settings, before, change)
               ? corpus_open(run->settings, state_data_identity(run->resume.parent->state), cursor, run->reporter,
                             change)
               : NULL;
}

/* Under resume_from, other data or another order starts from its beginning. */
static bool open_parent_corpus(Run *run, Error *err)
{
    static const char *const order[] = {"task", "seed", "data.", NULL};
    static const char *const split[] = {"task",
                                        "data.text_column",
                                        "data.documents",
                                        "data.encoding",
                                        "data.index_gb",
                                        "data.template",
                                        "data.source_column",
                                        "data.target_",
                                        NULL};
    Error change;
    if ((run->data.corpus = open_like_parent(run, order, run->progress.cursor, &change)))
        return true;
    json_free(TAKE(run->progress.cursor));
    run->progress.data_start_step = run->progress.step;
    if (!(run->data.corpus = open_like_parent(run, split, NULL, &(Error){0}))) {
        if (!(run->data.corpus = corpus_open(run->settings, NULL, NULL, run->reporter, err)))
            return false;
        corpus_follow_other_data(run->data.corpus);
    }
    report_note(run->reporter, "the data starts from its beginning, because %s", change.message);
    if (corpus_follows_other_data(run->data.corpus) && corpus_sources(run->data.corpus, SPLIT_VALID)->count > 0)
        report_warning(run->reporter,
                       "%s may have trained on what this run evaluates on, so no score counts as held-out",
                       run->settings->resume_from);
    return true;
}

bool load_corpus(Run *run, Error *err)
{
    if (run->resume.parent)
        return open_parent_corpus(run, err);
    const Json *identity = run->resume.latest ? state_data_identity(run->resume.latest->state) : NULL;
    run->data.corpus = corpus_open(run->settings, identity, run->progress.cursor, run->reporter, err);
    /* If it would do for a new run, then it was refused for having changed. */
    Error ignored;
    AUTO(Corpus) *as_new =
        !run->data.corpus && identity ? corpus_open(run->settings, NULL, NULL, NULL, &ignored) : NULL;
    if (as_new)
        recipe_offer_new_run(run, err);
    return run->data.corpus;
}

static bool open_stored(Run *run, const ModelRequest *request, Error *err)
{
    run->stored = stored_model_open(request, run->reporter, err);
    const char *name = request->config ? request->config : request->name;
    return run->stored && task_fit_model(run->settings, run->stored->model, name, err);
}

/* Dropout is off unless it is asked for, whatever a config says, as in nanoT5. */
static ModelRequest first_request(const Settings *settings)
{
    ModelRequest request = model_request(settings, settings->model.name);
    request.without_dropout = true;
    return request;
}

static void record_dropout(Settings *settings, const Model *model)
{
    Json *overwrite = json_new_object();
    for (const char *const *key = model->family->dropout_keys; *key; key++)
        if (!json_has(settings->model.overwrite, *key))
            json_set(overwrite, *key, json_new_real(0));
    settings_choose(settings, "model.overwrite", overwrite);
}

/* Pairs say so themselves, once they are read. */
static bool needs_tokenizer(const Run *run)
{
    return run->settings->task == TASK_TABLES ||
           (run->settings->task != TASK_FT && run->data.corpus && corpus_has_text(run->data.corpus, SPLIT_TRAIN));
}

/* Stored weights are of use only with the vocabulary that they were trained on. */
static bool check_tokenizer(const Run *run, Error *err)
{
    const StoredModel *stored = run->stored;
    const char *usual = run->settings->task == TASK_TABLES   ? BERT
                        : stored->model->family->has_encoder ? "google/t5-v1_1-base"
                                                             : "openai-community/gpt2";
    return stored->tokenizer || !needs_tokenizer(run) ||
           refuse(err, "%s has no tokenizer; name the one that it was trained with, as in model.tokenizer=%s",
                  stored->folder ? stored->folder : run->settings->model.name,
                  stored->tokenizer_hint ? stored->tokenizer_hint : usual);
}

static bool open_predecessor(Run *run, Error *err)
{
    ModelRequest request = {.name = resume_checkpoint(&run->resume)->folder, .base = run->settings->lora.base};
    if (run->resume.parent) { /* dropout, say, may change */
        request.overwrite = run->settings->model.overwrite;
        request.add_config = run->settings->model.add_config;
    }
    return open_stored(run, &request, err);
}

static bool open_foreign(Run *run, Error *err)
{
    Settings *settings = run->settings;
    if (!settings_given(settings, "model.name"))
        settings_choose(settings, "model.name", json_new_string(settings->resume_from));
    ModelRequest request = first_request(settings);
    if (settings_given(settings, "model.name"))
        request.checkpoint_path = settings->resume_from;
    if (!open_stored(run, &request, err) || !check_tokenizer(run, err))
        return false;
    run->resume.foreign = foreign_run_open(settings, run->stored->model, run->reporter, err);
    if (!run->resume.foreign)
        return false;
    run->progress.step = run->progress.data_start_step = run->resume.foreign->step;
    run->progress.updates = run->resume.foreign->updates;
    if (!settings_given(settings, "optim.schedule_shift"))
        settings_choose(settings, "optim.schedule_shift", json_new_integer(run->resume.foreign->schedule_shift));
    if (!settings_given(settings, "optim.name") && equal(run->resume.foreign->optimizer_name, "adafactor"))
        settings_choose(settings, "optim.name", json_new_string("adafactor"));
    return true;
}

/* Where the default would waste a run, whichever it was, the user has to choose. */
static bool check_intent(const Run *run, bool has_weights, Error *err)
{
    const Settings *settings = run->settings;
    bool given = settings_given(settings, "model.random_init");
    bool keeps_them = settings->model.checkpoint_path || run->stored->adapter;
    if (has_weights && settings->task == TASK_PT && !given && !keeps_them) {
        refuse(err, "%s has weights, so say with model.random_init whether to keep them%s:", settings->model.name,
               settings_given(settings, "task") ? "" : " (or, to fine-tune on pairs, add task=ft)");
        error_hint(err, "\n  continue pre-training them:  ", HINT(HINT_RERUN, "model.random_init=false"));
    } else if (!has_weights &&
               (given ? !settings->model.random_init : task_fine_tunes(settings->task) && !run->driven)) {
        const char *trained = settings->task == TASK_TABLES             ? "model.name=" BERT
                              : run->stored->model->family->has_encoder ? "model.name=google/flan-t5-small"
                                                                        : "model.name=distilbert/distilgpt2";
        refuse(err,
               "%s has no weights, so name a model that has, or type model.random_init=true:", settings->model.name);
        error_hint(err, "\n  start from trained weights:  ", HINT(HINT_RERUN, trained, "model.random_init=false"));
    } else {
        return true;
    }
    error_hint(err, "\n  start from random weights:   ", HINT(HINT_RERUN, "model.random_init=true"));
    return false;
}

static void offer_to_continue(const Run *run)
{
    const char *name = run->settings->model.name;
    foreign_run_offer(run->settings, run->reporter);
    Error ignored;
    AUTO(Checkpoint) *checkpoint = is_run_or_checkpoint(name) ? checkpoint_find(name, NULL, &ignored) : NULL;
    if (!checkpoint || checkpoint->finished || state_is_driven(checkpoint->state))
        return;
    AUTO_FREE char *checkpoints = path_parent(checkpoint->folder);
    AUTO_FREE char *folder = path_parent(checkpoints);
    bool in_run = is_run_or_checkpoint(folder);
    Hint hint = in_run ? HINT(HINT_SUBCOMMAND, "train") : HINT(HINT_SUBCOMMAND, "train", "out=NEW");
    hint_add(&hint, "%s=%s", in_run ? "out" : "resume_from", in_run ? folder : name);
    report_hint(run->reporter, REPORT_NOTE, hint,
                "this starts at step 0 with a fresh optimizer, but %s is from step %" PRId64
                " of an unfinished run. To continue that run instead: ",
                name, checkpoint->step);
}

static bool train_vocabulary(Run *run, const ModelRequest *request, Error *err)
{
    Budget budget = {run->engine.backend, run->stored->model, run->settings, coordinator_room(&run->coordinator)};
    if (!budget_check_model(&budget, grid_ranks(run->grid), false, err) || !sentinels_choose(run->settings, err))
        return false;
    Tokenizer *tokenizer = vocabulary_train(run->data.corpus, run->settings, run->reporter, err);
    return tokenizer && stored_model_adopt(run->stored, request, tokenizer, err);
}

static bool provide_tokenizer(Run *run, const ModelRequest *request, Error *err)
{
    const Settings *settings = run->settings;
    bool asked = settings->vocab.size > 0;
    if (asked && corpus_is_synthetic(run->data.corpus))
        return refuse(err, "data.train=synthetic has no text for vocab.size to learn from; size the model "
                           "with model.overwrite.vocab_size");
    if (settings->task == TASK_TABLES)
        return check_tokenizer(run, err);
    if (run->stored->tokenizer && !asked)
        return sentinels_add(run->stored, request, run->settings, run->reporter, err);
    if (settings->task == TASK_FT || (!asked && !needs_tokenizer(run)))
        return true;
    if (settings->model.tokenizer)
        return refuse(err, "vocab.size trains a vocabulary and model.tokenizer names one; give only one of them");
    if (run->stored->weights && run->stored->tokenizer)
        return refuse(err,
                      "vocab.size would train a vocabulary that the weights of %s do not know; remove it, or use "
                      "model.random_init=true",
                      settings->model.name);
    if (run->stored->weights)
        return check_tokenizer(run, err);
    return train_vocabulary(run, request, err);
}

static bool open_fresh(Run *run, Error *err)
{
    Settings *settings = run->settings;
    ModelRequest request = first_request(settings);
    bool given = settings_given(settings, "model.random_init");
    /* A refusal is not worth a download. */
    bool on_hub = model_source(request.name) == SOURCE_HUB;
    bool adapts = settings->lora.rank > 0; /* which leaves no doubt about the weights */
    request.without_weights = !request.checkpoint_path &&
                              (given ? settings->model.random_init : on_hub && settings->task == TASK_PT && !adapts);
    AUTO(Json) *heads = NULL;
    if (settings->task == TASK_TABLES &&
        !tables_choose_head(settings, &request, run->data.corpus, run->reporter, &heads, err))
        return false;
    request.heads = heads;
    if (!open_stored(run, &request, err) || (!adapts && !check_intent(run, run->stored->weights || on_hub, err)))
        return false;
    if (adapts && !run->stored->weights)
        return refuse(err, "lora.rank freezes the model, so it needs stored weights, not random ones");
    if (request.without_weights && !given) { /* the task has turned out to be another, which keeps them */
        stored_model_close(TAKE(run->stored));
        request.without_weights = false;
        if (!open_stored(run, &request, err))
            return false;
    }
    if (!given)
        settings_choose(settings, "model.random_init", json_new_bool(!run->stored->weights));
    if (run->stored->weights) {
        offer_to_continue(run);
        if (!task_fine_tunes(settings->task) && !settings_given(settings, "optim.base_lr"))
            settings_choose(settings, "optim.base_lr", json_new_real(settings->optim.base_lr / 10));
    }
    return provide_tokenizer(run, &request, err);
}

/* Another optimizer's rate does not carry over. */
static void choose_muons_rate(const Run *run)
{
    const Checkpoint *before = resume_checkpoint(&run->resume);
    bool had_one = before && equal(json_as_string(json_get(state_settings(before->state), "optim.name"), ""), "muon");
    if (run->settings->optim.name == OPTIMIZER_MUON && !had_one && !settings_given(run->settings, "optim.base_lr"))
        settings_choose(run->settings, "optim.base_lr", json_new_real(muon_usual_rate(run->stored->weights)));
}

bool load_model(Run *run, Error *err)
{
    bool is_first = !resume_checkpoint(&run->resume);
    if (!(!is_first ? open_predecessor : run->settings->resume_from ? open_foreign : open_fresh)(run, err))
        return false;
    if (is_first)
        record_dropout(run->settings, run->stored->model);
    choose_muons_rate(run);
    return true;
}

bool load_streams(Run *run, Error *err)
{
    const Settings *settings = run->settings;
    StreamOptions options = stream_options(settings, run->stored, SPLIT_TRAIN);
    options.cursor = run->progress.cursor;
    run->data.train = stream_open(run->data.corpus, &options, run->reporter, err);
    if (run->data.train && run->resume.foreign)
        foreign_run_place_data(run->resume.foreign, run->data.corpus, run->data.train, run->reporter);
    if (!run->data.train || settings->eval.steps == 0)
        return run->data.train;

    options = stream_options(settings, run->stored, SPLIT_VALID);
    AUTO(Stream) *held_out = stream_open(run->data.corpus, &options, run->reporter, err);
    AUTO_BATCH probe = {0};
    bool readable = held_out && stream_next(held_out, 1, &probe, err);
    if (!held_out || (!readable && !run->resume.latest))
        return false; /* a run that exists meets the failure again in the loop, which saves what a repair needs */
    if (!readable || probe.examples > 0)
        run->data.held_out = TAKE(held_out);
    return true;
}
