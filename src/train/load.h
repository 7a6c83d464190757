/* Opens a run's data and model, and refuses those that do not suit its settings. */
#pragma once

#include "tasks/task.h"
#include "train/resume.h"

typedef struct {
    Corpus *corpus;
    Stream *train;
    Stream *held_out; /* NULL if there is nothing to evaluate on */
} RunData;

/* `cursor` is the run's position in the data. Sets `*restarts` if resume_from has changed the data or its order, so
 * that the position no longer applies. */
Corpus *load_corpus(const Settings *settings, const Resume *resume, const Json *cursor, bool *restarts,
                    Reporter *reporter, Error *err);
/* Opens the two streams of `data->corpus`. */
bool load_streams(const Settings *settings, const Resume *resume, const StoredModel *stored, const Json *cursor,
                  RunData *data, Reporter *reporter, Error *err);

/* Reads only the config of the model `name`. Returns NULL if that fails: opening it in full will say why. */
StoredModel *peek_model(const Settings *settings, const char *name);

/* Where the run's model comes from. With `shape_only`, weights are left out wherever the shape does not need them. */
ModelRequest run_model_request(const Settings *settings, const Resume *resume, bool shape_only);
/* For a new run, this adds the heads that the task needs for `corpus`, which may be NULL. */
StoredModel *load_model(const Settings *settings, const Resume *resume, ModelRequest request, Corpus *corpus,
                        Reporter *reporter, Error *err);

/* For a new run whose task is decided: refuses if it is unclear whether to start from stored or random weights. Reopens
 * a model of the hub whose weights were not fetched until that was clear. */
bool load_initial_weights(const Settings *settings, bool step_api, StoredModel **stored, Reporter *reporter,
                          Error *err);

/* Refuses stored weights that come without the tokenizer that the data needs. */
bool check_tokenizer(const Settings *settings, const StoredModel *stored, const Corpus *corpus, Error *err);
/* Whether a new run has to train its vocabulary. Refuses vocab.size where it cannot apply. */
bool check_vocabulary(const Settings *settings, const StoredModel *stored, const Corpus *corpus, bool *trains,
                      Error *err);

/* Gives the tokenizer the chat template that data.chat_template asks for, and makes its end-of-turn token one of the
 * model's end tokens, so that any program that runs the saved model stops there. */
bool load_chat_template(const Settings *settings, StoredModel *stored, bool has_conversations, Error *err);

/* For a dry run: drops the weights and rebuilds the model. If `vocabulary` is above 0, the embedding is sized for a new
 * one of that many tokens. With `one_layer`, each stack keeps only its first layer. */
bool reshape_model(const Settings *settings, StoredModel *stored, int64_t vocabulary, bool one_layer, Error *err);

/* lora.c: attaches the adapters that the settings ask for, if any. With `shape_only` the model need have no weights. */
bool lora_attach(const Settings *settings, StoredModel *stored, bool shape_only, Error *err);
