#include "train/load.h"

#include "base/files.h"
#include "formats/records/columns.h"
#include "models/family.h"

/* The parent's data with the parent's held-out part, if the settings that begin with `keys` are as they were. */
static Corpus *open_like_parent(const Settings *settings, const Checkpoint *parent, const char *const *keys,
                                const Json *cursor, Reporter *reporter, Error *change)
{
    AUTO(Json) *before = settings_subset(state_settings(parent->state), keys);
    return settings_check_recipe(settings, before, change)
               ? corpus_open(settings, state_data_identity(parent->state), cursor, reporter, change)
               : NULL;
}

static Corpus *open_parent_corpus(const Settings *settings, const Checkpoint *parent, const Json *cursor,
                                  bool *restarts, Reporter *reporter, Error *err)
{
    static const char *const order[] = {"task", "seed", "data.", NULL};
    static const char *const split[] = {"task",          "data.text_column",   "data.documents",
                                        "data.encoding", "data.index_gb",      "data.template",
                                        "data.target_",  "data.source_column", NULL};
    Error change;
    Corpus *corpus = open_like_parent(settings, parent, order, cursor, reporter, &change);
    *restarts = !corpus;
    if (corpus)
        return corpus;
    if (!(corpus = open_like_parent(settings, parent, split, NULL, reporter, &(Error){0}))) {
        if (!(corpus = corpus_open(settings, NULL, NULL, reporter, err)))
            return NULL;
        corpus_follow_other_data(corpus);
    }
    report_note(reporter, "the data starts from its beginning, because %s", change.message);
    if (corpus_follows_other_data(corpus) && corpus_sources(corpus, SPLIT_VALID)->count > 0)
        report_warning(reporter, "%s may have trained on what this run evaluates on, so no score counts as held-out",
                       settings->resume_from);
    return corpus;
}

Corpus *load_corpus(const Settings *settings, const Resume *resume, const Json *cursor, bool *restarts,
                    Reporter *reporter, Error *err)
{
    *restarts = false;
    if (resume->parent)
        return open_parent_corpus(settings, resume->parent, cursor, restarts, reporter, err);
    const Json *identity = resume->latest ? state_data_identity(resume->latest->state) : NULL;
    Corpus *corpus = corpus_open(settings, identity, cursor, reporter, err);
    /* If a new run could read it, then it was refused only for having changed. */
    AUTO(Corpus) *as_new = !corpus && identity ? corpus_open(settings, NULL, NULL, NULL, &(Error){0}) : NULL;
    if (as_new)
        recipe_offer_new_run(settings, err);
    return corpus;
}

bool load_streams(const Settings *settings, const Resume *resume, const StoredModel *stored, const Json *cursor,
                  RunData *data, Reporter *reporter, Error *err)
{
    StreamOptions options = stream_options(settings, stored, SPLIT_TRAIN);
    options.cursor = cursor;
    data->train = stream_open(data->corpus, &options, reporter, err);
    if (data->train && resume->foreign)
        foreign_run_place_data(resume->foreign, data->corpus, data->train, reporter);
    if (!data->train || settings->eval.steps == 0)
        return data->train;

    options = stream_options(settings, stored, SPLIT_VALID);
    AUTO(Stream) *held_out = stream_open(data->corpus, &options, reporter, err);
    AUTO_BATCH probe = {0};
    bool readable = held_out && stream_next(held_out, 1, &probe, err);
    /* An existing run goes on, and fails in the loop, which saves what is needed to continue after a repair. */
    if (!held_out || (!readable && !resume->latest))
        return false;
    if (!readable || probe.examples > 0)
        data->held_out = TAKE(held_out);
    return true;
}

StoredModel *peek_model(const Settings *settings, const char *name)
{
    ModelRequest request = model_request(settings, name);
    request.without_weights = request.without_tokenizer = true;
    return stored_model_open(&request, NULL, &(Error){0});
}

/* Dropout is off unless model.overwrite asks for it, whatever the model's config says, as in nanoT5. */
static ModelRequest for_training(const Settings *settings, ModelRequest request)
{
    request.for_training = true;
    request.dropout = settings->model.overwrite;
    return request;
}

static ModelRequest named_model_request(const Settings *settings)
{
    return for_training(settings, model_request(settings, settings->model.name));
}

/* Whether check_intent() is likely to refuse the run, in which case the download would be wasted. */
static bool defers_download(const Settings *settings)
{
    return model_source(settings->model.name) == SOURCE_HUB && !settings->model.checkpoint_path &&
           !settings_given(settings, "model.random_init") && settings->lora.rank == 0;
}

ModelRequest run_model_request(const Settings *settings, const Resume *resume, bool shape_only)
{
    if (resume->latest)
        return for_training(
            settings, (ModelRequest){.name = resume->latest->folder, .is_verified = true, .base = settings->lora.base});
    if (resume->parent)
        return for_training(settings, (ModelRequest){.name = resume->parent->folder,
                                                     .is_verified = true,
                                                     .base = settings->lora.base,
                                                     .overwrite = settings->model.overwrite,
                                                     .add_config = settings->model.add_config});
    ModelRequest request = named_model_request(settings);
    if (settings->resume_from && settings_given(settings, "model.name"))
        request.checkpoint_path = settings->resume_from;
    if (settings->resume_from)
        return request;
    if (shape_only) /* frozen weights keep their stored type, which only their files tell */
        request.without_weights = settings->lora.rank == 0 || model_source(request.name) == SOURCE_HUB;
    else if (settings_given(settings, "model.random_init"))
        request.without_weights = settings->model.random_init && !request.checkpoint_path;
    else
        request.without_weights = task_of(settings)->usually_from_scratch && defers_download(settings);
    return request;
}

StoredModel *load_model(const Settings *settings, const Resume *resume, ModelRequest request, Corpus *corpus,
                        Reporter *reporter, Error *err)
{
    const Task *task = task_of(settings);
    AUTO(Json) *heads = NULL;
    if (is_new_run(settings, resume) && task->choose_heads &&
        !task->choose_heads(settings, &request, corpus, reporter, &heads, err))
        return NULL;
    request.heads = heads;
    return stored_model_open(&request, reporter, err);
}

static const char *suggested_model(const Settings *settings, const StoredModel *stored, const char *with_encoder,
                                   const char *decoder_only)
{
    const char *for_task = task_of(settings)->suggested_model;
    return for_task ? for_task : stored->model->family->has_encoder ? with_encoder : decoder_only;
}

static void mention_columns(const Settings *settings, Error *err)
{
    AUTO_STRINGS columns = task_data_columns(settings);
    if (columns.count < 2)
        return;
    error_append(err, " (and data.source_column and data.target_column could make pairs of the columns ");
    error_append_columns(err, &columns);
    error_append(err, ")");
}

/* A wrong guess would waste the whole run, so in these cases the user has to choose. */
static bool check_intent(const Settings *settings, const StoredModel *stored, bool step_api, Error *err)
{
    const Task *task = task_of(settings);
    bool given = settings_given(settings, "model.random_init");
    bool has_weights = stored->weights || model_source(settings->model.name) == SOURCE_HUB;
    if (has_weights && task->usually_from_scratch && !given && !settings->model.checkpoint_path && !stored->adapter) {
        refuse(err, "%s has weights", settings->model.name);
        if (!settings_given(settings, "task"))
            mention_columns(settings, err);
        error_append(err, ", so say what to do with them:");
        if (!settings_given(settings, "task"))
            error_hint(err, "\n  fine-tune them on pairs:     ", HINT(HINT_RERUN, "task=ft"));
        error_hint(err, "\n  continue pre-training them:  ", HINT(HINT_RERUN, "model.random_init=false"));
    } else if (!has_weights && (given ? !settings->model.random_init : task->fine_tunes && !step_api)) {
        AUTO_FREE char *trained = string_format(
            "model.name=%s", suggested_model(settings, stored, "google/flan-t5-small", "distilbert/distilgpt2"));
        refuse(err,
               "%s has no weights, so name a model that has, or type model.random_init=true:", settings->model.name);
        error_hint(err, "\n  start from trained weights:  ", HINT(HINT_RERUN, trained, "model.random_init=false"));
    } else {
        return true;
    }
    error_hint(err, "\n  start from random weights:   ", HINT(HINT_RERUN, "model.random_init=true"));
    return false;
}

static void offer_to_continue(const Settings *settings, Reporter *reporter)
{
    const char *name = settings->model.name;
    foreign_run_offer(settings, reporter);
    AUTO(Checkpoint) *checkpoint = is_run_or_checkpoint(name) ? checkpoint_find(name, NULL, &(Error){0}) : NULL;
    if (!checkpoint || checkpoint->finished || state_is_step_api(checkpoint->state))
        return;
    AUTO_FREE char *checkpoints = path_parent(checkpoint->folder);
    AUTO_FREE char *folder = path_parent(checkpoints);
    bool in_run = is_run_or_checkpoint(folder);
    Hint hint = in_run ? HINT(HINT_SUBCOMMAND, "train") : HINT(HINT_SUBCOMMAND, "train", "out=NEW");
    hint_add(&hint, "%s=%s", in_run ? "out" : "resume_from", in_run ? folder : name);
    report_hint(reporter, REPORT_NOTE, hint,
                "this starts at step 0 with a fresh optimizer, but %s is from step %" PRId64
                " of an unfinished run. To continue that run instead: ",
                name, checkpoint->step);
}

bool load_initial_weights(const Settings *settings, bool step_api, StoredModel **stored, Reporter *reporter, Error *err)
{
    if (settings->lora.rank > 0 && !(*stored)->weights)
        return refuse(err, "lora.rank freezes the model, so it needs stored weights, not random ones");
    if (settings->lora.rank == 0 && !check_intent(settings, *stored, step_api, err))
        return false;
    if (!(*stored)->weights && defers_download(settings)) {
        ModelRequest request = named_model_request(settings);
        stored_model_close(*stored);
        if (!(*stored = stored_model_open(&request, reporter, err)))
            return false;
    }
    if ((*stored)->weights)
        offer_to_continue(settings, reporter);
    return true;
}

/* Pairs may be token ids already, so their reader asks for the tokenizer itself. */
static bool needs_tokenizer(const Settings *settings, const Corpus *corpus)
{
    return task_of(settings)->needs_tokenizer ||
           (!reads_pairs(settings) && corpus && corpus_has_text(corpus, SPLIT_TRAIN));
}

bool check_tokenizer(const Settings *settings, const StoredModel *stored, const Corpus *corpus, Error *err)
{
    const char *usual = suggested_model(settings, stored, "google/t5-v1_1-base", "openai-community/gpt2");
    return stored->tokenizer || !needs_tokenizer(settings, corpus) ||
           refuse(err, "%s has no tokenizer; name the one that it was trained with, as in model.tokenizer=%s",
                  stored->folder ? stored->folder : settings->model.name,
                  stored->tokenizer_hint ? stored->tokenizer_hint : usual);
}

bool check_vocabulary(const Settings *settings, const StoredModel *stored, const Corpus *corpus, bool *trains,
                      Error *err)
{
    bool asked = settings->vocab.size > 0;
    *trains = false;
    if (asked && corpus_is_synthetic(corpus))
        return refuse(err, "data.train=synthetic has no text for vocab.size to learn from; size the model "
                           "with model.overwrite.vocab_size");
    if (task_of(settings)->fine_tunes)
        return check_tokenizer(settings, stored, corpus, err);
    if (!asked && (stored->tokenizer || !needs_tokenizer(settings, corpus)))
        return true;
    if (settings->model.tokenizer)
        return refuse(err, "vocab.size trains a vocabulary and model.tokenizer names one; give only one of them");
    if (stored->weights && stored->tokenizer)
        return refuse(err,
                      "vocab.size would train a vocabulary that the weights of %s do not know; remove it, or use "
                      "model.random_init=true",
                      settings->model.name);
    *trains = !stored->weights;
    return *trains || check_tokenizer(settings, stored, corpus, err);
}

static void add_end_token(Model *model, int32_t id)
{
    ARRAY_PUSH(&model->ends, id);
    Json *ends = json_set(model->config, "eos_token_id", json_new_array());
    for (int64_t i = 0; i < model->ends.count; i++)
        json_push(ends, json_new_integer(model->ends.items[i]));
}

bool load_chat_template(const Settings *settings, StoredModel *stored, bool has_conversations, Error *err)
{
    ChatTemplateChoice choice = settings->data.chat_template;
    bool has_encoder = stored->model->family->has_encoder, has_own = has_chat_template(stored->tokenizer);
    if (choice == CHAT_TEMPLATE_NONE && has_conversations)
        return refuse(err, "conversations need a chat template; leave out data.chat_template=none");
    bool is_plain = choice == CHAT_TEMPLATE_PLAIN || (has_conversations && !has_own);
    if (is_plain || (has_own && choice == CHAT_TEMPLATE_NONE)) {
        AUTO(Tokenizer) *old = stored->tokenizer;
        stored->tokenizer = tokenizer_with_chat_template(old, is_plain ? plain_chat_template(has_encoder) : NULL, err);
        if (!stored->tokenizer)
            return false;
    }
    if (!has_chat_template(stored->tokenizer))
        return true;
    AUTO(ChatTemplate) *chat = chat_template_open(stored->tokenizer, has_encoder, err);
    int32_t end = chat ? chat_end_of_turn(chat) : -1;
    if (chat && end < 0 && !has_encoder)
        refuse(err, "the chat template ends a reply with no special token, so the model could not learn to stop");
    if (!chat || (end < 0 && !has_encoder)) {
        error_append(err, "%s", is_plain ? "" : "; data.chat_template=plain replaces it");
        return false;
    }
    if (!has_encoder && end < stored->model->vocabulary && !model_ends_at(stored->model, end))
        add_end_token(stored->model, end);
    return true;
}

/* Sizes the embedding and numbers the special tokens as stored_model_adopt() would. */
static void fit_config_to_vocabulary(const Settings *settings, int64_t vocabulary, Json *config)
{
    if (!json_has(settings->model.overwrite, "vocab_size"))
        json_set(config, "vocab_size", json_new_integer(round_up(vocabulary, EMBEDDING_MULTIPLE)));
    static const char *const ids[] = {"bos_token_id", "eos_token_id"};
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        if (json_has(config, ids[i]))
            json_set(config, ids[i], json_new_integer(1));
}

bool reshape_model(const Settings *settings, StoredModel *stored, int64_t vocabulary, bool one_layer, Error *err)
{
    AUTO(Json) *config = json_clone(stored->model->config);
    if (vocabulary > 0)
        fit_config_to_vocabulary(settings, vocabulary, config);
    for (const char *const *key = stored->model->family->depth_keys; *key && one_layer; key++)
        json_set(config, *key, json_new_integer(1));
    RELEASE(tensors_close, stored->weights);
    model_free(stored->model);
    stored->model = model_new(config, settings->model.head_init, settings->model.name, err);
    return stored->model;
}
